"""Follows a run to its end, for `run` and for the commands that carry one on."""

import asyncio
import json
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from commonadk.client.fleet import Fleet
from commonadk.client.handle import RunHandle, resume_command
from commonadk.engine.state.result import RunResult
from commonadk.errors import CommonADKError, FleetError, InvalidRequest, RunFailed
from commonadk_protocol import events
from commonadk_protocol.files import File

from . import FAILED, INTERRUPTED, WAITING
from .options import Display
from .output import LiveText, answer, can_draw_tree, draw_tree, err, out
from .requests import ask, can_ask, instructions

Begin = Callable[..., RunHandle]
"""Starts or resumes a run. It is given `deltas`: whether text is to be streamed."""


class Follower:
    """Shows one run as it goes, asks at the terminal when it waits, and prints how it ended."""

    def __init__(self, folder: str, fleet: Fleet, display: Display, run_id: str | None = None) -> None:
        self.fleet = fleet
        self._folder = folder
        self._display = display
        self._run_id = run_id
        self._was_interrupted = False
        self._can_be_retried = False

    def follow(self, begin: Begin) -> int:
        """Returns the exit status."""
        with (
            self.reporting(),
            asyncio.Runner() as loop,
        ):  # while the loop stands still, Ctrl-C at a prompt works as usual
            loop.run(self.fleet.__aenter__())
            try:
                result = self._watch_and_ask(loop, begin)
            except RunFailed:  # stopped while it waited for a run that another client has
                return INTERRUPTED
            finally:
                loop.run(self.fleet.__aexit__())
        self._print(result)
        if result.status == "finished":
            return 0
        return INTERRUPTED if self._was_interrupted else WAITING if result.requests else FAILED

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """With --json, a run that cannot start is printed as an object too."""
        try:
            yield
        except CommonADKError as error:
            if self._display.as_json:
                result = RunResult(run_id=self._run_id, status="failed", error=str(error))
                print(json.dumps(result.to_dict()), flush=True)
            raise

    def _watch_and_ask(self, loop: asyncio.Runner, begin: Begin) -> RunResult:
        result = loop.run(self._watch(begin))
        while result.run_id and result.requests and can_ask() and not self._was_interrupted:
            try:
                if not (decided := ask(result.requests[0])):
                    break
            except KeyboardInterrupt:
                self._was_interrupted = True
                err("")
                break
            try:
                result = loop.run(self._watch(partial(self.fleet.reopen_run, result.run_id, decided)))
            except FleetError as error:  # the fleet may have been stopped while the person thought
                err(f"commonadk: {error}")
                break
        return result

    async def _watch(self, begin: Begin) -> RunResult:
        display, loop = self._display, asyncio.get_running_loop()
        has_tree = can_draw_tree() and not (display.quiet or display.stream)
        handle = begin(deltas=has_tree or (display.stream and sys.stderr.isatty()))
        signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

        def interrupt(number: int) -> None:
            self._was_interrupted = True
            # Ctrl-C is a person's decision. SIGTERM comes from a deploy, so the run is kept.
            (handle.cancel if number == signal.SIGINT else handle.interrupt)()
            loop.remove_signal_handler(number)  # a second signal ends the process at once

        for number in signals:
            loop.add_signal_handler(number, interrupt, number)
        try:
            await (draw_tree(handle.events(past=True)) if has_tree else self._print_events(handle))
        finally:
            for number in signals:
                loop.remove_signal_handler(number)
        self._can_be_retried = handle.can_be_retried
        return handle.outcome

    async def _print_events(self, handle: RunHandle) -> None:
        live, write = LiveText(err, indent="    "), err if self._display.as_json else out
        async for event in handle.events():
            live.show(event)
            if self._display.stream and (event.is_stored or isinstance(event, events.RunWaiting)):
                write(event_line(event))

    def _print(self, result: RunResult) -> None:
        if self._display.as_json:
            print(json.dumps(result.to_dict()), flush=True)
        elif result.final_text is not None:
            answer(result.final_text)
        if result.error:
            err(f"commonadk: {result.error}")
            if result.run_id and self._can_be_retried:
                err(f"Once that is put right, this carries it on: {resume_command(self._folder, result.run_id)}")
        elif result.run_id and result.requests:
            err(instructions(self._folder, result.run_id, result.requests))
        if self._display.save:
            save_artifacts(result.artifacts, self._display.save)
        elif not self._display.as_json:
            list_artifacts(self._folder, result)
        if self._display.trace:  # last, so that a path that cannot be written loses no answer
            result.trace.write(self._display.trace)


def list_artifacts(folder: str, result: RunResult) -> None:
    if result.artifacts:
        err(f"The run has made {', '.join(file.name for file in result.artifacts)}. This writes its files here:")
        err(f"  commonadk runs show {shlex.quote(folder)} {result.run_id} --save .")


def save_artifacts(files: Iterable[File], folder: str) -> None:
    for file in files:
        try:
            err(f"Wrote {file.save(folder)}")
        except OSError as error:
            cause = "it is no folder" if isinstance(error, FileExistsError) else error.strerror
            raise InvalidRequest(f"cannot write {file.name} into {folder}: {cause}") from None


def event_line(event: events.Event) -> str:
    return f"[{event.seq}] {event.kind} {_details(event)}".replace("\n", " ")


def _details(event: events.Event) -> str:
    match event:
        case events.RunStarted():
            return f"target={event.target} agent={event.agent_name}"
        case events.AgentStarted() | events.AgentFinished():
            return f"agent={event.agent_name}"
        case events.ToolCall():
            return f"agent={event.agent_name} tool={event.tool_name}" + (f" error={event.error}" if event.error else "")
        case events.LLMCall():
            tokens = "unreported" if event.total_tokens is None else event.total_tokens
            return f"agent={event.agent_name} model={event.model} tokens={tokens}"
        case events.Transfer():
            return f"{event.from_agent} -> {event.to_agent} ({event.transfer_kind})"
        case events.ModelSwitched():
            return f"agent={event.agent_name} {event.from_model} -> {event.to_model}: {event.error}"
        case events.RunError():
            return f"{event.error_type}: {event.message}"
        case events.RunWaiting():
            return f"requests={','.join(request['id'] for request in event.requests)}"
        case events.RunFinished():
            return f"usage_complete={event.usage_complete}"
    return ""

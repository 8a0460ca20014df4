"""Follows a run to its end, for `run` and for the commands that carry one on."""

import asyncio
import json
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from commonadk_protocol import events

from ..errors import CommonADKError, FleetError, RunFailed
from ..fleet.client import Fleet
from ..fleet.handle import RunHandle, resume_command
from ..runs.result import RunResult
from . import FAILED, INTERRUPTED, WAITING
from .output import LiveText, answer, draw_tree, err, out, wants_tree
from .requests import ask, can_ask, instructions

Begin = Callable[[Fleet, bool], RunHandle]
"""Takes the fleet, and whether text is to be streamed."""


def fleet_of(options: Namespace) -> Fleet:
    return Fleet(options.dir, target=options.target, scripted=options.scripted, pins=options.pin, locked=options.locked)


def follow(options: Namespace, begin: Begin) -> int:
    interrupts: list[int] = []
    hints: list[str] = []
    with report(options), asyncio.Runner() as loop:  # between its runs, Ctrl-C at a prompt works as usual
        fleet = fleet_of(options)
        loop.run(fleet.__aenter__())
        try:
            result = loop.run(_watch(options, fleet, begin, interrupts, hints))
            while result.requests and can_ask() and not interrupts:
                try:
                    if not (decided := ask(result.requests[0])):
                        break
                except KeyboardInterrupt:
                    interrupts.append(signal.SIGINT)
                    err("")
                    break
                try:
                    result = loop.run(
                        _watch(options, fleet, partial(_carry_on, result.run_id, decided), interrupts, hints)
                    )
                except FleetError as error:  # it may have been stopped while the person thought
                    err(f"commonadk: {error}")
                    break
        except RunFailed:  # stopped while it waited for a run that another client has
            return INTERRUPTED
        finally:
            loop.run(fleet.__aexit__())
    if options.json:
        print(json.dumps(result.to_dict()), flush=True)
    elif result.final_text is not None:
        answer(result.final_text)
    if result.error:
        err("\n".join([f"commonadk: {result.error}", *hints]))
    elif result.run_id and result.requests:
        err(instructions(options.dir, result.run_id, result.requests))
    if options.trace:  # last, so that a path that cannot be written loses no answer
        result.trace.write(options.trace)
    return 0 if result.status == "finished" else INTERRUPTED if interrupts else WAITING if result.requests else FAILED


@contextmanager
def report(options: Namespace) -> Iterator[None]:
    """With --json, a run that cannot start is an object too."""
    try:
        yield
    except CommonADKError as error:
        if options.json:
            result = RunResult(run_id=getattr(options, "run_id", None), status="failed", error=str(error))
            print(json.dumps(result.to_dict()), flush=True)
        raise


def _carry_on(run_id: str | None, decided: dict[str, Any], fleet: Fleet, deltas: bool) -> RunHandle:
    assert run_id
    return fleet._resume(run_id, decided, deltas)


async def _watch(options: Namespace, fleet: Fleet, begin: Begin, interrupts: list[int], hints: list[str]) -> RunResult:
    has_tree, loop = wants_tree(options), asyncio.get_running_loop()
    handle = begin(fleet, has_tree or (options.stream and sys.stderr.isatty()))
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def interrupt(number: int) -> None:
        interrupts.append(number)
        (handle.cancel if number == signal.SIGINT else handle.interrupt)()  # SIGTERM is a deploy's, and no decision
        loop.remove_signal_handler(number)  # the second one does not wait

    for number in signals:
        loop.add_signal_handler(number, interrupt, number)
    live, write = LiveText(err, indent="    "), err if options.json else out
    try:
        if has_tree:
            await draw_tree(handle.events(past=True))
        else:
            async for event in handle.events():
                live.show(event)
                if options.stream and not isinstance(
                    event, events.TextDelta | events.ToolRequested | events.PlanUpdated
                ):
                    write(event_line(event))
    finally:
        for number in signals:
            loop.remove_signal_handler(number)
    if (result := handle.outcome).error and result.run_id and handle.can_be_retried:
        hints.append(f"Once that is put right, this carries it on: {resume_command(options.dir, result.run_id)}")
    return result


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
        case events.RunError():
            return f"{event.error_type}: {event.message}"
        case events.RunWaiting():
            return f"requests={','.join(request['id'] for request in event.requests)}"
        case events.RunFinished():
            return f"usage_complete={event.usage_complete}"
    return ""

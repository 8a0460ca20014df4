"""`commonadk run`."""

import asyncio
import json
import signal
import sys
import threading
from argparse import Namespace

from commonadk_protocol import events

from ..errors import CommonADKError, RunFailed
from ..fleet.client import Fleet, print_notice
from ..runs.result import RunResult
from . import FAILED, INTERRUPTED
from .output import LiveText, answer, err, out


def run(options: Namespace) -> int:
    prompt = sys.stdin.read() if options.prompt == "-" else options.prompt
    interrupts: list[int] = []
    try:
        result = asyncio.run(_run(options, prompt, interrupts))
    except CommonADKError as error:
        if options.verbose:
            raise
        result = RunResult(status="cancelled" if isinstance(error, RunFailed) else "failed", error=str(error))
    if options.json:
        print(json.dumps(result.to_dict()), flush=True)
    elif result.final_text is not None:
        answer(result.final_text)
    if result.error:
        err(f"commonadk: {result.error}")
    if options.trace and result.run_id:  # last, so that a path that cannot be written loses no answer
        result.trace.write(options.trace)
    return 0 if result.status == "finished" else INTERRUPTED if interrupts else FAILED


async def _run(options: Namespace, prompt: str, interrupts: list[int]) -> RunResult:
    async with Fleet(options.dir, target=options.target, scripted=options.scripted) as fleet:
        if options.session and fleet._launch:
            print_notice("no fleet is up, so this session ends with this run; `commonadk up` keeps sessions")
        live_text = options.stream and sys.stderr.isatty()
        chosen = {name: getattr(options, name) for name in ("agent", "model", "session", "timeout")}
        handle = fleet._start(prompt, deltas=live_text, **chosen)

        def interrupt(number: int) -> None:
            interrupts.append(number)
            handle.cancel()
            loop.remove_signal_handler(number)  # the second one does not wait

        loop = asyncio.get_running_loop()
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                loop.add_signal_handler(number, interrupt, number)
        live, write = LiveText(err, indent="    "), err if options.json else out
        async for event in handle.events():
            live.show(event)
            if options.stream and not isinstance(event, events.TextDelta):
                write(f"[{event.seq}] {event.kind} {_details(event)}".replace("\n", " "))
        return RunResult.of(handle.trace)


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
        case events.RunFinished():
            return f"usage_complete={event.usage_complete}"
    return ""

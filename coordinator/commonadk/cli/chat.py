"""`commonadk chat`."""

import contextlib
import io
import shlex
import sys
import uuid
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import Any

from commonadk import loop_thread
from commonadk.client.fleet import Fleet
from commonadk.client.options import attachments
from commonadk.engine.state.result import RunResult
from commonadk.errors import CommonADKError, FleetError

from . import FAILED, WAITING
from .follow import Begin, list_artifacts
from .options import (
    Agent,
    Attach,
    Folder,
    Locked,
    Model,
    Pins,
    Quiet,
    Scripted,
    Session,
    Target,
    User,
    Values,
    fleet_of,
    pairs_of,
)
from .output import LiveText, answer, can_draw_tree, draw_tree, err
from .requests import ask, can_ask, instructions


def chat(
    folder: Folder,
    agent: Agent = None,
    session: Session = None,
    user: User = None,
    context: Values = None,
    attach: Attach = None,
    model: Model = None,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    scripted: Scripted = None,
    quiet: Quiet = False,
) -> int:
    """Talk to the crew, a line at a time.

    Ctrl-C cancels a reply. Ctrl-D or /exit ends the chat. Attached files go with the first message.

    Examples:
      commonadk chat common
      commonadk chat common --session customer-7
    """
    is_live, has_tree = sys.stdin.isatty() and sys.stdout.isatty(), can_draw_tree() and not quiet
    session, status = session or uuid.uuid4().hex, 0
    has_talked, way_back = False, f"The conversation can go on with --session {shlex.quote(session)}"
    values, files = pairs_of("--context", context), attachments(attach or ())
    fleet = fleet_of(folder, target, pins, locked, scripted)
    loop_thread.wait(fleet.__aenter__())  # in a thread, so that Ctrl-C and line editing work as at any prompt
    try:
        for prompt in _prompts(is_live):
            try:
                begin = partial(
                    fleet.open_run,
                    prompt,
                    agent=agent,
                    model=model,
                    session=session,
                    user=user,
                    context=values,
                    attach=files,
                )
                result = _exchange(fleet, begin, partial(_listen, is_live=is_live, has_tree=has_tree))
            except KeyboardInterrupt:
                if not is_live:
                    raise
                err("\ncommonadk: cancelled")
                continue
            except CommonADKError as error:
                if not has_talked:
                    raise
                result = RunResult(status="failed", error=str(error))  # leaving would lose the conversation
            list_artifacts(folder, result)
            if result.run_id and result.requests:  # the session can take no further message
                err(instructions(folder, result.run_id, result.requests))
                err(f"\n{way_back}")
                return WAITING
            if result.error:
                err(f"commonadk: {result.error}")
                if not fleet.is_connected or getattr(result.trace.final_event(), "error_type", "") == "Interrupted":
                    err(way_back)
                    return FAILED
                status = 0 if is_live else FAILED
            else:
                agent, files, has_talked = None, [], True  # the next message goes to whoever answered
    finally:
        loop_thread.wait(fleet.__aexit__())
    return status


def _prompts(is_live: bool) -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")  # a bad line is then refused alone
    if is_live:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 - importing it is what gives input() its line editing
        err("Ctrl-C cancels a reply. Ctrl-D or /exit ends the chat.")
    with contextlib.suppress(EOFError):
        while (line := input("> " if is_live else "")).strip() not in ("/exit", "/quit"):
            if line.strip():
                yield line


def _exchange(fleet: Fleet, begin: Begin, listen: Callable[[Begin], Coroutine[Any, Any, RunResult]]) -> RunResult:
    result = loop_thread.wait(listen(begin))
    while result.run_id and result.requests and can_ask():
        try:
            if not (decided := ask(result.requests[0])):
                break
        except KeyboardInterrupt:
            loop_thread.wait(fleet.runs.cancel(result.run_id))
            raise
        try:
            result = loop_thread.wait(listen(partial(fleet.reopen_run, result.run_id, decided)))
        except FleetError as error:  # it may have been stopped while the person thought
            err(f"commonadk: {error}")
            break
    return result


async def _listen(begin: Begin, is_live: bool, has_tree: bool) -> RunResult:
    handle, live = begin(deltas=is_live or has_tree), LiveText(answer)
    if has_tree:
        await draw_tree(handle.events(past=True))
    else:
        async for event in handle.events():
            live.show(event)
    if (has_tree or not is_live) and (text := handle.outcome.final_text) is not None:
        answer(text)
    return handle.outcome

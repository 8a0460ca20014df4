"""`commonadk chat`."""

import contextlib
import io
import sys
import uuid
from argparse import Namespace
from collections.abc import Iterator

from .. import background
from ..errors import CommonADKError
from ..fleet.client import Fleet
from ..runs.result import RunResult
from . import FAILED
from .output import LiveText, answer, err


def chat(options: Namespace) -> int:
    """The fleet lives in the background, so that Ctrl-C and line editing work as at any prompt."""
    is_live = sys.stdin.isatty() and sys.stdout.isatty()
    session, agent, status = options.session or uuid.uuid4().hex, options.agent, 0
    has_talked = False
    fleet = Fleet(options.dir, target=options.target, scripted=options.scripted)
    background.wait(fleet.__aenter__())
    try:
        for prompt in _prompts(is_live):
            try:
                result = background.wait(_ask(fleet, prompt, agent, options.model, session, is_live))
            except KeyboardInterrupt:
                if not is_live:
                    raise
                err("\ncommonadk: cancelled")
                continue
            except CommonADKError as error:
                if not has_talked:
                    raise
                result = RunResult(status="failed", error=str(error))  # leaving would lose the conversation
            if result.error:
                err(f"commonadk: {result.error}")
                status = 0 if is_live else FAILED
            else:
                agent, has_talked = None, True  # the next message goes to whoever answered
    finally:
        background.wait(fleet.__aexit__())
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


async def _ask(
    fleet: Fleet, prompt: str, agent: str | None, model: str | None, session: str, is_live: bool
) -> RunResult:
    handle = fleet._start(prompt, agent=agent, model=model, session=session, deltas=is_live)
    live = LiveText(answer)
    async for event in handle.events():
        live.show(event)
    result = RunResult.of(handle.trace)
    if not is_live and result.final_text is not None:
        answer(result.final_text)
    return result

"""What a run waits for, on a terminal: showing it, and asking for a decision."""

import contextlib
import shlex
import sys
import termios
from typing import Any

from commonadk.engine.people.request_text import Request, describe
from commonadk.errors import InvalidRequest

from .output import err


def instructions(folder: str, run_id: str, requests: list[Request]) -> str:
    lines = [f"Run {run_id} waits for you."]
    for request in requests:
        which = f"{shlex.quote(folder)} {run_id} --request {request['id']}"
        accept = f"answer {which} ANSWER" if request["kind"] == "question" else f"approve {which}"
        lines += [
            "",
            describe(request),
            "",
            f"  commonadk runs {accept}",
            f"  commonadk runs deny {which} --reason TEXT",
        ]
    return "\n".join(lines)


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def ask(request: Request) -> dict[str, Any] | None:
    """A decision, or None if the person leaves it for later."""
    from commonadk.client.runs import decider

    return (decided := _ask(request)) and decided | {"by": decider(None)}


def _ask(request: Request) -> dict[str, Any] | None:
    from commonadk.client.runs import decision

    _show(request)
    while True:
        try:
            if request["kind"] == "question":
                return decision("answer", request, _read("Answer (Ctrl-D for later): "))
            said = _read("Approve? (y, n, or Ctrl-D for later): ").strip().lower()
            if said in ("y", "yes"):
                return decision("approve", request, "")
            if said in ("n", "no"):
                return decision("deny", request, _read("Reason, if any: ").strip())
        except InvalidRequest as error:
            err(f"commonadk: {error}")
        except UnicodeDecodeError:
            err("commonadk: that is not valid UTF-8")
        except EOFError:
            err("")
            return None


def confirm(verb: str, request: Request) -> None:
    _show(request)
    with contextlib.suppress(EOFError, UnicodeDecodeError):
        if _read(f"{verb.title()} this one? (y or n): ").strip().lower() in ("y", "yes"):
            return
    raise InvalidRequest(f"request {request['id']} goes on waiting")


def _show(request: Request) -> None:
    with contextlib.suppress(termios.error):  # what was typed ahead was not meant for this
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    err(f"\n{describe(request)}")


def _read(prompt: str) -> str:
    err(prompt, end="")  # input() would write it to standard output, which is the answer's
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.removesuffix("\n")

"""What a run waits for, on a terminal: showing it, and asking for a decision."""

import contextlib
import json
import re
import shlex
import sys
import termios
from typing import Any

from ..errors import InvalidRequest
from .output import err

Request = dict[str, Any]

# Unicode's default ignorable code points, less those that Python already calls unprintable.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def describe(request: Request) -> str:
    """All of it, and with nothing hidden: what a person approves must be what they have read."""
    if request["kind"] == "approval":
        lines = [f"{request['agent']} wants to call {request['tool']}"]
        lines += [f"  {visible(name)}: {_literal(value)}" for name, value in request["arguments"].items()]
    else:
        first, *rest = map(visible, request["question"].strip().splitlines())
        lines = [f"{request['agent']} asks: {first}", *(f"  | {line}" for line in rest)]
        lines += [f"  - {visible(choice)}" for choice in request["choices"] or ()]
        lines += [f"  The answer must fit: {_literal(request['schema'])}"] if request["schema"] else []
    return f"[{request['id']}] " + "\n".join(lines)


def instructions(folder: str, run_id: str, requests: list[Request]) -> str:
    lines = [f"Run {run_id} waits for you."]
    for request in requests:
        which = f"{shlex.quote(folder)} {run_id}" + (f" --request {request['id']}" if len(requests) > 1 else "")
        accept = f"approve {which}" if request["kind"] == "approval" else f"answer {which} ANSWER"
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
    from ..fleet.runs import decision

    with contextlib.suppress(termios.error):  # what was typed ahead was not meant for this
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    err(f"\n{describe(request)}")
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


def _read(prompt: str) -> str:
    err(prompt, end="")  # input() would write it to standard output, which is the answer's
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.removesuffix("\n")


def _literal(value: Any) -> str:
    return visible(json.dumps(value, ensure_ascii=False))


def visible(text: str) -> str:
    """Line ends, zero-width characters and those that turn text around are written out."""
    return "".join(c if c.isprintable() and not _BLANK.match(c) else ascii(c)[1:-1] for c in text)

"""The arguments and options that several commands share, with their checks and their completion."""

import contextlib
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer import Argument, Option

from commonadk.client.fleet import Fleet
from commonadk.errors import CommonADKError, InvalidRequest, require_utf8

_CREW, _CONTEXT, _OUTPUT = "Runtimes and models", "Context and files", "Output"


def positive(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < float("inf"):
        raise typer.BadParameter(f"expected a positive number of seconds, not {seconds:g}")
    return seconds


def runtimes() -> list[str]:
    from commonadk.environments.runtimes import runtime_names

    return runtime_names()


def _recent_runs(ctx: typer.Context) -> list[tuple[str, str]]:
    with contextlib.suppress(CommonADKError):
        runs = Fleet(ctx.params.get("folder") or ".").archive.list(20)
        return [(run["run_id"][:12], run["status"]) for run in runs]
    return []


def text_of(given: str) -> str:
    """`-` stands for standard input."""
    if given == "-" and not sys.stdin:
        raise InvalidRequest("`-` reads standard input, which is closed")
    return sys.stdin.read() if given == "-" else given


def pairs_of(
    flag: str, written: list[str] | None, read: Callable[[str, str], Any] = lambda key, text: text
) -> dict[str, Any] | None:
    """`KEY:=JSON` is that value. `read` makes one of `KEY=TEXT`."""
    pairs: dict[str, Any] = {}
    for pair in written or ():
        key, sign, text = pair.partition("=")
        if not (sign and (name := key.removesuffix(":").strip())):
            raise InvalidRequest(f"{flag} takes KEY=VALUE, or KEY:=JSON")
        if name in pairs:
            raise InvalidRequest(f"{flag} has `{name}` twice")
        require_utf8(f"{flag} {name}", text)
        try:
            pairs[name] = json.loads(text) if key.endswith(":") else read(name, text)
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"{flag} {name}: that is not valid JSON: {error}") from None
    return pairs or None


Folder = Annotated[str, Argument(metavar="DIR", help="A common/ folder, or a folder that holds one.")]
Prompt = Annotated[str, Argument(metavar="PROMPT", help="What to ask. - reads it from standard input.")]
RunId = Annotated[
    str,
    Argument(metavar="RUN_ID", help="The run's id, or its first 4 or more characters.", autocompletion=_recent_runs),
]

Target = Annotated[
    str | None,
    Option(
        "--target",
        metavar="RUNTIME",
        help="The runtime of agents that name none.",
        autocompletion=runtimes,
        rich_help_panel=_CREW,
    ),
]
Pins = Annotated[
    list[str] | None,
    Option(
        "--pin",
        metavar="SPEC",
        help="Use this version of a package, as in openai-agents==0.27.0. May be repeated.",
        rich_help_panel=_CREW,
    ),
]
Locked = Annotated[
    bool, Option("--locked", help="Fail if commonadk.lock is missing or out of date.", rich_help_panel=_CREW)
]
Scripted = Annotated[
    str | None,
    Option("--scripted", metavar="FILE", help="Play this script instead of calling a model.", rich_help_panel=_CREW),
]
Model = Annotated[
    str | None, Option("--model", metavar="MODEL", help="Use this model for every agent.", rich_help_panel=_CREW)
]

Agent = Annotated[str | None, Option("--agent", metavar="NAME", help="Start with this agent instead of the entry.")]
Session = Annotated[str | None, Option("--session", metavar="ID", help="Continue this conversation, or begin it.")]
Timeout = Annotated[
    float | None, Option("--timeout", metavar="SECONDS", callback=positive, help="Use this instead of limits.timeout.")
]
User = Annotated[
    str | None,
    Option(
        "--user",
        metavar="NAME",
        help="Whom the run is for. Tools get it as the Context's `user`.",
        rich_help_panel=_CONTEXT,
    ),
]
Values = Annotated[
    list[str] | None,
    Option(
        "--context",
        metavar="KEY=VALUE",
        help="Put this text into the Context's `values`; KEY:=JSON for any other value. May be repeated.",
        rich_help_panel=_CONTEXT,
    ),
]
Attach = Annotated[
    list[str] | None,
    Option(
        "--attach", metavar="FILE", help="Send this file with the prompt. May be repeated.", rich_help_panel=_CONTEXT
    ),
]
Save = Annotated[
    str | None,
    Option("--save", metavar="FOLDER", help="Write the files that tools have returned there.", rich_help_panel=_OUTPUT),
]
Drain = Annotated[
    float, Option("--drain", metavar="SECONDS", callback=positive, help="How long its work may go on after SIGTERM.")
]

Only = Annotated[
    list[str] | None, Option("--only", metavar="NAME", help="Only the cases with this in their name. May be repeated.")
]
Concurrency = Annotated[int, Option("-j", "--concurrency", metavar="N", min=1, help="How many cases run at once.")]
RealTools = Annotated[
    bool,
    Option("--real-tools", help="Run tools every time, also those that are not `idempotent:`, with their effects."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.", rich_help_panel=_OUTPUT)]
Quiet = Annotated[bool, Option("-q", "--quiet", help="Show no live tree on a terminal.", rich_help_panel=_OUTPUT)]
Stream = Annotated[
    bool, Option("--stream", help="Print a line for each event, then the answer.", rich_help_panel=_OUTPUT)
]
TraceFile = Annotated[
    str | None,
    Option("--trace", metavar="FILE", help="Write the run's events and totals as JSON.", rich_help_panel=_OUTPUT),
]


@dataclass(frozen=True)
class Display:
    """How a command shows a run."""

    as_json: bool = False
    quiet: bool = False
    stream: bool = False
    trace: str | None = None
    save: str | None = None


def fleet_of(folder: str, target: str | None, pins: Sequence[str] | None, locked: bool, scripted: str | None) -> Fleet:
    return Fleet(folder, target=target, scripted=scripted, pins=pins or (), locked=locked)

"""`commonadk runs`."""

import asyncio
import contextlib
import json
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from commonadk.client.fleet import Fleet
from commonadk.client.handle import resume_command
from commonadk.client.runs import chosen, decider, decision, has_been_another
from commonadk.engine.people.request_text import describe
from commonadk.errors import InvalidRequest
from commonadk.terminal import visible
from commonadk_protocol.events import event_from_dict

from .exports import show_requests, write_export, write_page
from .follow import Follower, event_line, save_artifacts
from .options import (
    Display,
    Folder,
    Json,
    Locked,
    Pins,
    Quiet,
    RunId,
    Save,
    Scripted,
    Stream,
    Target,
    TraceFile,
    fleet_of,
    pairs_of,
    text_of,
)
from .output import err, out, table, when
from .requests import can_ask, confirm, instructions

_ROWS = 50
_PROMPT_WIDTH = 48
_NAMED = ("session", "agent", "prompt")

Request = Annotated[
    str | None,
    Option("--request", metavar="ID", help="The request that you mean. It is needed once the run has had several."),
]
Decider = Annotated[
    str | None, Option("--user", metavar="NAME", help="Who decides, for the journal. It is your account by default.")
]


def list_(
    folder: Folder,
    limit: Annotated[
        int | None,
        Option("--limit", metavar="N", min=0, help="At most this many. A table has 50 by default, and JSON all."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List runs, newest first.

    Examples:
      commonadk runs list common --limit 10
    """
    runs = Fleet(folder).runs
    if as_json:
        out(json.dumps(asyncio.run(runs.list(limit=limit))))
        return
    limit = _ROWS if limit is None else limit
    found = asyncio.run(runs.list(limit=limit + 1))
    rows = [
        [run["run_id"][:12], run["status"], when(run["created_at"]), *map(_cell, (run[k] for k in _NAMED))]
        for run in found[:limit]
    ]
    out(table([["RUN", "STATUS", "STARTED", "SESSION", "AGENT", "PROMPT"], *rows]) if found else "No runs yet.")
    if len(found) > limit:
        err("commonadk: there are older runs; --limit shows more")


def show(
    folder: Folder,
    run_id: RunId,
    html: Annotated[
        str | None,
        Option(
            "--html",
            metavar="FILE",
            help="After RUN_ID: write one page, to FILE, or to standard output if redirected, or to run-ID.html.",
        ),
    ] = None,
    requests: Annotated[bool, Option("--requests", help="Show what each model was sent, and what it replied.")] = False,
    as_json: Json = False,
    save: Save = None,
) -> None:
    """Show what a run did, and what it waits for.

    Examples:
      commonadk runs show common 9e56
      commonadk runs show common 9e56 --requests
      commonadk runs show common 9e56 --html run.html
      commonadk runs show common 9e56 --save out
    """
    if html is not None and as_json:
        raise InvalidRequest("give --html or --json, not both")
    if save:
        save_artifacts(asyncio.run(Fleet(folder).runs.artifacts(run_id)), save)
    if html is not None:
        write_page(folder, run_id, html)
    elif requests:
        show_requests(folder, run_id, as_json)
    elif as_json or not save:
        run = asyncio.run(Fleet(folder).runs.show(run_id))
        out(json.dumps(run) if as_json else _story(folder, run))


def export(
    folder: Folder,
    run_id: RunId,
    file: Annotated[
        str | None, Option("--out", metavar="FILE", help="Where to write it. It goes to standard output by default.")
    ] = None,
) -> None:
    """Write a run as a recording, for `commonadk replay`.

    The earlier runs of its session come with it. Known secrets are masked.

    Examples:
      commonadk runs export common 9e56 --out recordings/refund.yaml
    """
    write_export(folder, run_id, file)


def resume(
    folder: Folder,
    run_id: RunId,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    scripted: Scripted = None,
    as_json: Json = False,
    quiet: Quiet = False,
    stream: Stream = False,
    trace: TraceFile = None,
) -> int:
    """Carry on an interrupted or a failed run.

    It waits for a run that is still going, and prints the result of any other. It ends as `run` does.

    Examples:
      commonadk runs resume common 9e56
    """
    follower = Follower(
        folder, fleet_of(folder, target, pins, locked, scripted), Display(as_json, quiet, stream, trace), run_id
    )
    return follower.follow(partial(follower.fleet.reopen_run, run_id, retry=True))


def approve(
    folder: Folder,
    run_id: RunId,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change this argument of the call first. May be repeated."),
    ] = None,
    request: Request = None,
    user: Decider = None,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    scripted: Scripted = None,
    as_json: Json = False,
    quiet: Quiet = False,
    stream: Stream = False,
    trace: TraceFile = None,
) -> int:
    """Let a waiting call run, or accept a result, and carry the run on.

    Examples:
      commonadk runs approve common 9e56 --request r1
      commonadk runs approve common 9e56 --request r1 --set amount=80
    """
    follower = Follower(
        folder, fleet_of(folder, target, pins, locked, scripted), Display(as_json, quiet, stream, trace), run_id
    )
    return _decide(follower, "approve", run_id, request, "", user, changes)


def deny(
    folder: Folder,
    run_id: RunId,
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="What the agent is told.")] = "",
    request: Request = None,
    user: Decider = None,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    scripted: Scripted = None,
    as_json: Json = False,
    quiet: Quiet = False,
    stream: Stream = False,
    trace: TraceFile = None,
) -> int:
    """Refuse a waiting call, question or result, and carry the run on.

    Examples:
      commonadk runs deny common 9e56 --request r1 --reason "Over the limit."
    """
    follower = Follower(
        folder, fleet_of(folder, target, pins, locked, scripted), Display(as_json, quiet, stream, trace), run_id
    )
    return _decide(follower, "deny", run_id, request, reason, user)


def answer(
    folder: Folder,
    run_id: RunId,
    answer: Annotated[str, Argument(metavar="ANSWER", help="Text, a choice or JSON. - reads it from standard input.")],
    request: Request = None,
    user: Decider = None,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    scripted: Scripted = None,
    as_json: Json = False,
    quiet: Quiet = False,
    stream: Stream = False,
    trace: TraceFile = None,
) -> int:
    """Answer a waiting question, and carry the run on.

    Examples:
      commonadk runs answer common 9e56 --request r2 blue
    """
    follower = Follower(
        folder, fleet_of(folder, target, pins, locked, scripted), Display(as_json, quiet, stream, trace), run_id
    )
    return _decide(follower, "answer", run_id, request, text_of(answer).strip() if answer == "-" else answer, user)


def cancel(folder: Folder, run_id: RunId, as_json: Json = False) -> None:
    """End a run that is going, waiting or interrupted.

    Examples:
      commonadk runs cancel common 9e56
    """
    run = asyncio.run(Fleet(folder).runs.cancel(run_id))
    out(json.dumps(run) if as_json else f"Run {run['run_id']} is cancelled.")


def prune(
    folder: Folder,
    older_than: Annotated[
        float | None,
        Option(
            "--older-than", metavar="DAYS", help="Only those that ended this long ago. It is 30 unless --keep is given."
        ),
    ] = None,
    keep: Annotated[int | None, Option("--keep", metavar="N", min=0, help="Spare the newest N.")] = None,
    sessions: Annotated[bool, Option("--sessions", help="Also forget the sessions that have no run left.")] = False,
    workspaces: Annotated[
        bool, Option("--workspaces", help="Also delete the workspaces of the runs and sessions that are gone.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Delete runs that have ended.

    Examples:
      commonadk runs prune common --older-than 7 --keep 100
    """
    gone = asyncio.run(
        Fleet(folder).runs.prune(older_than=older_than, keep=keep, sessions=sessions, workspaces=workspaces)
    )
    shown = {kind: count for kind, count in gone.items() if sessions or kind != "sessions"}
    out(json.dumps(gone) if as_json else f"Deleted {_counted(shown)}.")


def copy(folder: Folder, as_json: Json = False) -> None:
    """Copy the project's SQLite journal into the empty PostgreSQL database that COMMONADK_JOURNAL names.

    Runs, sessions, files and workspaces come along. The SQLite file is left as it is.

    Examples:
      commonadk runs copy common
    """
    from commonadk.journal import copying
    from commonadk.journal.storage import storage_of

    if not (target := Fleet(folder).archive.storage).is_shared:
        raise InvalidRequest("set COMMONADK_JOURNAL to the postgresql:// address of the database to copy to")
    copied = copying.copy(storage_of(target.folder), target)
    out(json.dumps(copied) if as_json else f"Copied {_counted(copied)}.")


def _counted(counts: dict[str, int]) -> str:
    *others, last = (f"{count:,} {kind if count != 1 else kind[:-1]}" for kind, count in counts.items())
    return f"{', '.join(others)} and {last}" if others else last


def _decide(
    follower: Follower,
    verb: str,
    run_id: str,
    wanted: str | None,
    given: str,
    user: str | None,
    changes: list[str] | None = None,
) -> int:
    with follower.reporting():  # a decision that cannot be taken starts no fleet
        run = asyncio.run(follower.fleet.runs.show(run_id))
        request = chosen(verb, run, wanted, will_show=can_ask())
        new = pairs_of("--set", changes, partial(_like, request.get("arguments", {})))
        decided = decision(verb, request, given, new) | {"by": decider(user)}
        request |= {"arguments": request["arguments"] | new} if new else {}
        if wanted is None and has_been_another(run):
            confirm(verb, request)
        elif verb == "approve":
            err(f"commonadk: approving {describe(request)}")
    return follower.follow(partial(follower.fleet.reopen_run, run["run_id"], decided))


def _like(arguments: dict[str, Any], name: str, text: str) -> Any:
    """An argument that was text stays text, as an order's number does. Any other is read as JSON if it is that."""
    with contextlib.suppress(ValueError):
        return text if isinstance(arguments.get(name), str) else json.loads(text)
    return text


def _story(folder: str, run: dict[str, Any]) -> str:
    usage = run["totals"]["llm_calls"]
    spent = [f"{run['seconds']:.1f} s", f"{usage['count']} model calls"]
    spent += [f"{usage['total_tokens']} tokens"] * (usage["total_tokens"] is not None)
    spent += [f"${usage['cost_usd']:.4f}"] if usage["cost_usd"] is not None else []
    facts = {
        "Run": run["run_id"],
        "Status": run["status"],
        "Started": when(run["created_at"]),
        "Session": run["session"],
        "User": run["user"],
        "Spent": ", ".join(spent),
        "Prompt": run["prompt"],
        "Answer": run["final_text"],
        "Error": run["error"],
        "Made": ", ".join(file["name"] for file in run["artifacts"]),
        "Files": run["workspace"],
    }
    parts = [
        "\n".join(f"{name + ':':<9}{value}".replace("\n", "\n" + " " * 9) for name, value in facts.items() if value),
        "\n".join(event_line(event_from_dict(event)) for event in run["events"]),
    ]
    parts.append("\n".join(_decided(call) for call in run["calls"] if call["decided_at"]))
    is_interrupted = run["status"] == "interrupted"
    states = ("unknown", "started") if is_interrupted else ("unknown",)
    if cut := [c for c in run["calls"] if c["state"] in states and not (c["replayed"] or c["delegated"])]:
        lines = (
            f"  {call['agent']}: {call['tool']} {json.dumps(call['arguments'], ensure_ascii=False)}" for call in cut
        )
        parts.append("\n".join(["These calls were cut short, and may or may not have taken effect:", *lines]))
    if is_interrupted or run["status"] == "failed":
        parts.append(f"This carries it on: {resume_command(folder, run['run_id'])}")
    if run["requests"]:
        parts.append(instructions(folder, run["run_id"], run["requests"]))
    return "\n\n".join(filter(None, parts))


def _decided(call: dict[str, Any]) -> str:
    by = f" by {call['decided_by']}" if call["decided_by"] else ""
    said = f"[{call['request']}] {call['tool']} was {call['decision']}{by} at {when(call['decided_at'])}"
    before, after = (json.dumps(call[key], ensure_ascii=False) for key in ("proposed", "arguments"))
    return visible(said if call["proposed"] is None else f"{said}, with {after} in place of {before}")


def _cell(text: str | None) -> str:
    line = visible(" ".join((text or "-").split()))
    return line if len(line) <= _PROMPT_WIDTH else line[: _PROMPT_WIDTH - 3] + "..."

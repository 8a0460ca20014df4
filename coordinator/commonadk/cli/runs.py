"""`commonadk runs`."""

import asyncio
import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from commonadk_protocol.events import event_from_dict

from ..errors import InvalidRequest
from ..fleet.client import Fleet
from ..fleet.handle import resume_command
from ..fleet.runs import chosen, decision, has_been_another
from ..fleet.state import State
from ..journal.archive import Archive
from ..project.location import find_root
from ..runs.request_text import describe
from ..terminal import visible
from .follow import event_line, follow, report
from .output import err, out, table, when
from .requests import can_ask, confirm, instructions

_ROWS = 50
_PROMPT_WIDTH = 48
_NAMED = ("session", "agent", "prompt")


def list_(options: Namespace) -> int:
    runs = Fleet(options.dir).runs
    if options.json:
        out(json.dumps(asyncio.run(runs.list(limit=options.limit))))
        return 0
    limit = _ROWS if options.limit is None else options.limit
    found = asyncio.run(runs.list(limit=limit + 1))
    rows = [
        [run["run_id"][:12], run["status"], when(run["created_at"]), *map(_cell, (run[k] for k in _NAMED))]
        for run in found[:limit]
    ]
    out(table([["RUN", "STATUS", "STARTED", "SESSION", "AGENT", "PROMPT"], *rows]) if found else "No runs yet.")
    if len(found) > limit:
        err("commonadk: there are older runs; --limit shows more")
    return 0


def show(options: Namespace) -> int:
    if options.html is not None:
        return _write_page(options)
    run = asyncio.run(Fleet(options.dir).runs.show(options.run_id))
    out(json.dumps(run) if options.json else _story(options.dir, run))
    return 0


def resume(options: Namespace) -> int:
    return follow(options, lambda fleet, deltas: fleet._resume(options.run_id, deltas=deltas, retry=True))


def approve(options: Namespace) -> int:
    return _decide(options, "approve", "")


def deny(options: Namespace) -> int:
    return _decide(options, "deny", options.reason)


def answer(options: Namespace) -> int:
    return _decide(options, "answer", sys.stdin.read().strip() if options.answer == "-" else options.answer)


def cancel(options: Namespace) -> int:
    run = asyncio.run(Fleet(options.dir).runs.cancel(options.run_id))
    out(json.dumps(run) if options.json else f"Run {run['run_id']} is cancelled.")
    return 0


def prune(options: Namespace) -> int:
    runs = Fleet(options.dir).runs
    gone = asyncio.run(runs.prune(older_than=options.older_than, keep=options.keep, sessions=options.sessions))
    counts = [f"{count} {kind if count != 1 else kind[:-1]}" for kind, count in gone.items()]
    out(json.dumps(gone) if options.json else f"Deleted {' and '.join(counts[: 1 + options.sessions])}.")
    return 0


def _write_page(options: Namespace) -> int:
    from ..page import page_of

    if options.json:
        raise InvalidRequest("give --html or --json, not both")
    root = find_root(options.dir)
    heading, progress = Archive(State(root).folder).read(options.run_id)
    page = page_of(root, heading, progress).encode()
    if options.html == "-" or not (options.html or sys.stdout.isatty()):
        sys.stdout.buffer.write(page)
        return 0
    path = Path(options.html or f"run-{progress.run_id[:12]}.html").expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(page)
    out(str(path))
    return 0


def _decide(options: Namespace, verb: str, given: str) -> int:
    with report(options):  # before a fleet is started for it
        run = asyncio.run(Fleet(options.dir).runs.show(options.run_id))
        request = chosen(verb, run, options.request, will_show=can_ask())
        decided = decision(verb, request, given)
        if options.request is None and has_been_another(run):
            confirm(verb, request)
        elif verb == "approve":
            err(f"commonadk: approving {describe(request)}")
    return follow(options, lambda fleet, deltas: fleet._resume(run["run_id"], decided, deltas))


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
        "Spent": ", ".join(spent),
        "Prompt": run["prompt"],
        "Answer": run["final_text"],
        "Error": run["error"],
        "Files": run["workspace"],
    }
    parts = [
        "\n".join(f"{name + ':':<9}{value}".replace("\n", "\n" + " " * 9) for name, value in facts.items() if value),
        "\n".join(event_line(event_from_dict(event)) for event in run["events"]),
    ]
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


def _cell(text: str | None) -> str:
    line = visible(" ".join((text or "-").split()))
    return line if len(line) <= _PROMPT_WIDTH else line[: _PROMPT_WIDTH - 3] + "..."

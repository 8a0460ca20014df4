"""`commonadk compare`."""

import asyncio
import itertools
import json
import shutil
import textwrap
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from commonadk.client.fleet import Fleet
from commonadk.client.options import RunOptions, attachments
from commonadk.errors import InvalidRequest
from commonadk.evals import compare as comparing
from commonadk.evals.cases import Case, chosen_cases, read_cases
from commonadk.evals.fit import Fit
from commonadk.evals.sides import Side, aligned_calls, calls_differ, differences
from commonadk.project.loader import load_with_warnings
from commonadk.recordings.differences import Difference, as_text, call_text
from commonadk.terminal import harmless

from . import FAILED, WAITING
from .options import (
    Agent,
    Attach,
    Concurrency,
    Folder,
    Json,
    Model,
    Only,
    RealTools,
    Scripted,
    Timeout,
    User,
    Values,
    pairs_of,
    runtimes,
    text_of,
)
from .output import out

_LABEL_WIDTH, _NARROWEST = 15, 24


def compare(
    folder: Folder,
    prompt: Annotated[
        str | None, Argument(metavar="PROMPT", help="What to ask. - reads it from standard input.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        Option(
            "--target",
            metavar="RUNTIME",
            autocompletion=runtimes,
            help="Move the whole crew to this runtime, or RUNTIME==VERSION. Give two or more.",
        ),
    ] = None,
    pins: Annotated[
        list[str] | None,
        Option(
            "--pin",
            metavar="SPEC",
            help="Compare the project as it is with this version of a package. Beside two targets, both get it.",
        ),
    ] = None,
    file: Annotated[
        str | None, Option("--cases", metavar="FILE", help="Run the cases of this file, and no PROMPT.")
    ] = None,
    only: Only = None,
    concurrency: Concurrency = 4,
    fail_on_diff: Annotated[bool, Option("--fail-on-diff", help="Exit 1 if they differ in more than time.")] = False,
    real_tools: RealTools = False,
    agent: Agent = None,
    timeout: Timeout = None,
    user: User = None,
    context: Values = None,
    attach: Attach = None,
    model: Model = None,
    scripted: Scripted = None,
    as_json: Json = False,
) -> int:
    """Run the crew on several versions or runtimes, and show how the runs and their requests differ.

    Each run calls the model. A tool that is not `idempotent:` runs for the first, and the others get its result.

    Examples:
      commonadk compare common "Hello" --pin openai-agents==0.27.0
      commonadk compare common --cases cases.yaml --pin openai-agents==0.27.0 --fail-on-diff
      commonadk compare common "Hello" --target langgraph --target strands
    """
    if (prompt is None) == (file is None):
        raise BadParameter("give either a PROMPT or --cases FILE")
    project, _ = load_with_warnings(folder)
    choices = comparing.choices_of(project, targets or [], pins or [])
    if file is not None:
        cases = chosen_cases(read_cases(file, Fit(project, with_checks=False).problems), only or ())
    elif (prompt := text_of(prompt or "")).strip():
        cases = [Case(prompt=prompt)]
    else:
        raise InvalidRequest("the prompt is empty")
    for case in cases:
        case.agent = case.agent or (agent and project.agent(agent).name)
    options = RunOptions(
        model=model,
        timeout=timeout,
        user=user,
        context=pairs_of("--context", context),
        attach=attachments(attach or ()),
    )
    fleet = Fleet(folder, scripted=scripted)
    found = asyncio.run(comparing.compare(fleet, project, cases, choices, options, real_tools, concurrency))
    described = [
        {"name": each.name, "runs": each.sides, "differences": differences(each.sides), "notes": each.notes}
        for each in found
    ]
    differing = [*dict.fromkeys(name for each in described for name in each["differences"])]
    if as_json:
        out(json.dumps({"cases": described, "differences": differing} if file else described[0]))
    else:
        texts = (
            (f"== {each.name}\n" if file else "") + _describe(each, project.config.keep_requests) for each in found
        )
        count = sum(bool(each["differences"]) for each in described)
        out("\n\n".join([*texts, *[f"{count} of {len(found)} differ."] * bool(file)]))
    statuses = {side["status"] for each in found for side in each.sides} - {"finished"}
    return FAILED if statuses - {"waiting"} or (fail_on_diff and differing) else WAITING if statuses else 0


def _describe(comparison: comparing.Comparison, has_requests: bool) -> str:
    sides = comparison.sides
    parts = [_table(sides)]
    for side in (side for side in sides if side.get("request_differences")):
        first = next(each["target"] for each in sides if "request_differences" in each)
        found = as_text([Difference(**each) for each in side["request_differences"]])
        parts.append(f"What was sent on {first} (-) and on {side['target']} (+):\n{textwrap.indent(found, '  ')}")
    notes = [
        *comparison.notes,
        *["Requests were not compared, as the project has `keep_requests: false`."] * (not has_requests),
    ]
    return "\n\n".join([*parts, "\n".join([*notes, _verdict(sides)])])


def _verdict(sides: list[Side]) -> str:
    statuses = {side["status"] for side in sides}
    if not any(side["run_id"] for side in sides):
        return "None could start, so nothing was compared."
    if differences(sides):
        return "* marks a difference."
    return {"finished": "They differ only in time.", "waiting": "They are alike up to where they wait."}.get(
        statuses.pop(), "All failed, and are alike up to there."
    )


def _table(sides: list[Side]) -> str:
    width = max((shutil.get_terminal_size((120, 0)).columns - _LABEL_WIDTH) // len(sides) - 2, _NARROWEST)
    rows = [(mark, label, [_wrapped(cell, width) for cell in cells]) for mark, label, cells in _rows(sides)]
    width = max(len(line) for _, _, cells in rows for cell in cells for line in cell)
    lines = []
    for is_marked, label, cells in rows:
        heads = itertools.chain([f"{'*' if is_marked else ' '} {label}"], itertools.repeat(""))
        for head, parts in zip(heads, itertools.zip_longest(*cells, fillvalue=""), strict=False):
            lines.append((head.ljust(_LABEL_WIDTH) + "  ".join(part.ljust(width) for part in parts)).rstrip())
    return "\n".join(lines)


def _rows(sides: list[Side]) -> Iterator[tuple[bool, str, list[str]]]:
    marked, usages = differences(sides), [side["totals"]["llm_calls"] for side in sides]
    yield False, "", [side["target"] for side in sides]
    yield False, "SDK version", [side["sdk_version"] or "-" for side in sides]
    for key, label in {"status": "status", "error": "error", "agent": "answered by", "final_text": "answer"}.items():
        if any(side[key] is not None for side in sides):
            yield key in marked, label, ["-" if side[key] is None else side[key] for side in sides]
    if any(side["requests"] for side in sides):
        yield (
            False,
            "waiting run",
            [side["run_id"] if side["requests"] and side.get("is_kept", True) else "-" for side in sides],
        )
    for calls in aligned_calls(sides):
        yield calls_differ(calls), "tool call", [_call(call) if call else "-" for call in calls]
    if any("request_differences" in side for side in sides):
        counts = (len(side["request_differences"]) if "request_differences" in side else None for side in sides)
        yield (
            "requests" in marked,
            "requests",
            ["-" if n is None else f"{n} difference{'s' * (n > 1)}" if n else "as the first" for n in counts],
        )
    yield "model_calls" in marked, "model calls", [str(usage["count"]) for usage in usages]
    for key, label in ("prompt_tokens", "tokens in"), ("completion_tokens", "tokens out"):
        yield key in marked, label, [_figure("{:,}", usage[key], usage["usage_complete"]) for usage in usages]
    yield "cost_usd" in marked, "cost", [_figure("${:.6f}", u["cost_usd"], u["cost_complete"]) for u in usages]
    yield False, "time", [_figure("{:.2f} s", side["seconds"], True) for side in sides]


def _call(call: dict[str, Any]) -> str:
    outcome = call["result"] if call["error"] is None else f"Error: {call['error']}"
    made = _cut(call_text(call["tool"], call["arguments"] or {}))
    return f"{call['agent']}: {made} -> {_cut(outcome or '')}" + (" (not run)" if call["stand_in"] else "")


def _cut(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."


def _figure(form: str, value: float | None, is_complete: bool) -> str:
    return "-" if value is None else form.format(value) + ("" if is_complete else " or more")


def _wrapped(text: str, width: int) -> list[str]:
    return [part for line in harmless(text).split("\n") for part in textwrap.wrap(line, width) or [""]]

"""`commonadk compare`."""

import asyncio
import itertools
import json
import re
import shutil
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from commonadk.client.fleet import Fleet
from commonadk.client.options import RunOptions, attachments
from commonadk.engine.state.result import RunResult
from commonadk.environments.requirements import name_of, version_in
from commonadk.environments.resolver import known_pins
from commonadk.environments.runtimes import get_runtime
from commonadk.errors import CommonADKError, InvalidRequest
from commonadk.project.files.report import Report
from commonadk.project.loader import load_with_warnings
from commonadk.project.placement.lockfile import read_lock
from commonadk.project.placement.placement import Placement, read_pins
from commonadk.reporting.comparison import Side, aligned_calls, differ, differences, side_of
from commonadk.terminal import harmless, print_notice

from . import FAILED, WAITING
from .options import (
    Agent,
    Attach,
    Folder,
    Json,
    Model,
    Pins,
    Prompt,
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


@dataclass(frozen=True)
class _Choice:
    label: str
    placement: Placement
    agent: str

    @property
    def sdk_version(self) -> str | None:
        if not self.placement.has_worker(self.agent):
            return None
        recipe = self.placement.recipe(self.agent)
        sdk = recipe.runtime.distribution
        return sdk and version_in(known_pins(recipe) or (), sdk)


def compare(
    folder: Folder,
    prompt: Prompt,
    targets: Annotated[
        list[str],
        Option(
            "--target",
            metavar="RUNTIME",
            autocompletion=runtimes,
            help="A runtime, or RUNTIME==VERSION of its SDK. Give two or more.",
        ),
    ],
    agent: Agent = None,
    timeout: Timeout = None,
    user: User = None,
    context: Values = None,
    attach: Attach = None,
    model: Model = None,
    pins: Pins = None,
    scripted: Scripted = None,
    as_json: Json = False,
) -> int:
    """Run the whole crew on several runtimes, and show the results side by side.

    The runs are real: each calls the model and runs the tools.

    Examples:
      commonadk compare common "Hello" --target langgraph --target strands
      commonadk compare common "Hello" --target openai==0.27.0 --target openai
    """
    choices = _choices(folder, targets, agent, pins or [])
    if not (prompt := text_of(prompt)).strip():
        raise InvalidRequest("the prompt is empty")
    options = RunOptions(agent=agent, model=model, timeout=timeout, everywhere=True, user=user)
    options |= {"context": pairs_of("--context", context), "attach": attachments(attach or ())}
    sides = asyncio.run(_run_each(Fleet(folder, scripted=scripted), choices, prompt, options))
    out(json.dumps({"runs": sides, "differences": differences(sides)}) if as_json else _describe(sides))
    statuses = {side["status"] for side in sides} - {"finished"}
    return 0 if not statuses else WAITING if statuses == {"waiting"} else FAILED


def _choices(folder: str, targets: list[str], agent: str | None, given_pins: list[str]) -> list[_Choice]:
    """Every target is checked before any has run."""
    if len(targets) < 2:
        raise InvalidRequest("give --target at least twice")
    project, _ = load_with_warnings(folder)
    lock, first = read_lock(project.root, Report()), project.agent(agent or project.entry).name
    choices, unused = [], set(shared := read_pins(given_pins))
    for label in targets:
        name, *version = re.split("==|@", label, maxsplit=1)
        runtime = get_runtime(name.strip())
        if version and not runtime.distribution:
            raise InvalidRequest(f"{runtime.name} has no SDK, and so no version")
        plain = Placement(project, runtime.name, everywhere=True, lock=lock)
        plain.check_agents()
        pins = [pin for pin in shared if any(plain.locked(recipe).holds(name_of(pin)) for recipe in plain.groups)]
        unused.difference_update(pins)
        pins += [f"{runtime.distribution}=={number}" for number in version]
        choices.append(_Choice(label, Placement(project, runtime.name, everywhere=True, pins=pins, lock=lock), first))
    Placement(project, choices[0].placement.target, everywhere=True, pins=unused).check(locked=False)
    return choices


async def _run_each(fleet: Fleet, choices: list[_Choice], prompt: str, options: RunOptions) -> list[Side]:
    """One after another, so that they share neither the machine nor whatever their tools change."""
    sides = []
    async with fleet:
        for choice in choices:
            print_notice(f"running on {choice.label}")
            placed = RunOptions(target=choice.placement.target, pins=list(choice.placement.pins))
            try:
                result = await fleet.open_run(prompt, **options | placed).result()
            except CommonADKError as error:
                result = RunResult(status="failed", error=str(error))
            calls = (await fleet.runs.show(result.run_id))["calls"] if result.run_id else []
            sides.append(side_of(choice.label, choice.sdk_version, result, calls))
    return sides


def _describe(sides: list[Side]) -> str:
    width = max((shutil.get_terminal_size((120, 0)).columns - _LABEL_WIDTH) // len(sides) - 2, _NARROWEST)
    rows = [(mark, label, [_wrapped(cell, width) for cell in cells]) for mark, label, cells in _rows(sides)]
    width = max(len(line) for _, _, cells in rows for cell in cells for line in cell)
    lines = []
    for is_marked, label, cells in rows:
        heads = itertools.chain([f"{'*' if is_marked else ' '} {label}"], itertools.repeat(""))
        for head, parts in zip(heads, itertools.zip_longest(*cells, fillvalue=""), strict=False):
            lines.append((head.ljust(_LABEL_WIDTH) + "  ".join(part.ljust(width) for part in parts)).rstrip())
    return "\n".join([*lines, "", "* marks a difference." if differences(sides) else "They differ only in time."])


def _rows(sides: list[Side]) -> Iterator[tuple[bool, str, list[str]]]:
    marked, usages = differences(sides), [side["totals"]["llm_calls"] for side in sides]
    yield False, "", [side["target"] for side in sides]
    yield False, "SDK version", [side["sdk_version"] or "-" for side in sides]
    for key, label in {"status": "status", "error": "error", "agent": "answered by", "final_text": "answer"}.items():
        if any(side[key] is not None for side in sides):
            yield key in marked, label, ["-" if side[key] is None else side[key] for side in sides]
    if any(side["requests"] for side in sides):
        yield False, "waiting run", [side["run_id"] if side["requests"] else "-" for side in sides]
    for calls in aligned_calls(sides):
        yield differ(calls), "tool call", [_call(call) if call else "-" for call in calls]
    yield "model_calls" in marked, "model calls", [str(usage["count"]) for usage in usages]
    for key, label in ("prompt_tokens", "tokens in"), ("completion_tokens", "tokens out"):
        yield key in marked, label, [_figure("{:,}", usage[key], usage["usage_complete"]) for usage in usages]
    yield "cost_usd" in marked, "cost", [_figure("${:.6f}", u["cost_usd"], u["cost_complete"]) for u in usages]
    yield False, "time", [_figure("{:.2f} s", side["seconds"], True) for side in sides]


def _call(call: dict[str, Any]) -> str:
    given = ", ".join(f"{name}={json.dumps(v, ensure_ascii=False)}" for name, v in (call["arguments"] or {}).items())
    outcome = call["result"] if call["error"] is None else f"Error: {call['error']}"
    return f"{call['agent']}: {call['tool']}({_cut(given)}) -> {_cut(outcome or '')}"


def _cut(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."


def _figure(form: str, value: float | None, is_complete: bool) -> str:
    return "-" if value is None else form.format(value) + ("" if is_complete else " or more")


def _wrapped(text: str, width: int) -> list[str]:
    return [part for line in harmless(text).split("\n") for part in textwrap.wrap(line, width) or [""]]

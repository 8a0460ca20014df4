"""`commonadk conformance`."""

import asyncio
import json
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from commonadk.conformance.junit import write_junit
from commonadk.conformance.results import SuiteReport, count, write_summary
from commonadk.conformance.runner import run_suite
from commonadk.environments.recipe import Recipe
from commonadk.environments.requirements import name_of
from commonadk.environments.runtimes import get_runtime, runtime_names
from commonadk.errors import InvalidRequest
from commonadk.project.placement.placement import read_pins, unheld
from commonadk.terminal import print_notice

from . import FAILED
from .options import (
    Json,
    Pins,
    runtimes,
)
from .output import out, table

_SHOWN_CAUSES = 20


def conformance(
    names: Annotated[
        list[str] | None, Argument(metavar="RUNTIME...", autocompletion=runtimes, help="All by default.")
    ] = None,
    only: Annotated[
        str | None, Option("--only", metavar="WORDS", help="Only the checks that match, as with pytest's -k.")
    ] = None,
    junit: Annotated[str | None, Option("--junit", metavar="FILE", help="Also write the results as JUnit XML.")] = None,
    pins: Pins = None,
    as_json: Json = False,
) -> int:
    """Check that a runtime behaves as all others do. It needs no key.

    Examples:
      commonadk conformance openai --pin openai-agents==0.27.0
      commonadk conformance crewai --only approval
    """
    wanted = read_pins(pins or ())
    chosen = [get_runtime(name) for name in dict.fromkeys(names or runtime_names())]
    for name in map(name_of, wanted):
        if not any(Recipe(runtime).holds(name) for runtime in chosen):
            raise unheld(name, map(Recipe, chosen))
    if wanted and not names:
        chosen = [runtime for runtime in chosen if Recipe(runtime).pinned(wanted).packages]
    if junit and Path(junit).is_dir():
        raise InvalidRequest(f"--junit takes a file, and {junit} is a folder")
    reports = []
    for runtime in chosen:
        reports.append(report := asyncio.run(run_suite(runtime, wanted, only, print_notice)))
        if runtime.plugin and report.is_whole and not wanted:
            write_summary(runtime, report.summary)
        if not as_json:
            out(_describe(report))
    if as_json:
        out(json.dumps([report.to_dict() for report in reports]))
    if junit:
        write_junit(reports, Path(junit))
    return FAILED if any(report.counts["failed"] for report in reports) else 0


def _describe(report: SuiteReport) -> str:
    rows, gaps = [["CAPABILITY", "SUPPORT", "PASSED", "FAILED", "GAPS"]], report.summary["gaps"]
    for name, level in report.capabilities.items():
        counts = count(check for check in report.checks if check.capability == name)
        rows.append([name, level, str(counts["passed"]), str(counts["failed"] or ""), "; ".join(gaps.get(name, ()))])
    by_cause = defaultdict(list)
    for check in report.checks:
        if check.outcome == "failed":
            by_cause[check.detail or ""].append(check.name)
    failures = [
        f"FAILED {names[0]}{f', and {len(names) - 1} more' * (len(names) > 1)}\n{textwrap.indent(cause, '    ')}"
        for cause, names in by_cause.items()
    ]
    if len(failures) > _SHOWN_CAUSES:
        failures[_SHOWN_CAUSES:] = [f"... and {len(failures) - _SHOWN_CAUSES} more causes, which --json lists."]
    title = f"{report.runtime.name} {report.sdk_version or ''}".strip()
    totals = ", ".join(f"{number} {outcome}" for outcome, number in report.counts.items())
    return "\n".join([table(rows), *failures, f"{title}: {totals}\n"])

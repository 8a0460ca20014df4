"""`commonadk conformance`."""

import asyncio
import json
import textwrap
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from ..conformance.junit import write_junit
from ..conformance.results import Report, count, write_summary
from ..conformance.runner import run_suite
from ..environments.recipe import Recipe
from ..environments.requirements import name_of
from ..environments.runtimes import get_runtime, runtime_names
from ..errors import InvalidRequest
from ..fleet.client import print_notice
from ..project.placement import read_pins, unheld
from . import FAILED
from .output import out, table

_SHOWN_CAUSES = 20


def conformance(options: Namespace) -> int:
    pins = read_pins(options.pin)
    runtimes = [get_runtime(name) for name in dict.fromkeys(options.runtimes or runtime_names())]
    for name in map(name_of, pins):
        if not any(Recipe(runtime).holds(name) for runtime in runtimes):
            raise unheld(name, map(Recipe, runtimes))
    if pins and not options.runtimes:
        runtimes = [runtime for runtime in runtimes if Recipe(runtime).pinned(pins).packages]
    if options.junit and Path(options.junit).is_dir():
        raise InvalidRequest(f"--junit takes a file, and {options.junit} is a folder")
    reports = []
    for runtime in runtimes:
        reports.append(report := asyncio.run(run_suite(runtime, pins, options.only, print_notice)))
        if runtime.plugin and report.is_whole and not pins:
            write_summary(runtime, report.summary)
        if not options.json:
            out(_describe(report))
    if options.json:
        out(json.dumps([report.to_dict() for report in reports]))
    if options.junit:
        write_junit(reports, Path(options.junit))
    return FAILED if any(report.counts["failed"] for report in reports) else 0


def _describe(report: Report) -> str:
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

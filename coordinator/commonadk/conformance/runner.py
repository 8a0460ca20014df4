"""Runs the suite against one runtime, in a process that has none of the user's keys, settings or pytest plugins."""

import asyncio
import contextlib
import json
import os
import site
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from commonadk.environments.builder import Environment
from commonadk.environments.cache import cache_folder
from commonadk.environments.process import ReapedProcess, describe_exit
from commonadk.environments.recipe import Recipe
from commonadk.environments.requirements import name_of, version_in
from commonadk.environments.resolver import resolve
from commonadk.environments.runtime import Runtime
from commonadk.environments.runtimes import RUNTIMES
from commonadk.errors import FleetError, InvalidRequest
from commonadk.terminal import Notify

from .results import Check, SuiteReport

RUNTIME_VARIABLE, PINS_VARIABLE = "COMMONADK_CONFORMANCE_RUNTIME", "COMMONADK_CONFORMANCE_PINS"
RESULT_MARK = "@result "

_SUITE = Path(__file__).with_name("suite")
_KEPT_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR")
_CHECKS_A_NOTICE = 100
_NO_CHECKS = 5  # pytest's exit status


async def run_suite(runtime: Runtime, pins: Sequence[str], only: str | None, progress: Notify) -> SuiteReport:
    """`pins` that are for other runtimes are left out."""
    pins = [pin for pin in pins if Recipe(runtime).holds(name_of(pin))]
    async with contextlib.AsyncExitStack() as stack:
        for recipe in Recipe(RUNTIMES["mock"], ("httpx",)).pinned(pins), Recipe(runtime).pinned(pins):
            resolved = await resolve(recipe, progress)
            await stack.enter_async_context(Environment(recipe, resolved).used(progress))
        report = SuiteReport(runtime, runtime.distribution and version_in(resolved, runtime.distribution), not only)
        if runtime.pins and (moved := _moved(runtime.pins, resolved)):
            progress(f"{runtime.name}: instead of its lock's versions, it has {', '.join(moved)}")
        progress(f"{runtime.name}: running the checks")
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="commonadk-conformance-")))
        await _pytest(report, only, scratch, _variables(runtime, pins, scratch), progress)
    return report


async def _pytest(
    report: SuiteReport, only: str | None, scratch: Path, variables: dict[str, str], progress: Notify
) -> None:
    def hear(line: str) -> None:
        if line.startswith(RESULT_MARK):
            report.checks.append(Check(**json.loads(line.removeprefix(RESULT_MARK))))
            if len(report.checks) % _CHECKS_A_NOTICE == 0:
                progress(f"{report.runtime.name}: {len(report.checks)} checks so far, {report.counts['failed']} failed")

    command = [sys.executable, "-P", "-m", "pytest", str(_SUITE), "-qq", "--tb=short", "--capture=sys", "-rN"]
    command += [f"--basetemp={scratch / 'tmp'}", *([f"-k={only}"] if only else [])]
    process = await ReapedProcess.start(command, hear, variables, scratch)
    try:
        status = await process.wait()
    finally:
        process.terminate()
        await asyncio.shield(process.wait())
    if status == _NO_CHECKS:
        raise InvalidRequest(f"no check of {report.runtime.name} matches `{only}`")
    if status != bool(report.counts["failed"]):
        said = "".join(f"\n  {line:.300}" for line in process.tail if not line.startswith(RESULT_MARK))
        raise FleetError(f"the suite of {report.runtime.name} {describe_exit(status)}:{said}")


def _moved(locked: Sequence[str], resolved: Sequence[str]) -> list[str]:
    versions = {name: version_in(resolved, name) for name in map(name_of, sorted({*resolved} - {*locked}))}
    return [
        f"{name} {version}" for name, version in versions.items() if version not in (None, version_in(locked, name))
    ]


def _variables(runtime: Runtime, pins: Sequence[str], scratch: Path) -> dict[str, str]:
    (scratch / "home").mkdir()
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    if "PYTHONPATH" in kept:  # the suite runs in another folder
        kept["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in kept["PYTHONPATH"].split(os.pathsep))
    return kept | {
        "HOME": str(scratch / "home"),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONUTF8": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "COMMONADK_CACHE_DIR": str(cache_folder()),
        "UV_OFFLINE": "1",
        RUNTIME_VARIABLE: runtime.name,
        PINS_VARIABLE: json.dumps(list(pins)),
    }

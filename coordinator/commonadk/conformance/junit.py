"""The suite's results as JUnit XML."""

from pathlib import Path
from typing import Any

from commonadk.reporting import junit

from .results import SuiteReport

_OUTCOMES: dict[str, Any] = {"passed": None, "failed": "failure", "unsupported": "skipped"}


def write_junit(reports: list[SuiteReport], path: Path) -> None:
    suites = {
        f"{report.runtime.name} {report.sdk_version or ''}".strip(): [
            junit.TestCase(
                f"{report.runtime.name}.{c.capability}", c.name, c.seconds, _OUTCOMES[c.outcome], c.detail or ""
            )
            for c in report.checks
        ]
        for report in reports
    }
    junit.write_junit(path, "commonadk conformance", suites)

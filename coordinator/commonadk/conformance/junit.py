"""The suite's results as JUnit XML."""

import re
from pathlib import Path
from xml.etree import ElementTree

from .results import SuiteReport

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_junit(reports: list[SuiteReport], path: Path) -> None:
    root = ElementTree.Element("testsuites", name="commonadk conformance")
    for report in reports:
        name, counts = report.runtime.name, report.counts
        figures = {
            "tests": len(report.checks),
            "failures": counts["failed"],
            "errors": 0,
            "skipped": counts["unsupported"],
            "time": round(sum(check.seconds for check in report.checks), 3),
        }
        title = f"{name} {report.sdk_version or ''}".strip()
        suite = ElementTree.SubElement(root, "testsuite", {key: str(n) for key, n in figures.items()}, name=title)
        for check in report.checks:
            where = f"{name}.{check.capability}"
            case = ElementTree.SubElement(suite, "testcase", classname=where, name=check.name, time=str(check.seconds))
            if check.outcome != "passed":
                detail = _NOT_IN_XML.sub("\ufffd", check.detail or "")
                kind = "failure" if check.outcome == "failed" else "skipped"
                ElementTree.SubElement(case, kind, message=detail.partition("\n")[0]).text = detail
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)

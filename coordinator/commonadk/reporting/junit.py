"""Results as JUnit XML."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class TestCase(NamedTuple):
    group: str
    name: str
    seconds: float
    outcome: Literal["failure", "skipped"] | None
    detail: str


def write_junit(path: Path, title: str, suites: Mapping[str, list[TestCase]]) -> None:
    root = ElementTree.Element("testsuites", name=title)
    for name, cases in suites.items():
        counts, seconds = Counter(case.outcome for case in cases), round(sum(case.seconds for case in cases), 3)
        figures = {
            "tests": len(cases),
            "failures": counts["failure"],
            "errors": 0,
            "skipped": counts["skipped"],
            "time": seconds,
        }
        suite = ElementTree.SubElement(root, "testsuite", {key: str(n) for key, n in figures.items()}, name=name)
        for case in cases:
            about = {"classname": case.group, "name": case.name, "time": str(round(case.seconds, 3))}
            element = ElementTree.SubElement(suite, "testcase", about)
            if case.outcome:
                ElementTree.SubElement(element, case.outcome, message=case.detail.partition("\n")[0]).text = case.detail
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = ElementTree.tostring(root, encoding="unicode")
    path.write_text(f"<?xml version='1.0' encoding='utf-8'?>\n{_NOT_IN_XML.sub(chr(0xFFFD), text)}\n", encoding="utf-8")

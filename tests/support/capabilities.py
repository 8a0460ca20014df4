"""The docs' capability table. `make capabilities` runs the suite, and rewrites the table and the shipped results."""

import json
import re
import subprocess
import sys

from commonadk.conformance.results import CAPABILITIES, read_summary, write_summary
from commonadk.environments.runtimes import RUNTIMES

from .machine import CHECKOUT

PAGE = CHECKOUT / "docs/reference/capabilities.md"
GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)
SUMMARY = ("sdk_version", "capabilities", "gaps")


def table():
    summaries = {name: read_summary(runtime) for name, runtime in RUNTIMES.items()}
    rows = [["capability", "is", *(f"`{name}`" for name in summaries)], ["---"] * (2 + len(summaries))]
    rows.append(["locked SDK", "", *(summary["sdk_version"] or "none" for summary in summaries.values())])
    rows.append(["oldest SDK", "", *(runtime.oldest or "none" for runtime in RUNTIMES.values())])
    for name, meaning in CAPABILITIES.items():
        rows.append([f"`{name}`", meaning, *(summary["capabilities"][name] for summary in summaries.values())])
    gaps = [
        f"- `{runtime}`, `{name}`: {'; '.join(notes)}.\n"
        for runtime, summary in summaries.items()
        for name, notes in summary["gaps"].items()
        if summary["capabilities"][name] != "unsupported" or name == "verbatim"
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "\nThe gaps:\n\n" + "".join(gaps)


if __name__ == "__main__":
    command = [sys.executable, "-m", "commonadk", "conformance", *(sys.argv[1:] or RUNTIMES), "--json"]
    for report in json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout):
        if report["failed"]:
            sys.exit(f"{report['runtime']} fails; see `commonadk conformance {report['runtime']}`")
        write_summary(RUNTIMES[report["runtime"]], {key: report[key] for key in SUMMARY})
    if all(map(read_summary, RUNTIMES.values())):
        PAGE.write_text(GENERATED.sub(lambda _: table(), PAGE.read_text()))

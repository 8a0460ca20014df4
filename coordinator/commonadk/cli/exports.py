"""A run as a page, as its requests, and as a recording. Each imports what it needs, which keeps `runs` quick."""

import json
import sys
import textwrap
from pathlib import Path

from commonadk.client.fleet import Fleet
from commonadk.journal.archive import Archive
from commonadk.project.location import find_root

from .output import answer, err, out


def write_page(folder: str, run_id: str, file: str) -> None:
    from commonadk.reporting.page import page_of

    root, archive = _open(folder)
    (heading, run_state), traffic = archive.read_to_show(run_id)
    page = page_of(root, heading, run_state, traffic).encode()
    if file == "-" or not (file or sys.stdout.isatty()):
        sys.stdout.buffer.write(page)
        return
    path = Path(file or f"run-{run_state.run_id[:12]}.html").expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(page)
    out(str(path))


def show_requests(folder: str, run_id: str, as_json: bool) -> None:
    from commonadk.reporting.requests import readable_calls, whole_calls

    _, archive = _open(folder)
    (_, run_state), traffic = archive.read_to_show(run_id)
    if not run_state.start.keeps_requests:
        err(
            "commonadk: this run has not kept its requests: it is an old one, or the project has `keep_requests: false`"
        )
    if as_json:  # one call at a time, since a long conversation's requests can be large together
        print(json.dumps(archive.show(run_id))[:-1], end=', "model_calls": [')
        for index, call in enumerate(whole_calls(traffic)):
            print(", " * bool(index) + json.dumps(call), end="")
        print("]}")
        return
    for number, call in enumerate(readable_calls(traffic), 1):
        heading = ", ".join(filter(None, (f"{number}. {call['agent']} to {call['model']}", call["ending"])))
        parts = (f"  {name}:\n{textwrap.indent(call[name], '    ')}" for name in ("request", "reply") if call[name])
        out(f"{heading}\n{''.join(parts)}")


def write_export(folder: str, run_id: str, file: str | None) -> None:
    from commonadk.recordings.export import export
    from commonadk.recordings.file import text_of, write_recording

    root, archive = _open(folder)
    recording = export(archive, root, run_id)
    if file in (None, "-"):
        answer(text_of(recording), end="")
    else:
        write_recording(recording, path := Path(file).expanduser())
        out(str(path))


def _open(folder: str) -> tuple[Path, Archive]:
    return find_root(folder), Fleet(folder).archive

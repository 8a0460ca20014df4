"""Reads and writes a recording's file."""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pydantic

from commonadk.errors import InvalidRequest, ValidationError
from commonadk.project.files.document import Document
from commonadk.project.files.report import Report, shown
from commonadk.project.files.writing import replace_file
from commonadk.reporting.requests import abridged, as_yaml, expanded

from .recording import VERSION, Json, ModelStep, Recording

MAX_BYTES = 512 * 2**20
_MAX_VALUES = 5_000_000
_MAX_DEPTH = 200
_SUFFIXES = (".yaml", ".yml", ".json")
_HEADING = "# A recording. `commonadk replay` plays it to the project's SDKs.\n"


def find_files(given: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """A folder stands for the recordings in it, at any depth."""
    found: list[Path] = []
    for path in (Path(each).expanduser() for each in given):
        within = sorted(each for each in path.rglob("[!.]*") if each.suffix in _SUFFIXES) if path.is_dir() else [path]
        if not within:
            raise InvalidRequest(f"{shown(path)} has no recording; `commonadk runs export` writes one")
        found += within
    return [*dict.fromkeys(found)]


def read_recording(path: Path) -> Recording:
    report = Report(MAX_BYTES)
    text = report.read_text(path)
    report.raise_errors()
    recording = (_from_json if path.suffix == ".json" else _from_yaml)(text or "", path, report)
    report.raise_errors()
    assert recording
    try:
        return _with_requests(recording, expanded, is_whole=False)
    except ValueError as error:
        raise ValidationError([f"{shown(path)}: {error}"]) from None


def write_recording(recording: Recording, path: Path) -> None:
    """The comments at the top of a file that it replaces stay."""
    old = Report(MAX_BYTES).read_text(path) if path.is_file() else None
    heading = found[0] if (found := re.match(r"(?:#.*\n+)+", old or "")) else _HEADING
    replace_file(path, text_of(recording, path.suffix == ".json", heading).encode(errors="replace"))


def text_of(recording: Recording, as_json: bool = False, heading: str = _HEADING) -> str:
    data = _with_requests(recording, abridged, is_whole=True).model_dump(exclude_defaults=True)
    data["recorded_at"], *later = (moment.isoformat() for moment in recording.moments)
    data |= {"went_on_at": later} if later else {}
    return json.dumps(data, ensure_ascii=False, indent=2) + "\n" if as_json else heading + as_yaml(data)


def _from_yaml(text: str, path: Path, report: Report) -> Recording | None:
    document = Document.parse(text, path, report, limits=(_MAX_VALUES, _MAX_DEPTH))
    return document.validate(Recording) if document and _is_known(document.data, path, report) else None


def _from_json(text: str, path: Path, report: Report) -> Recording | None:
    try:
        return Recording.model_validate(data) if _is_known(data := json.loads(text), path, report) else None
    except pydantic.ValidationError as invalid:
        for error in invalid.errors():
            report.error(path, 0, f"`{'.'.join(map(str, error['loc']))}`: {error['msg']}")
    except (ValueError, RecursionError) as error:
        report.error(path, getattr(error, "lineno", 0), f"invalid JSON: {getattr(error, 'msg', error)}")
    return None


def _is_known(data: Any, path: Path, report: Report) -> bool:
    if not (isinstance(data, dict) and "version" in data and data.keys() & {"turns", "recorded_at"}):
        report.error(path, 0, "this is no recording; `commonadk runs export` writes one")
    elif data["version"] != VERSION:
        report.error(path, 0, f"it has version {data['version']!r:.20}, and this commonadk reads only {VERSION}")
    return not report.has_errors


def _with_requests(recording: Recording, change: Callable[[Json, Json], Json], is_whole: bool) -> Recording:
    """Change each request, given the whole of its agent's last."""
    latest: dict[str, Json] = {}

    def changed(step: ModelStep) -> ModelStep:
        request = change(step.request, latest.get(step.agent, {}))
        latest[step.agent] = step.request if is_whole else request
        return step.model_copy(update={"request": request})

    turns = [
        turn.model_copy(update={"steps": [changed(s) if isinstance(s, ModelStep) else s for s in turn.steps]})
        for turn in recording.turns
    ]
    return recording.model_copy(update={"turns": turns})

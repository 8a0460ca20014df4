"""The Agent Skills folders that an agent names under `skills:`."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from commonadk.errors import suggest

from .document import Document
from .frontmatter import repaired
from .report import Report
from .skill import frontmatter_span

_MAX_DESCRIPTION = 1_024  # the limit in the Agent Skills specification


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    file: Path


def read_skills(
    names: Iterable[tuple[int, str]], agent: Path, root: Path, report: Report, complain: Callable[[int, str], None]
) -> dict[str, Skill]:
    """Read the named skills. A bad name goes to `complain`, with its index; a problem within a skill to `report`."""
    skills: dict[str, Skill] = {}
    for index, name in names:
        given = os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 - Path's raises for an unknown user
        places = (base / given for base in (agent, agent / "skills", root / "skills", root))
        if not (files := next(filter(None, ([*_files_in(place, report)] for place in places)), None)):
            known = [file.parent.name for base in (agent, root) for file in _files_in(base / "skills", report)]
            cause = f"`{name}` is no folder with a SKILL.md, beside this file, in `skills/` or in the project"
            complain(index, cause + suggest(name, known))
        for skill in filter(None, (_read(file, report) for file in files or ())):
            if not skills.setdefault(skill.name, skill).file.samefile(skill.file):
                complain(index, f"two skills are named `{skill.name}`")
    return skills


def _files_in(place: Path, report: Report) -> Iterator[Path]:
    """The SKILL.md of the skill at `place`, or else those of the skills in its subfolders."""
    folder = place.parent if place.name.lower() == "skill.md" else place
    if own := _file_of(folder, report):
        yield own
    else:
        inner = (entry for entry in _entries(folder) if not entry.name.startswith("."))
        yield from filter(None, (_file_of(entry, report) for entry in inner))


def _file_of(folder: Path, report: Report) -> Path | None:
    """The folder's SKILL.md. An agent's own skill.md does not count."""
    report.sources.add(folder)
    found = {entry.name.lower(): entry for entry in _entries(folder)}
    return None if found.keys() & {"agent-config.yaml", "agent-config.yml"} else found.get("skill.md")


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except (OSError, ValueError):
        return []


def _read(file: Path, report: Report) -> Skill | None:
    if (text := report.read_text(file)) is None:
        return None
    if not (span := frontmatter_span(text)):
        report.error(file, 1, "a skill begins with its `name` and `description`, between two `---` lines")
        return None
    if not (front := Document.parse(repaired(text[span[0] : span[1]], file), file, report, first_line=2)):
        return None
    name, description = (" ".join((front.text(key) or "").split()) for key in ("name", "description"))
    for key in (key for key, value in (("name", name), ("description", description)) if not value):
        front.error((key,), f"`{key}` is missing" if front.get(key) in (None, "") else f"`{key}` must be text")
    if len(description) > _MAX_DESCRIPTION:
        front.warn(("description",), f"the description is over the {_MAX_DESCRIPTION:,} characters of Agent Skills")
    return Skill(name, description, text[span[1] + len("---") :].strip(), file) if name and description else None

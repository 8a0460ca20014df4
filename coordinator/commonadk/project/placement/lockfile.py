"""`commonadk.lock`: the exact packages of every environment of a project."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

import yaml
from pydantic import BaseModel, ConfigDict

from commonadk.environments.recipe import Recipe
from commonadk.environments.requirements import Pin, Python, Requirement, is_met, parse
from commonadk.errors import ValidationError
from commonadk.project.files.document import Document
from commonadk.project.files.report import Report

NAME = "commonadk.lock"
FORMAT_VERSION = 2
"""Version 1 had no `project`. A lock that needs none is still written as 1."""
_HEADING = "# Written by `commonadk env lock`. Commit it, and run that command again instead of editing it.\n"


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    runtime: str
    python: Python | None = None
    project: str | None = None
    packages: list[Requirement] = []
    pins: list[Pin]

    @classmethod
    def of(cls, recipe: Recipe, pins: Iterable[str]) -> Self:
        asked = {"runtime": recipe.runtime.name, "python": recipe.python, "packages": list(recipe.packages)}
        return cls.model_construct(None, **asked, project=recipe.project, pins=list(pins))

    def is_for(self, recipe: Recipe) -> bool:
        asked = recipe.runtime.name, recipe.python, recipe.project, recipe.packages
        return (self.runtime, self.python, self.project, tuple(self.packages)) == asked

    def unmet(self, recipe: Recipe) -> str | None:
        """A requirement of the recipe that this entry's pins no longer meet, as after an upgrade of CommonADK."""
        wanted = (text for text in (*recipe.requirements, *recipe.packages) if not parse(text).marker)
        return next((text for text in wanted if not is_met(text, self.pins)), None)


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    version: int
    environments: list[Entry]


def read_lock(root: Path, report: Report) -> list[Entry] | None:
    """The lock's entries, or None if the project has no lock. Raises ValidationError."""
    path, own = root / NAME, Report()
    report.sources.add(path)
    if not path.exists():
        return None
    document = Document.read(path, own)
    if document and isinstance(version := document.get("version"), int) and version > FORMAT_VERSION:
        document.error(("version",), f"this lock has format {version}, which needs a newer commonadk")
        own.raise_errors()
    file = document and document.validate(_File)
    try:
        own.raise_errors()
    except ValidationError as error:
        raise ValidationError([*error.errors[:5], "`commonadk env lock --upgrade` writes the lock anew"]) from None
    assert file
    return file.environments


def write_lock(root: Path, entries: Iterable[Entry]) -> None:
    ordered = sorted(
        entries, key=lambda entry: (entry.runtime, entry.python or "", entry.packages, entry.project or "")
    )
    version = FORMAT_VERSION if any(entry.project for entry in ordered) else 1
    data = {"version": version, "environments": [entry.model_dump(exclude_defaults=True) for entry in ordered]}
    scratch = root / f".{NAME}.new"
    scratch.write_text(_HEADING + yaml.safe_dump(data, sort_keys=False, width=2**20), encoding="utf-8")
    scratch.replace(root / NAME)

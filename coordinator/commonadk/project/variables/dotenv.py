"""A project's `.env` files."""

import contextlib
import grp
import io
import os
import pwd
import re
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dotenv.parser import parse_stream
from dotenv.variables import Atom, Literal, Variable, parse_variables

from commonadk.project.files.report import Report

if TYPE_CHECKING:
    from commonadk.project.project import Project

_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")


class Dotenv:
    """The `.env` files of several folders. If two set a variable, the later wins."""

    def __init__(self, folders: list[Path], report: Report) -> None:
        self._lines: list[tuple[str, list[Atom]]] = []
        for path in (folder / ".env" for folder in folders):
            report.sources.add(path)
            if not path.is_file():
                continue
            if exposure := _exposure(path, folders[-1]):
                report.error(path, 0, f"could redirect prompts and keys, as {exposure}")
                continue
            text = report.read_text(path)
            for name, value, original, is_wrong in parse_stream(io.StringIO(text or "")):
                if is_wrong or "=" in (name or ""):
                    report.warn(path, original.line, "this line is not NAME=value, and is ignored")
                elif name and value:
                    is_literal = _SINGLE_QUOTED.match(original.string)
                    self._lines.append((name, [Literal(value)] if is_literal else list(parse_variables(value))))

    @classmethod
    def of(cls, project: "Project", report: Report) -> Self:
        """The `.env` beside the project folder, and the one inside it."""
        return cls([project.root.parent, project.root], report)

    @property
    def names(self) -> set[str]:
        """The variables that the files set or refer to."""
        used = {atom.name for _, atoms in self._lines for atom in atoms if isinstance(atom, Variable)}
        return used | {name for name, _ in self._lines}

    def under(self, shell: Mapping[str, str]) -> dict[str, str]:
        """The shell's variables, and the files' where the shell has none."""
        values = dict(shell)
        for name, atoms in self._lines:
            if name not in shell:
                values[name] = "".join(atom.resolve(values) for atom in atoms)
        return values


def _exposure(path: Path, root: Path) -> str | None:
    """Why a `.env` file cannot be trusted, if so. Whoever can change the project itself is trusted already."""
    file, project = path.stat(), (root if root.is_dir() else Path.home()).stat()
    if not {file.st_uid, path.lstat().st_uid} <= {0, os.geteuid(), project.st_uid}:
        return "another user owns it; remove it, or move the project to a folder of your own"
    by_all = file.st_mode & stat.S_IWOTH
    shares_project = project.st_mode & stat.S_IWGRP and project.st_gid == file.st_gid
    by_group = file.st_mode & stat.S_IWGRP and not (shares_project or _is_own_group(file))
    if (by_all or by_group) and not project.st_mode & stat.S_IWOTH:
        return "other users can write to it; run `chmod go-w` on it"
    return None


def _is_own_group(file: os.stat_result) -> bool:
    """Whether the file's group holds only its owner. Many systems give each user such a group, with write access."""
    with contextlib.suppress(KeyError):
        group = grp.getgrgid(file.st_gid)
        return {group.gr_name, *group.gr_mem} == {pwd.getpwuid(file.st_uid).pw_name}
    return False

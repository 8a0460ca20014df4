"""A project's `.env` files."""

import io
import re
from collections.abc import Mapping

from dotenv.parser import parse_stream
from dotenv.variables import Atom, Literal, Variable, parse_variables

from .project import Project
from .report import Report

_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")


class Dotenv:
    """The one beside the project folder, then the one inside it, which wins."""

    def __init__(self, project: Project, report: Report) -> None:
        self._lines: list[tuple[str, list[Atom]]] = []
        for path in project.root.parent / ".env", project.root / ".env":
            report.sources.add(path)
            text = report.read_text(path) if path.is_file() else None
            for name, value, original, is_wrong in parse_stream(io.StringIO(text or "")):
                if is_wrong or "=" in (name or ""):
                    report.warn(path, original.line, "this line is not NAME=value, and is ignored")
                elif name and value:
                    is_literal = _SINGLE_QUOTED.match(original.string)
                    self._lines.append((name, [Literal(value)] if is_literal else list(parse_variables(value))))

    @property
    def names(self) -> set[str]:
        """Those that it sets, and those that it refers to."""
        used = {atom.name for _, atoms in self._lines for atom in atoms if isinstance(atom, Variable)}
        return used | {name for name, _ in self._lines}

    def under(self, shell: Mapping[str, str]) -> dict[str, str]:
        """The shell's variables, and the files' where the shell has none."""
        values = dict(shell)
        for name, atoms in self._lines:
            if name not in shell:
                values[name] = "".join(atom.resolve(values) for atom in atoms)
        return values

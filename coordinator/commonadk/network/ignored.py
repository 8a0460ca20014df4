"""Which of a project's files never leave this machine."""

import contextlib
import os
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from pathspec import GitIgnoreSpec

from commonadk.project.files.sources import Sources

_IGNORE_FILES = (".gitignore", ".commonadkignore")  # the later one wins
NEVER_SENT = (".*", "*.env", "*.key", "*.pem", "id_rsa", "id_ecdsa", "id_ed25519", "__pycache__", "node_modules")


@dataclass(frozen=True)
class Ignored:
    """The ignore rules for one folder, each with the folder that its paths are relative to. Later rules win."""

    rules: tuple[tuple[Path, GitIgnoreSpec], ...]
    seen: Sources

    @classmethod
    def above(cls, root: Path, seen: Sources) -> Self:
        """The rules from above `root`: those that git would apply or, outside a repository, its parent folder's."""
        top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root.parent)
        personal = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
        folders = (folder for folder in reversed(root.parents) if folder.is_relative_to(top))
        files = [
            (top, personal),
            (top, top / ".git/info/exclude"),
            *((f, f / n) for f in folders for n in _IGNORE_FILES),
        ]
        rules = []
        for base, file in files:
            project = f"{root.relative_to(base)}/"  # a rule that ignores the whole project is dropped
            kept = [line for line in _lines(file, seen) if base == root or not _spec([line]).match_file(project)]
            rules.append((base, _spec(kept)))
        return cls(tuple(rules), seen)

    def within(self, folder: Path) -> Self:
        own = ((folder, _spec(lines)) for name in _IGNORE_FILES if (lines := _lines(folder / name, self.seen)))
        return type(self)((*self.rules, *own), self.seen)

    def covers(self, path: Path) -> bool:
        if any(fnmatch(path.name.lower(), pattern) for pattern in NEVER_SENT):
            return True
        end = "/" * path.is_dir()
        verdicts = (spec.check_file(f"{path.relative_to(base)}{end}").include for base, spec in reversed(self.rules))
        return next((verdict for verdict in verdicts if verdict is not None), False)


def _lines(file: Path, seen: Sources) -> list[str]:
    seen.add(file)
    return file.read_text("utf-8-sig", errors="surrogateescape").splitlines() if file.is_file() else []


def _spec(lines: list[str]) -> GitIgnoreSpec:
    patterns: list[Any] = []
    for line in lines:
        with contextlib.suppress(ValueError):  # git skips a line that is no pattern
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)

"""Finds the skills in a library, and the files that belong to each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from commonadk.project.files.document import Document
from commonadk.project.files.frontmatter import repaired
from commonadk.project.files.report import Report
from commonadk.project.files.skill import frontmatter_span

_SKIPPED_FOLDERS = {".git", ".hg", ".svn", ".venv", ".commonadk", "__MACOSX", "__pycache__", "node_modules"}
_RESOURCE_FOLDERS = {"assets", "examples", "references", "scripts", "templates"}
_ABOUT_THE_LIBRARY = re.compile(
    r"(readme|changelog|licen[cs]e|contributing|code.of.conduct|release.notes|third.party.\w+)([._-]\w\w([_-]\w+)?)?\.md"
    r"|(?-i:AGENTS|CHANGES|CLAUDE|GEMINI|HISTORY|INSTALL|NOTICE|SECURITY|SUPPORT|TODO)\.md",
    re.IGNORECASE,
)
_MAX_DEPTH = 64


@dataclass
class LibrarySkill:
    path: Path
    text: str
    name: str
    """The skill's name in the library, which may differ from its agent's."""
    description: str
    has_name: bool
    """Whether its frontmatter has a `name` key."""
    files: dict[Path, Path]
    """The skill's other files: each one's path within the skill, and where it is now."""


class Library:
    def __init__(self, root: Path, destination: Path, report: Report) -> None:
        self._root = root.resolve()
        self._destination = destination.resolve()
        self._report = report

    def skills(self) -> list[LibrarySkill]:
        """Each SKILL.md at any depth, then the Markdown files at the top."""
        paths = list(self._skill_files(self._root))
        is_one_skill = any(path.parent == self._root for path in paths)
        for path in self._entries(self._root):
            if path.suffix.lower() != ".md" or path.name.startswith(".") or not path.is_file() or path in paths:
                continue
            is_declared = frontmatter_span(Report().read_text(path) or "") and path.stem.lower() != "readme"
            if is_declared or not (is_one_skill or _ABOUT_THE_LIBRARY.fullmatch(path.name)):
                paths.append(path)
            elif not is_one_skill:  # in a one-skill library, it is one of that skill's files
                self._report.warn(path, 0, "skipped, as it is about the library; frontmatter would make it a skill")
        once = {path.resolve(): path for path in sorted(paths, key=Path.is_symlink, reverse=True)}
        return [self._read(path) for path in paths if once[path.resolve()] == path]

    def _entries(self, folder: Path) -> Iterator[Path]:
        if len(folder.relative_to(self._root).parts) > _MAX_DEPTH:
            self._report.error(folder, 0, f"is more than {_MAX_DEPTH} folders deep")
            return
        for path in sorted(folder.iterdir()):
            if path.name in _SKIPPED_FOLDERS or path == self._destination:
                continue
            if path.is_symlink() and not (path.exists() and path.resolve().is_relative_to(self._root)):
                self._report.warn(path, 0, "left out, as it links to nothing inside the library")
            else:
                yield path

    def _skill_files(self, folder: Path) -> Iterator[Path]:
        entries = list(self._entries(folder))
        yield from (own := [path for path in entries if _is_skill_file(path)][:1])
        for path in entries:
            # A symlink is not followed, as its target is found where it really is.
            if path.is_dir() and not path.is_symlink() and not (own and path.name in _RESOURCE_FOLDERS):
                yield from self._skill_files(path)

    def _other_files(self, folder: Path, seen: set[Path], whole: bool = False) -> Iterator[Path]:
        for path in self._entries(folder):
            is_resource = whole or path.name in _RESOURCE_FOLDERS  # a SKILL.md in there is a template
            if path.is_file() and (whole or not _is_skill_file(path)):
                yield path
            elif path.is_dir() and (is_resource or not any(map(_is_skill_file, path.iterdir()))):
                if path.is_symlink() and (path.resolve() in seen or folder.resolve().is_relative_to(path.resolve())):
                    self._report.warn(path, 0, "left out, as it links to a folder that is copied already")
                else:
                    seen.add(path.resolve())
                    yield from self._other_files(path, seen, is_resource)

    def _read(self, path: Path) -> LibrarySkill:
        text, front = self._report.read_text(path) or "", None
        if span := frontmatter_span(text):
            start, end = span
            if (written := repaired(text[start:end], path)) != text[start:end]:
                self._report.warn(path, 0, "its frontmatter was not sound YAML, and is repaired in the copy")
            front = Document.parse(written, path, self._report, first_line=2)
            text = text[:start] + written + text[end:]
        in_folder = _is_skill_file(path)
        files = self._other_files(path.parent, set()) if in_folder else ()
        return LibrarySkill(
            path=path,
            text=text,
            name=((front and front.text("name")) or "").strip() or (path.parent.name if in_folder else path.stem),
            description=str((front and front.get("description")) or "").strip(),
            has_name=bool(front and front.get("name") is not None),
            files={file.relative_to(path.parent): file for file in files},
        )


def _is_skill_file(path: Path) -> bool:
    return path.name.lower() == "skill.md" and path.is_file()

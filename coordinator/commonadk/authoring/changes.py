"""Edits to a project that all happen or, if anything fails, are all undone."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from commonadk.project.files.writing import replace_file
from commonadk.project.loader import load_with_warnings
from commonadk.reporting.mermaid import FILE_NAME, interaction_layer


class FileChanges:
    def __init__(self, undo: contextlib.ExitStack) -> None:
        self.written: list[Path] = []
        self._undo = undo

    def write(self, path: Path, text: str) -> None:
        self._make_folder(path.parent)
        target = path.resolve()  # a link stays a link
        if target.exists():
            before = target.read_bytes()
            replace_file(target, text.encode())
            self._undo.callback(replace_file, target, before)
        else:
            self._undo.callback(target.unlink, missing_ok=True)
            target.write_bytes(text.encode())
        self.written.append(path)

    def write_yaml(self, path: Path, data: dict[str, Any]) -> None:
        self.write(path, yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=120))

    def copy(self, source: Path, path: Path) -> None:
        self._make_folder(path.parent)
        self._undo.callback(path.unlink, missing_ok=True)
        shutil.copyfile(source, path)
        path.chmod(source.stat().st_mode & 0o777 | 0o600)  # a script stays executable

    def render(self, root: Path) -> None:
        """Redraw the project's diagram. Raises unless the project is valid as it now stands."""
        project, _ = load_with_warnings(root)
        self.write(root / FILE_NAME, interaction_layer(project.graph, project.flows))

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir()
            self._undo.callback(shutil.rmtree, folder)


@contextlib.contextmanager
def changing() -> Iterator[FileChanges]:
    with contextlib.ExitStack() as undo:
        yield FileChanges(undo)
        undo.pop_all()


def is_in_use(folder: Path) -> bool:
    return folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir())

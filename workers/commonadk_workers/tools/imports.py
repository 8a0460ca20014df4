"""Imports each agent's tools.py as if it were a script in its own folder.

Agents share a process, and two of them may each have a `helpers.py`. So each folder becomes a package
of its own, and its modules get an `import` that looks there first.
"""

import builtins
import contextlib
import importlib
import importlib.util
import itertools
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    ModuleSpec,
    SourceFileLoader,
)
from pathlib import Path
from stat import S_ISREG
from types import CodeType, ModuleType
from typing import Any

_NOT_THE_USERS = (f"{sys.prefix}/", f"{sys.base_prefix}/lib/", "/dev/", "/proc/", "/sys/")
_package_numbers = itertools.count()


class ProjectImporter:
    """`on_file` hears of every file that went into the loaded code, so that an edit can be noticed.

    `on_write` hears when the code itself writes one of those, which is no edit.
    """

    def __init__(
        self,
        root: Path,
        on_file: Callable[[Path, os.stat_result | None], None] | None = None,
        on_write: Callable[[Path], None] = lambda path: None,
    ) -> None:
        self._root = root
        self._others: list[Path] = []
        self._on_file = on_file
        self._on_write = on_write
        self._noted: set[Path] = set()
        self._searched: dict[Path, os.stat_result | None] = {}
        self._packages: dict[Path, tuple[str, dict[str, Any]]] = {}  # by folder: its name and its builtins
        self._loading_in: int | None = None
        sys.path_hooks.insert(0, self._finder)
        sys.path.append(str(root))  # for helper folders beside the agents; last, so that it hides nothing
        if on_file:
            sys.addaudithook(self._audit)

    def load(self, folder: Path, module: str = "tools") -> ModuleType:
        return self._import(f"{self._package(folder)[0]}.{module}")

    def put_first(self, paths: list[Path]) -> None:
        """An existing agent's folders."""
        self._others += paths
        sys.path[:0] = map(str, paths)

    def load_module(self, name: str, home: Path) -> ModuleType:
        """Of an existing agent. Its folder may be a package itself, as ADK's are."""
        top = home / name.partition(".")[0]
        if (home / "__init__.py").exists() and (top.is_dir() or top.with_suffix(".py").exists()):
            self._others.append(home.parent)
            sys.path.append(str(home.parent))
            sys.path_importer_cache.pop(str(home.parent), None)
            name = f"{home.name}.{name}"
        return self._import(name)

    def _import(self, name: str) -> ModuleType:
        self._loading_in = threading.get_ident()
        try:
            return importlib.import_module(name)
        except BaseException:
            if self._on_file:  # a new file in one of these folders may be what was missing
                for folder, stat in list(self._searched.items()):
                    self._on_file(folder, stat)
            raise
        finally:
            self._loading_in = None

    def _package(self, folder: Path) -> tuple[str, dict[str, Any]]:
        if folder not in self._packages:
            name = f"_agent_{next(_package_numbers)}"
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(folder)]
            sys.modules[name] = importlib.util.module_from_spec(spec)
            self._packages[folder] = name, {**vars(builtins), "__import__": _import_from(folder, name)}
        return self._packages[folder]

    def _finder(self, path: str) -> FileFinder:
        if not any(map(Path(path).is_relative_to, (self._root, *self._others))) or path.startswith(_NOT_THE_USERS):
            raise ImportError("not a folder of the project")
        try:
            self._searched.setdefault(Path(path), Path(path).stat())
        except OSError:
            self._searched.setdefault(Path(path), None)
        importer = self

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                # No bytecode cache: it would litter the project, and miss an edit made within a second.
                importer._note(self.path)
                return self.source_to_code(self.get_data(self.path), self.path)

            def exec_module(self, module: ModuleType) -> None:
                if not importer._others:
                    folder = importer._root / Path(self.path).relative_to(importer._root).parts[0]
                    if folder in importer._packages or (folder / "tools.py").exists():  # another agent may import it
                        vars(module)["__builtins__"] = importer._package(folder)[1]
                super().exec_module(module)

        return FileFinder(path, (ExtensionFileLoader, EXTENSION_SUFFIXES), (Loader, [".py"]))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Catches what a tools.py reads while it is imported: a price list, a module from elsewhere."""
        if event not in ("open", "os.rename") or not isinstance(path := arguments[event != "open"], str | os.PathLike):
            return
        name = os.fsdecode(path)
        if event != "open" or arguments[2] & os.O_ACCMODE != os.O_RDONLY:
            if (written := Path(name).absolute()) in self._noted:
                self._noted.discard(written)
                self._on_write(written)
        elif self._loading_in == threading.get_ident():
            self._note(importlib.util.source_from_cache(name) if "/__pycache__/" in name else name)

    def _note(self, name: str) -> None:
        path = Path(name).absolute()
        if self._on_file and not str(path).startswith(_NOT_THE_USERS):
            with contextlib.suppress(OSError):
                if S_ISREG((stat := path.stat()).st_mode):
                    self._noted.add(path)
                    self._on_file(path, stat)


def load_here(file: Path) -> ModuleType:
    """For a process that is not a worker. An edited file is imported anew."""
    return _load_version(file, file.stat().st_mtime_ns)


@cache
def _load_version(file: Path, _mtime_ns: int) -> ModuleType:
    importer = _importer_of(file.parent.parent)
    package, _ = importer._package(file.parent)
    if f"{package}.{file.stem}" in sys.modules:
        del importer._packages[file.parent]
    importlib.invalidate_caches()
    return importer.load(file.parent, file.stem)


_importer_of = cache(ProjectImporter)


def _import_from(folder: Path, package: str) -> Callable[..., ModuleType]:
    @cache
    def is_sibling(name: str) -> bool:
        if (folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file():
            return True
        # As in Python itself, a plain folder gives way to an installed module of the same name.
        return (folder / name).is_dir() and importlib.util.find_spec(name) is None

    def sibling_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or not is_sibling(top):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{package}.{top}"]

    return sibling_import

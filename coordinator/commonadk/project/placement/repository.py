"""Reads the folder that `requires.project` names: an existing agent's code and pins. Nothing is written there."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from commonadk.environments.requirements import allowed_pythons, name_of, parse, tidy
from commonadk.project.files.report import Report

_LOCKS = ("uv.lock", "poetry.lock")
_MAX_FOLDERS = 100
_PIP_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[ =]*(.*)")


@dataclass
class Repository:
    folders: list[Path] = field(default_factory=list)
    """The project's folder, and then those of the local packages that it depends on."""
    paths: list[Path] = field(default_factory=list)
    """Where their code is imported from. None of it is built or installed."""
    packages: set[str] = field(default_factory=set)
    pins: list[str] = field(default_factory=list)
    """The versions that its lock or its constraints prefer."""
    python: str | None = None


def read_repository(folder: Path, report: Report) -> Repository:
    reader = _Reader(report)
    reader.add_folder(folder)
    return reader.found


class _Reader:
    def __init__(self, report: Report) -> None:
        self.found = Repository()
        self._report = report
        self._files: set[Path] = set()
        self._members: dict[str, Path] = {}  # the members of a uv workspace, by name
        self._commits: dict[str, str] = {}  # the locked commit of each package from git

    def add_folder(self, folder: Path, extras: frozenset[str] = frozenset()) -> None:
        found, path = self.found, folder / "pyproject.toml"
        if folder in found.folders or len(found.folders) > _MAX_FOLDERS:
            return None
        found.folders.append(folder)
        found.paths += [*[folder / "src"] * (folder / "src").is_dir(), folder]
        if len(found.folders) == 1:
            self._add_lock(folder)
        try:
            has_packages = self._add_pyproject(path, self._toml(path), extras)
        except (ValueError, TypeError, AttributeError, KeyError) as error:
            return self._report.error(path, 0, f"its dependencies cannot be read: {error}")
        self._report.sources.add(listed := folder / "requirements.txt")
        if listed.exists():  # beside a pyproject.toml with dependencies, it serves as the lock
            return self._add_requirements(listed, is_lock=has_packages)
        if not has_packages and ((folder / "setup.py").exists() or "dependencies" in _dynamic(self._toml(path))):
            self._report.warn(folder, 0, "only a build would tell its packages; list them under `requires.packages`")
        return None

    def _add_pyproject(self, path: Path, data: dict[str, Any], extras: frozenset[str]) -> bool:
        project, tool = data.get("project", {}), data.get("tool", {})
        poetry, sources = tool.get("poetry", {}), tool.get("uv", {}).get("sources", {})
        listed = [*project.get("dependencies", ())]
        listed += (text for extra in extras for text in project.get("optional-dependencies", {}).get(extra, ()))
        python, uv = project.get("requires-python"), tool.get("uv", {})
        indexes = [each.get("url") for each in (*uv.get("index", ()), *poetry.get("source", ()))]
        for url in filter(None, (*indexes, uv.get("index-url"), *uv.get("extra-index-url", ()))):
            self._check_index(url, path, 0)
        if not listed and (wanted := poetry.get("dependencies")):
            listed, python = [*_of_poetry(wanted, path.parent)], python or _python_of_poetry(wanted)
        self.found.paths += (path.parent / each["from"] for each in poetry.get("packages", ()) if "from" in each)
        if python and len(self.found.folders) == 1:
            self.found.python = python
            if not allowed_pythons(python):
                self._report.warn(path, 0, f"it asks for Python {python}, and will be run on 3.11 or newer")
                self.found.python = None
        for text in listed:
            self._add(text, path, 0, {name_of(name): source for name, source in sources.items()})
        return bool(listed)

    def _add_requirements(self, path: Path, is_lock: bool) -> None:
        if path in self._files:
            return
        self._files.add(path)
        for number, line in enumerate((self._report.read_text(path) or "").replace("\\\n", " ").splitlines(), 1):
            line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
            option, value = match.groups() if (match := _PIP_OPTION.fullmatch(line)) else ("", line)
            if option in ("-r", "--requirement", "-c", "--constraint"):
                self._add_requirements((path.parent / value).resolve(), is_lock or "c" in option)
            elif option in ("-i", "--index-url", "--extra-index-url"):
                self._check_index(value, path, number)
            elif option and option not in ("-e", "--editable"):
                self._report.warn(path, number, f"`{option}` is ignored")
            elif value.startswith((".", "/")):
                place, _, extras = value.removesuffix("]").partition("[")
                self._add_local(path.parent / place, frozenset(re.findall(r"[\w.-]+", extras)), path, number)
            elif value and is_lock:
                self.found.pins += re.findall(r"^[\w.-]+==[^\s;*]+(?=$|[\s;])", re.sub(r"\[.*?\]", "", value))
            elif value:
                self._add(re.sub(r"^(\S+)#egg=([\w.-]+)$", r"\2 @ \1", value), path, number, {})

    def _add(self, text: str, path: Path, line: int, sources: Mapping[str, Any]) -> None:
        try:
            wanted = parse(text)
            source, extras = sources.get(wanted.name, {}), frozenset(wanted.extras)
            source = source if isinstance(source, dict) else {}  # a list has one source per platform, and is ignored
            if place := self._members.get(wanted.name) if source.get("workspace") else source.get("path"):
                return self._add_local(path.parent / place, extras, path, line)
            if (wanted.url or "").startswith("file://") and Path(str(wanted.url)[7:]).is_dir():
                return self._add_local(Path(str(wanted.url)[7:]), extras, path, line)
            if url := _url_of(source) or wanted.url:
                url = _at_commit(url, self._commits[wanted.name]) if wanted.name in self._commits else url
                text = f"{wanted.name}[{','.join(extras)}] @ {url}" + f" ; {wanted.marker}" * bool(wanted.marker)
            return self.found.packages.add(tidy(text))
        except ValueError as error:
            return self._report.error(path, line, str(error))

    def _check_index(self, url: str, path: Path, line: int) -> None:
        """Report an index that uv is not set to use: on another index, a stranger may own a private package's name."""
        host = urlsplit(url).hostname or ""
        given = " ".join(value for name, value in os.environ.items() if re.fullmatch(r"UV_\w*INDEX(_URL)?", name))
        if host and host not in given:
            fix = "set UV_INDEX to its address, so that its packages are not looked for elsewhere"
            self._report.error(path, line, f"it takes packages from the index at {host}; {fix}")

    def _add_local(self, place: Path, extras: frozenset[str], path: Path, line: int) -> None:
        if place.is_dir():
            self.add_folder(place.resolve(), extras)
        elif place.suffix == ".whl" and place.exists():
            self.found.packages.add(tidy(f"{place.name.partition('-')[0]} @ {place.resolve().as_uri()}"))
        else:
            self._report.error(path, line, f"it depends on {place}, which is neither a folder nor a wheel")

    def _add_lock(self, folder: Path) -> None:
        """Read the folder's lock or, for a member of a uv workspace, the workspace's lock in a folder above."""
        places = [folder / name for name in _LOCKS]
        if not any(map(Path.exists, places)):
            above = (each for each in folder.parents if (each / "uv.lock").exists())
            places += [each / "uv.lock" for each in above if self._is_member(folder, each)][:1]
        for path in places:
            for package in self._toml(path).get("package", ()):
                source = package.get("source", {})
                if place := source.get("editable") or source.get("virtual"):
                    self._members[name_of(package["name"])] = path.parent / place
                elif commit := source.get("resolved_reference") or source.get("git", "").partition("#")[2]:
                    self._commits[name_of(package["name"])] = commit
                elif "version" in package and ("registry" in source or source.get("type") in (None, "legacy")):
                    self.found.pins.append(f"{name_of(package['name'])}=={package['version']}")

    def _is_member(self, folder: Path, root: Path) -> bool:
        workspace = self._toml(root / "pyproject.toml").get("tool", {}).get("uv", {}).get("workspace", {})
        return any(folder in root.glob(pattern) for pattern in workspace.get("members", ()))

    def _toml(self, path: Path) -> dict[str, Any]:
        self._report.sources.add(path)
        try:
            return tomllib.loads(self._report.read_text(path) or "") if path.exists() else {}
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            self._report.error(path, 0, f"invalid TOML: {error}")
            return {}


def _dynamic(pyproject: Mapping[str, Any]) -> list[str]:
    return list(pyproject.get("project", {}).get("dynamic", ()))


def _url_of(source: Mapping[str, Any]) -> str | None:
    if "git" not in source:
        return source.get("url")
    revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
    within = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return f"git+{source['git'].removeprefix('git+')}{revision}{within}"


def _at_commit(url: str, commit: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=f"{parts.path.partition('@')[0]}@{commit}").geturl()


def _of_poetry(wanted: Mapping[str, Any], folder: Path) -> Iterator[str]:
    from poetry.core.factory import Factory

    for name, given in ((name, given) for name, given in wanted.items() if name != "python"):
        for choice in given if isinstance(given, list) else [given]:
            if not (dependency := Factory.create_dependency(name, choice, root_dir=folder)).is_optional():
                yield dependency.to_pep_508()


def _python_of_poetry(wanted: Mapping[str, Any]) -> str | None:
    from poetry.core.constraints.version import parse_constraint

    allowed = str(parse_constraint(wanted.get("python", "*")))
    return None if allowed == "*" or "||" in allowed else allowed

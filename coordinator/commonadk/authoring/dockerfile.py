"""`commonadk dockerfile`: the recipe of an image that serves a project, with every environment built in."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from string import Template
from typing import NamedTuple

from commonadk.errors import InvalidRequest
from commonadk.network.ignored import NEVER_SENT, Ignored
from commonadk.project.files.report import shown
from commonadk.project.files.sources import Sources
from commonadk.project.placement.lockfile import NAME as LOCK
from commonadk.project.project import Project

from .changes import FileChanges
from .workflow import installed_from

_EXTRAS = "[serve,postgres,otel]"
_SOURCE = "/opt/commonadk/source"
_OF_A_CLONE = ("coordinator", "protocol", "workers", "envs")
_READ_BY_DOCKER = re.compile(r"""[$"'\\*?\[\]!#\x00-\x1f]""")
_NEEDS_TOKEN = ': "${COMMONADK_TOKEN:?set it, since a token that the server made would be in its log}"'


class _Recipe(Template):
    delimiter = "@"


class Written(NamedTuple):
    folder: Path
    """The context of the build."""
    build: str
    """The command that builds it there."""
    is_locked: bool


def write_dockerfile(changes: FileChanges, project: Project, replace: bool) -> Written:
    """It goes into the nearest folder that holds the project and the repositories of its existing agents."""
    root = project.root.resolve()
    repositories = (project.repository(name) for name in project.agents)
    folders = _outermost({root, *(folder for each in repositories if each for folder in each.folders)})
    top = Path(os.path.commonpath([root.parent if root.name == "common" else root, *folders]))
    for path in top / "Dockerfile", top / "Dockerfile.dockerignore":
        if path.exists() and not replace:
            raise InvalidRequest(f"{shown(path)} exists already; --force replaces it")
    places = [folder.relative_to(top).as_posix() for folder in folders]
    if odd := next((place for place in places if _READ_BY_DOCKER.search(place)), None):
        raise InvalidRequest(f"a Dockerfile cannot name the folder {odd!r}; rename it")

    url, is_locked = installed_from(), (root / LOCK).is_file()
    clone = Path(__file__).parents[3]
    context = ["--build-context", f"commonadk={clone if (clone / 'envs').is_dir() else 'PATH_TO_CLONE'}"] * (not url)
    tag = ["--tag", re.sub(r"[^a-z0-9]+", "-", project.config.name.lower()).strip("-") or "crew", "."]
    options = shlex.join([f"./{root.relative_to(top).as_posix()}", *["--locked"] * is_locked])
    serve = f"{_NEEDS_TOKEN}; exec commonadk serve {options} --host 0.0.0.0 --logs --drain-delay 4"
    recipe = _Recipe(Path(__file__).with_name("Dockerfile.in").read_text(encoding="utf-8")).substitute(
        build=shlex.join(["docker", "build", *["--build-context", "commonadk=PATH_TO_CLONE"] * (not url), *tag]),
        python="{}.{}".format(*sys.version_info),
        programs="tini git bubblewrap",  # git is for requirements that are git URLs, and bubblewrap for `execute`
        source="# CommonADK is on no package index." + ("" if url else _from_a_clone()),
        requirement=shlex.quote(f"commonadk{_EXTRAS} @ {url}" if url else _SOURCE + _EXTRAS),
        copies="\n".join(
            f"COPY --chown=10001 {json.dumps([each, f'./{each}'], ensure_ascii=False)}" for each in places
        ),
        options=options,
        command=json.dumps(["sh", "-c", serve], ensure_ascii=False),
    )
    changes.write(top / "Dockerfile", recipe)
    changes.write(top / "Dockerfile.dockerignore", "".join(f"{line}\n" for line in _ignored(top, folders)))
    return Written(top, shlex.join(["docker", "build", *context, *tag]), is_locked)


def _from_a_clone() -> str:
    lines = [f"pyproject.toml README.md LICENSE {_SOURCE}/", *(f"{name} {_SOURCE}/{name}" for name in _OF_A_CLONE)]
    return "".join(f"\nCOPY --from=commonadk --chown=10001 {line}" for line in lines)


def _outermost(folders: set[Path]) -> list[Path]:
    return sorted(folder for folder in folders if not folders.intersection(folder.parents))


def _ignored(top: Path, folders: list[Path]) -> Iterator[str]:
    """What would not be sent to another machine does not go into an image either."""

    def below(folder: Path, ignored: Ignored) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if any(fnmatch(path.name, pattern) for pattern in NEVER_SENT):
                continue
            if ignored.covers(path) or (path / "pyvenv.cfg").exists():
                yield path
            elif path.is_dir() and not path.is_symlink():
                yield from below(path, ignored.within(path))

    yield "# Keys, .env files and the journal stay out of the image."
    yield from (f"**/{pattern}" for pattern in NEVER_SENT)
    yield "!**/.python-version"
    found = [path for each in folders for path in below(each, Ignored.above(each, Sources()).within(each))]
    yield from ["# So does what git ignored when this was written."] * bool(found)
    for path in found:
        yield re.sub(r"\s", "?", re.sub(r"([\\*?\[\]!#])", r"\\\1", path.relative_to(top).as_posix()))

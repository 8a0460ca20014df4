"""`commonadk env`."""

import asyncio
import contextlib
import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from commonadk.environments import store
from commonadk.environments.builder import Environment
from commonadk.environments.matrix import rows
from commonadk.environments.recipe import Recipe
from commonadk.environments.resolver import known_pins
from commonadk.environments.runtimes import get_runtime, runtime_names
from commonadk.errors import InvalidRequest, ValidationError
from commonadk.project.files.report import Report, shown
from commonadk.project.loader import load_with_warnings
from commonadk.project.placement import environments
from commonadk.project.placement.lockfile import NAME, read_lock, write_lock
from commonadk.project.placement.placement import Placement, describe
from commonadk.terminal import print_notice

from .options import (
    Folder,
    Json,
    Locked,
    Pins,
    Target,
    runtimes,
)
from .output import out, table, warn

_KINDS = ("oldest", "locked", "newest")


def sync(folder: Folder, target: Target = None, pins: Pins = None, locked: Locked = False) -> None:
    """Build all that the project needs to run with no network.

    Examples:
      commonadk env sync common --locked
    """
    project, _ = load_with_warnings(folder)
    placement = Placement(project, target, pins=pins or (), lock=read_lock(project.root, Report()))
    placement.check_agents()
    warn(placement.check(locked))
    built = asyncio.run(environments.build(placement, print_notice))
    for line in sorted(f"{describe(recipe)}: {environment.folder}" for recipe, environment in built.items()):
        out(line)


def lock(
    folder: Folder,
    locked: Annotated[
        bool, Option("--locked", help="Write nothing, and fail if the lock is missing or out of date.")
    ] = False,
    upgrade: Annotated[bool, Option("--upgrade", help="Choose the versions anew.")] = False,
    target: Target = None,
) -> None:
    """Write the exact version of every package to commonadk.lock.

    Examples:
      commonadk env lock common
      commonadk env lock common --upgrade
    """
    if locked and upgrade:
        raise BadParameter("give --locked or --upgrade, not both")
    targets = [target] if target else []
    if upgrade:
        with contextlib.suppress(ValidationError):  # a damaged lock is simply replaced
            old, *_ = _placements(folder, targets)
            targets += [
                entry.runtime
                for entry in old.lock or ()
                if old.may_need(entry) and not any(map(entry.is_for, old.groups))
            ]
    placements = _placements(folder, targets, with_lock=not upgrade)
    path = shown((root := placements[0].project.root) / NAME)
    if locked:
        for placement in placements:
            placement.check_agents()
            placement.check(locked=True)
        out(f"{path} is up to date.")
        return
    entries = asyncio.run(environments.lock_entries(placements, print_notice))
    write_lock(root, entries)
    out(f"Wrote {path}, with {len(entries)} environment{'s' * (len(entries) != 1)}.")


def matrix(
    folder: Annotated[
        str | None, Argument(metavar="DIR", help="Only this project's runtimes, with its versions.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        Option("--target", metavar="RUNTIME", autocompletion=runtimes, help="Only this runtime. May be repeated."),
    ] = None,
    versions: Annotated[
        str, Option("--versions", metavar="LIST", help="Which versions of each SDK. Only newest needs a package index.")
    ] = ",".join(_KINDS),
) -> None:
    """Print runtimes and their versions as a matrix for GitHub Actions.

    Examples:
      commonadk env matrix common --versions oldest,locked
    """
    if not (kinds := tuple(versions.replace(",", " ").lower().split())) or {*kinds} - {*_KINDS}:
        raise BadParameter(f"expected some of {','.join(_KINDS)}, not {versions!r}", param_hint="--versions")
    chosen = [get_runtime(name).name for name in targets or ()]
    recipes = [Recipe(get_runtime(name)) for name in chosen or runtime_names()]
    if folder:
        placements = _placements(folder, chosen)
        recipes = [placements[0].locked(declared) for declared in environments.needed(placements)]
        recipes = [recipe for recipe in recipes if not chosen or recipe.runtime.name in chosen]
    out(json.dumps({"include": asyncio.run(rows(recipes, kinds))}))


def list_(as_json: Json = False) -> None:
    """List the environments in the cache.

    Examples:
      commonadk env list
    """
    found = store.stored()
    out(json.dumps(_as_json(found)) if as_json else _as_table(found) if found else "No environment is built.")


def prune(
    folders: Annotated[
        list[str] | None, Argument(metavar="DIR...", help="Also spare what these projects need.")
    ] = None,
    older_than: Annotated[
        float, Option("--older-than", metavar="DAYS", min=0, help="Only those that have not been used for this long.")
    ] = 0,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be deleted.")] = False,
    as_json: Json = False,
) -> None:
    """Delete the environments that no fleet is using.

    Examples:
      commonadk env prune common --older-than 30 --dry-run
    """
    spared = {folder for project in folders or () for folder in _folders_of(project)}
    removed, kept = store.prune(spared, older_than, dry_run)
    if as_json:
        out(json.dumps({"removed": _as_json(removed), "kept": _as_json(kept)}))
        return
    if removed:
        out(_as_table(removed))
    verb, busy = "Would delete" if dry_run else "Deleted", sum(found.in_use for found in kept)
    out(f"{verb} {len(removed)}, of {_size(sum(found.bytes for found in removed))}. Kept {len(kept)}, {busy} in use.")


def _placements(folder: str, more: list[str], with_lock: bool = True) -> list[Placement]:
    """Under each of the project's `targets:`, and these."""
    project, _ = load_with_warnings(folder)
    entries = read_lock(project.root, Report()) if with_lock else None
    own = [name for name in project.config.targets if name in runtime_names()]
    targets: list[str | None] = [*dict.fromkeys((*own, *more))]
    return [Placement(project, target, lock=entries) for target in targets or [None]]


def _folders_of(project: str) -> Iterable[Path]:
    placements = _placements(project, [])
    for entry in placements[0].lock or ():
        with contextlib.suppress(InvalidRequest):
            placements.append(Placement(placements[0].project, entry.runtime, lock=placements[0].lock))
    yield from (Environment(recipe).folder for recipe in environments.for_mcp(placements[0].project))
    for placement in placements:
        for recipe in map(placement.locked, placement.groups):
            if pins := known_pins(recipe):
                yield Environment(recipe, pins).folder


def _as_json(found: list[store.StoredEnvironment]) -> list[dict[str, Any]]:
    return [vars(environment) | {"path": str(environment.path)} for environment in found]


def _as_table(found: list[store.StoredEnvironment]) -> str:
    lines = [["RUNTIME", "VERSION", "PYTHON", "SIZE", "LAST USED", "FOLDER"]]
    for e in found:
        used = "in use" if e.in_use else time.strftime("%Y-%m-%d %H:%M", time.localtime(e.last_used))
        lines.append([e.runtime, e.sdk_version or "-", e.python or "-", _size(e.bytes), used, str(e.path)])
    return table(lines)


def _size(count: int) -> str:
    return f"{count / 1e6:,.0f} MB"

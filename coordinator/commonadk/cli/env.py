"""`commonadk env`."""

import asyncio
import contextlib
import json
import time
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..environments import store
from ..environments.builder import Environment
from ..environments.matrix import rows
from ..environments.recipe import Recipe
from ..environments.resolver import known_pins
from ..environments.runtimes import get_runtime, runtime_names
from ..errors import InvalidRequest, ValidationError
from ..fleet.client import print_notice
from ..project import environments
from ..project.loader import load_with_warnings
from ..project.lockfile import NAME, read_lock, write_lock
from ..project.placement import Placement, describe
from ..project.report import Report, shown
from .output import out, table, warn


def sync(options: Namespace) -> int:
    project, _ = load_with_warnings(options.dir)
    placement = Placement(project, options.target, pins=options.pin, lock=read_lock(project.root, Report()))
    placement.check_agents()
    warn(placement.check(options.locked))
    built = asyncio.run(environments.build(placement, print_notice))
    for line in sorted(f"{describe(recipe)}: {environment.folder}" for recipe, environment in built.items()):
        out(line)
    return 0


def lock(options: Namespace) -> int:
    targets = [options.target] if options.target else []
    if options.upgrade:
        with contextlib.suppress(ValidationError):  # a damaged lock is simply replaced
            old, *_ = _placements(options.dir, targets)
            targets += [
                entry.runtime
                for entry in old.lock or ()
                if old.may_need(entry) and not any(map(entry.is_for, old.groups))
            ]
    placements = _placements(options.dir, targets, with_lock=not options.upgrade)
    path = shown((root := placements[0].project.root) / NAME)
    if options.locked:
        for placement in placements:
            placement.check_agents()
            placement.check(locked=True)
        out(f"{path} is up to date.")
        return 0
    entries = asyncio.run(environments.lock_entries(placements, print_notice))
    write_lock(root, entries)
    out(f"Wrote {path}, with {len(entries)} environment{'s' * (len(entries) != 1)}.")
    return 0


def matrix(options: Namespace) -> int:
    chosen = [get_runtime(name).name for name in options.target or ()]
    recipes = [Recipe(get_runtime(name)) for name in chosen or runtime_names()]
    if options.dir:
        placements = _placements(options.dir, chosen)
        recipes = [placements[0].locked(declared) for declared in environments.needed(placements)]
        recipes = [recipe for recipe in recipes if not chosen or recipe.runtime.name in chosen]
    out(json.dumps({"include": asyncio.run(rows(recipes, options.versions))}))
    return 0


def list_(options: Namespace) -> int:
    found = store.stored()
    out(json.dumps(_as_json(found)) if options.json else _as_table(found) if found else "No environment is built.")
    return 0


def prune(options: Namespace) -> int:
    spared = {folder for project in options.dirs for folder in _folders_of(project)}
    removed, kept = store.prune(spared, options.older_than, options.dry_run)
    if options.json:
        out(json.dumps({"removed": _as_json(removed), "kept": _as_json(kept)}))
        return 0
    if removed:
        out(_as_table(removed))
    verb, busy = "Would delete" if options.dry_run else "Deleted", sum(found.in_use for found in kept)
    out(f"{verb} {len(removed)}, of {_size(sum(found.bytes for found in removed))}. Kept {len(kept)}, {busy} in use.")
    return 0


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


def _as_json(found: list[store.Stored]) -> list[dict[str, Any]]:
    return [vars(environment) | {"path": str(environment.path)} for environment in found]


def _as_table(found: list[store.Stored]) -> str:
    lines = [["RUNTIME", "VERSION", "PYTHON", "SIZE", "LAST USED", "FOLDER"]]
    for e in found:
        used = "in use" if e.in_use else time.strftime("%Y-%m-%d %H:%M", time.localtime(e.last_used))
        lines.append([e.runtime, e.sdk_version or "-", e.python or "-", _size(e.bytes), used, str(e.path)])
    return table(lines)


def _size(count: int) -> str:
    return f"{count / 1e6:,.0f} MB"

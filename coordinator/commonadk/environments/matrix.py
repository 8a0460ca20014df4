"""Runtimes by versions of their SDKs, as rows of a CI matrix."""

import asyncio
import hashlib
import sys
import sysconfig
from collections.abc import Collection, Iterable
from typing import Any

from commonadk.errors import FleetError

from .recipe import Recipe
from .requirements import version_in
from .resolver import newest_version, resolve


async def rows(recipes: Iterable[Recipe], kinds: Collection[str]) -> list[dict[str, Any]]:
    """One row for each version of each runtime, however many kinds or recipes lead to that version."""
    by_runtime: dict[str, list[Recipe]] = {}
    for recipe in recipes:
        by_runtime.setdefault(recipe.runtime.name, []).append(recipe)
    found = await asyncio.gather(*(_rows_of(by_runtime[name], kinds) for name in sorted(by_runtime)))
    return [row for own in found for row in own]


async def _rows_of(recipes: list[Recipe], kinds: Collection[str]) -> list[dict[str, Any]]:
    runtime, sdk = recipes[0].runtime, recipes[0].runtime.distribution
    versions: dict[str | None, list[str]] = {}
    if "oldest" in kinds and runtime.oldest:
        versions[runtime.oldest] = ["oldest"]
    if "locked" in kinds:
        locked = {sdk and version_in(await resolve(recipe, lambda text: None), sdk): None for recipe in recipes}
        for version in locked:
            versions.setdefault(version, []).append("locked")
    if "newest" in kinds and sdk:
        try:
            versions.setdefault(await newest_version(recipes[0]), []).append("newest")
        except FleetError as error:
            raise FleetError(f"{error}\n`--versions oldest,locked` needs no package index.") from None
    contents = sorted(repr((recipe.wanted, recipe.pins, recipe.python)) for recipe in recipes)
    digest = hashlib.sha256(repr(contents).encode()).hexdigest()[:16]
    system = "py{}.{}-{}".format(*sys.version_info[:2], sysconfig.get_platform())
    return [
        {
            "runtime": runtime.name,
            "version": version or "",
            "kind": "+".join(labels),
            "pin": f"{sdk}=={version}" if version else "",
            "cache_key": "-".join(filter(None, ("commonadk", runtime.name, version, system, digest))),
        }
        for version, labels in versions.items()
    ]

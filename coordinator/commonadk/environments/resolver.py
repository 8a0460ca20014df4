"""From a recipe to the exact version of every package.

A result is kept in the cache, so a recipe needs a package index only once, and does not drift.
"""

import hashlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from commonadk.errors import FleetError

from .cache import cache_folder, writing
from .recipe import Recipe
from .requirements import is_met, version_in
from .runtime import requirement_lines
from .uv import UvFailed, run_uv

Pins = tuple[str, ...]


def resolutions_folder() -> Path:
    return cache_folder() / "resolved"


def known_pins(recipe: Recipe) -> Pins | None:
    """The recipe's pins, if they are known without asking a package index."""
    if recipe.is_settled:
        return recipe.pins
    try:
        return requirement_lines(_kept(recipe).read_text(encoding="utf-8")) or None
    except FileNotFoundError:
        return None


async def resolve(recipe: Recipe, progress: Callable[[str], None], afresh: bool = False) -> Pins:
    if pins := None if afresh and not recipe.is_settled else known_pins(recipe):
        return pins
    progress(f"{recipe.runtime.name}: resolving {recipe.summary}")
    return await _compile(recipe, recipe.wanted, recipe.pins, _kept(recipe))


async def newest_version(recipe: Recipe) -> str | None:
    """The newest version of the recipe's SDK that can be installed with its other requirements."""
    sdk = recipe.runtime.distribution
    if sdk is None:
        return None
    free = recipe.pinned([sdk])
    return version_in(await _compile(free, free.wanted, (), None), sdk)


def too_old(recipe: Recipe, pins: Pins) -> str | None:
    """A warning if the SDK is older than is known to work. None for an existing agent's own project."""
    runtime = recipe.runtime
    sdk, oldest = runtime.distribution, recipe.project is None and runtime.oldest
    if sdk and oldest and (version := version_in(pins, sdk)) and not is_met(f"{sdk}>={oldest}", [f"{sdk}=={version}"]):
        check = f"commonadk conformance {runtime.name} --pin {sdk}=={version}"
        return f"{sdk} {version} is older than {oldest}, the oldest that is known to work; `{check}` tries it"
    return None


def _kept(recipe: Recipe) -> Path:
    digest = hashlib.sha256(repr((recipe.wanted, recipe.pins, recipe.pythons[0])).encode()).hexdigest()
    return resolutions_folder() / f"{recipe.runtime.name}-{digest[:16]}.txt"


async def _compile(recipe: Recipe, wanted: list[str], preferred: Pins, keep_as: Path | None) -> Pins:
    folder, name = resolutions_folder(), recipe.runtime.name
    with writing(f"resolve the {name} environment", folder), tempfile.TemporaryDirectory(dir=folder) as scratch:
        lock = Path(scratch, "lock.txt")
        Path(scratch, "wanted.in").write_text("\n".join(wanted), encoding="utf-8")
        lock.write_text("\n".join(preferred), encoding="utf-8")  # uv keeps what its output file already has
        python = "--python", sys.executable, "--python-version", "{}.{}".format(*recipe.pythons[0])
        form = "--quiet", "--universal", "--no-header", "--no-annotate"
        try:
            await run_uv(Path(scratch), "pip", "compile", *form, *python, "wanted.in", "-o", lock.name)
        except UvFailed as said:
            raise FleetError(_explain(recipe, str(said))) from None
        pins = requirement_lines(lock.read_text(encoding="utf-8"))
        if keep_as:
            lock.replace(keep_as)
    return pins


def _explain(recipe: Recipe, said: str) -> str:
    name, asked = recipe.runtime.name, recipe.summary
    if "No solution found" not in said:
        return f"uv could not resolve {asked} for the {name} runtime:\n{said}"
    advice = ""
    if "requested Python version" in said:
        advice = "\n`requires.python` asks for a newer Python."
    elif "yanked" in said:  # uv may say this about another version than the missing one
        advice = "\nCheck that the package index has the version that you ask for."
    elif (sdk := recipe.runtime.distribution) and f"you require {sdk}==" in " ".join(said.split()):
        is_held = not any(package.startswith(sdk) for package in recipe.packages)
        advice = f"\nThe SDK stays at its locked version unless `{sdk}` is named too." * is_held
    return f"{asked} cannot be installed with the {name} runtime:\n{said}{advice}"

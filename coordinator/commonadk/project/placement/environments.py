"""All the environments of a project at once: building them, and locking them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from commonadk.environments.builder import Environment
from commonadk.environments.recipe import Recipe
from commonadk.environments.resolver import resolve, too_old
from commonadk.environments.runtime import MCP
from commonadk.errors import FleetError
from commonadk.project.project import Project
from commonadk.terminal import Notify

from .lockfile import Entry
from .placement import Placement, name_agents

T = TypeVar("T")
Groups = dict[Recipe, tuple[str, ...]]


def needed(placements: Iterable[Placement]) -> Groups:
    """The recipes that the agents declare. Raises InvalidRequest unless every agent has a runtime."""
    groups: Groups = {}
    for placement in placements:
        placement.check_agents()
        groups = placement.groups | groups
    return groups


async def build(placement: Placement, progress: Notify) -> dict[Recipe, Environment]:
    async def one(declared: Recipe) -> Environment:
        recipe = declared if declared.runtime is MCP else placement.locked(declared).pinned(placement.pins)
        pins = await resolve(recipe, progress)
        if warning := too_old(recipe, pins):
            progress(f"warning: {warning}")
        await (environment := Environment(recipe, pins)).ensure(progress)
        return environment

    return await _for_each(needed([placement]) | for_mcp(placement.project), one)


def for_mcp(project: Project) -> Groups:
    agents = tuple(name for name, agent in project.agents.items() if agent.config.mcp)
    return {Recipe(MCP): agents} if agents else {}


async def lock_entries(placements: list[Placement], progress: Notify) -> list[Entry]:
    """Resolve the entries of the lock that the placements share. Locked versions stay where they still fit."""

    async def one(declared: Recipe) -> Entry:
        return Entry.of(declared, await resolve(first.locked(declared), progress, afresh=True))

    first, groups = placements[0], needed(placements)
    others = [entry for entry in first.lock or () if first.may_need(entry) and not any(map(entry.is_for, groups))]
    return [*(await _for_each(groups, one)).values(), *others]


async def _for_each(groups: Groups, work: Callable[[Recipe], Awaitable[T]]) -> dict[Recipe, T]:
    """Do `work` for every recipe at once. Every failure is reported, each with its agents."""
    outcomes = await asyncio.gather(*map(work, groups), return_exceptions=True)
    done, problems = {}, []
    for recipe, outcome in zip(groups, outcomes, strict=True):
        if isinstance(outcome, FleetError):
            problems.append(f"{name_agents(groups[recipe])}: {outcome}")
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            done[recipe] = outcome
    if problems:
        raise FleetError("\n".join(problems))
    return done

"""Which runtime and which environment each agent gets, and so which agents share a worker."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property

from commonadk.environments.recipe import Recipe
from commonadk.environments.requirements import name_of, parse, tidy
from commonadk.environments.runtime import PYTHON
from commonadk.environments.runtimes import get_runtime
from commonadk.errors import InvalidRequest, suggest
from commonadk.project.project import Project

from .lockfile import NAME, Entry
from .repository import Repository


class Placement:
    """Gives each agent its runtime and its recipe.

    `target` is the runtime of agents that name none or, with `everywhere`, of all. `here` is for an SDK's own objects,
    which are built in the caller's process whatever their agents require.
    """

    def __init__(
        self,
        project: Project,
        target: str | None = None,
        *,
        everywhere: bool = False,
        here: bool = False,
        pins: Collection[str] = (),
        lock: list[Entry] | None = None,
    ) -> None:
        self.project = project
        self.target = target and get_runtime(target).name
        self.everywhere = everywhere
        self._here = here
        self.pins = read_pins(pins)
        self.lock = lock
        self._declared: dict[str, Recipe] = {}
        self._recipes: dict[Recipe, Recipe] = {}

    def has_worker(self, agent: str) -> bool:
        return self.project.agent(agent).config.has_worker

    def _is_foreign(self, agent: str) -> bool:
        return not self.has_worker(agent) or bool(self.project.agent(agent).config.entrypoint)

    def runtime_of(self, agent: str) -> str | None:
        is_moved = self.everywhere and not self._is_foreign(agent)
        return self.target if is_moved else self.project.effective_runtime(agent, self.target)

    def declared(self, agent: str) -> Recipe:
        """The recipe that an agent's files ask for, before the lock and `--pin`. Equal recipes share a worker."""
        if agent not in self._declared:
            if not (name := self.runtime_of(agent)):
                raise InvalidRequest("no runtime; give it `runtime:`, pass --target, or list `targets:` in config.yaml")
            requires, left = self.project.agents[agent].config.requires, self.left_behind(agent)
            recipe = Recipe(get_runtime(name), tuple(sorted({*requires.packages} - {*left})), requires.python)
            if recipe.runtime is PYTHON and not self._is_foreign(agent):
                raise InvalidRequest("`python` is no SDK; it is only the `runtime:` of an agent with `entrypoint:`")
            if (repository := self.project.repository(agent)) and repository.packages:
                recipe = _of_repository(recipe, repository)
            if not self._here:
                recipe.check()
            self._declared[agent] = recipe
        return self._declared[agent]

    def together(self, agent: str, other: str) -> bool:
        if self._is_foreign(agent) or self._is_foreign(other):
            return False
        return self._here or self.declared(agent) == self.declared(other)

    def left_behind(self, agent: str) -> list[str]:
        """The agent's pins of its usual SDK, which are dropped when it is moved to another runtime."""
        usual, packages = self.project.effective_runtime(agent), self.project.agents[agent].config.requires.packages
        if packages and usual and usual != (now := self.runtime_of(agent)):
            with contextlib.suppress(InvalidRequest):
                foreign = {*get_runtime(usual).sdk_packages} - {*get_runtime(now or usual).sdk_packages}
                return [package for package in packages if name_of(package) in foreign]
        return []

    def recipe(self, agent: str) -> Recipe:
        declared = self.declared(agent)
        if declared not in self._recipes:
            self._recipes[declared] = self.locked(declared).pinned(self.pins)
        return self._recipes[declared]

    def locked(self, declared: Recipe) -> Recipe:
        """The recipe with the lock's pins. Without an exact entry, the nearest one's are kept where possible."""
        entries = [entry for entry in self.lock or () if entry.runtime == declared.runtime.name]
        if exact := self._entry(declared):
            return replace(declared, basis=tuple(exact.pins), covered=declared.packages, is_outdated=False)
        if declared.project:  # an existing agent's project has its own lock
            return declared
        names = set(map(name_of, declared.packages))
        sdk = {*declared.runtime.sdk_packages}

        def is_near(entry: Entry) -> bool:  # never an entry whose SDK version another agent chose
            return not entry.project and (
                not sdk & (set(map(name_of, entry.packages)) - names) and entry.unmet(Recipe(declared.runtime)) is None
            )

        nearest = min(filter(is_near, entries), key=lambda e: len(names ^ set(map(name_of, e.packages))), default=None)
        return replace(declared, basis=tuple(nearest.pins), is_outdated=True) if nearest else declared

    @cached_property
    def groups(self) -> dict[Recipe, tuple[str, ...]]:
        """The agents of each declared recipe. An agent without one is left out: it fails only runs that reach it."""
        groups = defaultdict(list)
        for agent in filter(self.has_worker, self.project.agents):
            with contextlib.suppress(InvalidRequest):
                groups[self.declared(agent)].append(agent)
        return {recipe: tuple(agents) for recipe, agents in groups.items()}

    def check_agents(self) -> None:
        for agent in self.project.agents:
            try:
                if self.has_worker(agent):
                    self.declared(agent)
            except InvalidRequest as error:
                raise InvalidRequest(f"agent {agent}: {error}") from None

    def check(self, locked: bool) -> list[str]:
        """Raise if a pin would change nothing or, with `locked`, if the lock is out of date. Returns warnings."""
        for name in map(name_of, self.pins):
            if not any(self.locked(declared).holds(name) for declared in self.groups):
                raise unheld(name, map(self.locked, self.groups))
        problems = self.lock_problems() if locked or (self.lock is not None and not self.everywhere) else []
        flag = f" --target {self.target}" if self.target and self.target not in self.project.config.targets else ""
        said = f"{'; '.join(problems)}; run `commonadk env lock DIR{flag}`"
        if problems and locked:
            raise InvalidRequest(f"--locked: {said}")
        return [said] if problems else []

    def lock_problems(self) -> list[str]:
        """How the lock differs from what the agents ask for."""
        if self.lock is None:
            return [f"there is no {NAME}"]
        problems = []
        for declared, agents in self.groups.items():
            if not self._entry(declared):
                stale = next((entry.unmet(declared) for entry in self.lock if entry.is_for(declared)), None)
                what = f"does not meet {stale}" if stale else f"lacks {describe(declared)}"
                problems.append(f"{NAME} {what}, for {name_agents(agents)}")
        unused = (entry for entry in self.lock if not self.may_need(entry))
        return problems + [f"{NAME} has a {entry.runtime} environment that no agent needs" for entry in unused]

    def may_need(self, entry: Entry) -> bool:
        """Whether some agent would use this lock entry under some `--target`."""
        with contextlib.suppress(InvalidRequest):
            return any(map(entry.is_for, Placement(self.project, entry.runtime).groups))
        return False

    def _entry(self, declared: Recipe) -> Entry | None:
        return next((entry for entry in self.lock or () if entry.is_for(declared) and not entry.unmet(declared)), None)


def _of_repository(recipe: Recipe, repository: Repository) -> Recipe:
    """`requires.packages` wins over the project's own requirements, and its lock over the runtime's."""
    named, locked = set(map(name_of, recipe.packages)), set(map(name_of, repository.pins))
    return replace(
        recipe,
        packages=tuple(sorted({*recipe.packages, *(p for p in repository.packages if name_of(p) not in named)})),
        python=recipe.python or repository.python,
        basis=(*repository.pins, *(pin for pin in recipe.runtime.pins if name_of(pin) not in locked)),
        is_outdated=True,
        project=hashlib.sha256(repr(sorted(repository.pins)).encode()).hexdigest()[:16],
    )


def read_pins(pins: Collection[str]) -> tuple[str, ...]:
    """Parse `--pin` values. The last for a package wins. An empty one, as a CI matrix has for `mock`, is skipped."""
    try:
        chosen = {name_of(pin): tidy(pin) for pin in pins if pin.strip()}
        for pin in pins:
            if pin.strip() and not (parse(pin).specifier or parse(pin).url):
                raise ValueError(f"`{pin}` is not a package with a version, as in `openai-agents==0.27.0`")
    except ValueError as error:
        raise InvalidRequest(f"--pin: {error}") from None
    return tuple(chosen.values())


def unheld(name: str, recipes: Iterable[Recipe]) -> InvalidRequest:
    close = suggest(name, {held for recipe in recipes for held in recipe.names})
    hint = close if "did you mean" in close else "; `requires.packages` adds one to an agent"
    return InvalidRequest(f"--pin {name}: no environment here holds that package{hint}")


def describe(recipe: Recipe) -> str:
    extras = [*[recipe.summary] * bool(recipe.packages), *([f"Python {recipe.python}"] if recipe.python else [])]
    return recipe.runtime.name + (f" with {', '.join(extras)}" if extras else "")


def name_agents(agents: Iterable[str]) -> str:
    names = list(agents)
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"agent{'s' * (len(names) > 1)} {', '.join(names[:5])}{more}"

"""What an environment is asked to hold, before any version has been chosen."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from commonadk.errors import InvalidRequest

from .requirements import allowed_pythons, is_met, is_our_python, name_of, parse, python_versions, version_in
from .runtime import Runtime, worker_requirements


@dataclass(frozen=True)
class Recipe:
    runtime: Runtime
    packages: tuple[str, ...] = ()
    """Beyond the runtime's own requirements."""
    python: str | None = None
    basis: tuple[str, ...] | None = None
    """The pins to keep where possible, if not those of the runtime's lock."""
    covered: tuple[str, ...] = ()
    """The packages that the basis was resolved for."""
    is_outdated: bool = False
    """Whether the basis may hold packages that are no longer asked for."""
    project: str | None = None
    """For a team's own project, a digest of its lock. Of the runtime it holds the SDK alone, in any version."""

    @property
    def requirements(self) -> tuple[str, ...]:
        """Those that are not the user's."""
        if self.project is None:
            return self.runtime.requirements
        return *worker_requirements(), *self.runtime.sdk_packages[:1]

    @property
    def pins(self) -> tuple[str, ...]:
        return self.runtime.pins if self.basis is None else self.basis

    @cached_property
    def is_settled(self) -> bool:
        """Whether its pins will do as they are, so that nothing has to be resolved."""
        rest = (package for package in self.packages if package not in self.covered)
        is_exact = bool(self.pins) and not self.is_outdated
        return is_exact and all(_is_plain(package) and is_met(package, self.pins) for package in rest)

    @property
    def wanted(self) -> list[str]:
        """All its requirements. Left free, a resolver would meet a conflict by taking an SDK from long ago."""
        names = self.runtime.sdk_packages
        is_moved = self.project is not None or any(name_of(package) in names for package in self.packages)
        held = [] if is_moved else [f"{name}=={version}" for name in names if (version := version_in(self.pins, name))]
        return [*self.requirements, *held, *self.packages]

    @cached_property
    def pythons(self) -> list[tuple[int, int]]:
        """The versions that it may run on, oldest first."""
        return allowed_pythons(self.python, self.runtime.newest_python)

    def check(self) -> None:
        if not self.pythons:
            newest = "{}.{}".format(*self.runtime.newest_python)
            raise InvalidRequest(f"`requires.python` is {self.python}, but {self.runtime.name} needs {newest} or older")

    @property
    def python_version(self) -> tuple[int, int]:
        """The nearest to ours."""
        return min(self.pythons, key=lambda version: abs(version[1] - sys.version_info[1]))

    @property
    def interpreter(self) -> str:
        """Ours where it will do. Otherwise a request, with which uv finds or fetches another."""
        if self.python_version == sys.version_info[:2] and is_our_python(self.python):
            return sys.executable
        return str(python_versions("{}.{}".format(*self.python_version)) & python_versions(self.python or ""))

    @cached_property
    def names(self) -> set[str]:
        """Of all the packages that it is known to hold."""
        return set(map(name_of, (*self.packages, *self.requirements, *self.pins)))

    @property
    def summary(self) -> str:
        more = f" and {len(self.packages) - 6} more" if len(self.packages) > 8 else ""
        return ", ".join(self.packages[: 6 if more else None]) + more or "its requirements"

    def holds(self, name: str) -> bool:
        return name in self.names

    def pinned(self, pins: Iterable[str]) -> "Recipe":
        """With each of these, if it holds that package, in place of its own requirement."""
        fitting = [pin for pin in pins if self.holds(name_of(pin))]
        names = set(map(name_of, fitting))
        if names & {*self.runtime.sdk_packages}:  # its other packages must be free to follow
            names.update(self.runtime.sdk_packages)
        kept = [_loosened(package) if name_of(package) in names else package for package in self.packages]
        return replace(self, packages=tuple(sorted({*kept, *fitting}))) if fitting else self


def _is_plain(text: str) -> bool:
    """A lock does not say which extras it holds."""
    return not (parse(text).extras or parse(text).url or parse(text).marker)


def _loosened(text: str) -> str:
    extras = ",".join(sorted(parse(text).extras))
    return f"{name_of(text)}[{extras}]" if extras else name_of(text)

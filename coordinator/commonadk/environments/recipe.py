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
    """Extra requirements, beyond the runtime's own."""
    python: str | None = None
    basis: tuple[str, ...] | None = None
    """The pins to keep where possible. None means those of the runtime's lock."""
    covered: tuple[str, ...] = ()
    """The packages that the basis was resolved for."""
    is_outdated: bool = False
    """Whether the basis may hold packages that are no longer asked for."""
    project: str | None = None
    """For an existing agent's own project, a digest of its lock. The runtime then adds only its SDK, unpinned."""

    @property
    def requirements(self) -> tuple[str, ...]:
        """The requirements of the worker and the runtime, without the user's packages."""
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
        """All requirements to resolve. The SDK is pinned, or a resolver might settle a conflict with an ancient one."""
        names = self.runtime.sdk_packages
        is_moved = self.project is not None or any(name_of(package) in names for package in self.packages)
        held = [] if is_moved else [f"{name}=={version}" for name in names if (version := version_in(self.pins, name))]
        return [*self.requirements, *held, *self.packages]

    @cached_property
    def pythons(self) -> list[tuple[int, int]]:
        """The Python versions that the environment may use, oldest first."""
        return allowed_pythons(self.python, self.runtime.newest_python)

    def check(self) -> None:
        if not self.pythons:
            newest = "{}.{}".format(*self.runtime.newest_python)
            raise InvalidRequest(f"`requires.python` is {self.python}, but {self.runtime.name} needs {newest} or older")

    @property
    def python_version(self) -> tuple[int, int]:
        """The allowed Python version that is nearest to this process's."""
        return min(self.pythons, key=lambda version: abs(version[1] - sys.version_info[1]))

    @property
    def interpreter(self) -> str:
        """This process's interpreter if it fits. Otherwise a version request, for uv to find or download."""
        if self.python_version == sys.version_info[:2] and is_our_python(self.python):
            return sys.executable
        return str(python_versions("{}.{}".format(*self.python_version)) & python_versions(self.python or ""))

    @cached_property
    def names(self) -> set[str]:
        """The names of all the packages that the environment is known to hold."""
        return set(map(name_of, (*self.packages, *self.requirements, *self.pins)))

    @property
    def summary(self) -> str:
        more = f" and {len(self.packages) - 6} more" if len(self.packages) > 8 else ""
        return ", ".join(self.packages[: 6 if more else None]) + more or "its requirements"

    def holds(self, name: str) -> bool:
        return name in self.names

    def pinned(self, pins: Iterable[str]) -> "Recipe":
        """A copy in which these pins replace its requirements. A pin of a package that it lacks is ignored."""
        fitting = [pin for pin in pins if self.holds(name_of(pin))]
        names = set(map(name_of, fitting))
        if names & {*self.runtime.sdk_packages}:  # the SDK's other packages must be free to follow
            names.update(self.runtime.sdk_packages)
        kept = [_loosened(package) if name_of(package) in names else package for package in self.packages]
        return replace(self, packages=tuple(sorted({*kept, *fitting}))) if fitting else self


def _is_plain(text: str) -> bool:
    """Whether a lock can show that a requirement is met: it has no URL, marker or extras, which locks omit."""
    return not (parse(text).extras or parse(text).url or parse(text).marker)


def _loosened(text: str) -> str:
    extras = ",".join(sorted(parse(text).extras))
    return f"{name_of(text)}[{extras}]" if extras else name_of(text)

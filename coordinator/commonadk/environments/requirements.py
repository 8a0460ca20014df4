"""Requirements as users write them: pip's one-line form, and a version of Python."""

import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any
from urllib.parse import urlsplit

from packaging import requirements
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BeforeValidator

OLDEST_PYTHON = (3, 11)
_NEWEST_MINOR = 30
_MAX_CHARACTERS = 1_000


@lru_cache(maxsize=4096)
def parse(text: str) -> requirements.Requirement:
    """Parse a requirement, or raise ValueError. The result is cached and shared, so do not modify it."""
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(f"a requirement is over the limit of {_MAX_CHARACTERS:,} characters")
    try:
        parsed = requirements.Requirement(" ".join(text.split()))  # on one line, whatever its marker holds
    except requirements.InvalidRequirement:
        shown = "this" if "://" in text else f"`{text}`"  # an address may hold a password
        raise ValueError(f"{shown} is not a requirement such as `httpx`, `httpx==0.28.1` or `NAME @ URL`") from None
    if parsed.url:
        address = urlsplit(parsed.url)
        if not (address.scheme and parsed.url.isprintable()):
            raise ValueError(f"{parsed.name} needs a whole URL, such as file:///... or git+https://...")
        if address.password or (address.username and address.scheme.endswith(("http", "https"))):
            raise ValueError(f"the URL of {parsed.name} holds a login, which would be stored; put that in ~/.netrc")
    parsed.name = canonicalize_name(parsed.name)
    return parsed


def tidy(text: str) -> str:
    """One spelling for each requirement, so that equal ones share an environment."""
    return str(parse(text))


def name_of(text: str) -> str:
    return parse(text).name


def version_in(pins: Iterable[str], name: str) -> str | None:
    """The version that a lock gives a package on this machine. A package from a URL has none."""
    for pin in (parse(line) for line in pins if _may_name(line, name)):
        if pin.name == name and pin.specifier and (not pin.marker or pin.marker.evaluate()):
            return next(iter(pin.specifier)).version
    return None


def is_met(text: str, pins: Iterable[str]) -> bool:
    """Whether a lock meets a requirement on every platform. Extras are not checked."""
    wanted = parse(text)
    found = [pin for line in pins if _may_name(line, wanted.name) and (pin := parse(line)).name == wanted.name]
    versions = [clause.version for pin in found for clause in pin.specifier]
    return bool(found) and all(wanted.specifier.contains(version, prereleases=True) for version in versions)


def _may_name(line: str, name: str) -> bool:
    return line[:1].lower() == name[:1]  # spares parsing most of a lock


def python_versions(written: str) -> SpecifierSet:
    """Parse a Python version or range. `3.12` means any 3.12."""
    text = written.strip().lower().removeprefix("python").strip()
    try:
        return SpecifierSet(f"=={text}{'.*' * (text.count('.') < 2)}" if text[:1].isdigit() else text)
    except InvalidSpecifier:
        raise ValueError(f"`{written}` is not a version of Python such as `3.12` or `>=3.12`") from None


def allowed_pythons(written: str | None, newest: tuple[int, int] = (3, _NEWEST_MINOR)) -> list[tuple[int, int]]:
    """The Python versions that `written` allows, oldest first."""
    every = [(3, minor) for minor in range(OLDEST_PYTHON[1], newest[1] + 1)]
    if not written:
        return every
    wanted = python_versions(written)
    return [version for version in every if any(f"3.{version[1]}.{patch}" in wanted for patch in range(50))]


def is_our_python(written: str | None) -> bool:
    return not written or "{}.{}.{}".format(*sys.version_info) in python_versions(written)


def _usable_python(written: str) -> str:
    if not allowed_pythons(written):
        raise ValueError("workers need Python {}.{} or newer".format(*OLDEST_PYTHON))
    return written.strip()


def _exact(text: str) -> str:
    """Check that a pin is exact. Its spelling is kept, since an environment is named by a hash of its pins."""
    pin = parse(text)
    if not pin.url and [clause.operator for clause in pin.specifier if "*" not in clause.version] != ["=="]:
        raise ValueError(f"{pin.name} needs one exact version")
    return " ".join(text.split())


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


Requirement = Annotated[str, AfterValidator(tidy)]
Pin = Annotated[str, AfterValidator(_exact)]
Python = Annotated[str, BeforeValidator(_as_text), AfterValidator(_usable_python)]

"""Errors whose message is all that a user needs."""

import contextlib
from collections.abc import Iterable
from difflib import get_close_matches


class CommonADKError(Exception):
    """The base of every error that CommonADK raises on purpose."""


class ValidationError(CommonADKError):
    """A project or a script is invalid. `errors` holds one line for each problem."""

    def __init__(self, errors: list[str]) -> None:
        super().__init__(errors)
        self.errors = list(errors)

    def __str__(self) -> str:
        heading = f"{len(self.errors)} problem{'s' * (len(self.errors) != 1)} found:"
        return "\n".join([heading, *(f"  - {error}" for error in self.errors)])


class InvalidRequest(CommonADKError, ValueError):
    """The project is sound, but what was asked of it is not: an unknown agent, say."""


class AlreadyStarted(InvalidRequest):
    """The journal has a run with this request's `key`."""


class UnknownAgent(InvalidRequest, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError's own would put it in quotes


class MissingVariables(CommonADKError, OSError):
    """An API key or a required variable is not set."""


class FleetError(CommonADKError):
    """An environment, a worker or the coordinator could not do its job."""


class FleetFull(FleetError):
    """As many runs wait as may. This one was not kept, and can be asked for again."""


class JournalError(CommonADKError):
    """The journal cannot be read or written. Nothing in it was changed."""


class RunFailed(CommonADKError):
    """A run started and did not finish. `error_type` names the kind of cause, such as `Waiting`."""

    def __init__(self, message: str, error_type: str, run_id: str | None = None) -> None:
        super().__init__(message, error_type)
        self.message = message
        self.error_type = error_type
        self.run_id = run_id

    def __str__(self) -> str:
        return self.message


def require_extra(extra: str, purpose: str, *packages: str) -> None:
    from importlib.util import find_spec

    with contextlib.suppress(ImportError):
        if all(map(find_spec, packages)):
            return
    raise InvalidRequest(f"{purpose} needs commonadk's `{extra}` extra: pip install 'PATH_TO_CLONE[{extra}]'")


def require_utf8(what: str, text: str) -> None:
    """Bytes from a terminal or a command line that were not UTF-8 arrive as lone surrogates."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequest(f"{what} is not valid UTF-8, from character {error.start + 1}") from None


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likely one, or else those that exist."""
    choices = sorted(known)
    word = word.lower()[:200]
    if close := get_close_matches(word, choices, n=1) or [c for c in choices if len(c) > 2 and word.startswith(c)]:
        return f"; did you mean `{close[0]}`?"
    return f"; choose from {', '.join(choices)}" if 0 < len(choices) <= 12 else ""

"""Boils an exception down to the few lines that a user needs. The log gets the traceback."""

import traceback
from pathlib import Path

from commonadk_protocol.messages import Failure

_MAX_CHARACTERS = 600


class BadOptions(Exception):
    """The user's options cannot be applied."""


class Unsupported(ValueError):
    """The SDK has no form for this graph or this model."""


class UnsupportedFile(Unsupported):
    """The model cannot be shown a file that it needs."""


class ModelFailed(Exception):
    """What the gateway saw of a model call, whatever the SDK has made of it."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def describe(error: BaseException) -> Failure:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ModelFailed):
        return error.failure
    return Failure(error_type=type(error).__name__, message=brief(error))


def describe_user_error(error: BaseException, file: Path, root: Path) -> str:
    """`file:line: Type: message`, at the last line of the project's own code that was running."""
    where = last_place(error, [root]) or file
    is_missing = isinstance(error, ModuleNotFoundError)
    hint = "; list its package under `requires.packages` in agent-config.yaml" if is_missing else ""
    return f"{where}: {type(error).__name__}: {brief(error)}{hint}"


def last_place(error: BaseException, folders: list[Path]) -> str | None:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    ours = (frame for frame in frames if any(map(Path(frame.filename).is_relative_to, folders)))
    return next((f"{frame.filename}:{frame.lineno}" for frame in ours), None)


def root_cause(error: BaseException) -> BaseException:
    """The last of its causes that says anything."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return next((link for link in reversed(chain) if str(link)), error)


def brief(error: BaseException | str) -> str:
    text = " ".join(str(error).split()) or ("" if isinstance(error, str) else type(error).__name__)
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "..."

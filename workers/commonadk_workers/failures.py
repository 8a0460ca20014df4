"""Boils an exception down to the few lines that a user needs. The log gets the traceback."""

import traceback
from collections.abc import Iterator
from pathlib import Path

from commonadk_protocol.messages import Failure

_MAX_CHARACTERS = 600
_NO_CONNECTION = {"ConnectError", "ConnectTimeout", "ClientConnectorError", "UnsupportedProtocol"}


class BadReply(Exception):
    """What the provider sent is not a whole reply."""


def describe(error: BaseException) -> Failure:
    """Clients wrap a provider's refusal in errors of their own; this finds it again."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    chain = list(_chain(error))
    if any(type(link).__name__ in _NO_CONNECTION for link in chain):
        return Failure(error_type="ProviderUnreachable", message=_brief(chain[-1]))
    for link in chain:
        status = getattr(link, "code" if type(link).__module__.startswith("google.") else "status_code", None)
        if isinstance(status, int) and 400 <= status < 600:
            return Failure(error_type="ProviderError", message=_brief(link), status=int(status))
    if type(error).__name__ in ("APIConnectionError", "APITimeoutError"):  # their own text says nothing
        return Failure(error_type="BadReply", message=_brief(chain[-1]))
    return Failure(error_type=type(error).__name__, message=_brief(error))


def describe_user_error(error: BaseException, file: Path, root: Path) -> str:
    """`file:line: Type: message`, at the last line of the project's own code that was running."""
    where = str(file)
    for frame in traceback.extract_tb(error.__traceback__):
        if Path(frame.filename).is_relative_to(root):
            where = f"{frame.filename}:{frame.lineno}"
    is_missing = isinstance(error, ModuleNotFoundError)
    hint = "; list its package under `requires.packages` in agent-config.yaml" if is_missing else ""
    return f"{where}: {type(error).__name__}: {_brief(error)}{hint}"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _brief(error: BaseException) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "..."

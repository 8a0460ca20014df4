"""Boils an exception down to the few lines that a user needs. The log gets the traceback."""

import contextlib
import math
import time
import traceback
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from pathlib import Path

from commonadk_protocol.messages import Failure

_MAX_CHARACTERS = 600
_NO_CONNECTION = {"ConnectError", "ConnectTimeout", "ClientConnectorError", "UnsupportedProtocol"}
_BROKEN_CONNECTION = {
    *("APIConnectionError", "APITimeoutError"),
    *("RemoteProtocolError", "ReadError", "ReadTimeout", "WriteError"),
    *("ClientPayloadError", "ServerDisconnectedError"),
}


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
            wait = next((wait for wait in map(_retry_after, chain) if wait is not None), None)
            return Failure(error_type="ProviderError", message=_brief(link), status=int(status), retry_after=wait)
    if any(type(link).__name__ in _BROKEN_CONNECTION for link in chain):  # only the last one's text says much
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


def _retry_after(error: BaseException) -> float | None:
    """In seconds. HTTP's header holds those or a date, and OpenAI has another for milliseconds."""
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        written = str(headers.get(name, ""))
        with contextlib.suppress(ValueError):
            if math.isfinite(seconds := float(written) * unit):
                return max(seconds, 0)
        with contextlib.suppress(ValueError, OverflowError):
            return max(parsedate_to_datetime(written).timestamp() - time.time(), 0)
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _brief(error: BaseException) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "..."

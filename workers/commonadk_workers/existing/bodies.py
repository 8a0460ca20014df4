"""A tool's body: the user's own function, within the layers by which an SDK words its results and errors.

Some SDKs' gates are outside those layers. Their recorded results would hide a change in that wording from a replay.
So what the body returned or raised is recorded too, and a replay gives that to the SDK's layers, and runs no body.
"""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import wrapt

from commonadk_workers.tools.results import is_the_users

from . import data
from .calls import Call, being_renewed, current_call


class _Watched(wrapt.FunctionWrapper):  # type: ignore[type-arg]  # generic only in its stubs
    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """The user may copy a tool that holds this, and wrapt's own proxies refuse that."""
        return watched(copy.deepcopy(self.__wrapped__, memo))


def can_watch(function: Any) -> bool:
    """A generator has no one outcome, and its SDK could not iterate over a canned result."""
    return callable(function) and not (inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function))


def watched(function: Callable[..., Any]) -> Any:
    """Wrap a body, sync or async, unless it is wrapped already. Its `ToolCall` may then be `has_watched_body`."""
    if isinstance(function, _Watched):
        return function
    return _Watched(function, _run_async if inspect.iscoroutinefunction(function) else _run)


def watch_methods(kind: type, *names: str) -> None:
    """As `watched`, in place, for a class whose methods are bodies."""
    for name in names:
        if not isinstance(method := inspect.getattr_static(kind, name), _Watched):
            setattr(kind, name, watched(method))


def is_replayed() -> bool:
    """Whether the SDK is run only to word the current call's recorded outcome."""
    return bool((call := current_call.get()) and not call.may_run)


def _run(function: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if call := _call_that_may_not_run():
        return _given(call.body)
    with _noting_errors():
        return _noted(function(*args, **kwargs))


async def _run_async(function: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if call := _call_that_may_not_run():
        return _given(call.body)
    with _noting_errors():
        return _noted(await function(*args, **kwargs))


def _call_that_may_not_run() -> Call | None:
    """It fails closed, as a new version of an SDK might run a body in a thread that does not know its call."""
    call = current_call.get()
    if being_renewed and not (call and (call.is_running or call in being_renewed)):
        raise RuntimeError("a tool did not run, as it could not be told from one whose result is recorded")
    return call if call and not call.may_run else None


def _given(body: dict[str, Any] | None) -> Any:
    assert body, "a call that may not run reaches its body only if that was recorded"
    if "raised" in body:
        raise data.load_error(body["raised"])
    return data.load(body["returned"])


@contextlib.contextmanager
def _noting_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if call := current_call.get():
            call.body = {"raised": data.dump_error(error)}
        raise


def _noted(value: Any) -> Any:
    """An object of the SDK's own is in that SDK's form already, and may hold the call's id."""
    if call := current_call.get():
        call.body = None
        if type(value).__module__ == "builtins" or is_the_users(type(value)):
            with contextlib.suppress(data.NotData, RecursionError):
                call.body = {"returned": data.dump(value)}
    return value

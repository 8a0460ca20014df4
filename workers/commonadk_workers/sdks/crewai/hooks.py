"""An agent's own hooks. A hook that raises ends the agent's work, where CrewAI would silently go on."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from functools import wraps
from inspect import iscoroutine
from typing import Any

from commonadk_workers.failures import BadOptions

from .older import dispatch

Hooks = dict[Any, list[Any]]

_POINTS = {point.value: point for point in dispatch.InterceptionPoint}
_is_strict = ContextVar("is_strict", default=False)


class _HookFailed(BaseException):
    """Carries a hook's error past CrewAI, which catches any `Exception`."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def empty() -> dict[str, list[Any]]:
    return {name: [] for name in _POINTS}


def any_global() -> bool:
    return any(map(dispatch.get_hooks, _POINTS.values()))


def checked(given: Any) -> Hooks:
    if not isinstance(given, dict):
        raise BadOptions(f"`hooks` must be a mapping with keys among {', '.join(_POINTS)}")
    for name, hooks in given.items():
        if name not in _POINTS:
            raise BadOptions(f"`hooks` has no `{name}`; its keys are {', '.join(_POINTS)}")
        if not isinstance(hooks, list) or not all(map(callable, hooks)):
            raise BadOptions(f"`{name}` of `hooks` must be a list of functions")
    return {_POINTS[name]: hooks for name, hooks in given.items() if hooks}


@contextlib.contextmanager
def in_force(hooks: Hooks, alone: bool) -> Iterator[None]:
    """Put an agent's hooks in force.

    Unless `alone`, an agent with none keeps the hooks that its caller put in scope.
    """
    token = _is_strict.set(True)
    try:
        with dispatch.scoped_hooks(hooks) if hooks or alone else contextlib.nullcontext():
            yield
    except _HookFailed as failed:
        raise failed.error from None
    finally:
        _is_strict.reset(token)


def _run_hook(point: Any, hook: Any, *args: Any, **kwargs: Any) -> Any:
    @wraps(hook)
    def strict(context: Any) -> Any:
        try:
            if iscoroutine(result := hook(context)):
                result.close()
                raise BadOptions(f"a `{point.value}` hook is async, and CrewAI does not await hooks")
            return result
        except dispatch.HookAborted:
            raise
        except Exception as error:
            raise _HookFailed(error) from error

    return _invoke_hook(point, strict if _is_strict.get() else hook, *args, **kwargs)


# Only this private function sees every hook, also a global one that is registered late.
_invoke_hook, dispatch._invoke_hook = dispatch._invoke_hook, _run_hook

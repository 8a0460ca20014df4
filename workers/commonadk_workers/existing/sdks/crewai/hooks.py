"""Limits the app's hooks to their turn. Each `@CrewBase` instance adds global hooks, and CrewAI never removes them."""

import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import wrapt

from commonadk_workers.existing.turn import Turn, running_turn

from .gate import found

CHANGE_RESULTS = ("post_tool_call", "pre_model_call")
CHANGE_TEXT = ("post_model_call", "post_step", "output", "execution_end")

_OLD_NAMES = {
    "pre_tool_call": "before_tool_call",
    "post_tool_call": "after_tool_call",
    "pre_model_call": "before_llm_call",
    "post_model_call": "after_llm_call",
}

_removals: dict[Turn, list[Callable[[], Any]]] = {}


def install() -> None:
    if found("project.crew_base", "_register_crew_hooks"):  # nothing public says which hooks are an instance's
        wrapt.wrap_function_wrapper("crewai.project.crew_base", "_register_crew_hooks", _register)


def end(turn: Turn) -> None:
    for remove in _removals.pop(turn, ()):
        remove()


def are_at(points: tuple[str, ...]) -> bool:
    if kinds := found("hooks.dispatch", "InterceptionPoint"):
        sources = found("hooks.dispatch", "get_hooks"), found("hooks.dispatch", "get_scoped_hooks")
        return any(hooks_at(kind) for kind in kinds if kind.value in points for hooks_at in sources)
    return any((found("hooks", f"get_{_OLD_NAMES.get(point)}_hooks") or list)() for point in points)


def _register(register: Any, _: Any, args: Any, kwargs: Any) -> None:
    """Make the hooks of an instance that was created in a turn apply only to that turn."""
    register(*args, **kwargs)
    if threading.current_thread() is threading.main_thread():  # the app is being imported
        return
    turn = running_turn()
    for point, hook in getattr(args[0], "_registered_hook_functions", ()):
        add, remove = _registry(point)
        if turn:
            add(own := _only_in(turn, hook))
            _removals.setdefault(turn, []).append(partial(remove, own))
        remove(hook)


def _registry(point: str) -> tuple[Any, Any]:
    if point in _OLD_NAMES.values():
        return found("hooks", f"register_{point}_hook"), found("hooks", f"unregister_{point}_hook")
    kind = found("hooks.dispatch", "InterceptionPoint")(point)
    return partial(found("hooks.dispatch", "register"), kind), partial(found("hooks.dispatch", "unregister"), kind)


def _only_in(turn: Turn, hook: Any) -> Any:
    @wraps(hook)
    def own(context: Any) -> Any:
        return hook(context) if running_turn() is turn else None

    return own

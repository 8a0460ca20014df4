"""CrewAI's memory is a database that outlives the turn. Each use of it passes the gate, as a tool's call does.

So a replayed turn stores nothing twice, and recalls what it recalled the first time, without what it has since stored.
"""

import inspect
from functools import partial
from typing import Any

import wrapt
from pydantic import BaseModel

from commonadk_workers.existing import data
from commonadk_workers.existing.calls import Edited, Results, ToolCall
from commonadk_workers.existing.turn import running_turn

# The memory's methods, each with the type whose empty value is the result of a call that a crash cut short.
_USES = {"recall": list, "remember_many": list, "forget": int, "remember": type(None), "update": type(None)}
_SHOWN = ("query", "content", "contents", "record_id", "record_ids", "scope")  # other arguments may hold the time


def install() -> None:
    wrapt.register_post_import_hook(_gate, "crewai.memory.unified_memory")
    wrapt.register_post_import_hook(_watch, "crewai.memory.storage.lancedb_storage")


def _gate(module: Any) -> None:
    for name in _USES:
        wrapt.wrap_function_wrapper(module.Memory, name, partial(_use, name))


def _watch(module: Any) -> None:
    for name in "save", "update", "delete", "reset":
        wrapt.wrap_function_wrapper(module.LanceDBStorage, name, _write)


def _use(name: str, use: Any, memory: Any, args: Any, kwargs: Any) -> Any:
    def whole(_: Edited) -> Any:
        result = use(*args, **kwargs)
        memory.drain_writes()  # `remember_many` leaves the work to a thread
        return result

    if not (turn := running_turn()):
        return use(*args, **kwargs)
    given = inspect.signature(use).bind(*args, **kwargs).arguments
    shown = {key: given[key] for key in _SHOWN if given.get(key) is not None}
    asked = ToolCall(f"memory_{name}", None, shown, runs_agent=name == "recall", is_direct=True, is_fixed=True)
    results = Results(
        lambda _: _USES[name](), _without_vectors, dump=lambda result: data.dump(_without_vectors(result))
    )
    return turn.call_blocking(asked, whole, results)


def _write(write: Any, _storage: Any, args: Any, kwargs: Any) -> Any:
    """Report a write to LanceDB as an act, since its native code writes undetected."""
    if turn := running_turn():
        turn.act("wrote to its memory")
    return write(*args, **kwargs)


def _without_vectors(result: Any) -> Any:
    """Copy records without their embeddings, which a record leaves out of its own dump."""
    if isinstance(result, list):
        return [*map(_without_vectors, result)]
    return result.model_validate(result.model_dump()) if isinstance(result, BaseModel) else result

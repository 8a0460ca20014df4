"""Which of LangGraph's tasks is running.

A graph that a node calls with `checkpointer=False`, or with a thread of its own, is not saved by us. Its tasks then get
new ids when the turn is run again, so its work counts as that node's.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import wrapt
from langgraph.config import get_config

from commonadk_protocol.messages import Attempt

from .saver import Saver

_CALLER = "__commonadk_caller"  # in `configurable`: the scope and the attempt of the node that called an unsaved graph


class _NothingToSave:
    """What a graph with no checkpointer waits for after each step, as it inherits our `durability`."""

    def result(self) -> None: ...

    def __await__(self) -> Iterator[None]:
        return iter(())


def install() -> None:
    with contextlib.suppress(ImportError):  # an old version
        wrapt.wrap_function_wrapper("langgraph.pregel._loop", "PregelLoop.__init__", _begin)


def position() -> tuple[str | None, str]:
    """The running node and its scope. A scope is the path of a task: `node:id|node:id`."""
    path = _config().get("metadata", {}).get("langgraph_checkpoint_ns", "")
    node = "/".join(step.partition(":")[0] for step in path.split("|") if ":" in step) or None
    return node, caller[0] if (caller := _caller()) else path


def attempt() -> Attempt | None:
    """The running node's task, which its `RetryPolicy` may run again. Old versions do not count the attempts."""
    if caller := _caller():
        return caller[1]
    with contextlib.suppress(ImportError, RuntimeError, AttributeError, KeyError):
        from langgraph.runtime import get_runtime

        info = get_runtime().execution_info
        return Attempt(work=info.task_id, number=info.node_attempt)
    return None


def _config() -> Any:
    try:
        return get_config()
    except RuntimeError:
        return {}


def _caller() -> tuple[str, Attempt | None] | None:
    return _config().get("configurable", {}).get(_CALLER)  # type: ignore[no-any-return]


def _begin(init: Any, loop: Any, args: Any, kwargs: Any) -> None:
    if not isinstance(kwargs["checkpointer"], Saver):
        config, loop._put_checkpoint_fut = kwargs["config"], _NothingToSave()
        marked = config.get("configurable", {}) | {_CALLER: (position()[1], attempt())}
        kwargs = kwargs | {"config": config | {"configurable": marked}}
    init(*args, **kwargs)

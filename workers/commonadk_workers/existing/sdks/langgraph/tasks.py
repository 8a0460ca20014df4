"""Which of LangGraph's tasks is running, under a name that is the same when the turn is run again."""

import contextlib
from dataclasses import dataclass
from typing import Any

import wrapt
from langgraph.config import get_config
from langgraph.pregel import Pregel
from langgraph.types import Command

from .saver import Saver

_APART = "__commonadk_apart"  # in `configurable`


@dataclass
class _Apart:
    """A run of a graph that a node has given a thread of its own. We do not save it, so its tasks' ids are random."""

    caller: str
    first_step: int | None = None

    def scope_of(self, task: dict[str, Any]) -> str:
        step = task.get("langgraph_step", 0)
        self.first_step = step if self.first_step is None else self.first_step
        return f"{self.caller}|{task.get('langgraph_node')}:{step - self.first_step}{task.get('langgraph_path')}"


def install() -> None:
    wrapt.wrap_function_wrapper(Pregel, "__init__", _made)
    with contextlib.suppress(ImportError):  # an old version
        wrapt.wrap_function_wrapper("langgraph.pregel._loop", "PregelLoop.__init__", _begun)


def position() -> tuple[str | None, str]:
    """The running node and its scope. A scope is the path of a task: `node:id|node:id`."""
    task = (config := _config()).get("metadata", {})
    path, apart = task.get("langgraph_checkpoint_ns", ""), config.get("configurable", {}).get(_APART)
    node = "/".join(step.partition(":")[0] for step in path.split("|") if ":" in step) or None
    return node, apart.scope_of(task) if apart else path


def _config() -> Any:
    try:
        return get_config()
    except RuntimeError:
        return {}


def _made(init: Any, graph: Pregel, args: Any, kwargs: Any) -> None:
    """Save a subgraph that has `checkpointer=False` as any other, or it could not go on after a wait."""
    init(*args, **kwargs)
    if graph.checkpointer is False:
        graph.checkpointer = None


def _begun(init: Any, _loop: Any, args: Any, kwargs: Any) -> None:
    if isinstance(saver := kwargs["checkpointer"], Saver):
        init(*args, **kwargs)
        return
    # Its own checkpointer may outlast a wait, and the node may then resume the run.
    runs, settings = vars(saver).setdefault(_APART, {}) if saver else {}, kwargs["config"].get("configurable", {})
    key, given = (settings.get("thread_id"), settings.get("checkpoint_ns")), kwargs.get("input", args and args[0])
    if not ((given is None or isinstance(given, Command)) and key in runs):
        runs[key] = _Apart(position()[1])
    init(*args, **kwargs | {"config": kwargs["config"] | {"configurable": settings | {_APART: runs[key]}}})

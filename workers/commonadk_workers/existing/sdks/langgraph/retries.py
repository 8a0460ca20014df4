"""Counts the attempts at a node or a `@task`, which a `RetryPolicy` begins anew after an error."""

import contextlib
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import wrapt

from commonadk_protocol.messages import Attempt
from commonadk_workers.existing.turn import running_turn

_SCRATCHPAD = "__pregel_scratchpad"  # in `configurable`
_ROOM = 10**6  # for the subgraphs, or the calls of tasks, of one attempt

_callers: ContextVar[tuple[Attempt, ...]] = ContextVar("callers", default=())


def install() -> None:
    with contextlib.suppress(ImportError):  # an old version
        wrapt.wrap_function_wrapper("langgraph.pregel._runner", "run_with_retry", _run)
        wrapt.wrap_function_wrapper("langgraph.pregel._runner", "arun_with_retry", _arun)


def attempts() -> list[Attempt]:
    """The running task's and its callers'. Old versions do not count them."""
    with contextlib.suppress(ImportError, RuntimeError, AttributeError, KeyError):
        from langgraph.runtime import get_runtime

        info = get_runtime().execution_info
        return [*_callers.get(), Attempt(work=_id(info.task_id), number=info.node_attempt - 1, follows_errors=True)]
    return []


def _id(task_id: str) -> str:
    return task_id[-17:]  # a hash


def _run(run: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with _running(*args[:2]):
        return run(*args, **kwargs)


async def _arun(run: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with _running(*args[:2]):
        return await run(*args, **kwargs)


@contextlib.contextmanager
def _running(task: Any, policy: Any = None) -> Iterator[None]:
    """This is entered in the context of the task that has called the subgraph or the `@task`, if any."""
    if (task.retry_policy or policy) and (turn := running_turn()):
        left_out, settings = turn.start.retries.get(_id(task.id), 0), task.config["configurable"]
        counters = {name: _counter(left_out) for name in ("subgraph_counter", "call_counter")}
        settings[_SCRATCHPAD] = dataclasses.replace(settings[_SCRATCHPAD], **counters)
    token = _callers.set((*attempts(),))
    try:
        yield
    finally:
        _callers.reset(token)


def _counter(left_out: int) -> Callable[[], int]:
    """LangGraph saves a task's subgraphs and calls under a count, which goes on through its retries.

    A replay begins with the latest attempt, and must not find the first one's. So each attempt has numbers of its own.
    """
    counts: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)

    def count() -> int:
        number = left_out + sum(attempt.number for attempt in attempts()[-1:])
        return number * _ROOM + next(counts[number])

    return count

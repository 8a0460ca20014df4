"""Counts the attempts at a task or a lone agent's prompt. CrewAI begins anew after an error or a guardrail's veto."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import crewai
import wrapt

from commonadk_protocol.context import current_context
from commonadk_protocol.messages import Attempt, Verdict
from commonadk_workers.existing.turn import running_turn

from . import flows
from .agents import surround
from .gate import found


@dataclass
class _Work:
    id: str = ""
    task: Any = None
    """Set if this is an agent's go at the task, which it begins anew after an error."""
    retries: int = 0
    within: Counter[str] = field(default_factory=Counter)
    """How much work this attempt has begun, by place."""

    def retry(self) -> None:
        self.retries, self.within = self.retries + 1, Counter()


_works: ContextVar[tuple[_Work, ...]] = ContextVar("works", default=())
"""The turn, and then the running work within it."""


def install() -> None:
    surround(crewai.Task, ("execute_sync", "aexecute_sync", "execute_async"), lambda *_: _begun())
    surround(crewai.Agent, ("kickoff", "kickoff_async"), lambda *_: _begun())
    surround(crewai.Agent, ("execute_task", "aexecute_task"), _tried)
    if result := found("utilities.guardrail", "GuardrailResult") or found("tasks.guardrail_result", "GuardrailResult"):
        wrapt.wrap_function_wrapper(result, "from_tuple", _judged)


def begin() -> None:
    _works.set((_Work(),))


def attempts() -> list[Attempt]:
    return [Attempt(work=w.id, number=w.retries, follows_errors=w.task is not None) for w in _works.get()[1:]]


@contextlib.contextmanager
def _begun(task: Any = None) -> Iterator[None]:
    """Work is counted by flow method and by tool call, since a replay does not run those that have finished."""
    works, context = _works.get(), current_context.get()
    if works and context:
        works[-1].within[place := f"{flows.current_method.get()[1]} {context.call_id}"] += 1
        works += (_Work(f"{place} {works[-1].within[place]}", task),)
    token = _works.set(works)
    try:
        yield
    finally:
        _works.reset(token)


def _tried(_agent: Any, arguments: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
    """After an error, the method calls itself."""
    for work in (work for work in _works.get()[-1:] if work.task is arguments["task"]):
        work.retry()
        return contextlib.nullcontext()
    return _begun(arguments["task"])


def _judged(from_tuple: Any, _kind: Any, args: Any, kwargs: Any) -> Any:
    """A lone agent's retry passes no public method, but it follows a verdict."""
    result = from_tuple(*args, **kwargs)
    if not ((turn := running_turn()) and (works := _works.get())[1:]):
        return result
    said = getattr(result.result, "raw", result.result) if result.success else result.error
    verdict = turn.judged(Verdict(accepts=result.success, text=said if isinstance(said, str) else None))
    if not verdict.accepts:
        result = from_tuple((False, verdict.text))
    elif not result.success and verdict.text is not None:
        result = from_tuple((True, verdict.text))
    if not result.success:
        works[-1].retry()
    return result

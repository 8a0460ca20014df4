"""Counts the attempts at a task or a lone agent's prompt. CrewAI begins anew after an error or a guardrail's veto."""

import contextlib
import uuid
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import crewai
import wrapt

from commonadk_protocol.messages import Attempt, Verdict
from commonadk_workers.existing.turn import running_turn

from .agents import surround
from .gate import found


@dataclass
class _Work:
    task: Any
    """Set if this is an agent's go at the task, which it begins anew after an error."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    retries: int = 0


_works: ContextVar[tuple[_Work, ...]] = ContextVar("works", default=())


def install() -> None:
    surround(crewai.Task, ("execute_sync", "aexecute_sync", "execute_async"), lambda *_: _begun())
    surround(crewai.Agent, ("kickoff", "kickoff_async"), lambda *_: _begun())
    surround(crewai.Agent, ("execute_task", "aexecute_task"), _tried)
    if result := found("utilities.guardrail", "GuardrailResult") or found("tasks.guardrail_result", "GuardrailResult"):
        wrapt.wrap_function_wrapper(result, "from_tuple", _judged)


def attempts() -> list[Attempt]:
    return [Attempt(work=w.id, number=w.retries, follows_errors=w.task is not None) for w in _works.get()]


@contextlib.contextmanager
def _begun(task: Any = None) -> Iterator[None]:
    token = _works.set((*_works.get(), _Work(task)))
    try:
        yield
    finally:
        _works.reset(token)


def _tried(_agent: Any, arguments: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
    """After an error, the method calls itself."""
    if (works := _works.get()) and works[-1].task is arguments["task"]:
        works[-1].retries += 1
        return contextlib.nullcontext()
    return _begun(arguments["task"])


def _judged(from_tuple: Any, _kind: Any, args: Any, kwargs: Any) -> Any:
    """A lone agent's retry passes no public method, but it follows a verdict."""
    result = from_tuple(*args, **kwargs)
    if not ((turn := running_turn()) and (works := _works.get())):
        return result
    said = getattr(result.result, "raw", result.result) if result.success else result.error
    verdict = turn.judged(Verdict(accepts=result.success, text=said if isinstance(said, str) else None))
    if not verdict.accepts:
        result = from_tuple((False, verdict.text))
    elif not result.success and verdict.text is not None:
        result = from_tuple((True, verdict.text))
    works[-1].retries += not result.success
    return result

"""Counts the attempts at a task or a lone agent's prompt. CrewAI begins anew after an error or a guardrail's veto."""

import contextlib
import inspect
import uuid
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import crewai
import wrapt

from commonadk_protocol.messages import Attempt

from .gate import found


@dataclass
class _Work:
    owner: Any
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    attempts: int = 0


_works: ContextVar[tuple[_Work, ...]] = ContextVar("works", default=())


def install() -> None:
    _wrap(crewai.Task, ("execute_sync", "aexecute_sync", "_execute_task_async"), _begun)
    _wrap(crewai.Agent, ("kickoff", "kickoff_async"), _begun)
    _wrap(crewai.Agent, ("execute_task", "aexecute_task"), _tried)
    _wrap(found("utilities.guardrail", "GuardrailResult"), ("from_tuple",), _judged)


def attempts() -> list[Attempt]:
    return [Attempt(work=work.id, number=work.attempts) for work in _works.get()]


def _wrap(kind: Any, names: tuple[str, ...], around: Any) -> None:
    def run(method: Any, owner: Any, args: Any, kwargs: Any) -> Any:
        with around(owner, *args, *kwargs.values()):
            return method(*args, **kwargs)

    async def arun(method: Any, owner: Any, args: Any, kwargs: Any) -> Any:
        with around(owner, *args, *kwargs.values()):
            return await method(*args, **kwargs)

    for name in names:
        if method := getattr(kind, name, None):
            wrapt.wrap_function_wrapper(kind, name, arun if inspect.iscoroutinefunction(method) else run)


@contextlib.contextmanager
def _begun(owner: Any, *_: Any) -> Iterator[None]:
    token = _works.set((*_works.get(), _Work(owner)))
    try:
        yield
    finally:
        _works.reset(token)


@contextlib.contextmanager
def _tried(_agent: Any, *arguments: Any) -> Iterator[None]:
    """A coworker's task is part of the attempt that has delegated it."""
    for work in _works.get()[-1:]:
        work.attempts += any(each is work.owner for each in arguments)
    yield


@contextlib.contextmanager
def _judged(*_: Any) -> Iterator[None]:
    """A lone agent's retry passes no public method, but it follows a verdict."""
    for work in _works.get()[-1:]:
        work.attempts += 1
    yield

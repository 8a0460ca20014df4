"""Runs the turns of one case, as one session."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from commonadk.client.fleet import Fleet
from commonadk.client.options import RunOptions
from commonadk.client.stand_ins import StandIns
from commonadk.engine.state.result import RunResult
from commonadk.recordings.driving import Decide, drive
from commonadk.recordings.recording import Decision

from . import cases
from .cases import Case

T = TypeVar("T")
Setup = Callable[[int], tuple[RunOptions, StandIns]]
"""Gives the options and the stand-ins of the turn with this index."""


async def converse(fleet: Fleet, case: Case, setup: Setup) -> AsyncIterator[tuple[RunResult, int]]:
    """Each turn's result, and how many of its decisions were not asked for. No turn can follow one that waits."""
    session = uuid.uuid4().hex
    for index, turn in enumerate(case.conversation):
        given, stand_ins = setup(index)
        own = RunOptions(user=case.user, context=case.context, agent=None if index else case.agent)
        own["session"] = session if case.turns or given.get("session") else None
        own["attach"] = [case._folder / name for name in turn.attach]
        options: Any = given | {name: value for name, value in own.items() if value}
        left = list(turn.decisions)
        yield await drive(fleet, turn.prompt, options, stand_ins, _decider(left)), len(left)


async def all_of(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run them at once. The first exception cancels the others."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [*map(group.create_task, works)]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


def _decider(left: list[cases.Decision]) -> Decide:
    def decide(waiting: list[dict[str, Any]]) -> tuple[dict[str, Any], Decision] | None:
        if not left:
            return None
        given, call = left.pop(0), waiting[0]
        if given.deny is not None:
            return call, Decision(verb="deny", text=given.deny)
        if given.approve is not None:
            return call, Decision(
                verb="approve", arguments=call["arguments"] | given.approve if given.approve else None
            )
        return call, Decision(
            verb="answer", text=given.answer if isinstance(given.answer, str) else json.dumps(given.answer)
        )

    return decide

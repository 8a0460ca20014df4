"""Gives out a recording's replies and results in their recorded order.

A replay waits for no model and no tool, so parallel work would otherwise end in any order. A later request can
depend on that: on which of two steps changed the state last, or on whether a background task had finished.
"""

import asyncio
import contextlib

from .recording import Step, ToolStep

TASK = "task"
_PATIENCE_SECONDS = 10


class Order:
    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._open = {index: None for index, step in enumerate(steps) if _is_given(step) or _is_task(step)}
        self._unasked = {index: None for index in self._open if _is_given(steps[index])}
        self._progress = asyncio.Event()

    async def wait_for(self, index: int) -> None:
        """Return once each step before it has ended, and each that was going beside it has begun."""
        self._unasked.pop(index, None)
        self._wake()
        with contextlib.suppress(TimeoutError):
            while index in self._open and not self._is_due(index):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._progress.wait()
            return self.ended(index)
        return self.give_up()

    def ended(self, index: int) -> None:
        self._open.pop(index, None)
        self._wake()

    def give_up(self) -> None:
        """The run has gone another way, so what is waited for may never come."""
        self._open.clear()
        self._wake()

    def _is_due(self, index: int) -> bool:
        beside = (later for later in self._unasked if later - self._steps[later].overlaps <= index)
        return next(iter(self._open)) == index and next(beside, None) is None

    def _wake(self) -> None:
        self._progress.set()
        self._progress = asyncio.Event()


def _is_given(step: Step) -> bool:
    return not isinstance(step, ToolStep) or step.result is not None


def _is_task(step: Step) -> bool:
    return (
        isinstance(step, ToolStep)
        and step.tool == TASK
        and step.result is None
        and step.arguments.keys() == {"id", "agent"}
    )

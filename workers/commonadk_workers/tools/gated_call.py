"""A tool call that has come to the gate: either it may run, or it has a result instead."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from .execution import Executor, Outcome, outcome_of, raised
from .functions import Runnable

T = TypeVar("T")

current_gated_call: ContextVar["GatedCall | None"] = ContextVar("current_gated_call", default=None)
"""The call of the tool whose code is running."""


class GatedCall:
    """The gate's answer to one call. If the tool runs, this reports its result to the coordinator."""

    def __init__(
        self,
        agent: str,
        name: str,
        arguments: str,
        timeout: float | None,
        result: str | None = None,
        on_return: Callable[["GatedCall", Outcome], None] | None = None,
    ) -> None:
        self.result = result
        """If there is one, the tool must not run, and the model gets this. It is also set once the tool has run."""
        self.agent, self.name, self.arguments = agent, name, arguments
        self.within = current_gated_call.get()
        self.is_inert = False
        """Whether it, and each call that it is within, only runs inner agents or changes its SDK's own state."""
        self.started = time.perf_counter()
        self._timeout, self._on_return = timeout, on_return

    async def execute(self, executor: Executor, function: Runnable) -> str:
        assert self._timeout
        with self._running():
            return self._finish(await executor.run(function, self.arguments, self._timeout))

    async def run(
        self,
        tool: Callable[[], Awaitable[T]],
        instead: Callable[[str], Any] = str,
        *,
        content: Callable[[T], Any] = lambda value: value,
        passes: tuple[type[BaseException], ...] = (),
    ) -> Any:
        """Run an SDK's own tool if it may, and return its value.

        `instead` makes such a value from a result or an error, and `content` finds the result in one. The exceptions
        in `passes` are signals for the SDK.
        """
        if self.result is not None:
            return instead(self.result)
        try:
            with self._running():
                async with asyncio.timeout(self._timeout) as clock:
                    value = await tool()
        except passes as signal:
            self._finish(raised(signal))
            raise
        except Exception as error:
            late = Outcome(f"Error: {self.name} timed out after {self._timeout or 0:g} s", True, timed_out=True)
            return instead(self._finish(late if clock.expired() else raised(error)))
        self.returned(content(value))
        return value

    @contextlib.contextmanager
    def running(self, passes: tuple[type[BaseException], ...] = ()) -> Iterator[None]:
        """For a tool that may run, and is no coroutine. It calls `returned`, or what it raises is its result."""
        try:
            with self._running():
                yield
        except Exception as error:
            self._finish(raised(error))
            if isinstance(error, passes):
                raise

    def returned(self, value: Any, failed: bool = False) -> None:
        """For an SDK that runs the tool between two hooks. From any thread."""
        outcome = outcome_of(self.name, value)
        self._finish(outcome._replace(failed=failed or outcome.failed))

    def _finish(self, outcome: Outcome) -> str:
        if self.result is None and self._on_return:
            self._on_return(self, outcome)
        self.result = outcome.text
        return outcome.text

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        token = current_gated_call.set(self)
        try:
            yield
        finally:
            current_gated_call.reset(token)

"""A run, as the client that started or resumed it sees it."""

import shlex
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any, cast

from commonadk_protocol.events import Event, RunError, RunWaiting, from_wire

from ..errors import CommonADKError
from ..runs.result import RunResult, plain_json
from ..runs.trace import Trace
from .connection import Exchange


def resume_command(folder: str, run_id: str) -> str:
    return f"commonadk runs resume {shlex.quote(folder)} {run_id}"


class RunHandle:
    def __init__(self, exchange: Exchange, folder: str | None) -> None:
        self.cancel = exchange.cancel
        self.interrupt = partial(exchange.cancel, resumable=True)
        self._exchange = exchange
        self._folder = folder
        self._trace = Trace()
        self._pause: RunWaiting | None = None
        self.on_leaving: Callable[[], None] = self.cancel
        """For when nobody listens to its events any more."""

    @property
    def added(self) -> list[dict[str, Any]] | None:
        """What the run added to a history that the client sent."""
        return cast(list[dict[str, Any]] | None, (self._exchange.result or {}).get("added"))

    @property
    def outcome(self) -> RunResult:
        """Once the events are over."""
        caller, done = self._exchange.caller, self._exchange.result or {}
        read = caller.read if caller else plain_json
        return RunResult.of(self._trace, self._pause, read if done.get("structured") else None, done.get("answer"))

    @property
    def can_be_retried(self) -> bool:
        """Once it has failed."""
        return bool((self._exchange.result or {}).get("resumable"))

    @property
    def kept_id(self) -> str | None:
        """After a failure, the run that is left to carry on."""
        return self._exchange.run_id if self._exchange.resumable else None

    async def admitted(self) -> str:
        """The run's id, once nothing can refuse its `message_id` or its decision. Events until then are dropped."""
        return await self._exchange.admitted()

    async def events(self, past: bool = False) -> AsyncGenerator[Event, None]:
        """Raises only if the run never starts. Once it has, the last event says how it ended, or that it waits."""
        exchange, seq = self._exchange, 0
        try:
            while message := await exchange.next_event():
                event = from_wire(message["event"])
                seq = event.seq
                if isinstance(event, RunWaiting):
                    self._pause = event
                elif event.is_stored:
                    self._trace.append(event)
                if past or not message["past"]:
                    yield event
        except CommonADKError as error:
            if not (exchange.run_id and exchange.resumable):
                raise
            if not (self._pause or self._trace.final_event()):
                said = str(error)
                if self._folder:
                    is_ours = exchange.caller and exchange.caller.needs_this_process
                    how = (
                        f"fleet.runs.resume({exchange.run_id!r})"
                        if is_ours
                        else resume_command(self._folder, exchange.run_id)
                    )
                    said += f"\nThe run is kept, and this carries it on: {how}"
                self._trace.append(
                    event := RunError(seq=seq + 1, run_id=exchange.run_id, message=said, error_type="Interrupted")
                )
                yield event
        finally:
            self.on_leaving()

    async def result(self) -> RunResult:
        async for _ in self.events():
            pass
        return self.outcome

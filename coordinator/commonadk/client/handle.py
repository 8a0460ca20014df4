"""`commonadk.RunHandle`: a run, as the client that started or resumed it sees it."""

import shlex
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from typing import Any

from commonadk.engine.state.result import RunResult, plain_json
from commonadk.engine.state.trace import Trace
from commonadk.errors import CommonADKError, InvalidRequest
from commonadk_protocol import replies
from commonadk_protocol.events import Event, RunError, RunWaiting, from_wire

from .connection import OpenRequest

_NO_OUTCOME = replies.RunOutcome(structured=False, added=None, answer=None, resumable=False)


def resume_command(folder: str, run_id: str) -> str:
    return f"commonadk runs resume {shlex.quote(folder)} {run_id}"


class RunHandle:
    """A run that is going. Read `events()` or await `result()`, from one task; `cancel()` it from any."""

    def __init__(self, request: OpenRequest, folder: str | None, on_waiting: Callable[[str], None]) -> None:
        self.on_leaving: Callable[[], None] = self.cancel
        """Called when the reader of `events()` leaves before the end."""
        self._request = request
        self._folder = folder
        self._on_waiting = on_waiting
        self._trace = Trace()
        self._pause: RunWaiting | None = None

    @property
    def outcome(self) -> RunResult:
        """The result, once `events()` has ended."""
        if not (self._pause or self._trace.final_event()):
            raise InvalidRequest("the run has no outcome yet; read `events()` to their end, or await `result()`")
        code, done = self._request.code, self._done
        read = code.read if code else plain_json
        result = RunResult.of(self._trace, self._pause, read if done["structured"] else None, done["answer"])
        return replace(result, artifacts=self._request.artifacts) if self._request.artifacts else result

    @property
    def added(self) -> list[dict[str, Any]] | None:
        """The entries that the run added to a history that the client sent."""
        return self._done["added"]

    @property
    def can_be_retried(self) -> bool:
        """Whether the run has failed, and can be resumed once the cause is put right."""
        return self._done["resumable"]

    @property
    def kept_id(self) -> str | None:
        """The run's id, if the request has failed and the run is left to carry on."""
        return self._request.run_id if self._request.resumable else None

    def cancel(self) -> None:
        """End the run for good."""
        self._request.cancel()

    def interrupt(self) -> None:
        """Stop the run, and keep it so that it can be resumed."""
        self._request.cancel(resumable=True)

    def leave(self) -> None:
        """As `interrupt`, but a served or detached run of a shared journal goes on."""
        self._request.cancel(leaves=True)

    async def admitted(self) -> str:
        """The run's id, once nothing can refuse its `message_id` or its decision. Events until then are dropped."""
        await self._request.next(replies.Admitted)
        assert self._request.run_id
        return self._request.run_id

    async def events(self, past: bool = False) -> AsyncGenerator[Event, None]:
        """Raises only if the run never starts. Once it has, the last event says how it ended, or that it waits.

        With `past`, a resumed run yields its earlier events first.
        """
        seq = 0
        try:
            while reply := await self._request.next(replies.RunEvent, replies.RunEvents):
                if isinstance(reply, replies.RunEvents):  # nobody reads these one by one
                    seq = [*map(self._take, reply.events)][-1].seq
                elif isinstance(reply, replies.RunEvent):
                    seq = (event := self._take(reply.event)).seq
                    if past or not reply.past:
                        yield event
        except CommonADKError as error:
            if not (run_id := self.kept_id):
                raise
            if not (self._pause or self._trace.final_event()):
                said = f"{error}{self._how_to_resume(run_id)}"
                self._trace.append(
                    event := RunError(seq=seq + 1, run_id=run_id, message=said, error_type="Interrupted")
                )
                yield event
        finally:
            self.on_leaving()

    async def result(self) -> RunResult:
        """Wait for the run to end or to pause. Cancelling the call cancels the run."""
        async for _ in self.events():
            pass
        return self.outcome

    def _take(self, sent: dict[str, Any]) -> Event:
        if isinstance(event := from_wire(sent), RunWaiting):
            self._pause = event
            self._on_waiting(event.run_id)
        elif event.is_stored:
            self._trace.append(event)
        return event

    @property
    def _done(self) -> replies.RunOutcome:
        return self._request.result or _NO_OUTCOME

    def _how_to_resume(self, run_id: str) -> str:
        if not self._folder:
            return ""
        needs_this_process = self._request.code and self._request.code.needs_this_process
        how = f"fleet.runs.resume({run_id!r})" if needs_this_process else resume_command(self._folder, run_id)
        return f"\nThe run is kept, and this carries it on: {how}"

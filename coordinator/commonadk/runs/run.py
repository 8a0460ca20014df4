"""One run: from a prompt to an answer, through any number of handoffs and delegations."""

import asyncio
import time
from dataclasses import dataclass, field

from commonadk_protocol import events
from commonadk_protocol.conversation import Prompt, Reply
from commonadk_protocol.events import ms_since

from ..errors import RunFailed
from .budget import Budget
from .crew import Crew
from .island_turn import IslandTurn
from .recorder import Recorder
from .stage import Place, Stage
from .turn import Turn
from .workers import Workers


@dataclass
class Conversation:
    agent: str
    """Who speaks next."""
    entries: list[Prompt | Reply] = field(default_factory=list)


class Run:
    def __init__(self, crew: Crew, workers: Workers, recorder: Recorder, native: bool = False) -> None:
        self._crew = crew
        self._recorder = recorder
        self._budget = Budget(crew.project.config.limits)
        self._stage = Stage(crew, workers, self._budget, recorder, self._afresh)
        self._turn = IslandTurn if native or crew.project.config.wiring == "native" else Turn

    async def execute(
        self, before: Conversation, prompt: str, session: str | None = None, timeout: float | None = None
    ) -> Conversation:
        """The conversation afterwards. The last event is run_finished, or run_error if this raises."""
        started = time.perf_counter()
        conversation = Conversation(before.agent, [*before.entries, Prompt(text=prompt)])
        runtime = self._crew.member(before.agent).runtime.name
        self._recorder.emit(
            events.RunStarted, target=runtime, agent_name=before.agent, prompt=prompt, session_id=session
        )
        timeout = timeout or self._budget.limits.timeout
        try:
            try:
                async with asyncio.timeout(timeout):
                    answer = await self._converse(conversation, Place((before.agent,)))
            except TimeoutError:
                where = " -> ".join(self._budget.latest_path[-12:])
                message = f"the run timed out after {timeout:g} s at {where}; --timeout or `limits.timeout` sets that"
                raise RunFailed(message, "Timeout") from None
        except asyncio.CancelledError as cancelled:
            self._recorder.emit(events.RunError, message=str(cancelled) or "cancelled", error_type="Cancelled")
            raise
        except Exception as error:
            kind = error.error_type if isinstance(error, RunFailed) else type(error).__name__
            self._recorder.emit(events.RunError, message=str(error), error_type=kind)
            raise
        self._recorder.finished(answer, ms_since(started))
        return conversation

    async def _afresh(self, place: Place, message: str) -> str:
        return await self._converse(Conversation(place.path[-1], [Prompt(text=message)]), place)

    async def _converse(self, conversation: Conversation, place: Place) -> str:
        """Let agents speak, one handing off to the next, until one answers."""
        while True:
            turn = self._turn(self._stage, place, conversation.entries)
            self._recorder.emit(events.AgentStarted, agent_name=place.path[-1])
            try:
                await turn.play()
            finally:
                conversation.agent = turn.place.path[-1]
                self._recorder.emit(events.AgentFinished, agent_name=conversation.agent, output_summary=turn.answer)
            if turn.handoff is None:
                return turn.answer or ""
            place = self._stage.transfer(turn.place, "handoff", turn.handoff)

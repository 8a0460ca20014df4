"""One run: from a prompt to an answer, through any number of handoffs and delegations."""

import asyncio
import time
from dataclasses import dataclass, field

from commonadk_protocol import events
from commonadk_protocol.conversation import Prompt, Reply

from ..errors import RunFailed
from .budget import Budget, Path
from .crew import Crew
from .recorder import Recorder, ms_since
from .turn import Turn
from .workers import Workers


@dataclass
class Conversation:
    agent: str
    """Who speaks next."""
    entries: list[Prompt | Reply] = field(default_factory=list)


class Run:
    def __init__(self, crew: Crew, workers: Workers, recorder: Recorder) -> None:
        self._crew = crew
        self._workers = workers
        self._recorder = recorder
        self._budget = Budget(crew.project.config.limits)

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
                    answer = await self._converse(conversation, depth=0, path=())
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

    async def _converse(self, conversation: Conversation, depth: int, path: Path) -> str:
        """Let agents speak, one handing off to the next, until one answers."""

        async def delegate(to: str, message: str) -> str:
            self._budget.delegation(depth + 1, (*path, to))
            self._recorder.emit(events.Transfer, from_agent=path[-1], to_agent=to, transfer_kind="delegate")
            return await self._converse(Conversation(to, [Prompt(text=message)]), depth + 1, path)

        while True:
            member = self._crew.member(conversation.agent)
            path = (*path, member.name)
            turn = Turn(member, conversation.entries, path, self._workers, self._budget, self._recorder, delegate)
            self._recorder.emit(events.AgentStarted, agent_name=member.name)
            try:
                await turn.play()
            finally:
                self._recorder.emit(events.AgentFinished, agent_name=member.name, output_summary=turn.answer)
            if turn.handoff is None:
                return turn.answer or ""
            self._budget.handoff((*path, turn.handoff))
            self._recorder.emit(events.Transfer, from_agent=member.name, to_agent=turn.handoff, transfer_kind="handoff")
            conversation.agent = turn.handoff

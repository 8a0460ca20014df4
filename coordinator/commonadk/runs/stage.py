"""What the turns of one run share."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from commonadk_protocol import events
from commonadk_protocol.conversation import DROPPED_FOR, NOW_WITH

from ..errors import RunFailed
from .budget import Budget, LimitExceeded, Path
from .crew import Crew
from .recorder import Recorder
from .workers import Workers

turn_numbers = itertools.count(1)


class Place(NamedTuple):
    path: Path
    depth: int = 0
    """How many delegations are waiting above."""

    def handed_to(self, agent: str) -> "Place":
        return Place((*self.path, agent), self.depth)

    def delegated_to(self, agent: str) -> "Place":
        return Place((*self.path, agent), self.depth + 1)


class Outcome(NamedTuple):
    result: str
    failed: bool = False
    detail: str = ""
    """For the trace and not for the model."""


def failed(cause: str) -> Outcome:
    return Outcome(f"Error: {cause}", failed=True)


@dataclass(frozen=True)
class Stage:
    crew: Crew
    workers: Workers
    budget: Budget
    recorder: Recorder
    converse: Callable[[Place, str], Awaitable[str]]
    """Starts a fresh conversation with the agent at a place."""

    def transfer(self, source: Place, kind: str, to: str) -> Place:
        """Count and record an edge that is taken. Returns the destination's place."""
        if kind == "handoff":
            self.budget.handoff((place := source.handed_to(to)).path)
        else:
            place = source.delegated_to(to)
            self.budget.delegation(place.depth, place.path)
        self.recorder.emit(events.Transfer, from_agent=source.path[-1], to_agent=to, transfer_kind=kind)
        return place

    async def delegate(self, source: Place, to: str, arguments: dict[str, Any] | None) -> Outcome:
        """The destination's failure is an outcome. Only a limit of the whole run raises."""
        message = (arguments or {}).get("message")
        if not (isinstance(message, str) and message.strip()):
            return failed(f"invalid arguments for delegate_to_{to}: `message` must be text")
        try:
            return Outcome(await self.converse(self.transfer(source, "delegate", to), message))
        except LimitExceeded:
            raise
        except RunFailed as error:
            # A worker's last output may be of other people's runs.
            cause, _, detail = self.recorder.mask(error.message).partition("\n")
            return failed(cause)._replace(detail=detail)

    def called(self, agent: str, tool: str, arguments: Any, outcome: Outcome, duration_ms: float | None) -> None:
        error = "\n".join(filter(None, (outcome.result.removeprefix("Error: "), outcome.detail)))
        self.recorder.emit(
            events.ToolCall,
            agent_name=agent,
            tool_name=tool,
            arguments=arguments,
            result_summary=None if outcome.failed else outcome.result,
            error=error if outcome.failed else None,
            duration_ms=duration_ms,
        )


def handoff_outcome(to: str, winner: str | None) -> Outcome:
    if to == winner:
        return Outcome(f"{NOW_WITH} {to}.")
    return failed(DROPPED_FOR.format(winner))

"""What one turn of a case has given."""

import contextlib
import json
from dataclasses import dataclass, field
from typing import Any, Self

from commonadk.engine.limits.prices import cost_usd
from commonadk.engine.state.own_secrets import secrets_of
from commonadk.engine.state.result import RunResult
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets
from commonadk.project.config import ProjectConfig
from commonadk.recordings.differences import call_text
from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.events import AgentStarted, LLMCall
from commonadk_protocol.messages import Usage


@dataclass(frozen=True)
class CallMade:
    agent: str
    tool: str
    arguments: dict[str, Any]
    """As the model gave them."""
    result: str | None
    failed: bool
    stand_in: bool
    """Whether its result was canned or recorded, so that the tool did not run."""

    def __str__(self) -> str:
        return call_text(self.tool, self.arguments)


@dataclass
class Outcome:
    """A check of your own gets this. Its texts have known secrets masked."""

    prompt: str
    status: str
    answer: str
    """Empty unless the run has finished."""
    output: Any
    """The structured output, or else the answer read as JSON, or else None."""
    error: str | None
    calls: list[CallMade]
    agents: list[str]
    cost_usd: float | None
    """None if the price or the usage of a model call is unknown."""
    seconds: float
    run_id: str
    result: RunResult = field(repr=False)
    _whole: "Outcome | None" = field(default=None, repr=False)

    @classmethod
    def of(cls, result: RunResult, run_state: RunState, config: ProjectConfig) -> Self:
        outcome = cls._of(result, run_state, config, secrets := secrets_of([run_state]))
        outcome._whole = cls._of(result, run_state, config, Secrets()) if secrets.count else None
        return outcome

    @classmethod
    def _of(cls, result: RunResult, run_state: RunState, config: ProjectConfig, secrets: Secrets) -> Self:
        masked = secrets.mask_within
        answer, output = masked(getattr(run_state.events[-1], "final_text", None) or ""), None
        with contextlib.suppress(ValueError, RecursionError):
            output = json.loads(answer)
        calls = [
            CallMade(
                u.agent,
                u.tool,
                masked(parse_arguments(u.as_asked)),
                None if u.is_open else masked(u.result),
                u.failed,
                bool(u.stand_in),
            )
            for u in run_state.uses
            if not u.unasked
        ]
        agents = [event.agent_name for event in run_state.events if isinstance(event, AgentStarted)]
        costs = [_cost(event, config) for event in run_state.events if isinstance(event, LLMCall)]
        cost = None if None in costs else round(sum(filter(None, costs)), 10)
        prompt, ending = masked(run_state.start.prompt), (result.status, answer, output, result.error)
        return cls(prompt, *ending, calls, agents, cost, run_state.seconds, run_state.run_id, result)


def _cost(call: LLMCall, config: ProjectConfig) -> float | None:
    """A script's tokens are priced as its model's would be, so that a check of cost can fail there too."""
    if not call.scripted or call.prompt_tokens is None or call.completion_tokens is None:
        return call.cost_usd
    return cost_usd(
        config, call.model or "", Usage(prompt_tokens=call.prompt_tokens, completion_tokens=call.completion_tokens)
    )

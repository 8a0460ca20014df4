"""What a run may use, and what a server's user may."""

from typing import Annotated

from pydantic import Field

from .files.fields import Integer, Number, Section


class Limits(Section):
    timeout: Annotated[Number, Field(gt=0)] = 1800
    """Seconds for a run, from when its workers are ready. Time spent waiting for a person, or interrupted, is left out.
    """
    tool_timeout: Annotated[Number, Field(gt=0)] = 300
    """Seconds for one call of a function, an MCP server or `execute`. The model is then told that the call's outcome is
    unknown, and goes on.
    """
    retry_for: Annotated[Number, Field(ge=0)] = 120
    """Seconds for which a provider's passing fault is retried, before the agent fails. With 0, nothing is retried."""
    max_depth: Annotated[Integer, Field(ge=0, le=200)] = 8
    """How deep delegations may nest; 200 at most."""
    max_handoffs: Annotated[Integer, Field(ge=0)] = 20
    """Handoffs in one run."""
    max_model_calls: Annotated[Integer, Field(gt=0)] = 200
    """Model calls in one run, including those of delegates, tools and guardrails."""
    max_output_retries: Annotated[Integer, Field(ge=0)] = 2
    """How often an agent is asked again for an answer that fits its `output_schema`, before it fails."""
    max_tokens: Annotated[Integer, Field(gt=0)] | None = None
    """Input and output tokens in one run."""
    max_cost_usd: Annotated[Number, Field(gt=0)] | None = None
    """The cost of one run. Every model then needs a known price. For an alias of `claude`, and for a tool's own model,
    that is found out at its first call.
    """
    max_queued_runs: Annotated[Integer, Field(ge=0)] = 10_000
    """How many runs of a fleet may wait to start. One more is refused."""


class Allowance(Section):
    requests_per_minute: Annotated[Integer, Field(gt=0)] = 1_200
    """Requests of any kind to one server. More get the status 429."""
    runs_per_minute: Annotated[Integer, Field(gt=0)] = 60
    """New runs on one server."""
    tokens_per_day: Annotated[Integer, Field(gt=0)] = 50_000_000
    """Input and output tokens of all the user's runs, from midnight UTC."""
    cost_usd_per_day: Annotated[Number, Field(gt=0)] | None = None
    """Their cost. Every model then needs a known price."""


class UserLimits(Allowance):
    exceptions: dict[Annotated[str, Field(coerce_numbers_to_str=True)], Allowance] = {}
    """Other limits for some users, by name. What one of these leaves out is as for everybody."""

    @property
    def has_cost(self) -> bool:
        return any(each.cost_usd_per_day for each in (self, *self.exceptions.values()))

    def of(self, user: str) -> Allowance:
        own = self.exceptions.get(user)
        return self.model_copy(update=own.model_dump(exclude_unset=True)) if own else self

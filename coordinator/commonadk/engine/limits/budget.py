"""The run-wide limits."""

from collections.abc import Iterable

from commonadk.errors import RunFailed
from commonadk.project.limits import Limits
from commonadk_protocol.events import Event, LLMCall, Transfer

Path = tuple[str, ...]
"""The agents that control went through to get here."""


class LimitExceeded(RunFailed):
    """Ends the whole run. Any other failure of a delegate is only a result for its caller."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "LimitExceeded")


def needs_price(limit: str, model: str) -> str:
    return f"`{limit}` cannot be kept without a price for {model}; give one under `prices:` in config.yaml"


def _reached(limit: str, value: float, path: Path) -> LimitExceeded:
    steps = path if len(path) <= 12 else (*path[:6], f"({len(path) - 10} more)", *path[-4:])
    where = " -> ".join(steps)
    return LimitExceeded(f"the run reached `{limit}` ({value:.12g}) at {where}; `limits:` in config.yaml sets it")


class Budget:
    """Counts a run's model calls, handoffs, tokens and cost, and raises LimitExceeded at a limit."""

    def __init__(self, limits: Limits, so_far: Iterable[Event] = ()) -> None:
        self.limits = limits
        self.latest_path: Path = ()
        self._model_calls = 0
        self._handoffs = 0
        self.unpriced: str | None = None
        """A model whose call could not be priced."""
        self._used = {"max_tokens": 0.0, "max_cost_usd": 0.0}
        for event in so_far:
            self._handoffs += isinstance(event, Transfer) and event.transfer_kind == "handoff"
            if isinstance(event, LLMCall) and event.duration_ms is not None:
                self._model_calls += 1
                self.charge(event.total_tokens or 0, event.cost_usd or 0)
                if event.total_tokens is not None and event.cost_usd is None and not event.scripted:
                    self.unpriced = event.model

    @property
    def counts_usage(self) -> bool:
        return bool(self.limits.max_tokens or self.limits.max_cost_usd)

    def charge(self, tokens: int, cost_usd: float) -> None:
        self._used["max_tokens"] += tokens
        self._used["max_cost_usd"] += cost_usd

    def model_call(self, path: Path) -> None:
        self.latest_path = path
        if self.unpriced and self.limits.max_cost_usd:
            raise LimitExceeded(needs_price("max_cost_usd", self.unpriced))
        for limit, used in self._used.items():  # checked before the next call, so an answer already paid for is kept
            if (allowed := getattr(self.limits, limit)) and round(used, 10) >= allowed:
                raise _reached(limit, allowed, path)
        self._model_calls += 1
        self._check("max_model_calls", self._model_calls, path)

    def refund(self, model_calls: int) -> None:
        """Stop counting model calls that were never made or will be retried, as after the loss of a worker."""
        self._model_calls -= model_calls

    def handoff(self, path: Path) -> None:
        self._handoffs += 1
        self._check("max_handoffs", self._handoffs, path)

    def delegation(self, depth: int, path: Path) -> None:
        self._check("max_depth", depth, path)

    def _check(self, limit: str, used: int, path: Path) -> None:
        if used > (allowed := getattr(self.limits, limit)):
            raise _reached(limit, allowed, path)

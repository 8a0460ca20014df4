"""The run-wide limits."""

from ..errors import RunFailed
from ..project.config import Limits

Path = tuple[str, ...]
"""The agents that control went through to get here."""


class LimitExceeded(RunFailed):
    """Ends the whole run. Any other failure of a delegate is only a result for its caller."""

    def __init__(self, limit: str, value: float, path: Path) -> None:
        steps = path if len(path) <= 12 else (*path[:6], f"({len(path) - 10} more)", *path[-4:])
        message = f"the run reached `{limit}` ({value:g}) at {' -> '.join(steps)}; `limits:` in config.yaml sets it"
        super().__init__(message, "LimitExceeded")


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.latest_path: Path = ()
        self._model_calls = 0
        self._handoffs = 0

    def model_call(self, path: Path) -> None:
        self.latest_path = path
        self._model_calls += 1
        self._check("max_model_calls", self._model_calls, path)

    def handoff(self, path: Path) -> None:
        self._handoffs += 1
        self._check("max_handoffs", self._handoffs, path)

    def delegation(self, depth: int, path: Path) -> None:
        self._check("max_depth", depth, path)

    def _check(self, limit: str, used: int, path: Path) -> None:
        if used > (allowed := getattr(self.limits, limit)):
            raise LimitExceeded(limit, allowed, path)

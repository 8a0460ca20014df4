"""How a run ended, as read from its trace."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from commonadk.engine.state.trace import Trace
from commonadk.errors import RunFailed
from commonadk_protocol.events import AgentFinished, RunError, RunFinished, RunWaiting
from commonadk_protocol.files import File


def plain_json(agent: str, text: str) -> Any:
    return json.loads(text)


@dataclass(frozen=True, kw_only=True)
class RunResult:
    run_id: str | None = None
    status: Literal["finished", "failed", "cancelled", "waiting", "running"]
    final_text: str | None = None
    output: Any = None
    agent: str | None = None
    """Who answered."""
    error: str | None = None
    requests: list[dict[str, Any]] = field(default_factory=list)
    """The approvals and answers that it waits for."""
    artifacts: list[File] = field(default_factory=list)
    """The files that its tools have returned."""
    trace: Trace = field(default_factory=Trace, repr=False)

    @classmethod
    def of(
        cls,
        trace: Trace,
        pause: RunWaiting | None = None,
        read: Callable[[str, str], Any] | None = None,
        answer: str | None = None,
    ) -> Self:
        """`read` makes the output of a structured answer, from the agent and the text.

        `answer` is that text, where the trace has it with a secret masked.
        """
        if pause:
            return cls(run_id=pause.run_id, status="waiting", requests=pause.requests, trace=trace)
        end = trace.final_event()
        if isinstance(end, RunFinished):
            agent = next(e.agent_name for e in reversed(trace.events) if isinstance(e, AgentFinished))
            text = answer or end.final_text
            output = read(agent, text) if read and text else None
            return cls(run_id=end.run_id, status="finished", final_text=text, output=output, agent=agent, trace=trace)
        assert end is not None
        cancelled = end.error_type == "Cancelled"
        return cls(run_id=end.run_id, status="cancelled" if cancelled else "failed", error=end.message, trace=trace)

    @property
    def totals(self) -> dict[str, Any]:
        return self.trace.rollup()

    @property
    def scripted(self) -> bool:
        """Whether a script or the mock's echo gave any of its replies, and not a model."""
        return self.trace.is_scripted

    def raise_for_status(self) -> Self:
        """Raise RunFailed unless the run has finished."""
        if self.status == "waiting":
            message = f"run {self.run_id} waits for a person; `commonadk runs show` says for what"
            raise RunFailed(message, "Waiting", self.run_id)
        if isinstance(end := self.trace.final_event(), RunError):
            raise RunFailed(end.message, end.error_type, self.run_id)
        return self

    def to_dict(self) -> dict[str, Any]:
        names = ("run_id", "status", "final_text", "output", "agent", "totals", "error", "requests", "scripted")
        plain = {} if self.output is None else {"output": json.loads(self.final_text or "")}  # it may be of a type
        files = [{"name": f.name, "media_type": f.media_type, "size": len(f.data), "id": f.id} for f in self.artifacts]
        return {name: getattr(self, name) for name in names} | {"artifacts": files} | plain

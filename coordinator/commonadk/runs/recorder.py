"""Numbers a run's events, masks secrets in them, and keeps them for the totals."""

from collections.abc import Callable
from typing import Any

from commonadk_protocol import events

from .secrets import Secrets
from .trace import Trace

_SUMMARY_CHARACTERS = 500


class Recorder:
    def __init__(
        self,
        run_id: str,
        sink: Callable[[events.Event], None],
        notice: Callable[[str], None],
        secrets: Secrets,
        deltas: bool,
    ) -> None:
        self._notice = notice
        self._warned: set[str] = set()
        self.wants_deltas = deltas
        self.run_id = run_id
        self._sink = sink
        self._secrets = secrets
        self.mask = secrets.mask
        self._seq = 0
        self._model_calls = Trace()

    def emit(self, kind: type[events.Event], **fields: Any) -> None:
        for name in fields.keys() & {"result_summary", "output_summary", "error"}:
            fields[name] = fields[name] and _summary(self._secrets.mask(fields[name]))
        for name in fields.keys() & {"arguments", "message"}:
            fields[name] = self._secrets.mask_within(fields[name])
        self._seq += 1
        event = kind(seq=self._seq, run_id=self.run_id, **fields)
        if kind is events.LLMCall:
            self._model_calls.append(event)
        self._sink(event)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._notice(f"warning: {self.mask(text)}")

    def finished(self, text: str, duration_ms: float) -> None:
        totals = self._model_calls.rollup()["llm_calls"]
        self.emit(
            events.RunFinished,
            final_text=text,
            total_prompt_tokens=totals["prompt_tokens"],
            total_completion_tokens=totals["completion_tokens"],
            total_tokens=totals["total_tokens"],
            total_cost_usd=totals["cost_usd"],
            duration_ms=duration_ms,
            usage_complete=totals["usage_complete"],
        )


def _summary(text: str) -> str:
    return text if len(text) <= _SUMMARY_CHARACTERS else text[:_SUMMARY_CHARACTERS] + "..."

"""A run's stored events and their totals, in the JSON form of commonadk 0.0.2."""

import json
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from commonadk_protocol.events import Event, LLMCall, ModelSwitched, RunError, RunFinished, ToolCall, event_from_dict

FORMAT_VERSION = 2
"""Only a trace with a `model_switched` event has format 2. One with no version is from 0.0.2, and has format 1."""


@dataclass
class Trace:
    events: list[Event] = field(default_factory=list)

    def append(self, event: Event) -> None:
        self.events.append(event)

    def final_event(self) -> RunFinished | RunError | None:
        return next((e for e in reversed(self.events) if isinstance(e, RunFinished | RunError)), None)

    @property
    def is_scripted(self) -> bool:
        return any(isinstance(event, LLMCall) and event.scripted for event in self.events)

    def rollup(self) -> dict[str, Any]:
        """Totals, overall and for each agent. A sum that no call reported is None, never 0."""
        by_agent: defaultdict[str, list[Event]] = defaultdict(list)
        for event in self.events:
            if isinstance(event, LLMCall | ToolCall) and event.agent_name is not None:
                by_agent[event.agent_name].append(event)
        per_agent = {agent: _totals(by_agent[agent]) for agent in sorted(by_agent)}
        return {"event_count": len(self.events), **_totals(self.events), "per_agent": per_agent}

    def to_json(self, *, indent: int | None = 2) -> str:
        stored = [event.to_dict() for event in self.events]
        version = FORMAT_VERSION if any(isinstance(event, ModelSwitched) for event in self.events) else 1
        return json.dumps({"format_version": version, "events": stored, "totals": self.rollup()}, indent=indent)

    def write(self, path: str | os.PathLike[str]) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(self.to_json() + "\n", encoding="utf-8")

    @classmethod
    def from_json(cls, text: str) -> Self:
        data = json.loads(text)
        if (version := data.get("format_version", 1)) > FORMAT_VERSION:
            raise ValueError(f"this trace has format {version}, which needs a newer commonadk")
        return cls([event_from_dict(event) for event in data["events"]])

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        return cls.from_json(Path(path).read_text(encoding="utf-8-sig"))


def _totals(events: list[Event]) -> dict[str, Any]:
    calls = [event for event in events if isinstance(event, LLMCall)]
    tools = [event for event in events if isinstance(event, ToolCall)]
    reported = sum(call.total_tokens is not None for call in calls)
    priced = sum(call.cost_usd is not None for call in calls)
    scripted = sum(call.scripted for call in calls)
    counts = {
        "reported no usage": len(calls) - reported,
        "have no known cost": len(calls) - priced - scripted,
        "were scripted, and have no cost": scripted,
    }
    gaps = [f"{count} of {len(calls)} model calls {what}" for what, count in counts.items() if count]

    def total(name: str) -> Any:
        values = [value for call in calls if (value := getattr(call, name)) is not None]
        return round(sum(values), 10) if values else None

    return {
        "llm_calls": {
            "count": len(calls),
            "reported_count": reported,
            "usage_complete": reported == len(calls),
            "prompt_tokens": total("prompt_tokens"),
            "completion_tokens": total("completion_tokens"),
            "total_tokens": total("total_tokens"),
            "priced_count": priced,
            "cost_complete": priced == len(calls),
            "cost_usd": total("cost_usd"),
            "note": "; ".join(gaps) or None,
        },
        "tool_calls": {"count": len(tools), "errors": sum(tool.error is not None for tool in tools)},
    }

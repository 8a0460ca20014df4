"""The results of the suite, and the capabilities that they show."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from commonadk.environments.cache import cache_folder, writing
from commonadk.environments.runtime import SHIPPED, Runtime

Level = Literal["full", "partial", "native only", "unsupported"]

FORMAT_VERSION = 1
PROVIDERS = ("openai", "anthropic", "gemini", "compatible", "litellm")
CAPABILITIES = {
    "text": "instructions, prompts and answers, whole",
    "verbatim": "no ways of its own: it adds, renames and leaves out nothing",
    "streaming": "text as the model writes it",
    "tools": "functions, with exact schemas, arguments and results",
    "caller-tools": "functions that run in the caller's process",
    "delegate": "delegate edges, as source and destination",
    "handoff": "handoff edges, as source and destination",
    "sessions": "conversations that go on",
    "structured-output": "`output_schema`, with retries",
    "approval": "approvals and questions",
    "context": "a tool's `Context`, and approvals by `when:`",
    "files": "images and PDFs, in prompts and in results",
    "backup-models": "going on with another provider's model in mid-turn",
    "long-work": "builtins, skills, background tasks and compaction",
    "recovery": "carrying on after its worker is killed",
    "replay": "recordings: its runs play again without a difference, and a change shows",
    "cancellation": "cancelling, and timeouts",
    "usage": "exact tokens and cost",
    "errors": "a provider's refusals and broken replies",
    "thinking": "a model's reasoning, given back within its turn",
    "parameters": "all the `model_params` that the provider has",
    "openai": "`openai/` models",
    "reasoning-models": "OpenAI's reasoning models, by the API that each needs",
    "anthropic": "`anthropic/` models",
    "gemini": "`gemini/` models",
    "azure": "Azure OpenAI",
    "bedrock": "Amazon Bedrock",
    "vertex": "Vertex AI",
    "compatible": "servers under `providers:`",
    "litellm": "other providers, through LiteLLM",
    "provider-settings": "thinking budgets, context caching and other fields of a request",
    "sdk-options": "the SDK's own options, tools and model settings",
    "guardrails": "the SDK's own middleware, guardrails and callbacks",
    "sdk-tools": "the SDK's own tool objects in tools.py",
    "existing": "agents that were written on the SDK, through `entrypoint:`",
    "native-objects": "`build()` and `wiring: native`",
}
_ONLY_UNDER_TARGETS = ("provider-settings", "sdk-options", "guardrails")


@dataclass(frozen=True)
class Check:
    name: str
    capability: str
    provider: str | None
    outcome: Literal["passed", "failed", "unsupported"]
    detail: str | None
    seconds: float


@dataclass
class SuiteReport:
    runtime: Runtime
    sdk_version: str | None
    is_whole: bool
    """False if only some checks were asked for."""
    checks: list[Check] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        return count(self.checks)

    @property
    def capabilities(self) -> dict[str, Level]:
        found = {name: [check for check in self.checks if check.capability == name] for name in CAPABILITIES}
        return {name: _level(name, checks) for name, checks in found.items() if checks or self.is_whole}

    @property
    def summary(self) -> dict[str, Any]:
        """The part that stays the same from one run to the next."""
        gaps = {(c.capability, c.detail): None for c in self.checks if c.outcome == "unsupported"}
        notes = {name: [detail for of, detail in gaps if of == name] for name, _ in gaps}
        return {"sdk_version": self.sdk_version, "capabilities": self.capabilities, "gaps": notes}

    def to_dict(self) -> dict[str, Any]:
        checks = [vars(check) for check in self.checks]
        return {"runtime": self.runtime.name, **self.summary, **self.counts, "checks": checks}


def count(checks: Iterable[Check]) -> dict[str, int]:
    counted = Counter[str](check.outcome for check in checks)
    return {outcome: counted[outcome] for outcome in ("passed", "failed", "unsupported")}


def _level(name: str, checks: list[Check]) -> Level:
    counts = count(checks)
    if not counts["passed"]:
        return "unsupported"
    if name in _ONLY_UNDER_TARGETS and not counts["failed"]:
        return "native only"
    return "full" if counts["passed"] == len(checks) else "partial"


def summary_path(runtime: Runtime) -> Path:
    """Ours are shipped. A plugin's is that of its latest whole run on this machine."""
    if runtime.plugin:
        return cache_folder() / "conformance" / f"{runtime.name}.json"
    return SHIPPED / runtime.name / "capabilities.json"


def read_summary(runtime: Runtime) -> dict[str, Any] | None:
    try:
        summary: dict[str, Any] = json.loads(summary_path(runtime).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return summary if summary.pop("format_version", None) == FORMAT_VERSION else None


def write_summary(runtime: Runtime, summary: dict[str, Any]) -> None:
    path = summary_path(runtime)
    with writing("keep the results", path.parent):
        path.write_text(json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2) + "\n", encoding="utf-8")

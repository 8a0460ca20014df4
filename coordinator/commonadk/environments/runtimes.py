"""What the coordinator knows about each runtime without importing its SDK."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InvalidRequest, suggest

_HERE = Path(__file__).parent
_LOCKS = _HERE / "envs" if (_HERE / "envs").is_dir() else _HERE.parents[2] / "envs"  # a wheel, or a checkout

_NO_PHONING_HOME = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",  # these two do the same for older releases
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "LITELLM_MODE": "PRODUCTION",  # or it loads a .env file
}


@dataclass(frozen=True)
class Runtime:
    name: str
    distribution: str
    """The package whose version is the SDK's."""
    adapter: str
    extra: str | None = None
    """The extra that installs the SDK beside CommonADK, where it is not the runtime's name."""
    newest_python: tuple[int, int] = (3, 14)
    has_litellm: bool = True
    only_provider: str | None = None
    one_address_an_island: bool = False
    has_prices: bool = False
    """Whether the SDK reports what its calls cost."""
    unsupported_params: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By provider, beyond those that the provider itself lacks."""
    switches: Mapping[str, str] = field(default_factory=dict)

    @property
    def builder(self) -> str:
        """The module that builds the SDK's own objects."""
        return self.adapter.replace(".runtimes.", ".native.")

    @property
    def lock(self) -> Path:
        return _LOCKS / self.name / "lock.txt"

    @property
    def default_variables(self) -> dict[str, str]:
        """Telemetry off. A user who sets one of these has asked for it."""
        return {**_NO_PHONING_HOME, **self.switches}


_ADAPTERS = "commonadk_workers.runtimes"

RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        Runtime(
            "autogen",
            "autogen-agentchat",
            f"{_ADAPTERS}.autogen",
            has_litellm=False,
            unsupported_params={"gemini": frozenset({"top_k"})},
        ),
        Runtime(
            "claude",
            "claude-agent-sdk",
            f"{_ADAPTERS}.claude",
            has_litellm=False,
            only_provider="anthropic",
            one_address_an_island=True,
            has_prices=True,
        ),
        Runtime(
            "crewai",
            "crewai",
            f"{_ADAPTERS}.crewai",
            newest_python=(3, 13),
            switches={
                "CREWAI_DISABLE_TELEMETRY": "true",
                "CREWAI_DISABLE_VERSION_CHECK": "true",
                "CREWAI_TRACING_ENABLED": "false",
            },
        ),
        Runtime("google-adk", "google-adk", f"{_ADAPTERS}.google_adk", extra="google"),
        Runtime("langgraph", "langgraph", f"{_ADAPTERS}.langgraph"),
        Runtime(
            "openai",
            "openai-agents",
            f"{_ADAPTERS}.openai_agents",
            # It speaks OpenAI's Responses API, which has none of these.
            unsupported_params={"openai": frozenset({"stop", "seed", "presence_penalty", "frequency_penalty"})},
            switches={"OPENAI_AGENTS_DISABLE_TRACING": "1"},
        ),
    )
}


def get_runtime(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise InvalidRequest(f"unknown runtime `{name}`{suggest(name, RUNTIMES)}")
    return RUNTIMES[name]

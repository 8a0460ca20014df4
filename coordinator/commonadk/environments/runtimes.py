"""The runtimes that CommonADK ships, and finding one by its name."""

from commonadk.errors import InvalidRequest, suggest

from . import plugins
from .runtime import CLOUDS, OWN_FORMATS, PYTHON, REMOTE, Existing, Runtime

_ADAPTERS = "commonadk_workers.sdks"
_ANTHROPICS_CLOUDS = {"bedrock": "anthropic", "vertex": "anthropic"}
_WITH_LITELLM = OWN_FORMATS | CLOUDS | {"litellm": "openai-chat"}
_GRAPH = Existing("langgraph", "the start of each node that has not finished", takes_tools=False, has_context=True)
_LAST_PAUSE = "the start of its turn, or its SDK's last pause"

RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        Runtime(
            "agent-framework",
            "agent-framework-core",
            f"{_ADAPTERS}.agent_framework",
            OWN_FORMATS | CLOUDS | {"bedrock": "anthropic"},
            companions=("agent-framework-anthropic", "agent-framework-gemini", "agent-framework-openai"),
            oldest="1.13.0",
            existing=Existing("agent_framework", _LAST_PAUSE, has_context=True),
            switches={"AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true", "ENABLE_INSTRUMENTATION": "false"},
        ),
        Runtime(
            "autogen",
            "autogen-agentchat",
            f"{_ADAPTERS}.autogen",
            OWN_FORMATS | CLOUDS | _ANTHROPICS_CLOUDS | {"gemini": "gemini-chat"},
            companions=("autogen-core", "autogen-ext"),
            oldest="0.7.5",
            existing=Existing("autogen", _LAST_PAUSE),
            has_responses=False,
            builds_graphs=True,
        ),
        Runtime(
            "claude",
            "claude-agent-sdk",
            f"{_ADAPTERS}.claude",
            {"anthropic": "anthropic"} | _ANTHROPICS_CLOUDS,
            oldest="0.2.160",
            existing=Existing("claude"),
            builds_graphs=True,
            has_handoffs=False,
            has_aliases=True,
            max_runs=16,  # each turn is a process
        ),
        Runtime(
            "crewai",
            "crewai",
            f"{_ADAPTERS}.crewai",
            _WITH_LITELLM,
            oldest="1.9.2",
            existing=Existing("crewai"),
            builds_graphs=True,
            has_handoffs=False,
            newest_python=(3, 13),
            max_runs=128,  # each turn holds threads
            switches={
                "CREWAI_DISABLE_TELEMETRY": "true",
                "CREWAI_DISABLE_VERSION_CHECK": "true",
                "CREWAI_TRACING_ENABLED": "false",
            },
        ),
        Runtime("deepagents", "deepagents", f"{_ADAPTERS}.deepagents", _WITH_LITELLM, oldest="0.7.0", existing=_GRAPH),
        Runtime(
            "google-adk",
            "google-adk",
            f"{_ADAPTERS}.google_adk",
            _WITH_LITELLM,
            oldest="1.40.0",
            existing=Existing("google_adk", _LAST_PAUSE, has_context=True),
            builds_graphs=True,
            extra="google",
        ),
        Runtime(
            "langgraph",
            "langgraph",
            f"{_ADAPTERS}.langgraph",
            _WITH_LITELLM,
            companions=("langchain", "langchain-core"),
            oldest="1.1.5",
            existing=_GRAPH,
            builds_graphs=True,
        ),
        Runtime(
            "mock",
            None,
            f"{_ADAPTERS}.mock",
            OWN_FORMATS | {"anthropic": "openai-chat", "gemini": "gemini-chat", "azure": "openai-chat"},
            has_responses=False,
        ),
        Runtime(
            "openai",
            "openai-agents",
            f"{_ADAPTERS}.openai_agents",
            _WITH_LITELLM | {"openai": "openai-responses", "azure": "openai-responses"},
            oldest="0.21.0",
            existing=Existing("openai_agents", has_context=True),
            builds_graphs=True,
            switches={"OPENAI_AGENTS_DISABLE_TRACING": "1"},
        ),
        Runtime(
            "pydantic-ai",
            "pydantic-ai-slim",
            f"{_ADAPTERS}.pydantic_ai",
            OWN_FORMATS | CLOUDS,
            companions=("pydantic-graph",),
            oldest="2.0.0",
            existing=Existing("pydantic_ai", _LAST_PAUSE, has_context=True),
        ),
        Runtime(
            "strands",
            "strands-agents",
            f"{_ADAPTERS}.strands",
            OWN_FORMATS | CLOUDS,
            oldest="1.65.0",
            existing=Existing("strands", _LAST_PAUSE, has_context=True),
            switches={"AWS_EC2_METADATA_DISABLED": "true"},
        ),
    )
}


def runtime_names() -> list[str]:
    """The names of the shipped runtimes and of those that plugins add."""
    return sorted({*RUNTIMES, *plugins.names()})


def get_runtime(name: str) -> Runtime:
    if name == REMOTE.name:
        raise InvalidRequest(f"`{name}` is no SDK; it is only for a remote agent's own `runtime:`, beside its `url:`")
    if runtime := (RUNTIMES | {PYTHON.name: PYTHON}).get(name) or plugins.load(name):
        return runtime
    raise InvalidRequest(f"unknown runtime `{name}`{suggest(name, [*runtime_names(), PYTHON.name])}")

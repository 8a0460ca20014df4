"""What the coordinator knows about a runtime without importing its SDK."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from packaging.version import Version

_HERE = Path(__file__).parent
SHIPPED = _HERE / "envs" if (_HERE / "envs").is_dir() else _HERE.parents[2] / "envs"  # a wheel, or a checkout

OWN_FORMATS = {"openai": "openai-chat", "anthropic": "anthropic", "gemini": "gemini", "compatible": "openai-chat"}
CLOUDS = {"azure": "openai-chat", "bedrock": "bedrock", "vertex": "gemini"}

_NO_PHONING_HOME = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",  # these two do the same for older releases
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "LITELLM_MODE": "PRODUCTION",  # otherwise LiteLLM loads a .env file
}


@dataclass(frozen=True, eq=False)
class Plugin:
    location: Path
    """The top-level module or package that holds its adapter."""
    requirements: tuple[str, ...]
    lock: Path | None


@dataclass(frozen=True)
class Existing:
    """How a runtime supports existing agents: those that were already written with its SDK."""

    module: str
    """The module's name within commonadk_workers.existing.sdks."""
    resumes_from: str = "the start of its turn"
    takes_tools: bool = True
    """Whether edges can be added to an agent as tools."""
    has_context: bool = False

    @property
    def adapter(self) -> str:
        return f"commonadk_workers.existing.sdks.{self.module}"


@dataclass(frozen=True, eq=False)
class Runtime:
    name: str
    distribution: str | None
    """The package whose version is the SDK's. With None, the runtime knows no provider's address and needs no key."""
    adapter: str
    formats: Mapping[str, str]
    """The kinds of provider that it can use, and the wire format of each."""
    oldest: str | None = None
    """The oldest version of the SDK that has passed the conformance suite."""
    companions: tuple[str, ...] = ()
    """The SDK's other packages, whose versions move with it."""
    builds_graphs: bool = False
    """Whether its adapter can wire edges the SDK's own way, as `build()` and islands need."""
    has_handoffs: bool = True
    """Otherwise it builds a handoff as a delegation."""
    extra: str | None = None
    """The extra that installs the SDK beside CommonADK, where it is not the runtime's name."""
    newest_python: tuple[int, int] = (3, 14)
    has_aliases: bool = False
    """Whether the SDK takes a model's name that stands for another, such as `sonnet`."""
    has_responses: bool = True
    """Whether it can speak OpenAI's Responses API, which some models need."""
    forks: bool = True
    """Whether a process that has imported the SDK, and connected its clients, is safe to fork."""
    max_runs: int = 1_024
    """The default limit on concurrent runs that can reach this runtime. The project's `max_runs` replaces it."""
    switches: Mapping[str, str] = field(default_factory=dict)
    plugin: Plugin | None = None
    existing: Existing | None = None

    @property
    def only_provider(self) -> str | None:
        direct = self.formats.keys() - CLOUDS.keys()
        return direct.pop() if len(direct) == 1 else None

    def guarantee(self, version: str | None = None, is_repeatable: bool = False) -> str:
        """Describe how an existing agent on this version of the SDK resumes after a wait or a crash."""
        assert self.existing
        said = f"it goes on from {self.existing.resumes_from}, and repeats no tool or model call; "
        if is_repeatable:
            said += "its other code runs again"
        else:
            said += "if its other code has acted since, the outcome is unknown"
        if version and self.oldest and Version(version) < Version(self.oldest):
            said += f". The gate is untested before {self.oldest}: where it does not fit, tools count as other code"
        return said

    @property
    def sdk_packages(self) -> tuple[str, ...]:
        return (self.distribution, *self.companions) if self.distribution else ()

    @cached_property
    def requirements(self) -> tuple[str, ...]:
        """The unpinned requirements of the worker and of the adapter."""
        own = self.plugin.requirements if self.plugin else _lines(SHIPPED / self.name / "requirements.in")
        return *worker_requirements(), *own

    @cached_property
    def pins(self) -> tuple[str, ...]:
        """The lines of the runtime's lock. A plugin may have none."""
        lock = self.plugin.lock if self.plugin else SHIPPED / self.name / "lock.txt"
        return _lines(lock) if lock else ()

    @property
    def default_variables(self) -> dict[str, str]:
        """Variables that turn telemetry off. They are only defaults: a user's own value wins."""
        return {**_NO_PHONING_HOME, **self.switches}


REMOTE = Runtime("a2a", None, "", {})
"""The runtime of an agent that somebody else runs. It has no worker and no environment."""
FLOW = Runtime("flow", None, "", {})
"""The runtime of an agent with `steps:`, which the coordinator runs itself."""
MCP = Runtime("mcp", "mcp", "", {})
"""The runtime of the MCP client. It has an environment, and runs no agent."""
PYTHON = Runtime("python", None, "", OWN_FORMATS, existing=Existing("python", takes_tools=False))
"""The runtime of a plain Python function, which is only for existing agents."""


@cache
def worker_requirements() -> tuple[str, ...]:
    return _lines(SHIPPED / "worker.in")


def requirement_lines(text: str) -> tuple[str, ...]:
    return tuple(filter(None, (f" {line}".partition(" #")[0].strip() for line in text.splitlines())))


def _lines(path: Path) -> tuple[str, ...]:
    return requirement_lines(path.read_text(encoding="utf-8-sig"))

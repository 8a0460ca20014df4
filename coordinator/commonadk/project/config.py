"""The three YAML files, key by key."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PrivateAttr,
    field_validator,
    model_validator,
)

from commonadk.environments.requirements import Python, Requirement
from commonadk.environments.runtime import PYTHON, REMOTE
from commonadk.errors import suggest
from commonadk_protocol.references import referred_to

from .files.fields import Header, Integer, Name, Number, Rate, RemoteUrl, Section, Variable, for_tools, http_url
from .schemas.output_schema import schema_of
from .tools.mcp import McpServer, listed_servers


class Limits(Section):
    timeout: Annotated[Number, Field(gt=0)] = 1800
    tool_timeout: Annotated[Number, Field(gt=0)] = 300
    retry_for: Annotated[Number, Field(ge=0)] = 120
    max_depth: Annotated[Integer, Field(ge=0, le=200)] = 8
    max_handoffs: Annotated[Integer, Field(ge=0)] = 20
    max_model_calls: Annotated[Integer, Field(gt=0)] = 200
    max_output_retries: Annotated[Integer, Field(ge=0)] = 2
    max_tokens: Annotated[Integer, Field(gt=0)] | None = None
    max_cost_usd: Annotated[Number, Field(gt=0)] | None = None
    max_queued_runs: Annotated[Integer, Field(ge=0)] = 10_000


class WorkerSettings(Section):
    max_runs: Annotated[Integer, Field(gt=0)] | None = None
    replicas: Annotated[Integer, Field(ge=0, le=256)] = 1
    cpus: Annotated[Number, Field(ge=0)] = 0
    gpus: Annotated[Number, Field(ge=0)] = 0
    memory_gb: Annotated[Number, Field(ge=0)] = 0
    resources: dict[str, Annotated[Number, Field(gt=0)]] = {}
    """These four are what Ray reserves for each replica."""


class Price(Section):
    """US dollars for a million tokens. Cached input and cache writes cost as `input` unless given."""

    input: Rate
    output: Rate
    cached_input: Rate | None = None
    cache_write: Rate | None = None


def _fit_for_a_header(text: str) -> str:
    if odd := next((character for character in text if not " " <= character <= "~"), None):
        raise ValueError(f"a header can hold only ASCII on one line, and this has U+{ord(odd):04X}")
    return text


class ProviderConfig(Section):
    base_url: Annotated[Name, AfterValidator(lambda url: url if url.startswith("${") else http_url(url))]
    api_key_env: Variable | None = None
    headers: dict[Header, Annotated[str, AfterValidator(_fit_for_a_header)]] = {}

    @property
    def variables(self) -> dict[str, bool]:
        """All that it refers to, and whether each must be set."""
        return referred_to([self.base_url, *self.headers.values()])


class Compaction(Section):
    after_tokens: Annotated[Integer, Field(ge=100)]
    keep_tokens: Annotated[Integer, Field(ge=0)] | None = None
    model: Name | None = None

    @model_validator(mode="after")
    def _leaves_something_to_summarise(self) -> Self:
        if (self.keep_tokens or 0) > self.after_tokens // 2:
            raise ValueError("`keep_tokens` can be half of `after_tokens` at most")
        return self


class ProjectConfig(Section):
    name: Name
    default_model: Name | None = None
    entry: str | None = None
    targets: list[str] = []
    model_aliases: dict[str, str] = {}
    providers: dict[str, ProviderConfig] = {}
    limits: Limits = Limits()
    workers: dict[str, Annotated[WorkerSettings, BeforeValidator(lambda v: {} if v is None else v)]] = {}
    prices: dict[str, Price] = {}
    wiring: Literal["brokered", "native"] = "brokered"
    compaction: Compaction | None = None


class InteractionEdge(Section):
    from_: Name = Field(alias="from")
    to: Name
    type: Literal["delegate", "handoff"]
    after: list[Name] = []
    review: bool = False
    background: bool = False


def edge_label(kind: str, to: str) -> str:
    """The name of an edge's tool, before it is made legal for a provider."""
    return f"{'delegate' if kind == 'delegate' else 'transfer'}_to_{to}"


class InteractionGraph(Section):
    entry: str | None = None
    edges: list[InteractionEdge] = []


class EnvRequirement(Section):
    name: Annotated[Name, AfterValidator(for_tools)]
    description: str = ""
    required: bool = True


class Requires(Section):
    env: list[EnvRequirement] = []
    packages: Annotated[list[Requirement], Field(max_length=1_000)] = []
    python: Python | None = None
    project: Name | None = None


class ModelParams(Section):
    """The `model_params` that reach a model. Other keys are allowed in the file, with a warning."""

    model_config = ConfigDict(extra="ignore")

    temperature: Number | None = None
    max_tokens: Annotated[Integer, Field(gt=0)] | None = None
    top_p: Number | None = None
    top_k: Integer | None = None
    stop: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] | None = None
    presence_penalty: Number | None = None
    frequency_penalty: Number | None = None
    seed: Integer | None = None


class Target(Section):
    """What an agent has under `targets.RUNTIME`. Other keys are allowed in the file, with a warning."""

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False)

    model: str | None = None
    model_params: dict[str, JsonValue] = {}
    options: dict[str, JsonValue] | None = None
    configure: str | None = None

    @field_validator("configure")
    @classmethod
    def _names_a_function(cls, written: str) -> str:
        module, _, function = written.removesuffix("()").rpartition(":")
        module = module.strip().removesuffix(".py") or "tools"
        if not (module.isidentifier() and function.strip().isidentifier()):
            raise ValueError("must be `FUNCTION` of tools.py, or `FILE:FUNCTION` for a file beside it")
        return f"{module}:{function.strip()}"

    @property
    def has_options(self) -> bool:
        return self.options is not None or self.configure is not None


def ignored_in_target(key: str) -> str:
    close = suggest(key, Target.model_fields)
    hint = close if "did you mean" in close else "; an option of the SDK's agent goes under `options:`"
    return f"`{key}` is ignored{hint}"


class SpawnSettings(Section):
    models: list[Name] = []


_OF_REMOTES = ("url", "token_env", "timeout")
_OF_ALL = ("name", "description", "runtime", "output_schema")
_OF_EXISTING = ("entrypoint", "input", "output", "context", "repeatable")
_OF_DECLARED = ("model_params", "tools", "mcp", "skills", "builtins", "spawn", "compaction", "unattended", "targets")


def _names_an_object(written: str) -> str:
    place, _, name = (part.strip() for part in written.strip().removesuffix("()").rpartition(":"))
    place = place.replace("\\", "/")
    if not (re.fullmatch(r"[\w./-]+", place) and all(part.isidentifier() for part in name.split("."))):
        raise ValueError("must be `MODULE:NAME` or `FILE:NAME`, as in `app.agent:root_agent`")
    return f"{place}:{name}"


Reference = Annotated[str, AfterValidator(_names_an_object)]


class AgentConfig(Section):
    name: Name
    description: str = ""
    runtime: str | None = None
    entrypoint: Reference | None = None
    input: JsonValue = None
    output: Name | None = None
    context: Reference | None = None
    repeatable: bool = False
    model: str | None = None
    model_params: dict[str, Any] = {}
    allow_truncated: bool = False
    tools: list[str] = []
    mcp: Annotated[list[McpServer], BeforeValidator(listed_servers)] = []
    skills: list[Name] = []
    builtins: list[Literal["ask_user", "plan", "spawn", "workspace", "execute"]] = []
    spawn: SpawnSettings | None = None
    compaction: Compaction | None = None
    approval: list[Name] = []
    unattended: list[Literal["execute"]] = []
    idempotent: list[Name] = []
    output_schema: dict[str, Any] | None = None
    requires: Requires = Requires()
    targets: dict[str, Annotated[dict[str, Any], BeforeValidator(lambda v: {} if v is None else v)]] = {}
    url: RemoteUrl | None = None
    token_env: Variable | None = None
    timeout: Annotated[Number, Field(gt=0)] | None = None

    _output_type: Any = PrivateAttr(None)

    @model_validator(mode="wrap")
    @classmethod
    def _keep_output_type(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        config = validate(data)
        if isinstance(data, dict) and not isinstance(data.get("output_schema"), dict):
            config._output_type = data.get("output_schema")
        return config

    @field_validator("output_schema", mode="before")
    @classmethod
    def _is_a_schema(cls, given: Any) -> dict[str, Any] | None:
        return None if given is None else schema_of(given)

    @property
    def is_remote(self) -> bool:
        return self.runtime == REMOTE.name

    @property
    def needs_approval(self) -> list[str]:
        is_guarded = "execute" in self.builtins and "execute" not in self.unattended
        return self.approval + ["execute"] * is_guarded

    def misplaced(self) -> Iterator[tuple[str, str]]:
        """Keys that would do nothing for an agent of this kind, each with what to say of it."""
        if self.is_remote and not self.url:
            yield "runtime", "a remote agent needs a `url:`"
        if self.entrypoint and not self.runtime:
            yield "entrypoint", "an existing agent needs `runtime:`, which is its SDK, or `python` for a function"
        if not self.entrypoint and (self.runtime == PYTHON.name or self.requires.project):
            key, what = ("requires", "requires.project") if self.requires.project else ("runtime", "runtime: python")
            yield key, f"`{what}` is for an existing agent, which has `entrypoint:`"
        if self.spawn and "spawn" not in self.builtins:
            yield "spawn", "`spawn:` does nothing unless `builtins:` lists `spawn`"
        for name, count in Counter(server.name for server in self.mcp).items():
            if count > 1:
                yield "mcp", f"two MCP servers are named `{name}`"
        if "execute" in self.unattended and "execute" in self.approval:
            yield "unattended", "`execute` is under `approval:` too; keep one"
        for key in (key for key in type(self).model_fields if getattr(self, key)):
            if not self.is_remote and key in _OF_REMOTES:
                yield key, f"`{key}` is for a remote agent, which has `runtime: {REMOTE.name}`"
            elif self.is_remote and key not in _OF_REMOTES + _OF_ALL and getattr(self, key) != Requires():
                yield key, f"a remote agent takes no `{key}`; its own server decides that"
            elif not self.entrypoint and key in _OF_EXISTING:
                yield key, f"`{key}` is for an existing agent, which has `entrypoint:`"
            elif self.entrypoint and key in _OF_DECLARED:
                yield key, f"an existing agent takes no `{key}`; its own code decides that"

    def target(self, runtime: str) -> Target:
        return Target.model_validate(self.targets.get(runtime, {}))

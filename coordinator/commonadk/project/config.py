"""The three YAML files, key by key. Each key's docstring goes into the editors' schemas and the manual."""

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

from .approval import Approval, ApprovalRule, conditions_of, rules_of
from .files.fields import Header, Integer, Models, Name, Number, Rate, RemoteUrl, Section, Variable, for_tools, http_url
from .limits import Limits, UserLimits
from .schemas.output_schema import schema_of
from .steps import FlowStep
from .tools.mcp import McpServer, listed_servers
from .tools.sandbox import SandboxSetting


class WorkerSettings(Section):
    max_runs: Annotated[Integer, Field(gt=0)] | None = None
    """How many runs may use this runtime at once. By default it is 1,024 for each replica; 128 on `crewai`, and 16 on
    `claude`.
    """
    replicas: Annotated[Integer, Field(ge=0, le=256)] = 1
    """How many processes each of its workers has; 256 at most. With 0 it runs only on other machines."""
    cpus: Annotated[Number, Field(ge=0)] = 0
    """The CPUs that Ray reserves for each replica."""
    gpus: Annotated[Number, Field(ge=0)] = 0
    """The GPUs that Ray reserves for each replica."""
    memory_gb: Annotated[Number, Field(ge=0)] = 0
    """The memory that Ray reserves for each replica."""
    resources: dict[str, Annotated[Number, Field(gt=0)]] = {}
    """Custom resources that Ray reserves for each replica."""


class Price(Section):
    input: Rate
    """US dollars for a million input tokens."""
    output: Rate
    """The same for output tokens."""
    cached_input: Rate | None = None
    """The same for input that is read from the cache, if that differs from `input`."""
    cache_write: Rate | None = None
    """The same for input that is written to the cache, if that differs from `input`."""


def _fit_for_a_header(text: str) -> str:
    if odd := next((character for character in text if not " " <= character <= "~"), None):
        raise ValueError(f"a header can hold only ASCII on one line, and this has U+{ord(odd):04X}")
    return text


class ProviderConfig(Section):
    base_url: Annotated[Name, AfterValidator(lambda url: url if url.startswith("${") else http_url(url))]
    """The server's address. It may hold `${VARIABLE}` or `${VARIABLE:-default}`."""
    api_key_env: Variable | None = None
    """The variable that holds its key, if it needs one."""
    headers: dict[Header, Annotated[str, AfterValidator(_fit_for_a_header)]] = {}
    """Headers for each request. They may hold variables too."""

    @property
    def variables(self) -> dict[str, bool]:
        """All that it refers to, and whether each must be set."""
        return referred_to([self.base_url, *self.headers.values()])


class Compaction(Section):
    after_tokens: Annotated[Integer, Field(ge=100)]
    """Once a conversation is longer than this, its older part is summarised."""
    keep_tokens: Annotated[Integer, Field(ge=0)] | None = None
    """How much of its end stays as it is: a quarter of `after_tokens` by default, and half at most."""
    model: Name | None = None
    """The model that summarises, if not the agent's own."""

    @model_validator(mode="after")
    def _leaves_something_to_summarise(self) -> Self:
        if (self.keep_tokens or 0) > self.after_tokens // 2:
            raise ValueError("`keep_tokens` can be half of `after_tokens` at most")
        return self


class ProjectConfig(Section):
    name: Name
    """The project's name."""
    default_model: Models | None = None
    """`provider/name` or an alias, or a list of them, for each declared agent that has no `model`."""
    entry: str | None = None
    """The agent that gets the prompt. Give it here or in interactions.yaml."""
    targets: list[str] = []
    """Runtimes. The first is that of agents that name none, unless `--target` is given."""
    model_aliases: dict[str, str] = {}
    """Short names for models, as in `{fast: openai/gpt-5-mini}`."""
    providers: dict[str, ProviderConfig] = {}
    """OpenAI-compatible servers, by a name of your choice. A model there is `NAME/MODEL`."""
    limits: Limits = Limits()
    """What a run may use."""
    user_limits: UserLimits = UserLimits()
    """What each named user of `serve` may use."""
    workers: dict[str, Annotated[WorkerSettings, BeforeValidator(lambda v: {} if v is None else v)]] = {}
    """Replicas and capacity, by runtime."""
    prices: dict[str, Price] = {}
    """Prices by `provider/name`, in place of the built-in table's."""
    wiring: Literal["brokered", "native"] = "brokered"
    """With `native`, an SDK itself takes the edges between its own agents."""
    compaction: Compaction | None = None
    """Summarises long conversations, for every declared agent that has no setting of its own."""
    keep_requests: bool = True
    """Whether the journal keeps each model request and reply. A run without them cannot be exported."""
    retention_days: Annotated[Number, Field(gt=0)] | None = None
    """Runs are deleted this long after they end, and so are sessions and workspaces that have none left."""


class InteractionEdge(Section):
    from_: Name = Field(alias="from")
    """The agent that gets a tool for this edge."""
    to: Name
    """The destination."""
    type: Literal["delegate", "handoff"]
    """`delegate` asks the destination and gets its answer back. `handoff` gives it the conversation."""
    after: list[Name] = []
    """For a delegate edge: the agents whose results must exist first. The destination is given those."""
    review: bool = False
    """For a delegate edge: a person accepts or rejects the result before the caller gets it."""
    background: bool = False
    """For a delegate edge: the call returns a task's id at once."""


def edge_label(kind: str, to: str) -> str:
    """The name of an edge's tool, before it is made legal for a provider."""
    return f"{'delegate' if kind == 'delegate' else 'transfer'}_to_{to}"


class InteractionGraph(Section):
    entry: str | None = None
    """The agent that gets the prompt. Give it here or in config.yaml."""
    edges: list[InteractionEdge] = []
    """Who may delegate or hand off to whom."""


class EnvRequirement(Section):
    name: Annotated[Name, AfterValidator(for_tools)]
    """The variable's name."""
    description: str = ""
    """What it is for. It is shown when the variable is missing."""
    required: bool = True
    """Whether a run is refused without it."""


class Requires(Section):
    env: list[EnvRequirement] = []
    """The variables that its code needs. Workers of other agents are not given them."""
    packages: Annotated[list[Requirement], Field(max_length=1_000)] = []
    """pip requirements: what its tools import, or another version of its SDK."""
    python: Python | None = None
    """A version of Python or a range, 3.11 or newer."""
    project: Name | None = None
    """For an existing agent: the folder of its code and its pins, relative to this file."""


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

    model: Models | None = None
    """Replaces the agent's model, and its backups, on this runtime. The SDK's own spelling works too."""
    model_params: dict[str, JsonValue] = {}
    """Fields of the provider's request, which are sent unchecked."""
    options: dict[str, JsonValue] | None = None
    """Arguments for the SDK's own agent class."""
    configure: str | None = None
    """`FILE:FUNCTION`, or a `FUNCTION` of tools.py, that changes those arguments, as to add middleware."""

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
    """The models, beside its own, that the agent may give a helper."""


_OF_REMOTES = ("url", "token_env", "timeout")
_OF_ALL = ("name", "description", "runtime", "output_schema")
_OF_FLOWS = ("name", "description", "steps", "output", "output_schema")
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
    """The same as its folder's name."""
    description: str = ""
    """What other agents are told about it."""
    runtime: str | None = None
    """The SDK that runs it; `python` for an existing function; or `a2a` for a remote agent."""
    steps: list[FlowStep] = []
    """Makes it a flow: what it runs, in order. It has no model."""
    entrypoint: Reference | None = None
    """Makes it an existing agent: `MODULE:NAME` or `FILE:NAME` of an SDK's object, or of a class or function that makes
    one. It is looked for in `requires.project`, and then beside this file.
    """
    input: JsonValue = None
    """For an existing agent: what it is given, in which `${prompt}` is the user's latest message. By default it gets
    the conversation.
    """
    output: Name | None = None
    """For an existing agent: the key of its state that is the answer; `a.b` is a key within one. By default the answer
    is its last message. For a flow: an expression, in place of its last result. A value that is no text is given as
    JSON.
    """
    context: Reference | None = None
    """For an existing agent: `MODULE:NAME` of a class or function that makes the SDK's context object. If it takes an
    argument, that is the run's `Context`.
    """
    repeatable: bool = False
    """For an existing agent: its code outside tools is safe to run again."""
    model: Models | None = None
    """`provider/name` or an alias, in place of `default_model` or of an existing agent's own model. In a list, each is
    the backup of the one before.
    """
    model_params: dict[str, Any] = {}
    """Any of `temperature`, `max_tokens`, `top_p`, `top_k`, `stop`, `presence_penalty`, `frequency_penalty` and `seed`.
    """
    allow_truncated: bool = False
    """Take a reply that `max_tokens` has cut as the answer. Otherwise the agent fails."""
    tools: list[str] = []
    """The functions of tools.py that the model is offered, in this order."""
    mcp: Annotated[list[McpServer], BeforeValidator(listed_servers)] = []
    """MCP servers. They may also be given by name, as in a server's README."""
    skills: list[Name] = []
    """Agent Skills folders that it can load."""
    builtins: list[Literal["ask_user", "plan", "spawn", "workspace", "execute"]] = []
    """Tools that CommonADK provides."""
    spawn: SpawnSettings | None = None
    """Settings of the `spawn` builtin."""
    compaction: Compaction | None = None
    """As in config.yaml, for this agent alone."""
    approval: list[Approval] = []
    """Its tools and edges, such as `delegate_to_legal`, that wait for a person before they run."""
    unattended: list[Literal["execute"]] = []
    """Lets `execute` run without approval."""
    sandbox: SandboxSetting = True
    """What `execute` may reach beside its workspace. With `false`, a command has all your rights."""
    idempotent: list[Name] = []
    """Its tools that may run again if a crash or a timeout cuts them short."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema for its answer, or the name of a JSON or YAML file beside this one."""
    requires: Requires = Requires()
    """What it needs of its environment."""
    targets: dict[str, Annotated[dict[str, Any], BeforeValidator(lambda v: {} if v is None else v)]] = {}
    """Settings for one runtime alone, by that runtime's name."""
    url: RemoteUrl | None = None
    """For a remote agent: the address of the agent, of its card or of its endpoint."""
    token_env: Variable | None = None
    """For a remote agent: the variable with its bearer token, which goes only to the scheme, host and port of `url`."""
    timeout: Annotated[Number, Field(gt=0)] | None = None
    """For a remote agent: seconds for each exchange. It is `limits.tool_timeout` by default."""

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
    def has_worker(self) -> bool:
        return not (self.is_remote or self.steps)

    @property
    def needs_approval(self) -> dict[str, list[str]]:
        """The tools that may wait for a person, each with its conditions. One that has none always waits."""
        return {tool: conditions_of(rules) for tool, rules in self.approval_rules.items()}

    @property
    def approval_rules(self) -> dict[str, list[ApprovalRule]]:
        """By tool."""
        rules: dict[str, list[ApprovalRule]] = {}
        for rule in rules_of(self.approval):
            rules.setdefault(rule.tool, []).append(rule)
        if "execute" in self.builtins and "execute" not in self.unattended:
            rules.setdefault("execute", [ApprovalRule(tool="execute")])
        return rules

    def misplaced(self) -> Iterator[tuple[str, str]]:
        """Keys that would do nothing for an agent of this kind, each with what to say of it."""
        fields = type(self).model_fields
        given = [key for key, field in fields.items() if getattr(self, key) and getattr(self, key) != field.default]
        if self.steps:
            for key in (key for key in given if key not in _OF_FLOWS):
                yield key, f"a flow takes no `{key}`; give that to the agents that are its steps"
            return
        if self.is_remote and not self.url:
            yield "runtime", "a remote agent needs a `url:`"
        if self.entrypoint and not self.runtime:
            yield "entrypoint", "an existing agent needs `runtime:`, which is its SDK, or `python` for a function"
        if not self.entrypoint and (self.runtime == PYTHON.name or self.requires.project):
            key, what = ("requires", "requires.project") if self.requires.project else ("runtime", "runtime: python")
            yield key, f"`{what}` is for an existing agent, which has `entrypoint:`"
        if self.spawn and "spawn" not in self.builtins:
            yield "spawn", "`spawn:` does nothing unless `builtins:` lists `spawn`"
        if self.sandbox is not True and "execute" not in self.builtins:
            yield "sandbox", "`sandbox:` is for the builtin `execute`, which `builtins:` does not list"
        for name, count in Counter(server.name for server in self.mcp).items():
            if count > 1:
                yield "mcp", f"two MCP servers are named `{name}`"
        if "execute" in self.unattended and "execute" in self.needs_approval:
            yield "unattended", "`execute` is under `approval:` too; keep one"
        for key in given:
            if not self.is_remote and key in _OF_REMOTES:
                yield key, f"`{key}` is for a remote agent, which has `runtime: {REMOTE.name}`"
            elif self.is_remote and key not in _OF_REMOTES + _OF_ALL:
                yield key, f"a remote agent takes no `{key}`; its own server decides that"
            elif not self.entrypoint and key in _OF_EXISTING:
                yield key, f"`{key}` is for an existing agent, which has `entrypoint:`"
            elif self.entrypoint and key in _OF_DECLARED:
                yield key, f"an existing agent takes no `{key}`; its own code decides that"

    def target(self, runtime: str) -> Target:
        return Target.model_validate(self.targets.get(runtime, {}))

"""What the messages about a turn are made of."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from commonadk_protocol.context import Context
from commonadk_protocol.files import File

Provider = Literal["openai", "anthropic", "gemini", "compatible", "litellm", "azure", "bedrock", "vertex"]
Need = Literal["context", "state", "files"]
"""What a function takes beside its arguments."""
Format = Literal["openai-chat", "openai-responses", "anthropic", "gemini", "gemini-chat", "bedrock"]


class Data(BaseModel):
    model_config = ConfigDict(defer_build=True)  # each process uses only some of the models


class Model(Data):
    provider: Provider
    name: str
    format: Format = "openai-chat"
    base_url: str | None = None
    api_key_env: str | None = None
    """The key itself never travels: the worker reads it from its own environment."""
    headers: dict[str, str] = {}
    """The values as the user wrote them. The worker fills in each `${VARIABLE}`."""
    params: dict[str, Any] = {}
    retries: int = 0
    """How often the SDK's client retries. In a run, the coordinator does the retrying."""
    scripted: bool = False
    """Whether `base_url` is a scripted model's address. If so, the turn's other model calls are sent there too."""
    route: str = ""
    """A tag that the worker sets. The gateway recognises this model's requests by it."""

    @property
    def needs_a_tool(self) -> bool:
        """Anthropic and Bedrock have refused a history with tool calls when the request offers no tool."""
        return self.format in ("anthropic", "bedrock") or self.provider == "litellm"


class FunctionTool(Data):
    """A function of the agent's tools.py, which the worker describes and runs."""

    kind: Literal["function"] = "function"
    name: str
    function: str


class BrokeredTool(Data):
    """A tool that the coordinator runs, such as an edge."""

    kind: Literal["brokered"] = "brokered"
    name: str
    description: str
    parameters: dict[str, Any]


NO_TOOLS = BrokeredTool(
    name="no_tools",
    description="You have no tools. Do not call this.",
    parameters={"type": "object", "properties": {}},
)

Tool = Annotated[FunctionTool | BrokeredTool, Field(discriminator="kind")]


class InnerEdge(Data):
    """An edge that the SDK takes itself, or that an existing agent is given."""

    kind: Literal["delegate", "handoff"]
    to: str
    tool: BrokeredTool


class AgentDefinition(Data):
    agent: str
    description: str = ""
    instructions: str
    model: Model
    tools: list[Tool]
    options: str | None = None
    """The agent's `options`, as JSON for the SDK's agent. Also set if the agent has only a `configure`."""


class Graph(Data):
    """What an adapter builds as one object."""

    agents: list[AgentDefinition]
    """The root is first."""
    edges: dict[str, list[InnerEdge]] = {}
    """The edges, keyed by the name of their source agent."""
    tool_timeout: float
    max_model_calls: int = 2**31


class FileData(Data):
    name: str
    media_type: str
    data: bytes

    @classmethod
    def of(cls, files: Iterable[File]) -> list[Self]:
        return [cls(**file.fields) for file in files]

    @property
    def file(self) -> File:
        return File.restored(self.data, self.name, self.media_type)


class CallContext(Data):
    """A `Context` on its way. `values` and `state` are JSON."""

    user: str | None
    session: str | None
    run_id: str
    call_id: str
    values: str
    state: str | None = None
    """None for a function whose code cannot reach it."""

    def opened(self, files: Iterable[File]) -> Context:
        values, state = json.loads(self.values), json.loads(self.state or "{}")
        made = Context(**self.model_dump(exclude={"values", "state"}), values=values, state=state, files=[*files])
        if self.state is None:
            del made.state
        return made


class Usage(Data):
    prompt_tokens: NonNegativeInt
    completion_tokens: NonNegativeInt
    cached_tokens: NonNegativeInt = 0
    cache_write_tokens: NonNegativeInt = 0
    """`cached_tokens` and `cache_write_tokens` are both included in `prompt_tokens`."""


class RequestedCall(Data):
    call: NonNegativeInt
    name: str
    arguments: str
    own: bool = False
    """Whether the tool is the SDK's own, and not one of the tools that the turn was given."""
    cut: bool = False
    """Whether the reply ran out of tokens in the middle of this call."""
    called_as: str | None = None
    """The name that the model used, if the user's code offers the tool under another name."""


class Played(Data):
    """A model's reply that is replayed to the SDK, in place of a reply from the provider."""

    content_type: str
    body: bytes
    status: int = 200


class Failure(Data):
    error_type: str
    message: str
    status: int | None = None
    """The HTTP status, if the provider refused the request."""
    mid_reply: bool = False
    retry_after: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """The seconds that the provider asked to wait before a retry."""
    files: list[str] = []
    """The links of the files that the gateway had put into the request."""


class Attempt(Data):
    """One try at a piece of work that an SDK may begin anew, such as a task whose answer a guardrail rejects."""

    work: Annotated[str, Field(pattern=r"^[\w-]+$")]
    """An id of its own. On a replay it may be another, if the work's first step is then one that was recorded."""
    number: NonNegativeInt
    """From 0."""
    follows_errors: bool
    """Whether the SDK tries again after an error. Otherwise it does after a `Verdict`."""


class Position(Data):
    """Where in an existing agent something happens."""

    part: str | None = None
    """The name of an inner agent, such as a graph's node."""
    scope: str = ""
    """The SDK's name for a unit of work, such as a LangGraph task. A saved state may mark it as done."""
    within: NonNegativeInt | None = None
    """The number of the tool call that is running, if any."""
    attempts: list[Attempt] = []
    """Outermost first."""


class Verdict(Data):
    """What a guardrail has said of an answer."""

    accepts: bool
    text: str | None = None
    """The answer as it has left it, or its objection."""


class Fingerprint(Data):
    """Digests of a model call's request."""

    exact: str
    timeless: str
    """The digest of the request without the present date and time."""
    outline: str
    """The digest of only the request's tools, prompts and call ids."""


class TurnMessage(Data):
    turn: int

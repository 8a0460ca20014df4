"""What the messages about a turn are made of."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

Provider = Literal["openai", "anthropic", "gemini", "compatible", "litellm", "azure", "bedrock", "vertex"]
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
    """As written, so that the worker fills in each `${VARIABLE}`."""
    params: dict[str, Any] = {}
    retries: int = 0
    """For the SDK's client. In a run, the coordinator does the retrying."""
    scripted: bool = False
    """Whether `base_url` is of a scripted model, which then gets the turn's other model calls too."""
    route: str = ""
    """Set in the worker. The gateway knows this model's requests by it."""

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
    """For the SDK's agent, as JSON. It is set too if the agent has only a `configure`."""


class Graph(Data):
    """What an adapter builds as one object."""

    agents: list[AgentDefinition]
    """The root is first."""
    edges: dict[str, list[InnerEdge]] = {}
    """By their source."""
    tool_timeout: float
    max_model_calls: int = 2**31


class Usage(Data):
    prompt_tokens: NonNegativeInt
    completion_tokens: NonNegativeInt
    cached_tokens: NonNegativeInt = 0
    cache_write_tokens: NonNegativeInt = 0
    """These two are part of `prompt_tokens`."""


class RequestedCall(Data):
    call: NonNegativeInt
    name: str
    arguments: str
    own: bool = False
    """Of a tool that the SDK has, and that the turn was not given."""
    cut: bool = False
    """The reply ran out of tokens within it."""
    called_as: str | None = None
    """The model's name for the tool, where the user's code offers it under another."""


class Played(Data):
    """A reply that the SDK gets in place of a provider's."""

    content_type: str
    body: bytes


class Failure(Data):
    error_type: str
    message: str
    status: int | None = None
    """The HTTP status, if the provider refused the request."""
    mid_reply: bool = False
    retry_after: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """The seconds that the provider asked to be left alone for."""


class Position(Data):
    """Where in an existing agent something happens."""

    part: str | None = None
    """The name of an inner agent, such as a graph's node."""
    scope: str = ""
    """The SDK's name for a unit of work, which a saved state may put behind it."""
    within: NonNegativeInt | None = None
    """The call of the tool that is running."""


class Fingerprint(Data):
    """Digests of a model call's request."""

    exact: str
    timeless: str
    """Without the present date and time."""
    outline: str
    """Of its tools, its prompts and the ids of its calls."""


class TurnMessage(Data):
    turn: int

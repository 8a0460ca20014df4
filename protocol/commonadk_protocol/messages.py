"""The messages between a coordinator and a worker, by who sends them. docs/protocol.md says when each is sent."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter, ValidationError

from . import codec
from .conversation import Entry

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


class AgentSpec(Data):
    agent: str
    description: str = ""
    instructions: str
    model: Model
    tools: list[Tool]
    options: str | None = None
    """For the SDK's agent, as JSON. It is set too if the agent has only a `configure`."""


class Graph(Data):
    """What an adapter builds as one object."""

    agents: list[AgentSpec]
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


class Entrypoint(Data):
    model_config = ConfigDict(frozen=True)

    reference: str
    """`module:name`, as `context` is."""
    context: str | None = None
    home: str
    paths: tuple[str, ...]
    """Its working folder, and those that it imports from."""
    named: tuple[str, ...] = ()
    """The tools that the gate must be able to hold."""


class AgentCode(Data):
    model_config = ConfigDict(frozen=True)

    folder: str
    functions: tuple[str, ...]
    configure: str | None = None
    """`module:function`."""
    entrypoint: Entrypoint | None = None

    def moved(self, to: Callable[[str], str]) -> "AgentCode":
        """With each of its folders elsewhere."""
        own = self.entrypoint
        own = own and own.model_copy(update={"home": to(own.home), "paths": tuple(map(to, own.paths))})
        return self.model_copy(update={"folder": to(self.folder), "entrypoint": own})


# Either direction


class Heartbeat(Data):
    type: Literal["heartbeat"] = "heartbeat"
    stuck: bool = False


class Refused(Data):
    type: Literal["refused"] = "refused"
    reason: str


# Worker to coordinator


class Hello(Data):
    type: Literal["hello"] = "hello"
    pid: int


class Loaded(Data):
    type: Literal["loaded"] = "loaded"
    path: str
    mtime_ns: int
    size: int


class Wrote(Data):
    type: Literal["wrote"] = "wrote"
    path: str


class Ready(Data):
    type: Literal["ready"] = "ready"
    sdk_version: str | None
    broken: dict[str, str] = {}


class TurnMessage(Data):
    turn: int


class Delta(TurnMessage):
    type: Literal["delta"] = "delta"
    text: str
    step: NonNegativeInt | None = None


class OfModelCall(TurnMessage):
    agent: str
    model: str | None = None
    """The name in the request, where that is not the agent's model."""
    url: str | None = None
    """Where the request went, if no client of the agent's made it."""
    part: str | None = None
    step: int | None = None
    """An existing agent's inner one, and the `call` of the `continue` that began a recorded model call."""


class Continue(OfModelCall):
    type: Literal["continue"] = "continue"
    call: NonNegativeInt
    aside: bool = False
    """It is not the next step of the conversation, but the call of a tool or a guardrail."""
    at: Position | None = None
    request: Fingerprint | None = None


class Replied(OfModelCall):
    type: Literal["replied"] = "replied"
    text: str = ""
    calls: list[RequestedCall] = Field(default_factory=list)
    usage: Usage | None = None
    finish_reason: str | None = None
    """In the provider's own word."""
    has_calls: bool = False
    aside: bool = False
    duration_ms: float
    recorded: Played | None = None


class Unanswered(OfModelCall):
    type: Literal["unanswered"] = "unanswered"
    billable: bool
    failure: Failure | None = None


class Invoke(TurnMessage):
    type: Literal["invoke"] = "invoke"
    call: NonNegativeInt
    asked: RequestedCall | None = None
    """Unless `replied` has told of it."""
    harmless: bool = False
    guarded: bool = False
    """Its result counts only once `passed` has it."""
    at: Position | None = None
    id: str | None = None
    is_direct: bool = False
    pause: Literal["approval", "question"] | None = None
    """These four are of a recorded turn. With `pause`, its SDK asks for a person, and no tool is to run yet."""


class Acting(TurnMessage):
    """An existing agent's code is about to do what must not be done twice."""

    type: Literal["acting"] = "acting"
    call: NonNegativeInt
    at: Position
    what: str


class Saved(TurnMessage):
    type: Literal["saved"] = "saved"
    call: NonNegativeInt
    parts: dict[str, str]
    """Those of its state that are new."""
    done: list[str] = []
    paused: list[str] = []


class Replay(TurnMessage):
    """Asks for the reply that makes the turn's `unchecked` calls, in the form that the SDK's request expects."""

    type: Literal["replay"] = "replay"
    call: NonNegativeInt
    path: str
    model: str
    is_streamed: bool
    offered: list[str]
    aliases: dict[str, str] = {}
    """The tools of that request, and the names that it has for ours."""


class Passed(TurnMessage):
    """What a model was sent, where a guardrail has changed or just released it."""

    type: Literal["passed"] = "passed"
    prompt: str | None = None
    text: str | None = None
    results: list[tuple[NonNegativeInt, str | None]] = []
    """By call. None where it is unchanged."""


class Returned(TurnMessage):
    type: Literal["returned"] = "returned"
    call: NonNegativeInt
    result: str
    failed: bool = False
    timed_out: bool = False
    duration_ms: float
    value: str | None = None
    """An existing agent's result in its SDK's own form, as JSON."""
    paused: bool = False


class Ended(TurnMessage):
    type: Literal["ended"] = "ended"
    failure: Failure | None = None


class Ran(TurnMessage):
    """A call never came to the gate, since the SDK or its middleware gave the model this result."""

    type: Literal["ran"] = "ran"
    tool: str
    arguments: str
    result: str


class Warned(TurnMessage):
    type: Literal["warned"] = "warned"
    text: str


class Answered(TurnMessage):
    type: Literal["answered"] = "answered"
    text: str
    finish_reason: str | None = None
    """Of the reply that it was taken from."""
    state: dict[str, str] | None = None


# Coordinator to worker


class Assign(Data):
    type: Literal["assign"] = "assign"
    adapter: str
    plugin: str | None = None
    """The top-level module or package that holds the adapter, if it is not ours."""
    distribution: str | None
    root: str
    agents: dict[str, AgentCode]
    models: list[Model] = []


class Opening(TurnMessage):
    traceparent: str | None = None


class StartTurn(Opening, AgentSpec):
    type: Literal["start_turn"] = "start_turn"
    tool_timeout: float
    history: list[Entry]
    deltas: bool = False
    unchecked: NonNegativeInt = 0
    """How many calls follow the history, with results that its guardrails have yet to see. They are numbered from 0."""


class StartExisting(Opening):
    type: Literal["start_existing"] = "start_existing"
    agent: str
    run_id: str
    session: str | None = None
    conversation: str
    """Its id for the SDK: the session's, or else one that no other thread of any run has."""
    prompt: str
    input: str | None = None
    """As JSON."""
    output: str | None = None
    state: dict[str, str] = {}
    is_resumed: bool = False
    is_nested: bool = False
    """Whether another turn of this agent waits for this one, through delegations."""
    edges: list[InnerEdge] = []
    model: Model | None = None
    """In place of those that it asks for. A scripted one may have no name."""
    tool_timeout: float
    deltas: bool = False


class StartBuilt(Opening):
    """As `StartExisting`, for an object that the adapter builds."""

    type: Literal["start_built"] = "start_built"
    graph: Graph
    history: list[Entry]
    deltas: bool = False

    @property
    def agent(self) -> str:
        return self.graph.agents[0].agent

    @property
    def model(self) -> Model:
        return self.graph.agents[0].model

    @property
    def tool_timeout(self) -> float:
        return self.graph.tool_timeout


class StartCall(Opening):
    type: Literal["start_call"] = "start_call"
    agent: str
    function: str
    arguments: str
    tool_timeout: float
    model: Model | None = None
    """The agent's, for the model calls that the function makes."""


class Answer(TurnMessage):
    type: Literal["answer"] = "answer"
    call: NonNegativeInt
    result: str | None = None
    """Without one, the function may run."""
    failed: bool = False
    value: str | None = None
    held: bool = False
    """It may not run in this turn, which is to end before its next model call."""
    hands_off: bool = False


class Proceed(TurnMessage):
    type: Literal["proceed"] = "proceed"
    call: NonNegativeInt
    played: Played | None = None
    held: bool = False
    """The model call may not be made, and the turn is to end once the work beside it has."""


class StopTurn(TurnMessage):
    type: Literal["stop_turn"] = "stop_turn"


class Shutdown(Data):
    type: Literal["shutdown"] = "shutdown"


ModelReport = Continue | Replied | Unanswered
TurnReport = (
    ModelReport | Delta | Replay | Invoke | Acting | Saved | Returned | Passed | Ran | Warned | Answered | Ended
)
FromWorker = Hello | Loaded | Wrote | Ready | Heartbeat | Refused | TurnReport
Start = StartTurn | StartExisting | StartBuilt | StartCall
TurnOrder = Start | Answer | Proceed
ToWorker = Assign | TurnOrder | StopTurn | Shutdown | Refused


def encode(message: BaseModel) -> bytes:
    return codec.pack(message.__pydantic_serializer__.to_python(message))


def decoder(union: Any) -> Callable[[bytes], list[Any]]:
    @cache
    def adapter() -> TypeAdapter[Any]:
        return TypeAdapter(Annotated[union, Field(discriminator="type")])

    def decode(frame: bytes) -> list[Any]:
        try:
            return [*map(adapter().validator.validate_python, codec.unpack(frame))]
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"])) or "type"
            raise codec.ProtocolError(f"invalid message: {where:.100}: {first['msg']:.300}") from None

    return decode


decode_from_worker: Callable[[bytes], list[FromWorker]] = decoder(FromWorker)
decode_to_worker: Callable[[bytes], list[ToWorker]] = decoder(ToWorker)

"""What a coordinator says to begin, carry on or stop a turn."""

from typing import Literal

from pydantic import NonNegativeInt

from commonadk_protocol.conversation import Entry

from .parts import AgentDefinition, CallContext, FileData, Graph, InnerEdge, Model, Played, TurnMessage, Verdict


class Opening(TurnMessage):
    traceparent: str | None = None
    files: list[FileData] = []
    """The files that the conversation links to, oldest first."""
    needed: list[str] = []
    """The ids of those that the model must be shown. It is shown the others if it can take them."""
    hides_files: bool = False
    """Whether it is shown only the `needed` ones, since its provider has refused others."""
    keeps_requests: bool = False
    """Whether to report each model call with `sent` and `received`."""
    is_offline: bool = False
    """No request may reach a provider. `sent` is answered with the reply to play."""


class StartTurn(Opening, AgentDefinition):
    type: Literal["start_turn"] = "start_turn"
    tool_timeout: float
    earlier: bytes = b""
    """The entries that come before `history`, as `Earlier` packs them."""
    history: list[Entry]
    deltas: bool = False
    unchecked: NonNegativeInt = 0
    """How many tool calls follow the history whose results the agent's guardrails have not seen. Numbered from 0."""


class StartExisting(Opening):
    type: Literal["start_existing"] = "start_existing"
    agent: str
    context: CallContext
    conversation: str
    """The conversation's id for the SDK: the session's id, or else an id that no other thread of any run has."""
    prompt: str
    input: str | None = None
    """The agent's `input:`, filled in, as JSON."""
    output: str | None = None
    state: dict[str, str] = {}
    is_resumed: bool = False
    retries: dict[str, int] = {}
    """By the id of a work: how many of its attempts have ended in an error, and are left out of this replay."""
    is_nested: bool = False
    """Whether another turn of this agent waits for this one, through delegations."""
    edges: list[InnerEdge] = []
    model: Model | None = None
    """Replaces the models that the agent's code asks for. A scripted model may have no name."""
    tool_timeout: float
    deltas: bool = False


class StartBuilt(Opening):
    """Starts an island's turn. It is recorded as that of `StartExisting` is, but the adapter builds the agents."""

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
    """The agent's model, for the model calls that the function makes."""
    context: CallContext | None = None
    only_check: bool = False
    """Validate the arguments, and run nothing. The result is JSON with `arguments`, and a `schema` if they are still
    to be checked against one.
    """


class Answer(TurnMessage):
    """The reply to `Invoke`: the tool may run, already has a result, or is held."""

    type: Literal["answer"] = "answer"
    call: NonNegativeInt
    result: str | None = None
    """The call's result. None gives the worker permission to run the function."""
    failed: bool = False
    value: str | None = None
    notice: str | None = None
    """A text to add to what a model sees of `value`."""
    held: bool = False
    """The call may not run in this turn, and the turn must end before its next model call."""
    hands_off: bool = False
    files: list[FileData] = []
    """The files that `result` links to."""
    call_id: str = ""
    edited: str | None = None
    """For an existing agent's tool that may run: the arguments that a person has put in place of the model's."""
    is_stand_in: bool = False
    """Whether `value` is from another run, perhaps on another version of the SDK."""


class Proceed(TurnMessage):
    """The reply to `Continue`, `Sent`, `Replay`, `Acting`, `Saved` or `Judged`. Unless `held`, the worker goes on."""

    type: Literal["proceed"] = "proceed"
    call: NonNegativeInt
    played: Played | None = None
    renamed: dict[str, str] = {}
    """The real name of each tool that the `played` reply calls, keyed by its `called_as`."""
    verdict: Verdict | None = None
    held: bool = False
    """The model call is not permitted. The turn must end once the work that runs in parallel has finished."""


class StopTurn(TurnMessage):
    type: Literal["stop_turn"] = "stop_turn"


Start = StartTurn | StartExisting | StartBuilt | StartCall
TurnOrder = Start | Answer | Proceed

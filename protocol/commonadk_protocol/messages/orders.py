"""What a coordinator says to begin, carry on or stop a turn."""

from typing import Literal

from pydantic import NonNegativeInt

from commonadk_protocol.conversation import Entry

from .parts import AgentDefinition, Graph, InnerEdge, Model, Played, TurnMessage


class Opening(TurnMessage):
    traceparent: str | None = None


class StartTurn(Opening, AgentDefinition):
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
    renamed: dict[str, str] = {}
    """The tools that this reply calls, by their `called_as`."""
    held: bool = False
    """The model call may not be made, and the turn is to end once the work beside it has."""


class StopTurn(TurnMessage):
    type: Literal["stop_turn"] = "stop_turn"


Start = StartTurn | StartExisting | StartBuilt | StartCall
TurnOrder = Start | Answer | Proceed

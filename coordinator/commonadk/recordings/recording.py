"""All that came into a conversation, and all that it sent out. docs/reference/recordings.md has the format."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Discriminator, Field, NonNegativeInt, Tag

VERSION = 1

Json = dict[str, Any]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Step(_Part):
    agent: str
    overlaps: NonNegativeInt = 0
    """How many of the steps just before it ended while it was going. Steps are listed as they ended."""

    @property
    def member(self) -> str:
        """The agent, without the name of an inner one."""
        return self.agent.partition("/")[0]


class ModelStep(_Step):
    model: str
    format: str
    request: Json
    status: NonNegativeInt = 200
    reply: Any = None


class Decision(_Part):
    verb: Literal["approve", "deny", "answer"]
    text: str = ""
    """The answer, or the reason for a denial."""
    arguments: Json | None = None
    """Those that the person has put in place of the model's."""


class ToolStep(_Step):
    tool: str
    arguments: Json = Field(default_factory=dict)
    decision: Decision | None = None
    waits: bool = False
    result: str | None = None
    """None for a call that a replay makes again, such as an edge, and for one that did not run."""
    failed: bool = False
    unknown: bool = False
    filtered: bool = False
    """Whether `result` is what a guardrail left of the tool's own."""
    state: Json = Field(default_factory=dict)
    removed: list[str] = Field(default_factory=list)
    sdk: Any = None
    """For an existing agent's tool: its result or error in the SDK's own form, with that SDK's state."""

    @property
    def ran_with(self) -> Json:
        return self.decision.arguments if self.decision and self.decision.arguments is not None else self.arguments


class AnswerStep(_Step):
    """The turn of a remote agent, or of a plain function that calls no model."""

    asked: Any = None
    answer: str
    failed: bool = False
    """Whether `answer` is the cause of its failure."""
    is_json: bool = False
    is_question: bool = False
    has_acted: bool = False
    state: Json = Field(default_factory=dict)
    removed: list[str] = Field(default_factory=list)


def _kind_of(step: Any) -> str:
    keys = step if isinstance(step, dict) else vars(step) if isinstance(step, BaseModel) else {}
    return next((key for key in ("tool", "answer") if key in keys), "model")


Step = ModelStep | ToolStep | AnswerStep
_Tagged = Annotated[ModelStep, Tag("model")] | Annotated[ToolStep, Tag("tool")] | Annotated[AnswerStep, Tag("answer")]


class Turn(_Part):
    """One run."""

    prompt: str
    agent: str | None = None
    model: str | None = None
    target: str | None = None
    everywhere: bool = False
    scripted: bool = False
    addresses: dict[str, str] = Field(default_factory=dict)
    user: str | None = None
    context: Json | None = None
    state: Json | None = None
    output_schema: Json | None = None
    steps: list[Annotated[_Tagged, Discriminator(_kind_of)]] = Field(default_factory=list)
    resumed: NonNegativeInt = 0
    """How often it was resumed after a failure."""
    status: Literal["finished", "failed", "waiting"]
    answered_by: str | None = None
    answer: str | None = None
    error: str | None = None
    seconds: float = 0


class KeptFile(_Part):
    name: str
    media_type: str
    text: str | None = None
    base64: str = ""
    """For a file that is no text."""


class Verdict(_Part):
    """What the judge of `eval` has said."""

    criterion: str
    about: str
    """A digest of what it was shown."""
    passed: bool
    reason: str


class Recording(_Part):
    version: int
    recorded_at: AwareDatetime
    went_on_at: list[AwareDatetime] = Field(default_factory=list)
    """A moment of each later hour in which it did something."""
    session: str | None = None
    turns: Annotated[list[Turn], Field(min_length=1)]
    mcp_tools: dict[str, dict[str, Json]] = Field(default_factory=dict)
    """Their definitions, by agent and tool."""
    files: dict[str, KeptFile] = Field(default_factory=dict)
    """By the id in their links."""
    verdicts: list[Verdict] = Field(default_factory=list)

    @property
    def moments(self) -> list[datetime]:
        return [self.recorded_at, *self.went_on_at]


def local_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds)).astimezone()

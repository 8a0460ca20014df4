"""All that run logic knows of workers, and of others who do work for a run."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, Self

from commonadk.errors import FleetError
from commonadk.project.schemas.json_schema import Misfit, Schema
from commonadk_protocol import clients, replies
from commonadk_protocol import messages as m
from commonadk_protocol.files import File

from .crew.crew import Member, Remote
from .crew.tools import CrewTool


class WorkerLost(FleetError):
    """A worker's process has ended. Every turn that was on it gets the same instance."""


class CutOff(WorkerLost):
    """A worker's machine or the network has gone. No turn is blamed for that."""


Deliver = Callable[[m.TurnReport | Exception], None]
"""Takes what the worker says about a turn, or the error that ended the worker."""

Send = Callable[[m.TurnOrder], bool]
"""False if the turn is already over, so that the order went nowhere."""


class Line(NamedTuple):
    """The way to the worker that runs a turn."""

    send: Send
    worker: str
    """The worker's name in the log."""
    needs: Mapping[str, Mapping[str, list[m.Need]]] = MappingProxyType({})
    """As `ready` has them."""

    def needs_of(self, agent: str, function: str) -> list[m.Need]:
        return self.needs.get(agent, {}).get(function, [])


class Workers(Protocol):
    def open(self, agents: list[str], turn: int, deliver: Deliver, alone: bool) -> AbstractAsyncContextManager[Line]:
        """A turn on the worker of these agents or, with `alone`, on one that runs nothing else. Leaving stops it."""


class Caller(Protocol):
    """The program that asked for the run, which may hold tools and output types."""

    async def call(self, asked: replies.CallTool) -> clients.Result: ...

    def has_type(self, agent: str | None) -> bool:
        """Whether the caller has a type for this agent's output or, with None, for the run's."""

    async def check(self, agent: str | None, text: str) -> str | None:
        """What is wrong with this JSON, if anything."""

    async def offer(self, offered: replies.Offer) -> clients.StandIn | None:
        """What the caller gives in place of something that the run is about to do, if anything."""


class ToolFailed(Exception):
    """A tool has failed. The message goes to the model."""


class ToolTimedOut(ToolFailed):
    """The message's first line tells of the timeout, and the others have what the tool printed."""


class ServerLost(ToolFailed):
    """An MCP server, or the process that watched a command, went away while it had the call."""


class ToolResult(NamedTuple):
    text: str
    files: tuple[File, ...] = ()


class Toolbox(Protocol):
    """A run's tools that need files, processes or a network: the workspace, `execute`, skills and MCP."""

    async def describe(self, tool: CrewTool) -> m.BrokeredTool:
        """Ask an MCP server for a tool's definition. Raises ToolFailed."""

    async def call(self, member: Member, tool: CrewTool, arguments: dict[str, Any], seconds: float) -> ToolResult:
        """Raises ToolFailed or, when those seconds are up, ToolTimedOut."""


class Checker(Protocol):
    async def check(self, schema: Schema, text: str | None) -> list[Misfit]:
        """How this JSON does not fit. With no `text`, checks the schema itself. Raises Uncheckable."""


class RemoteFailed(Exception):
    """`is_over` says that no task of the remote agent's is left to cancel."""

    is_unknown = False
    """Whether the message may have been acted on, with no word of how that ended."""

    def __init__(self, cause: str, error_type: str = "RemoteFailed", is_over: bool = False) -> None:
        super().__init__(cause)
        self.error_type = error_type
        self.is_over = is_over

    def with_unknown_outcome(self) -> Self:
        self.is_unknown = True
        return self


class RemoteReply(NamedTuple):
    text: str
    is_question: bool = False
    files: tuple[File, ...] = ()


class Remotes(Protocol):
    """Agents that somebody else runs."""

    async def exchange(
        self,
        remote: Remote,
        text: str | None,
        files: list[File],
        answers: str,
        task: str | None,
        on_task: Callable[[str], None],
        trace: str | None,
    ) -> RemoteReply:
        """Send the text, if any, and follow the task until it has an answer or a question. Raises RemoteFailed.

        `answers` is the question that the user saw, if the text answers one.
        """

    async def cancel(self, remote: Remote, task: str) -> None:
        """Try to cancel the task, and give up after a short time."""

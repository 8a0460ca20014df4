"""The calls that the CLI runs itself: its built-in tools, subagents, and the tools of outside MCP servers.

No hook can give such a call a result. So one that has a result already is refused, and the result takes the place of
the refusal in each request and in the transcript.
"""

import asyncio
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from ....failures import BadOptions
from ....gateway.reply import Json, text_of
from ....sdks.claude.endpoint import AGENT_HEADER, CLASS_HEADER, tool_results
from ....sdks.claude.subagents import DELEGATE
from ...calls import Call, Results, ToolCall, current_call
from ...turn import Turn

_EDITS = {"Write", "Edit", "NotebookEdit"}
_ASK_A_MODEL = {"WebFetch", "WebSearch"}
_RESULTS = Results(
    instead=lambda text: {"content": text, "is_error": True},
    content=lambda block: text_of(block["content"]),
    has_failed=lambda block: bool(block["is_error"]),
    is_pause=lambda block: block is None,
)

_position: ContextVar[tuple[str | None, str]] = ContextVar("position", default=(None, ""))


class _Subagent(NamedTuple):
    name: str
    started_by: Call | None


def position() -> tuple[str | None, str]:
    return _position.get()


def bare_name(name: str) -> str:
    return name.split("__", 2)[-1] if name.startswith("mcp__") else name


class Gate:
    def __init__(self, turn: Turn, main_agent: str | None) -> None:
        self.open: dict[str, Call] = {}
        self.recorded: dict[str, Json] = {}
        """The results that the CLI has not made itself."""
        self.callers: dict[str | None, str | None] = {}
        """The id of the subagent that has made each call."""
        self.folders: dict[str, str] = {}
        """Where each call of Bash has left the shell."""
        self._closing = asyncio.Lock()
        self._turn, self._main_agent = turn, main_agent
        self._subagents: dict[str | None, _Subagent] = {}
        self._state = dict(turn.state or {})
        self._earlier_edits = {call_id: asked for call_id, *asked in self._state.get("edits", ())}

    @property
    def is_answering(self) -> bool:
        """Whether the present request is of the main conversation."""
        return not (current_call.get() or position()[1])

    def act_as(self, agent_id: str | None) -> None:
        """For the rest of this task."""
        name, started_by = self._subagents.get(agent_id, (self._main_agent, None))
        _position.set((name, ""))
        current_call.set(started_by)

    def asked(self, name: str, call_id: str | None, arguments: Json) -> ToolCall:
        """An MCP tool goes by its bare name, unless `approval:` or `idempotent:` has its full one."""
        named, bare = self._turn.app.entry.named, bare_name(name)
        if name != bare and name in named and bare in named:
            raise BadOptions(f"`approval:` and `idempotent:` have both `{name}` and `{bare}`; use one form")
        return ToolCall(name if name in named else bare, call_id, arguments, runs_agent=name == DELEGATE)

    async def enter(self, name: str, call_id: str, arguments: Json) -> bool:
        """Whether the CLI may run it."""
        if name in _EDITS and not self._earlier_edits.pop(call_id, None):
            self._state["edits"] = [*self._state.get("edits", ()), [call_id, name, arguments]]
            await self._turn.save(self._state, done=[])
        call = await self._turn.enter(self.asked(name, call_id, arguments), _RESULTS)
        if call.may_run:
            self.open[call_id] = call
        else:
            self.recorded[call_id] = call.recorded()
        return call.may_run

    def take_back(self, call_id: str) -> None:
        """It has not run."""
        self.open.pop(call_id).returned(None)

    async def close(self, call_id: str, content: Any, failed: bool) -> None:
        """With its result, as the model gets it."""
        async with self._closing:
            if call_id in self._earlier_edits:  # the CLI refuses an edit that has been made before it asks any hook
                name, arguments = self._earlier_edits[call_id]
                await self.enter(name, call_id, arguments)
            if call := self.open.pop(call_id, None):
                call.returned({"content": content or "", "is_error": failed, "cwd": self.folders.get(call_id)})

    def act_within(self, call_id: str | None) -> None:
        """As the subagent that this call has started, if any."""
        started = (
            key for key, each in self._subagents.items() if each.started_by and each.started_by.asked.id == call_id
        )
        self.act_as(next(started, None))

    async def before_request(self, messages: list[Json], headers: Mapping[str, str]) -> None:
        if (agent_id := headers.get(AGENT_HEADER)) and agent_id not in self._subagents:
            self._subagents[agent_id] = self._subagent_of(messages)
        self.act_as(agent_id)
        for block in tool_results(messages):  # a request may overtake the CLI's own report of them
            await self.close(block["tool_use_id"], block.get("content"), bool(block.get("is_error")))
        if headers.get(CLASS_HEADER) not in (None, "main", "subagent"):
            _position.set((position()[0], "aside"))
            asking = (call for call in reversed(self.open.values()) if call.asked.name in _ASK_A_MODEL)
            current_call.set(next(asking, current_call.get()))

    def put_back(self, messages: list[Json]) -> bool:
        """Whether any result has taken the place of a refusal."""
        blocks = [block for block in tool_results(messages) if block["tool_use_id"] in self.recorded]
        for block in blocks:
            block.update({key: self.recorded[block["tool_use_id"]][key] for key in ("content", "is_error")})
        return bool(blocks)

    def _subagent_of(self, messages: list[Json]) -> _Subagent:
        """Nothing but its task shows which call has started it."""
        taken, task = [each.started_by for each in self._subagents.values()], text_of(messages[0]["content"])
        free = [call for call in self.open.values() if call.asked.runs_agent and call not in taken]
        fitting = [call for call in free if call.asked.arguments.get("prompt", "") in task] or free
        call = max(fitting, key=lambda call: len(call.asked.arguments.get("prompt", "")), default=None)
        return _Subagent(call.asked.arguments.get("subagent_type") or "general-purpose" if call else "subagent", call)

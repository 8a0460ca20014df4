"""Gates the calls that the CLI runs itself: its built-in tools, subagents, and the tools of outside MCP servers.

No hook can give such a call a result. So a call that already has a result is refused, and that result replaces the
refusal in each request and in the transcript.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from commonadk_workers.existing.calls import Call, Results, ToolCall, current_call
from commonadk_workers.existing.turn import Turn
from commonadk_workers.failures import BadOptions
from commonadk_workers.gateway.reply import Json, text_of
from commonadk_workers.sdks.claude.endpoint import AGENT_HEADER, CLASS_HEADER, tool_results
from commonadk_workers.sdks.claude.subagents import DELEGATE
from commonadk_workers.tools.gate import CHANGED

from .edits import EDITS

_ASK_A_MODEL = {"WebFetch", "WebSearch"}
_RESULTS = Results(
    instead=lambda text: {"content": text, "is_error": True},
    content=lambda block: text_of(block["content"]),
    has_failed=lambda block: bool(block["is_error"]),
    noted=lambda block, note: block | {"content": content_with(block["content"], note)},
    canned=lambda text: {"content": text, "is_error": False},
    is_pause=lambda block: block is None,
)

_position: ContextVar[tuple[str | None, str]] = ContextVar("position", default=(None, ""))


class _Subagent(NamedTuple):
    name: str
    started_by: Call | None


def position() -> tuple[str | None, str]:
    return _position.get()


def content_with(content: str | list[Json], note: str) -> str | list[Json]:
    if isinstance(content, str):
        return content + note
    if content and content[-1].get("type") == "text":
        return [*content[:-1], content[-1] | {"text": content[-1]["text"] + note}]
    return [*content, {"type": "text", "text": note}]


def bare_name(name: str) -> str:
    return name.split("__", 2)[-1] if name.startswith("mcp__") else name


class Gate:
    def __init__(self, turn: Turn, main_agent: str | None) -> None:
        self.open: dict[str, Call] = {}
        self.recorded: dict[str, Json] = {}
        """The results that the CLI did not make itself, by call id."""
        self.callers: dict[str | None, str | None] = {}
        """The id of the subagent that has made each call."""
        self.folders: dict[str, str] = {}
        """The shell's working folder after each call of Bash, by call id."""
        self.edited: dict[str, Json] = {}
        """The arguments that a person has put in place of the model's, by call id."""
        self.has_unseen_hooks = False
        self._turn, self._main_agent = turn, main_agent
        self._subagents: dict[str | None, _Subagent] = {}
        self._state = dict(turn.state or {})
        self.earlier_edits: dict[str, Json] = dict(self._state.get("edits", ()))
        """The arguments of the edits from before this replay that have not been repeated yet, by call id."""
        self._changed: dict[str, Json] = {}  # the arguments that `can_use_tool` has changed, by call id
        self._reads: dict[str, Json] = {}  # the edits for which the CLI was given a call of Read

    @property
    def is_answering(self) -> bool:
        """Whether the present request is of the main conversation."""
        return position() == (self._main_agent, "") and not current_call.get()

    def act_as(self, agent_id: str | None) -> None:
        """Attribute the rest of this asyncio task to that subagent, or to the main agent for None."""
        name, started_by = self._subagents.get(agent_id, (self._main_agent, None))
        _position.set((name, ""))
        current_call.set(started_by)

    def asked(self, name: str, call_id: str | None, arguments: Json) -> ToolCall:
        """An MCP tool goes by its bare name, unless `approval:` or `idempotent:` has its full one."""
        named, bare = self._turn.app.entry.named, bare_name(name)
        if name != bare and name in named and bare in named:
            raise BadOptions(f"`approval:` and `idempotent:` have both `{name}` and `{bare}`; use one form")
        return ToolCall(name if name in named else bare, call_id, arguments, name == DELEGATE, called_as=name)

    async def enter(self, name: str, call_id: str, arguments: Json, is_changed: bool = False) -> bool:
        """Take a call through the gate, and return whether the CLI may run it.

        A call whose arguments the agent's code has changed takes no edit, since the CLI may let either change win.
        """
        if name in EDITS and call_id not in dict(edits := self._state.get("edits", ())):
            self._state["edits"] = [*edits, [call_id, arguments]]
            await self._turn.save(self._state, done=[])
        asked = self.asked(name, call_id, self._changed.get(call_id, arguments))
        is_fixed = is_changed or call_id in self._changed or self.has_unseen_hooks
        call = await self._turn.enter(asked._replace(is_fixed=is_fixed), _RESULTS)
        result: Json = {"edited": call.edited} if call.may_run else call.recorded()
        if result.get("edited") is not None:
            self.edited[call_id] = result["edited"]
        if call.may_run:
            self.open[call_id] = call
        elif "changed" in result:
            self._changed[call_id] = result["changed"]
            return await self.enter(name, call_id, arguments)
        else:
            self.recorded[call_id] = result
        return call.may_run

    async def change(self, name: str, call_id: str, arguments: Json) -> bool:
        """Take an open call through the gate again with new arguments, and return whether the CLI may run it."""
        self._changed[call_id] = arguments
        call = self.open.pop(call_id)
        call.returned({"content": CHANGED, "is_error": False, "changed": arguments, "edited": call.edited})
        return await self.enter(name, call_id, arguments)

    async def is_made(self, edit: Json) -> bool:
        """Whether this edit in a reply already has a result in the journal."""
        if (arguments := self.earlier_edits.pop(edit["id"], None)) is None:
            return False
        if await self.enter(edit["name"], edit["id"], arguments):
            self.open.pop(edit["id"]).returned(None)  # the edit has not run, and a hook will bring it to the gate again
            return False
        self._reads[edit["id"]] = {"name": edit["name"], "input": edit["input"]}
        return True

    def close(self, call_id: str, content: Any, failed: bool) -> None:
        """Finish an open call with its result, as the model gets it."""
        if call := self.open.pop(call_id, None):
            result = {"content": content or "", "is_error": failed, "cwd": self.folders.get(call_id)}
            result = call.returned(result | {"edited": call.edited})
            if call.edited is not None:  # the CLI's own result lacks the note
                self.recorded[call_id] = result

    def before_request(self, messages: list[Json], headers: Mapping[str, str]) -> None:
        if (agent_id := headers.get(AGENT_HEADER)) and agent_id not in self._subagents:
            self._subagents[agent_id] = self._subagent_of(messages)
        self.act_as(agent_id)
        for block in tool_results(messages):  # a request may arrive before the CLI reports these results
            self.close(block["tool_use_id"], block.get("content"), bool(block.get("is_error")))
        if headers.get(CLASS_HEADER) not in (None, "main", "subagent"):
            _position.set((position()[0], "aside"))
            asking = (call for call in reversed(self.open.values()) if call.asked.name in _ASK_A_MODEL)
            current_call.set(next(asking, current_call.get()))

    def put_back(self, messages: list[Json]) -> bool:
        """Put recorded results in place of refusals, and edits in place of their Reads.

        Returns whether it found any.
        """
        blocks = [block for block in tool_results(messages) if block["tool_use_id"] in self.recorded]
        for block in blocks:
            block.update({key: self.recorded[block["tool_use_id"]][key] for key in ("content", "is_error")})
        for content in (message["content"] for message in messages if isinstance(message["content"], list)):
            for block in content:
                block.update(self._reads.get(block.get("id"), {}))
        return bool(blocks)

    def _subagent_of(self, messages: list[Json]) -> _Subagent:
        """Find the call that started a subagent. Only the text of the subagent's task shows which call that was."""
        taken, task = [each.started_by for each in self._subagents.values()], text_of(messages[0]["content"])
        free = [call for call in self.open.values() if call.asked.runs_agent and call not in taken]
        fitting = [call for call in free if call.arguments.get("prompt", "") in task] or free
        call = max(fitting, key=lambda call: len(call.arguments.get("prompt", "")), default=None)
        return _Subagent(call.arguments.get("subagent_type") or "general-purpose" if call else "subagent", call)

"""AutoGen: an agent or a team. Its state is what `save_state` gives, also of the agents that are its tools."""

import asyncio
import contextlib
import json
import re
import weakref
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from dataclasses import replace
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import wrapt
from autogen_agentchat import messages as said
from autogen_agentchat.agents import AssistantAgent, BaseChatAgent, UserProxyAgent
from autogen_agentchat.base import TaskResult
from autogen_agentchat.teams import BaseGroupChat
from autogen_core import CancellationToken, SingleThreadedAgentRuntime
from autogen_core import tools as core_tools
from autogen_core.models import FunctionExecutionResult
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from commonadk_workers.existing import bodies, conversations
from commonadk_workers.existing.acts import unwatched
from commonadk_workers.existing.calls import Edited, Results, ToolCall, current_call
from commonadk_workers.existing.conversations import Conversations, State
from commonadk_workers.existing.turn import Refused, Turn, running_turn

from . import stores
from .objects import accepts, is_plain, own_tools, participants, parts, reachable, runs_agent, workbenches
from .watching import with_watched_body

__all__ = ["HOUSEKEEPING", "MODEL_CLIENTS", "accepts", "install_gate", "is_shareable", "position", "run", "tools"]

IMPORTED_LATE = ("autogen_ext.models.openai", "openai.resources.chat")
# AutoGen's OpenAI client sends from a task of its own, whose stack has only the event loop below it.
MODEL_CLIENTS = ("autogen_ext.models", "asyncio.events")
HOUSEKEEPING = ("mcp.client", "mcp.os")

_RESULTS = Results(
    instead=lambda text: {"content": text, "is_error": True},
    content=itemgetter("content"),
    has_failed=itemgetter("is_error"),
    noted=lambda kept, note: kept | {"content": kept["content"] + note},
    renewed=lambda recorded, fresh: recorded | fresh,
    canned=lambda text: {"content": text, "is_error": False},
)

# The MCP workbenches that each turn has made.
_mcp_benches: weakref.WeakKeyDictionary[Turn, weakref.WeakSet[Any]] = weakref.WeakKeyDictionary()
_chat: ContextVar["_Chat | None"] = ContextVar("chat", default=None)
_speaker: ContextVar[Any] = ContextVar("speaker", default=None)


def is_shareable(agent: Any) -> bool:
    return False


def position() -> tuple[str | None, str]:
    return getattr(_speaker.get(), "name", None), ""


def install_gate() -> None:
    stores.install()
    for kind in BaseChatAgent, BaseGroupChat:
        wrapt.wrap_function_wrapper(kind, "__init__", _made)
    wrapt.wrap_function_wrapper(BaseGroupChat, "run_stream", _speak)
    wrapt.wrap_function_wrapper(UserProxyAgent, "_get_input", _get_input)  # `input_func` is not shown the last message
    wrapt.register_post_import_hook(_watch_mcp, "autogen_ext.tools.mcp")
    # AutoGen has no hook for tool calls, and each kind of workbench has its own methods. All calls pass through here.
    wrapt.wrap_function_wrapper(AssistantAgent, "_execute_tool_call", _execute)


async def tools(root: Any) -> dict[str, bool]:
    found: dict[str, bool] = {}
    for agent in reachable(root, parts):
        if isinstance(agent, AssistantAgent):  # nothing public lists its tools
            found |= {tool["name"]: True for bench in workbenches(agent) for tool in await bench.list_tools()}
            found |= {tool.name: True for tool in agent._tools} | {tool.name: False for tool in agent._handoff_tools}
    return found


async def run(turn: Turn, root: Any) -> Any:
    _chat.set(chat := _Chat(turn, root))  # a team starts its runtime in each run, whose tasks inherit this
    turn.is_guarded = not all(map(is_plain, filter(accepts, chat.everyone)))
    shown = [each for each in chat.members if is_plain(each) and getattr(each, "_model_client_stream", False)]
    turn.shows = lambda _: _speaker.get() in shown
    async with chat.open(chat.everyone) as stack:
        for agent in chat.members:
            if turn.edges and isinstance(agent, AssistantAgent):  # nothing public adds a tool
                stack.callback(setattr, agent, "_workbench", agent._workbench)
                agent._workbench = [*workbenches(agent), chat.edges]
        for bench in _mcp_benches.pop(turn, ()):
            if not bench._actor:  # nothing public says whether its maker has started it
                stack.push_async_callback(_stop_mcp, bench)
        stack.push_async_callback(chat.stop)
        await chat.talk()
        if not turn.has_handed_off:
            turn.keep({"objects": await chat.changes(), "handoff": chat.handoff})
    return turn.pick(chat.answers) if turn.start.output else chat.answer


class _Chat(Conversations):
    """One turn's run of an agent or a team, with its answers and its handoffs to a person."""

    def __init__(self, turn: Turn, root: Any) -> None:
        state = turn.state or {}
        super().__init__(state.get("objects", {}))
        self.turn, self.root = turn, root
        self.members, self.everyone = reachable(root, participants), reachable(root, parts)
        self.edges = core_tools.StaticWorkbench([_Edge(edge.tool) for edge in turn.edges]) if turn.edges else None
        self.handoff: dict[str, str] | None = state.get("handoff")
        """A handoff to a person who has yet to answer."""
        self.answers: dict[str, Any] = state.get("answers", {})
        """The last real message of each agent, ordered from oldest to newest."""
        self.heard = ""
        """The message that a `UserProxyAgent` is to answer."""
        self.has_declined = False
        self.version = 0
        """Counts the calls of tools."""
        self.tasks: list[asyncio.Task[Any]] = []
        self._token = _Token()
        self._run: asyncio.Task[Any] | None = None
        # Nothing public gives a team's termination condition, the parts of a condition, or the text that it waits for.
        words = {"TERMINATE"}  # which the default system message asks for
        for team in self.members:
            conditions = reachable(
                getattr(team, "_termination_condition", None), lambda c: getattr(c, "_conditions", ())
            )
            words |= {each._termination_text for each in conditions if hasattr(each, "_termination_text")}
        word = rf"\**({'|'.join(map(re.escape, words))})[*.!]*"
        self._ending = re.compile(rf"^\s*{word}(?!\w)|(?<!\w){word}\s*$")

    @property
    def answer(self) -> Any:
        return next(reversed(self.answers.values()), "")

    async def talk(self) -> None:
        turn = self.turn
        given = turn.prompt if turn.input is None else turn.input
        text = None if turn.is_resumed else given if isinstance(given, str) else json.dumps(given)
        while True:
            if text is None:
                assert self.handoff
                try:
                    text = await turn.question(self.handoff["question"])
                except Refused:
                    return
            task = text
            if handoff := self.handoff:
                task = said.HandoffMessage(source=handoff["to"], target=handoff["from"], content=text)
            # A cancelled team waits for its agents. So it runs in a task of its own, and `stop` ends the agents.
            self._run, self.handoff, text = asyncio.create_task(self._listen(task)), None, None
            await asyncio.shield(self._run)
            if not self.handoff or turn.has_handed_off or self.has_declined:
                return
            await turn.save({"objects": await self.changes(), "handoff": self.handoff, "answers": self.answers})

    async def stop(self) -> None:
        self._token.cancel()
        for task in self.tasks:
            task.get_loop().call_soon_threadsafe(task.cancel)
        if self._run:
            await asyncio.gather(self._run, return_exceptions=True)

    async def _listen(self, task: Any) -> None:
        names = {each.name for each in self.members}
        agents = names - {each.name for each in self.members if isinstance(each, UserProxyAgent)}
        latest = ""
        try:
            async for message in self.root.run_stream(task=task, cancellation_token=self._token):
                if isinstance(message, TaskResult | said.StopMessage) or message.source not in agents:
                    continue
                if isinstance(message, said.HandoffMessage):
                    thought = "".join(each.content for each in message.context if isinstance(each.content, str))
                    asked = {
                        "from": message.source,
                        "to": message.target,
                        "question": thought or latest or message.content,
                    }
                    self.handoff = None if message.target in names else asked
                    if self.handoff and (thought or not self.answers):
                        self._take_answer(message.source, asked["question"])
                elif isinstance(message, said.BaseChatMessage):
                    self.handoff, latest = None, message.to_text()
                    if isinstance(content := getattr(message, "content", None), BaseModel):
                        self._take_answer(message.source, content.model_dump(mode="json"))
                    elif not self._ending.search(latest):
                        self._take_answer(message.source, latest)
                    elif (rest := self._ending.sub("", latest).strip()) or not self.answers:
                        self._take_answer(message.source, rest or latest)
        except Exception:
            if not self.has_declined:
                raise

    def _take_answer(self, source: str, answer: Any) -> None:
        self.answers.pop(source, None)
        self.answers[source] = answer

    def in_order(self, holders: list[Any]) -> list[Any]:
        """Write teams before agents. A team's state includes its agents' states, and the agents' own must win."""
        return sorted(holders, key=lambda each: isinstance(each, BaseChatAgent))

    def may_change_unseen(self, holder: Any) -> bool:
        return stores.is_store(holder)

    async def read(self, holder: Any) -> State:
        if stores.is_store(holder):
            return await stores.read(holder)
        return dict(to_jsonable_python(await holder.save_state()))

    async def write(self, holder: Any, state: State) -> None:
        if stores.is_store(holder):
            return await stores.write(holder, state)
        # A run that was cut short leaves its error and its active speakers behind, which `reset` does not clear.
        if isinstance(holder, BaseGroupChat) and holder._embedded_runtime:
            holder._runtime = SingleThreadedAgentRuntime(ignore_unhandled_exceptions=False)
            holder._initialized = holder._is_running = False
            holder._output_message_queue = asyncio.Queue()
            if holder._termination_condition:
                await holder._termination_condition.reset()
        await holder.load_state(state)
        return None

    @contextlib.contextmanager
    def cancelling(self) -> Iterator[None]:
        """Have `stop` cancel the current task. AutoGen starts tasks that its cancellation token does not reach."""
        task = asyncio.current_task()
        assert task
        self.tasks.append(task)
        try:
            yield
        finally:
            self.tasks.remove(task)


class _Token(CancellationToken):
    def link_future(self, future: Any) -> Any:
        """Link only real futures. The MCP workbench links a coroutine, on which `cancel` would fail halfway."""
        return super().link_future(future) if asyncio.isfuture(future) else future


class _Edge:
    """Declares an edge as a tool. `_execute` handles its calls."""

    def __init__(self, tool: Any) -> None:
        self.name = tool.name
        self.schema = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _made(init: Any, made: Any, args: Any, kwargs: Any) -> None:
    init(*args, **kwargs)
    conversations.note(made)
    if isinstance(made, BaseChatAgent):
        conversations.wrap_once(type(made), "on_messages_stream", _speak)


def _watch_mcp(mcp: Any) -> None:
    def made(init: Any, bench: Any, args: Any, kwargs: Any) -> None:
        init(*args, **kwargs)
        if turn := running_turn():
            _mcp_benches.setdefault(turn, weakref.WeakSet()).add(bench)

    if hasattr(mcp, "McpWorkbench"):
        wrapt.wrap_function_wrapper(mcp.McpWorkbench, "__init__", made)
        wrapt.wrap_function_wrapper(mcp.McpWorkbench, "call_tool", conversations.calling_mcp)


async def _stop_mcp(bench: Any) -> None:
    """Stop a workbench's MCP server, or a factory would leave one running for each turn.

    The workbench starts the server when it is first used, and nothing else stops it.
    """
    if bench._actor:
        with unwatched():
            await bench.stop()


def _speak(stream: Any, holder: Any, args: Any, kwargs: Any) -> Any:
    async def events(chat: _Chat) -> AsyncIterator[Any]:
        is_team = isinstance(holder, BaseGroupChat)
        if isinstance(holder, UserProxyAgent) and (heard := args[0] if args else kwargs["messages"]):
            chat.heard = heard[-1].to_text()
        async with chat.running(holder), contextlib.aclosing(stream(*args, **kwargs)) as source:
            while True:
                token = _speaker.set(None if is_team else holder)  # between events the context is the caller's
                try:
                    with contextlib.nullcontext() if is_team else chat.cancelling():
                        event = await anext(source, None)
                finally:
                    _speaker.reset(token)
                if event is None:
                    return
                yield event

    return events(chat) if (chat := _chat.get()) else stream(*args, **kwargs)


async def _get_input(get_input: Any, proxy: Any, args: Any, kwargs: Any) -> Any:
    is_terminal = proxy.input_func is input or getattr(proxy.input_func, "__name__", "") == "cancellable_input"
    if not (is_terminal and (chat := _chat.get())):
        return await get_input(*args, **kwargs)
    try:
        return await chat.turn.question(chat.heard)
    except Refused:
        chat.has_declined = not current_call.get()  # the error is the only way to stop a team here
        raise


async def _execute(execute: Any, _: Any, args: Any, kwargs: Any) -> Any:
    asked = kwargs["tool_call"]
    if not (chat := _chat.get()) or any(tool.name == asked.name for tool in kwargs["handoff_tools"]):
        return await execute(*args, **kwargs)
    stream, events, has_run = kwargs.get("stream"), [], False

    async def put(event: Any) -> None:
        if not isinstance(event, said.ModelClientStreamingChunkEvent):
            events.append(event.dump())
        await stream.put(event)

    async def invoke(edited: Edited) -> dict[str, Any]:
        nonlocal has_run
        has_run = not bodies.is_replayed()
        given = kwargs if edited is None else kwargs | {"tool_call": replace(asked, arguments=json.dumps(edited))}
        _, result = await execute(*args, **given | ({"stream": SimpleNamespace(put=put)} if stream else {}))
        worded = {"content": result.content, "is_error": bool(result.is_error)}
        if not has_run:
            return worded
        chat.version += 1
        left = {"events": events, "version": chat.version, "objects": await chat.changes(within=current_call.get())}
        return worded | left

    kept: dict[str, Any]
    with chat.cancelling():
        agent = _speaker.get()
        if agent in chat.members and any(edge.tool.name == asked.name for edge in chat.turn.edges):
            kept = {"content": await chat.turn.take_edge(asked.name, asked.id, asked.arguments), "is_error": False}
        else:
            is_agent = any(tool.name == asked.name and runs_agent(tool) for tool in own_tools(agent))
            call = with_watched_body(ToolCall(asked.name, asked.id, asked.arguments, is_agent), kwargs.get("workbench"))
            kept = await chat.turn.call(call, invoke, _RESULTS)
    if not has_run:
        is_latest = kept.get("version", 0) > chat.version  # parallel calls are answered in any order
        chat.version = max(chat.version, kept.get("version", 0))
        await chat.restore(kept.get("objects", {}), is_latest)
        for event in kept.get("events", ()):  # a team's termination condition sees these
            with contextlib.suppress(ValueError):  # an event of a type that only its team knows
                await stream.put(said.MessageFactory().create(event))
    return asked, FunctionExecutionResult(
        content=kept["content"], call_id=asked.id, is_error=kept["is_error"], name=asked.name
    )

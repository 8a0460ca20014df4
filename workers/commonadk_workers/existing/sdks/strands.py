"""Strands Agents: an `Agent`, a `Swarm` or a `Graph`. Its state is a snapshot of each of its agents."""

import contextlib
import copy
import json
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

import strands
import wrapt
from strands import hooks
from strands.agent.state import AgentState
from strands.multiagent.base import MultiAgentBase
from strands.tools.decorator import DecoratedFunctionTool
from strands.tools.tools import PythonAgentTool

from commonadk_workers.existing import bodies, conversations, data
from commonadk_workers.existing.calls import Edited, Results, ToolCall, current_call
from commonadk_workers.existing.conversations import Conversations, State
from commonadk_workers.existing.turn import Turn

IMPORTED_LATE = ("strands.models.openai", "openai.resources.chat")
MODEL_CLIENTS = ("strands.models",)
HOUSEKEEPING = ("mcp.client", "mcp.os")

_UNNAMED = "Strands Agents"
_LOOPS_KEYS = ("agent", "model", "messages", "system_prompt", "tool_config")  # in `invocation_state`
_RESERVED = ("request_state", "tool", "tool_use")  # a module's tool gets `invocation_state` as keywords
_CHANGE_RESULTS = ("AfterToolCallEvent", "AfterToolsEvent", "BeforeModelCallEvent", "MessageAddedEvent")
_CHANGE_TEXT = ("AfterModelCallEvent", "AfterInvocationEvent", "AfterNodeCallEvent", "MessageAddedEvent")

_invocation: ContextVar["_Invocation | None"] = ContextVar("invocation", default=None)
_agent: ContextVar[Any] = ContextVar("agent", default=None)
_part: ContextVar[str | None] = ContextVar("part", default=None)
_is_answering = ContextVar("is_answering", default=False)  # False while the model summarises, say
_tool_use: ContextVar[Any] = ContextVar("tool_use", default=None)


def accepts(given: Any) -> bool:
    return isinstance(given, strands.Agent | MultiAgentBase)


def is_shareable(agent: Any) -> bool:
    return False


def position() -> tuple[str | None, str]:
    return _part.get(), ""


def install_gate() -> None:
    wrapt.wrap_function_wrapper(strands.Agent, "__init__", _made)
    wrapt.wrap_function_wrapper(MultiAgentBase, "__init__", _made)
    wrapt.wrap_function_wrapper(strands.Agent, "stream_async", _stream)
    wrapt.register_post_import_hook(_watch_mcp, "strands.tools.mcp")
    wrapt.wrap_function_wrapper(hooks.HookRegistry, "invoke_callbacks_async", _after_hooks)


async def tools(root: Any) -> dict[str, bool]:
    holders = [*_reachable(root, with_tools=True), *conversations.imported()]
    return {tool.tool_name: not _is_the_loops(tool) for holder in holders for tool in _tools(holder)}


async def run(turn: Turn, root: Any) -> Any:
    _invocation.set(invocation := _Invocation(turn, root))
    everyone = _reachable(root, with_tools=True)
    turn.is_guarded = any(_has_code(each, _CHANGE_RESULTS) for each in (*everyone, *conversations.imported()))
    is_shown = not any(_has_code(each, _CHANGE_TEXT) or _has_guarded_model(each) for each in invocation.members)
    turn.shows = lambda _: is_shown and _is_answering.get() and _agent.get() in invocation.members
    async with invocation.open(everyone) as stack:
        for agent in invocation.members:
            for edge in turn.edges if isinstance(agent, strands.Agent) else ():
                agent.tool_registry.register_tool(_Edge(invocation, edge.tool))
                stack.callback(agent.tool_registry.registry.pop, edge.tool.name, None)
                stack.callback(agent.tool_registry.dynamic_tools.pop, edge.tool.name, None)
        result = await invocation.run()
        if not turn.has_handed_off:
            turn.keep({"objects": await invocation.changes()})
        if not turn.start.output:
            return _answer(result)
        if isinstance(root, MultiAgentBase):
            return turn.pick({name: _answer(node.result) for name, node in result.results.items()})
        return turn.pick(root.state.get() | dict(getattr(result, "structured_output", None) or {}))


class _Invocation(Conversations):
    """One turn's run of an agent, a swarm or a graph, with its interrupts and snapshots."""

    def __init__(self, turn: Turn, root: Any) -> None:
        self._state = turn.state or {}
        super().__init__(self._state.get("objects", {}))
        self.turn, self.root, self.members = turn, root, _reachable(root)
        self.nodes = {id(node.executor): name for each in self.members for name, node in _nodes(each).items()}
        self.confirming: dict[str, list[Any]] = {}
        """The calls that an intervention wants confirmed, by its interrupt's id."""
        self.interrupts: dict[str, list[Any]] = self._state.get("interrupts", {})
        """The interrupts that tools have raised, by call id.

        Without a snapshot, a tool would rerun just to raise them.
        """
        self.version = 0
        """Counts the calls that have returned."""
        self._put_back: dict[tuple[str, int], int] = {}

    def is_latest(self, name: str, agent: Any, version: int) -> bool:
        """Whether `version` is the newest restored so far. Parallel calls are replayed in any order."""
        self._put_back[name, id(agent)] = latest = max(version, self._put_back.get((name, id(agent)), 0))
        return version == latest

    async def run(self) -> Any:
        turn, root = self.turn, self.root
        given = turn.prompt if turn.input is None else turn.input
        given = given if isinstance(given, str | list) else json.dumps(given)
        of_run = {name: value for name, value in turn.values.items() if not (_is_loops_key(name) or name in _RESERVED)}
        values = dict(turn.context or of_run) | data.load(self._state.get("values", {}))
        pauses = self._state.get("pauses")
        while True:
            if pauses:
                given = [await self._response(**pause) for pause in pauses]
            try:
                result = await root.invoke_async(given, invocation_state=values)
            finally:
                if memory := getattr(root, "memory_manager", None):  # only a sync invocation does this itself
                    await memory.flush()
            if not (pauses := [self._pause(each) for each in getattr(result, "interrupts", None) or ()]):
                return result
            if isinstance(root, strands.Agent) and hasattr(root, "take_snapshot"):
                self.version, self._put_back = 0, {}
                await turn.save({"objects": await self.changes(), "values": _values(values), "pauses": pauses})
            else:
                await turn.save(self._state | {"interrupts": self.interrupts}, done=())

    def _pause(self, interrupt: Any) -> dict[str, Any]:
        """Describe an interrupt. Only an intervention's is an approval.

        A user's hook may expect any text in response, so its interrupt is put to a person as a question.
        """
        # An agent that is a tool puts a prefix to the ids of its interrupts.
        call = next((call for key, call in self.confirming.items() if unquote(interrupt.id).endswith(key)), None)
        reason = interrupt.reason
        if not isinstance(reason, str):
            reason = interrupt.name + f": {json.dumps(reason, default=str)}" * (reason is not None)
        return {"key": interrupt.id, "question": reason, "call": call}

    async def _response(self, key: str, question: str, call: list[Any] | None) -> dict[str, Any]:
        if call:
            asked = ToolCall(*call)._replace(is_fixed=not (await tools(self.root)).get(call[0]))
            response = "yes" if (await self.turn.approval(asked)).is_approved else "no"
        else:
            response = await self.turn.question(question, key)
        return {"interruptResponse": {"interruptId": key, "response": response}}

    async def read(self, holder: Any) -> State:
        if isinstance(holder, MultiAgentBase):
            return {"shared": data.dump(holder.shared_context.context if hasattr(holder, "shared_context") else {})}
        if hasattr(holder, "take_snapshot"):
            now = holder.take_snapshot(preset="session", include=["system_prompt"]).data
        else:
            now = {"messages": holder.messages, "state": holder.state.get()}
        return {name: data.dump(value) for name, value in now.items()}

    async def write(self, holder: Any, state: State) -> None:
        now = data.load(state)
        if isinstance(holder, strands.Agent) and hasattr(holder, "take_snapshot"):
            snapshot = holder.take_snapshot(include=["state"])
            snapshot.data = now
            holder.load_snapshot(snapshot)
            return
        if hasattr(holder, "_interrupt_state"):  # nothing public ends a pause without an answer
            holder._interrupt_state.deactivate()
        if isinstance(holder, strands.Agent):
            holder.messages, holder.state = now["messages"], AgentState(now["state"])
        elif hasattr(holder, "shared_context"):
            holder.shared_context.context = now["shared"]


class _Edge(PythonAgentTool):
    def __init__(self, invocation: _Invocation, tool: Any) -> None:
        async def take(use: dict[str, Any], /, **_: Any) -> dict[str, Any]:
            text = await invocation.turn.take_edge(tool.name, use["toolUseId"], use["input"])
            return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": text}]}

        schema = {"json": copy.deepcopy(tool.parameters)}  # a copy, since Strands changes the schema in place
        super().__init__(tool.name, {"name": tool.name, "description": tool.description, "inputSchema": schema}, take)


def _made(init: Any, made: Any, args: Any, kwargs: Any) -> None:
    init(*args, **kwargs)
    conversations.note(made)


def _watch_mcp(mcp: Any) -> None:
    for method in "call_tool_sync", "call_tool_async":
        wrapt.wrap_function_wrapper(mcp.MCPClient, method, conversations.calling_mcp)


def _stream(stream: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    async def events(invocation: _Invocation) -> AsyncIterator[Any]:
        call = current_call.get()
        unnamed = call.asked.name if call else None
        part = invocation.nodes.get(id(agent)) or (unnamed if agent.name == _UNNAMED else agent.name)
        async with invocation.running(agent), contextlib.aclosing(stream(*args, **kwargs)) as source:
            while True:
                tokens = _agent.set(agent), _part.set(part)  # between events the context is the caller's
                try:
                    event = await anext(source, None)
                finally:
                    _agent.reset(tokens[0])
                    _part.reset(tokens[1])
                if event is None:
                    return
                yield event

    return events(invocation) if (invocation := _invocation.get()) else stream(*args, **kwargs)


async def _after_hooks(invoke: Any, _registry: Any, args: Any, kwargs: Any) -> Any:
    """Put the tools behind the gate after all of the user's hooks have run, since those may choose another tool."""
    if isinstance(event := args[0] if args else kwargs["event"], hooks.AfterModelCallEvent):
        _is_answering.set(False)
    _, interrupts = outcome = await invoke(*args, **kwargs)
    if isinstance(event, hooks.BeforeModelCallEvent):
        _is_answering.set(True)
    elif isinstance(event, hooks.BeforeToolCallEvent) and (invocation := _invocation.get()):
        for tool in filter(None, (event.selected_tool, *_tools(event.agent))):
            conversations.wrap_once(type(tool), "stream", _gate)
        # Nothing public lists an agent's interventions, which give their names to their interrupts.
        handlers = getattr(getattr(event.agent, "_intervention_registry", None), "handlers", ())
        for interrupt in interrupts:
            if any(handler.name == interrupt.name for handler in handlers):
                invocation.confirming[interrupt.id] = [event.tool_use[key] for key in ("name", "toolUseId", "input")]
    return outcome


def _gate(stream: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    invocation = _invocation.get()
    if not invocation or len(args) < 2 or args[0] is _tool_use.get() or _is_the_loops(tool):
        return stream(*args, **kwargs)  # a subclass passes its call on to its base
    if _can_watch(tool):
        tool = copy.copy(tool)
        tool._tool_func, stream = bodies.watched(tool._tool_func), tool.stream
    return _gated(invocation, tool, lambda use: stream(use, *args[1:], **kwargs), *args[:2])


def _can_watch(tool: Any) -> bool:
    """Whether `@tool` made it of a plain function. Nothing public gives such a tool another function."""
    is_decorated = type(tool) is DecoratedFunctionTool and "stream" not in vars(tool)
    return is_decorated and bodies.can_watch(getattr(tool, "_tool_func", None))


async def _gated(invocation: _Invocation, tool: Any, stream: Any, use: Any, values: Any) -> AsyncIterator[Any]:
    """Run or replay a tool's call. The state that the tool changes is journalled with its result."""
    from strands.interrupt import InterruptException
    from strands.types._events import ToolInterruptEvent, ToolResultEvent  # public only in later versions

    agent, events = _agent.get() or values.get("agent"), []
    is_direct = "event_loop_cycle_id" not in values  # as in `agent.tool.name()`

    try:
        for name, reason in invocation.interrupts.get(use["toolUseId"], ()):
            strands.ToolContext(use, agent, values).interrupt(name, reason)
    except InterruptException as unanswered:
        yield ToolInterruptEvent(use, [unanswered.interrupt])
        return

    def changeable() -> dict[str, Any]:
        return {"state": agent.state.get() if agent else {}, "values": _values(values)}

    async def events_of(given: dict[str, Any]) -> list[Any]:
        token = _tool_use.set(given)
        try:
            return [event async for event in stream(given)]
        finally:
            _tool_use.reset(token)

    async def invoke(edited: Edited) -> dict[str, Any]:
        if bodies.is_replayed():
            return _outcome((await events_of(use))[-1])
        if is_direct and edited is not None:  # a direct call's arguments are also its `invocation_state`
            for name in use["input"].keys() - edited.keys():
                values.pop(name, None)
            values.update(edited)
        before = changeable()
        events.extend(await events_of(use if edited is None else use | {"input": edited}))
        last: Any = events[-1] if events else {"status": "error", "content": []}
        if "tool_interrupt_event" in last:
            own = f"v1:tool_call:{use['toolUseId']}:"  # the prefix of this tool's interrupts, and not an inner agent's
            raised = [each for each in last["tool_interrupt_event"]["interrupts"] if each.id.startswith(own)]
            reasons = ([each.name, json.loads(json.dumps(each.reason, default=str))] for each in raised)
            invocation.interrupts.setdefault(use["toolUseId"], []).extend(reasons)
            return {}
        invocation.version += 1
        changed = {name: now for name, now in changeable().items() if now != before[name]}
        kept = {**_outcome(last), "version": invocation.version, **changed}
        return kept | {"objects": await invocation.changes(within=current_call.get())}

    results = Results(
        instead=lambda text: {"result": {"status": "error", "content": [{"text": text}]}},
        content=lambda kept: _text(kept["result"]),
        has_failed=lambda kept: kept["result"].get("status") == "error",
        noted=_noted,
        renewed=lambda recorded, fresh: {name: recorded[name] for name in recorded.keys() - {"error"}} | fresh,
        canned=lambda text: {"result": {"status": "success", "content": [{"text": text}]}},
        pauses=(InterruptException,),
        is_pause=lambda kept: not kept,
    )
    asked = ToolCall(tool.tool_name, use["toolUseId"], use["input"], bool(_agent_of(tool)), is_direct)
    kept = await invocation.turn.call(asked._replace(has_watched_body=_can_watch(tool)), invoke, results)
    if not events:
        await invocation.restore(kept.get("objects", {}))
        for name in "state", "values":
            if name in kept and invocation.is_latest(name, agent, kept["version"]):
                _put_back(name, kept[name], agent, values)
        invocation.version = max(invocation.version, kept.get("version", 0))
        error = {"exception": data.load_error(kept["error"])} if "error" in kept else {}
        events.append(ToolResultEvent(kept["result"] | {"toolUseId": use["toolUseId"]}, **error))
    for event in events:
        yield event


def _outcome(last: Any) -> dict[str, Any]:
    """The result in a tool's last event, with the error that it words, if any."""
    error = getattr(last, "exception", None)
    return {"result": last.get("tool_result", last)} | ({"error": data.dump_error(error)} if error else {})


def _noted(kept: dict[str, Any], note: str) -> dict[str, Any]:
    """Change the result in place, since the tool's last event holds it too."""
    content = kept["result"].get("content") or [{"text": ""}]
    last = [{"text": content[-1]["text"] + note}] if "text" in content[-1] else [content[-1], {"text": note}]
    kept["result"]["content"] = [*content[:-1], *last]
    return kept


def _put_back(name: str, kept: dict[str, Any], agent: Any, values: dict[str, Any]) -> None:
    if name == "values":
        return values.update(data.load(kept))
    for key in agent.state.get().keys() - kept.keys():
        agent.state.delete(key)
    for key, value in kept.items():
        agent.state.set(key, value)
    return None


def _values(values: dict[str, Any]) -> dict[str, Any]:
    """The entries of an `invocation_state` that can be serialised, without those of Strands' own loop."""
    return data.dump_fields({k: v for k, v in values.items() if not _is_loops_key(k)})


def _is_loops_key(name: str) -> bool:
    return name in _LOOPS_KEYS or "event_loop_" in name


def _text(result: dict[str, Any]) -> str:
    values = (block.get("text", block.get("json", f"({', '.join(block)})")) for block in result.get("content", ()))
    return "\n".join(each if isinstance(each, str) else json.dumps(each, default=str) for each in values)


def _answer(result: Any) -> Any:
    if isinstance(result, Exception):
        raise result
    if hasattr(result, "results"):  # a swarm or a graph reports a failure in its result, and raises nothing
        if result.status.value != "completed":
            errors = (node.result for node in result.results.values() if isinstance(node.result, Exception))
            raise next(errors, RuntimeError(f"it ended as {result.status.value}, at one of its own limits"))
        order = getattr(result, "node_history", None) or getattr(result, "execution_order", None)
        return _answer(result.results[order[-1].node_id if order else [*result.results][-1]].result)
    if (output := getattr(result, "structured_output", None)) is not None:
        return output
    if result.stop_reason == "checkpoint":
        raise RuntimeError("it stopped at a checkpoint; leave `checkpointing` off, as the run has its own journal")
    blocks = result.message["content"]  # `str(result)` would add a line break to each
    parts = (part for block in blocks for part in block.get("citationsContent", {}).get("content", [block]))
    return "".join(part.get("text", "") for part in parts)


def _is_the_loops(tool: Any) -> bool:
    """Whether the tool only steers the agent's loop. Such a tool skips the gate, as it must run again on replay."""
    is_swarms = getattr(tool, "__module__", "") == "strands.multiagent.swarm"
    return is_swarms or isinstance(tool, _Edge) or tool.tool_type == "structured_output"


def _has_code(holder: Any, events: tuple[str, ...]) -> bool:
    """Whether the user has any middleware, or a hook for one of these events. Nothing public lists either."""

    def callbacks() -> Iterator[Any]:
        for kind, entries in getattr(getattr(holder, "hooks", None), "_registered_callbacks", {}).items():
            yield from (getattr(entry, "callback", entry) for entry in entries if kind.__name__ in events)
        for entries in getattr(getattr(holder, "_middleware_registry", None), "_handlers", {}).values():
            yield from (entry.handler for entry in entries)

    runs_theirs = ("strands.interventions", "strands.middleware", "strands.vended")
    modules = (getattr(callback, "__module__", None) or "" for callback in callbacks())
    return any(not module.startswith("strands.") or module.startswith(runs_theirs) for module in modules)


def _has_guarded_model(holder: Any) -> bool:
    if not (model := getattr(holder, "model", None)):
        return False
    return not type(model).__module__.startswith("strands.") or "guardrail_id" in model.get_config()


def _tools(holder: Any) -> list[Any]:
    registry = getattr(holder, "tool_registry", None)
    return [*registry.registry.values(), *registry.dynamic_tools.values()] if registry else []


def _nodes(holder: Any) -> dict[str, Any]:
    return getattr(holder, "nodes", {})


def _agent_of(tool: Any) -> Any:
    return getattr(tool, "agent", None) if tool.tool_type == "agent" else None


def _reachable(root: Any, with_tools: bool = False) -> list[Any]:
    found = [root]
    for holder in found:
        inner = [*(node.executor for node in _nodes(holder).values()), *map(_agent_of, _tools(holder) * with_tools)]
        found += (each for each in inner if accepts(each) and each not in found)
    return found

"""Microsoft's Agent Framework: an `Agent`, or a workflow that a factory makes. Its state is its session."""

import asyncio
import contextlib
import inspect
import json
from collections.abc import Awaitable
from contextvars import ContextVar
from functools import partial
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import agent_framework as sdk
import wrapt
from agent_framework.exceptions import UserInputRequiredException

from commonadk_workers.existing import bodies, data
from commonadk_workers.existing.calls import Edited, Results, ToolCall, current_call, with_note
from commonadk_workers.existing.context import Context
from commonadk_workers.existing.turn import Turn, running_turn
from commonadk_workers.failures import BadOptions

IMPORTED_LATE = ("agent_framework_openai", "openai.resources.chat")
MODEL_CLIENTS = ("agent_framework_openai",)
HOUSEKEEPING = ("mcp.client", "mcp.os")

_PAUSES = (UserInputRequiredException,)
_OF_INVOKE = ("context", "tool_call_id", "skip_parsing")  # its other keywords are the tool's arguments
_NEEDS_FACTORY = "a workflow keeps what its last run has left in it; name a function that builds a new one"

_sessions: dict[Turn, "_Session"] = {}
_agents: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # each agent, by the function that its `as_tool` made
_used: WeakSet[sdk.Workflow] = WeakSet()
_part: ContextVar[str | None] = ContextVar("part", default=None)


def accepts(given: Any) -> bool:
    return isinstance(given, sdk.BaseAgent | sdk.Workflow)


def is_shareable(agent: Any) -> bool:
    if isinstance(agent, sdk.Workflow | sdk.WorkflowAgent):
        raise BadOptions(_NEEDS_FACTORY)
    return True


def install_gate() -> None:
    wrapt.wrap_function_wrapper(sdk.FunctionTool, "invoke", _invoke)  # within all middleware, and for MCP's tools too
    wrapt.wrap_function_wrapper(sdk.BaseAgent, "as_tool", _as_tool)
    wrapt.wrap_function_wrapper(sdk.RawAgent, "run", _run)


def position() -> tuple[str | None, str]:
    return _part.get(), ""


async def tools(root: Any) -> dict[str, bool]:
    found: dict[str, bool] = {}
    agents = [root]
    for agent in agents:
        own = [*(getattr(agent, "default_options", {}).get("tools") or ())]
        for server in getattr(agent, "mcp_tools", ()):
            async with contextlib.nullcontext() if server.is_connected else server:
                own += server.functions
        found |= {_name_of(tool): _can_hold(tool) for tool in own}
        inner = [*map(_agent_of, own), getattr(agent, "workflow", None), getattr(agent, "agent", None)]
        inner += agent.get_executors_list() if isinstance(agent, sdk.Workflow) else []
        agents += (each for each in inner if each and all(each is not known for known in agents))
    return found


async def run(turn: Turn, given: Any) -> Any:
    agent = given.as_agent() if isinstance(given, sdk.Workflow) else given
    if is_workflow := isinstance(agent, sdk.WorkflowAgent):
        if agent.workflow in _used:
            raise BadOptions(_NEEDS_FACTORY)
        _used.add(agent.workflow)
    state = turn.state or {}
    paused = state.get("paused")
    session = _sessions[turn] = _Session(turn, state, agent)
    streams = type(agent).run is sdk.Agent.run and not _has_hooks(agent)
    turn.is_guarded = _has_hooks(agent)
    turn.shows = lambda part: streams and part == agent.name and not current_call.get()
    turn.at_handoff = lambda: {"session": state.get("session"), "context": session.fields}
    edges = [_Edge(turn, edge.tool) for edge in turn.edges if isinstance(agent, sdk.RawAgent)]
    given = _for_tools(turn, agent)
    ask = partial(agent.run, session=session.native, **given, **({"tools": edges} if edges else {}))
    prompt = turn.prompt if turn.input is None else turn.input
    said = prompt if isinstance(prompt, str) else json.dumps(prompt)
    try:
        while True:
            if paused:
                gated = await tools(agent)
                decisions = (_decided(turn, gated, *each) for each in paused["requests"])
                said = sdk.Message("user", await asyncio.gather(*decisions))
            response = await (ask(said, stream=True).get_final_response() if streams else ask(said))
            if not (response and response.user_input_requests):
                break
            paused = {"session": session.saved, "requests": _requests(agent, response)}
            if is_workflow:  # a workflow's own checkpoints hold pickles, so it is replayed from its start
                ask = partial(agent.run, **given)  # with a session, it would take those messages for its answers
            else:
                await session.save_pause(paused)
    finally:
        del _sessions[turn]
    if is_workflow and agent.workflow.status == sdk.WorkflowRunState.IDLE_WITH_PENDING_REQUESTS:
        raise RuntimeError("its workflow waits in `request_info`, and only a request to approve a tool can be answered")
    # `response.text` would include what was said before each call. Middleware may have withheld the response.
    last = takewhile(lambda message: message.role != "tool", reversed(response.messages if response else []))
    answer = "\n".join(reversed([message.text for message in last if message.text]))
    if is_workflow and paused:
        session.end_with(answer)
    turn.keep({"session": session.saved, "context": session.fields})
    return turn.pick((response and response.value) or session.native.state) if turn.start.output else answer


def _for_tools(turn: Turn, agent: Any) -> dict[str, Any]:
    """The keyword of `run` that has what tools read as `ctx.kwargs`.

    `session_id` is left to the session, since the SDK sends these to each MCP tool that has a parameter of that name.
    """
    if not isinstance(turn.context, dict | None):
        raise BadOptions(f"`context:` must give a mapping for its tools' `kwargs`, not a {type(turn.context).__name__}")
    values = turn.context or {name: value for name, value in turn.values.items() if name != "session_id"}
    takes = inspect.signature(agent.run).parameters.values()
    is_taken = any(each.name == "function_invocation_kwargs" or each.kind is each.VAR_KEYWORD for each in takes)
    return {"function_invocation_kwargs": values} if values and is_taken else {}


def _requests(agent: Any, response: Any) -> list[Any]:
    """The response's requests for a person, each with the name of the agent that made it."""
    return [
        [message.author_name if isinstance(agent, sdk.WorkflowAgent) else agent.name, content.to_dict()]
        for message in response.messages
        for content in message.contents
        if content.user_input_request
    ]


async def _decided(turn: Turn, gated: dict[str, bool], part: str | None, saved: dict[str, Any]) -> sdk.Content:
    _part.set(part)
    if (request := sdk.Content.from_dict(saved)).type != "function_approval_request":
        raise RuntimeError(f"it has paused with a `{request.type}`, and only a request for approval can be answered")
    call = request.function_call
    is_fixed = "server_label" in (call.additional_properties or ()) or not gated.get(call.name, True)
    verdict = await turn.approval(ToolCall(call.name, call.call_id, call.parse_arguments(), is_fixed=is_fixed))
    _sessions[turn].approved[call.name, call.call_id] = call.parse_arguments()
    return request.to_function_approval_response(verdict.is_approved)


class _Session(Context):
    """Treats what tools and context providers put in `session.state` as the context, apart from the SDK's entries."""

    def __init__(self, turn: Turn, state: dict[str, Any], agent: Any) -> None:
        saved = (state.get("paused") or state).get("session")
        new = partial(agent.create_session, session_id=turn.start.conversation)
        self.native = sdk.AgentSession.from_dict(data.load(saved)) if saved else new()
        self.approved: dict[tuple[str, str | None], Any] = {}
        """The arguments that a person has seen. By the time of the call, the SDK may have filled in defaults."""
        histories = (each.source_id for each in agent.context_providers if isinstance(each, sdk.HistoryProvider))
        self._sdks = {"tool_approval", sdk.InMemoryHistoryProvider.DEFAULT_SOURCE_ID, *histories}
        super().__init__(turn, state)

    @property
    def saved(self) -> dict[str, Any]:
        whole = self.native.to_dict()
        return {**whole, "state": data.dump_fields(whole["state"])}

    @property
    def fields(self) -> dict[str, Any]:
        entries = self.native.state.items()
        return data.dump_fields({key: value for key, value in entries if key[:1] != "_" and key not in self._sdks})

    def end_with(self, answer: str) -> None:
        """Put the answer into the session's history, in place of the requests at which a workflow paused."""
        messages = self.native.state.get(sdk.InMemoryHistoryProvider.DEFAULT_SOURCE_ID, {}).get("messages", [])
        while messages and messages[-1].role != "user":
            messages.pop()
        messages.append(sdk.Message("assistant", [answer]))

    def restore(self, fields: dict[str, Any] | None) -> None:
        if fields is not None:
            now = self.fields
            for key in now.keys() - fields.keys():
                del self.native.state[key]
            _merge(
                self.native.state, {key: data.load(item) for key, item in fields.items() if item != now.get(key, ())}
            )

    def dump(self, result: Any) -> Any:
        is_parsed = _is_parsed(result)
        return [is_parsed, super().dump([part.to_dict() for part in result] if is_parsed else result)]

    def load(self, kept: Any) -> Any:
        result = super().load(kept[1])
        return [*map(sdk.Content.from_dict, result)] if kept[0] and isinstance(result, list) else result


def _merge(holder: dict[str, Any], new: dict[str, Any]) -> None:
    """Merge `new` into `holder` in place, since a context provider's tools may refer to part of the state."""
    for key, value in new.items():
        if isinstance(old := holder.get(key), dict) and isinstance(value, dict):
            for gone in old.keys() - value.keys():
                del old[gone]
            _merge(old, value)
        else:
            holder[key] = value


class _Edge(sdk.FunctionTool):
    def __init__(self, turn: Turn, tool: Any) -> None:
        # Without a `func` the SDK would take it for a mere declaration.
        super().__init__(name=tool.name, description=tool.description, func=lambda: None, input_model=tool.parameters)
        self._take = partial(turn.take_edge, tool.name)

    async def invoke(self, *, arguments: Any = None, tool_call_id: str | None = None, **_: Any) -> Any:
        return self.parse_result(await self._take(tool_call_id, arguments))


async def _invoke(invoke: Any, tool: sdk.FunctionTool, args: Any, kwargs: Any) -> Any:
    if not (turn := running_turn()) or not (session := _sessions.get(turn)):
        return await invoke(*args, **kwargs)
    call_id, part = kwargs.get("tool_call_id"), _part.get()
    direct = {name: value for name, value in kwargs.items() if name not in _OF_INVOKE}
    arguments = session.approved.pop((tool.name, call_id), kwargs.get("arguments", direct))
    results = Results(tool.parse_result, _text, noted=_noted, dump=session.dump, load=session.load, pauses=_PAUSES)

    async def run(edited: Edited) -> Any:
        if edited is None:
            return await invoke(*args, **kwargs)
        if context := kwargs.get("context"):  # or the SDK would ask for approval of the edit
            context.metadata.pop(getattr(sdk._tools, "_APPROVED_ARGUMENTS_CONTEXT_KEY", None), None)
        return await invoke(arguments=edited, **{name: kwargs[name] for name in kwargs if name in _OF_INVOKE})

    try:
        asked = ToolCall(tool.name, call_id, arguments, _agent_of(tool) is not None, is_direct=call_id is None)
        if _can_watch(tool):  # in place, since the SDK tells tools apart by identity, and counts calls on them
            tool.func = bodies.watched(tool.func)
            asked = asked._replace(has_watched_body=True, has_own_form=callable(getattr(tool, "result_parser", None)))
        return await turn.call(asked, run, results)
    finally:
        _part.set(part)


def _can_watch(tool: sdk.FunctionTool) -> bool:
    """A subclass may run other code than `func`. A limit on calls would count those of earlier replays."""
    has_limit = getattr(tool, "max_invocations", None) or getattr(tool, "max_invocation_exceptions", None)
    is_plain = type(tool) is sdk.FunctionTool and not (has_limit or _agent_of(tool))
    return is_plain and bodies.can_watch(getattr(tool, "func", None))


def _as_tool(as_tool: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    _agents[(tool := as_tool(*args, **kwargs)).func] = agent
    return tool


def _run(run: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    """Wrap `Agent.run` to note which agent is running.

    `run` returns at once. A stream does its work in the context of its reader, which is the caller.
    """

    async def as_part(running: Awaitable[Any]) -> Any:
        token = _part.set(agent.name)
        try:
            return await running
        finally:
            _part.reset(token)

    if turn := running_turn():
        turn.is_guarded |= _has_hooks(agent) or "middleware" in (kwargs.get("client_kwargs") or ())
        if turn.start.model and turn.start.model.scripted and getattr(agent.client, "STORES_BY_DEFAULT", False):
            kwargs["options"] = {**(kwargs.get("options") or {}), "store": False}  # a script keeps no conversation
    if inspect.iscoroutine(running := run(*args, **kwargs)):
        return as_part(running)
    _part.set(agent.name)
    return running


def _has_hooks(agent: Any) -> bool:
    """Whether the agent may have middleware. A context provider counts, since it may add some."""
    client = getattr(agent, "client", None)
    on_client = (getattr(client, name, None) for name in ("chat_middleware", "function_middleware"))
    providers = (not isinstance(each, sdk.HistoryProvider) for each in agent.context_providers)
    return any((agent.middleware, *on_client, *providers))


def _agent_of(tool: Any) -> Any:
    return _agents.get(tool.func) if inspect.isfunction(getattr(tool, "func", None)) else None


def _name_of(tool: Any) -> str:
    """A tool's name. A tool that the provider runs is declared in that provider's own form."""
    fields = tool if isinstance(tool, dict) else getattr(tool, "__dict__", {})
    return str(fields.get("name") or fields.get("server_label") or fields.get("type"))


def _can_hold(tool: Any) -> bool:
    return isinstance(tool, sdk.FunctionTool) and not tool.declaration_only and not _overrides_invoke(type(tool))


def _overrides_invoke(kind: type) -> bool:
    return next(each for each in kind.__mro__ if "invoke" in vars(each)) is not sdk.FunctionTool


def _is_parsed(result: Any) -> bool:
    return isinstance(result, list) and all(isinstance(part, sdk.Content) for part in result)


def _noted(result: Any, note: str) -> Any:
    if not _is_parsed(result):
        return with_note(result, note)
    return [*result, sdk.Content.from_text(note.removeprefix("\n"))]  # the SDK joins texts with a line break


def _text(result: Any) -> Any:
    if _is_parsed(result):
        return "\n".join(part.text or "" if part.type == "text" else f"[{part.type}]" for part in result)
    return result

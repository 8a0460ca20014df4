"""The OpenAI Agents SDK: an `Agent`, with all that it hands off to. Its context is saved as it changes."""

import asyncio
import copy
import json
from collections.abc import Iterator
from typing import Any, get_args

import agents
import wrapt

from commonadk_workers.existing import bodies
from commonadk_workers.existing.calls import Edited, Results, ToolCall, current_call, with_note
from commonadk_workers.existing.context import Context
from commonadk_workers.existing.turn import Turn, running_turn

IMPORTED_LATE = ("openai.resources.chat", "openai.resources.responses")
MODEL_CLIENTS = ("agents.models", "agents.extensions.models")
HOUSEKEEPING = ("agents.tracing",)

_contexts: dict[Turn, "_Context"] = {}


def accepts(given: Any) -> bool:
    return isinstance(given, agents.Agent)


def install_gate() -> None:
    wrapt.wrap_function_wrapper(agents.Agent, "get_all_tools", _all_tools)


async def tools(agent: agents.Agent) -> dict[str, bool]:
    found = []
    for each in _reachable(agent, with_tools=True):
        found += [*each.tools, *await each.get_mcp_tools(agents.RunContextWrapper(None))]
    return {tool.name: isinstance(tool, agents.FunctionTool) for tool in found}


async def run(turn: Turn, root: agents.Agent) -> Any:
    state = turn.state or {}
    kinds = (kind for each in _reachable(root) for kind in get_args(getattr(each, "__orig_class__", None)))
    turn.fill_context(next(kinds, None))  # the `T` of `Agent[T](...)`
    context = _contexts[turn] = _Context(turn, state)
    crew, turn.speakers = _reachable(root, with_tools=True), {each.name for each in _reachable(root)}
    turn.is_guarded = any(getattr(tool, "tool_output_guardrails", None) for each in crew for tool in each.tools)
    shown = {each.name for each in _reachable(root) if not (each.output_guardrails or root.input_guardrails)}
    turn.shows = lambda part: part in shown and not current_call.get()
    turn.at_handoff = lambda: {"items": state.get("items", []), "agent": state.get("agent"), "context": context.kept}
    first = next((each for each in _reachable(root) if each.name == state.get("agent")), root)
    prompt = turn.prompt if turn.input is None else turn.input
    given = [*state.get("items", ()), *([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt)]
    try:
        if paused := state.get("paused"):
            given = await _decided(turn, await agents.RunState.from_json(first, paused, context_override=turn.context))
        while (result := await _streamed(turn, first, given, context)).interruptions:
            given = result.to_state()
            await context.save_pause(given.to_json(context_serializer=lambda _: {}))
            await _decided(turn, given)
    finally:
        del _contexts[turn]
    turn.keep({"items": result.to_input_list(), "agent": result.last_agent.name, "context": context.kept})
    return turn.pick(result.final_output) if turn.start.output else result.final_output


async def _streamed(turn: Turn, agent: agents.Agent, given: Any, hooks: "_Context") -> Any:
    is_new = isinstance(given, list)  # a `RunState` already has its context
    result = agents.Runner.run_streamed(
        agent, given, context=turn.context if is_new else None, max_turns=2**31, hooks=hooks
    )
    try:
        async for _ in result.stream_events():
            pass
    finally:
        result.cancel()  # the loop runs in a task of its own
    return result


async def _decided(turn: Turn, state: Any) -> Any:
    async def decide(item: Any) -> None:
        call_id = getattr(item, "call_id", None)
        is_function = getattr(item.raw_item, "type", None) == "function_call"  # no other kind passes the gate
        is_fixed = not is_function or any(_is_typed(tool) for tool in item.agent.tools if tool.name == item.name)
        verdict = await turn.approval(ToolCall(item.name, call_id, item.arguments or "{}", is_fixed=is_fixed))
        if verdict.is_approved:
            state.approve(item)
        else:
            state.reject(item, rejection_message=verdict.reason)

    await asyncio.gather(*map(decide, state.get_interruptions()))
    return state


class _Context(Context, agents.RunHooks):
    async def on_llm_start(self, _context: Any, agent: agents.Agent, *_: Any) -> None:
        self._turn.enter_part(agent.name)
        await self.before_model_call()


async def _all_tools(all_tools: Any, agent: agents.Agent, args: Any, kwargs: Any) -> list[Any]:
    """Wrap `get_all_tools`, to put the tools behind the gate and add the edges.

    It includes the tools of MCP servers, and the SDK calls it before each model call, also for an agent that is a tool.
    """
    found = await all_tools(*args, **kwargs)
    if not (turn := running_turn()) or turn not in _contexts:
        return list(found)
    turn.enter_part(agent.name)
    is_speaker = agent.name in turn.speakers and not current_call.get()  # a guardrail's agent gets no edges
    edges = [_edge(turn, edge.tool) for edge in turn.edges if is_speaker]
    return [*(_gated(turn, agent, tool) if isinstance(tool, agents.FunctionTool) else tool for tool in found), *edges]


def _gated(turn: Turn, agent: agents.Agent, tool: agents.FunctionTool) -> agents.FunctionTool:
    async def invoke(context: Any, arguments: str) -> Any:
        async def run(edited: Edited) -> Any:
            if edited is None:
                return await on_invoke(context, arguments)
            context.tool_arguments = json.dumps(edited)
            return await on_invoke(context, context.tool_arguments)

        turn.enter_part(agent.name)
        asked = ToolCall(tool.name, context.tool_call_id, arguments, bool(_agent_of(tool)), is_fixed=_is_typed(tool))
        results = Results(noted=_noted, dump=_contexts[turn].dump, load=_contexts[turn].load)
        return await turn.call(asked._replace(has_watched_body=on_invoke is not tool.on_invoke_tool), run, results)

    on_invoke = tool.on_invoke_tool
    if body := getattr(on_invoke, "_invoke_tool_impl", None):  # what the SDK's handler of errors is wrapped around
        on_invoke = copy.copy(on_invoke)
        on_invoke._invoke_tool_impl = bodies.watched(body)
    gated = copy.copy(tool)
    gated.on_invoke_tool = invoke
    return gated


def _is_typed(tool: Any) -> bool:
    """Whether the SDK holds the tool's result to a schema, which leaves no room to tell the model of an edit."""
    return bool(getattr(tool, "output_json_schema", None))


def _noted(result: Any, note: str) -> Any:
    """The SDK sends an image or a file as such only if all of the result is such parts."""

    def is_part(each: Any) -> bool:
        if isinstance(each, dict):
            return each.get("type") in ("text", "image", "file")
        return isinstance(each, agents.ToolOutputText | agents.ToolOutputImage | agents.ToolOutputFileContent)

    if (parts := result if isinstance(result, list | tuple) else [result]) and all(map(is_part, parts)):
        return [*parts, agents.ToolOutputText(text=note)]
    return with_note(result, note)


def _edge(turn: Turn, tool: Any) -> agents.FunctionTool:
    async def invoke(context: Any, arguments: str) -> str:
        return await turn.take_edge(tool.name, context.tool_call_id, arguments)

    return agents.FunctionTool(tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False)


def _agent_of(tool: Any) -> agents.Agent | None:
    return getattr(tool, "_agent_instance", None)  # nothing public says that `as_tool` made this tool


def _reachable(root: agents.Agent, with_tools: bool = False) -> list[agents.Agent]:
    def next_to(agent: agents.Agent) -> Iterator[Any]:
        for handoff in agent.handoffs:  # a `Handoff` refers to its agent only privately
            yield handoff if accepts(handoff) else (getattr(handoff, "_agent_ref", None) or bool)()
        yield from map(_agent_of, agent.tools if with_tools else ())

    found = [root]
    for agent in found:
        found += (each for each in next_to(agent) if each and all(each is not known for known in found))
    return found

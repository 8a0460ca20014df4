"""LangGraph: a graph with any state, compiled or not. It goes on from its own checkpoints."""

import asyncio
import contextlib
import gc
import inspect
import json
import re
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from commonadk_workers.existing.calls import ToolCall
from commonadk_workers.existing.turn import Refused, Turn, running_turn
from commonadk_workers.existing.values import identity_of
from commonadk_workers.failures import BadOptions

from . import gate, retries, tasks
from .gate import is_tool
from .retries import attempts
from .saver import Saver
from .tasks import position

__all__ = ["MODEL_CLIENTS", "accepts", "attempts", "build", "install_gate", "position", "run", "tools"]

IMPORTED_LATE = ("langchain.agents", "langchain_openai", "openai.resources.chat")
MODEL_CLIENTS = ("langchain_",)

_NO_LIMIT = 1_000  # steps, for old versions whose default is 25. The run's own limits apply
_RESERVED = re.compile(r"(checkpoint|langgraph)_.*|(run|task|graph|assistant)_id|thread_ts")  # in `configurable`


def accepts(given: Any) -> bool:
    return isinstance(given, Pregel | StateGraph)


def build(factory: Any) -> Any:
    """Call a factory. It gets a config if it takes an argument, as it would from LangGraph's server."""
    needs = [
        p for p in inspect.signature(factory).parameters.values() if p.default is p.empty and "VAR" not in p.kind.name
    ]
    return factory(*[{"configurable": _configurable(turn) if (turn := running_turn()) else {}}] * len(needs[:1]))


def install_gate() -> None:
    tasks.install()
    retries.install()
    gate.install()


async def tools(graph: Any) -> dict[str, bool]:
    """Every tool in this process. A node may hold its tools in any way, and this worker has no other agent's."""
    return {each.name: True for each in gc.get_objects() if BaseTool in type(each).__mro__}


async def run(turn: Turn, given: Any) -> Any:
    graph = given.compile() if isinstance(given, StateGraph) else given
    if kind := getattr(graph, "context_schema", None):
        turn.fill_context(kind)
    context = _default_context(kind) if turn.context is None else turn.context
    saver, thread = Saver(turn, turn.state or {}), {"thread_id": turn.start.conversation}
    graph = graph.copy({"checkpointer": saver, "store": graph.store or saver.store})
    limit = (graph.config or {}).get("recursion_limit") or _NO_LIMIT
    config = {"recursion_limit": limit, "configurable": _configurable(turn)}
    extras = {"durability": "sync", "context": context}
    extras = {name: value for name, value in extras.items() if name in inspect.signature(graph.astream).parameters}
    _say_what_is_shown(turn, graph)
    step = await _next_input(turn, graph, saver) if turn.is_resumed else _input(turn, graph)
    while True:
        output = None
        modes = ["values", *["messages"] * turn.start.deltas]  # "messages" makes the graph's models stream
        async for mode, value in graph.astream(step, config, stream_mode=modes, **extras):
            output = value if mode == "values" else output
        if not (snapshot := await graph.aget_state({"configurable": thread})).next and not saver.pauses:
            turn.keep(saver.export(whole=False))
            return _answer(turn, graph, snapshot.values if output is None else output, snapshot.values)
        if not saver.pauses:
            await _pass_breakpoint(turn, graph, snapshot)
        step = await _next_input(turn, graph, saver)


def _default_context(kind: Any) -> Any:
    """A default context, if all its fields have defaults. LangGraph's server makes one in the same way."""
    with contextlib.suppress(TypeError, ValueError):
        return kind()
    return None


def _configurable(turn: Turn) -> dict[str, Any]:
    given = {name: value for name, value in turn.values.items() if not _RESERVED.fullmatch(name)}
    return given | identity_of(turn.our_context) | {"thread_id": turn.start.conversation}


def _say_what_is_shown(turn: Turn, graph: Pregel) -> None:
    """Stream a node's text only if nothing but tool nodes can follow it. Any other node may be a guardrail."""
    try:
        edges = [(edge.source, edge.target) for edge in graph.get_graph().edges]
    except Exception:  # not every graph can be drawn
        return
    nodes = {name: _kind_of(node) for name, node in graph.nodes.items()}

    def shows(part: str | None) -> bool:
        later = [node := (part or "")]
        for each in later:
            later += {target for source, target in edges if source == each and target not in later}
        return node in nodes and all(nodes.get(each, "ToolNode").endswith("ToolNode") for each in later[1:])

    wrappers = _middleware_of(graph)
    turn.is_guarded = "wrap_tool_call" in wrappers or any(name.endswith(".before_model") for name in nodes)
    turn.shows = shows if "wrap_model_call" not in wrappers else turn.shows


def _kind_of(node: Any) -> str:
    return type(getattr(node, "bound", None)).__name__


def _middleware_of(graph: Pregel) -> str:
    """The names of the hooks that `create_agent` has put around its model and its tools. They are not graph nodes."""
    found = []
    for node in graph.nodes.values():
        bound = getattr(node, "bound", None)
        found += [name for name, value in getattr(bound, "__dict__", {}).items() if "wrap_" in name and value]
        if inspect.isfunction(function := getattr(bound, "afunc", None)) and function.__closure__:
            names = inspect.getclosurevars(function).nonlocals
            found += [name for name, value in names.items() if "wrap_" in name and value]
    return " ".join(found)


def _input(turn: Turn, graph: Pregel) -> Any:
    if turn.input is not None:
        return turn.input
    builder = getattr(graph, "builder", None)  # a function under `@entrypoint` has none
    schema = builder and (getattr(builder, "input_schema", None) or builder.input)
    if "messages" in (fields := [name for name in builder.schemas[schema] if name != "__root__"] if builder else []):
        return {"messages": [{"role": "user", "content": turn.prompt}]}
    if not fields:
        return turn.prompt
    if len(needed := fields if len(fields) == 1 else _required(schema)) == 1:
        return {needed[0]: turn.prompt}
    example = f'input: {{{fields[0]}: "${{prompt}}"}}'
    raise BadOptions(f"its state has {', '.join(fields)}; say which gets the prompt, as in `{example}`")


def _required(schema: Any) -> list[str]:
    if hasattr(schema, "__required_keys__"):
        return list(schema.__required_keys__)
    return [
        name
        for name, each in inspect.signature(schema).parameters.items()
        if each.default is each.empty and "VAR" not in each.kind.name
    ]


def _answer(turn: Turn, graph: Pregel, output: Any, values: Any) -> Any:
    if turn.start.output:
        output = turn.pick(values)
    elif isinstance(values, dict) and isinstance(graph.output_channels, list | tuple):
        output = {name: values[name] for name in graph.output_channels if name in values}
        if len(output) == 1 or "messages" in output:
            output = output.get("structured_response") or output.get("messages") or next(iter(output.values()))
    if isinstance(output, list) and output and (isinstance(last := output[-1], BaseMessage) or "role" in _keys(last)):
        output = last["content"] if isinstance(last, dict) else last
    if isinstance(output, BaseMessage):
        parts = [output.content] if isinstance(output.content, str) else output.content
        return "".join(part if isinstance(part, str) else part.get("text", "") for part in parts)
    return output


def _keys(value: Any) -> Any:
    return value.keys() if isinstance(value, dict) and "content" in value else ()


async def _next_input(turn: Turn, graph: Pregel, saver: Saver) -> Any:
    pauses = saver.pauses
    answers = await asyncio.gather(*(_answer_to(turn, key, pause) for key, pause in pauses.items()))
    return Command(resume=dict(zip((pause.id for pause in pauses.values()), answers, strict=True))) if pauses else None


async def _answer_to(turn: Turn, key: str, pause: Any) -> Any:
    """LangChain's `HumanInTheLoopMiddleware` asks for approvals. Any other `interrupt()` is a question."""

    async def decision(action: dict[str, Any], key: str, may_edit: bool) -> dict[str, str]:
        is_fixed = not (may_edit and is_tool(action["name"]))
        verdict = await turn.approval(ToolCall(action["name"], key, action["args"], is_fixed=is_fixed))
        return {"type": "approve"} if verdict.is_approved else {"type": "reject", "message": verdict.reason}

    match value := pause.value:
        case {"action_requests": [*actions], "review_configs": reviews}:
            editable = {
                each.get("action_name") for each in reviews or () if "edit" in each.get("allowed_decisions", ())
            }
            decisions = (decision(each, f"{key}/{n}", each["name"] in editable) for n, each in enumerate(actions))
            return {"decisions": await asyncio.gather(*decisions)}
        case {"type": "tool_approval", "name": _, "args": _}:
            schema = json.dumps(getattr(pause, "response_schema", None), default=str)  # of the allowed decisions
            return await decision(value, key, '"const": "edit"' in schema)
    answer = await turn.question(
        value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False), key
    )
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(answer), dict | list | bool):
            return parsed
    return answer


async def _pass_breakpoint(turn: Turn, graph: Pregel, snapshot: Any) -> None:
    """Ask for approval to go past an `interrupt_before` or `interrupt_after` breakpoint."""
    key = snapshot.config["configurable"]["checkpoint_id"]
    calls = (
        getattr((snapshot.values.get("messages") or [None])[-1], "tool_calls", None) if _has_fields(snapshot) else None
    )
    is_fixed = not all(_kind_of(graph.nodes.get(name)).endswith("ToolNode") for name in snapshot.next)
    asked = [ToolCall(call["name"], call["id"], call["args"], is_fixed=is_fixed) for call in calls or ()]
    asked = asked or [ToolCall(name, key, {}, is_fixed=True) for name in snapshot.next]
    for verdict in await asyncio.gather(*map(turn.approval, asked)):
        if not verdict.is_approved:
            raise Refused(verdict.reason.removeprefix("Error: "))


def _has_fields(snapshot: Any) -> bool:
    return isinstance(snapshot.values, dict)

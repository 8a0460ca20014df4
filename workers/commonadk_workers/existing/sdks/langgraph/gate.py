"""Puts every LangChain tool behind the gate, whether a `ToolNode` runs it or a node's own code."""

from typing import Any
from weakref import WeakValueDictionary

import wrapt
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command

from commonadk_workers.existing import bodies
from commonadk_workers.existing.calls import Edited, Results, ToolCall
from commonadk_workers.existing.data import NotData
from commonadk_workers.existing.turn import running_turn

from .saver import from_data, to_data

_RUN_AGENTS = {("deepagents", "task")}

_made: WeakValueDictionary[int, BaseTool] = WeakValueDictionary()  # `gc` lists none that the worker has frozen


def install() -> None:
    wrapt.wrap_function_wrapper(BaseTool, "__init__", _init)
    wrapt.wrap_function_wrapper(BaseTool, "run", _run)
    wrapt.wrap_function_wrapper(BaseTool, "arun", _arun)


def is_tool(name: str) -> bool:
    return any(getattr(reference(), "name", None) == name for reference in _made.valuerefs())


def _init(init: Any, tool: BaseTool, args: Any, kwargs: Any) -> None:
    init(*args, **kwargs)
    _made[id(tool)] = tool


def _run(run: Any, tool: BaseTool, args: Any, kwargs: Any) -> Any:
    if not (turn := running_turn()):
        return run(*args, **kwargs)
    return turn.call_blocking(*_call(tool, run, *args, **kwargs))


async def _arun(run: Any, tool: BaseTool, args: Any, kwargs: Any) -> Any:
    if not (turn := running_turn()):
        return await run(*args, **kwargs)
    return await turn.call(*_call(tool, run, *args, **kwargs))


def _call(tool: BaseTool, run: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    tool_call_id, injected = kwargs.get("tool_call_id"), _injected(tool, tool_input)

    def running(edited: Edited) -> Any:
        if edited is None:
            return run(tool_input, *args, **kwargs)
        is_text = not isinstance(tool_input, dict) and edited.keys() == {"input"}
        return run(edited["input"] if is_text else edited | injected, *args, **kwargs)

    def instead(text: str) -> ToolMessage:
        if tool_call_id is None:  # a node that calls the tool directly would mistake the text for its result
            raise ToolException(text.removeprefix("Error: "))
        return ToolMessage(
            text, tool_call_id=tool_call_id, name=tool.name, status="error" if text.startswith("Error: ") else "success"
        )

    def load(kept: Any) -> Any:
        result = from_data(kept)
        for message in _messages(result) if tool_call_id else ():  # a repeated model call gives the tool call a new id
            message.tool_call_id = tool_call_id
        return result

    given = tool_input if isinstance(tool_input, dict) else {"input": tool_input}
    arguments = {name: value for name, value in given.items() if name not in injected}
    runs_agent = (getattr(getattr(tool, "func", None), "__module__", "").partition(".")[0], tool.name) in _RUN_AGENTS
    results = Results(instead, _content, _has_failed, _noted, _dump, load, pauses=(GraphInterrupt, ParentCommand))
    is_direct = tool_call_id is None
    asked = ToolCall(tool.name, tool_call_id, arguments, runs_agent, is_direct, is_answer=tool.return_direct)
    bodies.watch_methods(type(tool), "_run", "_arun")  # LangChain's documented way to write a tool
    is_typed = _is_typed(tool) and isinstance(tool_input, dict)
    return (
        asked._replace(
            schema=lambda: tool.tool_call_schema.model_json_schema() if is_typed else {}, has_watched_body=True
        ),
        running,
        results,
    )


def _injected(tool: BaseTool, tool_input: Any) -> dict[str, Any]:
    """The arguments that LangGraph has added to the model's, such as the graph's state."""
    if not isinstance(tool_input, dict):
        return {}
    hidden = set(tool.get_input_schema().model_fields) - set(tool.args) if _is_typed(tool) else set()
    return {name: each for name, each in tool_input.items() if name in hidden or type(each).__name__ == "ToolRuntime"}


def _is_typed(tool: BaseTool) -> bool:
    return hasattr(tool.args_schema, "model_fields")


def _messages(result: Any) -> list[ToolMessage]:
    """The `ToolMessage` that answers the call, as a list of one or none."""
    update = (
        result.update if isinstance(result, Command) and isinstance(result.update, dict) else {"messages": [result]}
    )
    listed = update.get("messages")
    return [each for each in (listed if isinstance(listed, list) else [])[-1:] if isinstance(each, ToolMessage)]


def _content(result: Any) -> Any:
    return next((message.content for message in _messages(result)), "" if isinstance(result, Command) else result)


def _has_failed(result: Any) -> bool:
    return any(message.status == "error" for message in _messages(result))


def _noted(result: Any, note: str) -> Any:
    for message in (
        message for each in (result if isinstance(result, list) else [result]) for message in _messages(each)
    ):
        message.content = message.content + (
            note if isinstance(message.content, str) else [{"type": "text", "text": note}]
        )
    return result


def _dump(result: Any) -> Any:
    try:
        return to_data(result)
    except TypeError as error:
        raise NotData(str(error)) from None

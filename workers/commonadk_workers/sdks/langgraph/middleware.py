"""Our middleware. It runs after the user's, so it sees each call with the user's changes."""

import uuid
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from commonadk_protocol.conversation import DROPPED_FOR, NOW_WITH
from commonadk_workers.agent import Agent
from commonadk_workers.turns.history import as_result

from .tools import ProjectTool, call_id, content_of

Handler = Callable[[Any], Any]


def after(options: Mapping[str, Any], agent: Agent, harmless: Collection[str] = ()) -> list[AgentMiddleware]:
    """The middleware in these options, and then ours. `harmless` names the SDK's own tools that have no effect."""
    handoffs = [_Handoffs(agent)] if agent.handoffs else []
    return [*options.get("middleware", ()), *handoffs, _Calls(agent, options.get("name"), harmless)]


class _Calls(AgentMiddleware):
    """Puts tools behind the gate, and sees to it that each call gets a result which any provider takes."""

    def __init__(self, agent: Agent, author: str | None, harmless: Collection[str]) -> None:
        self._agent, self._author, self._harmless = agent, author, harmless
        self._converted: dict[tuple[str, str], Any] = {}

    def wrap_model_call(self, request: Any, handler: Handler) -> Any:
        return _answer_unreadable(handler(self._prepared(request)))

    async def awrap_model_call(self, request: Any, handler: Handler) -> Any:
        return _answer_unreadable(await handler(self._prepared(request)))

    def wrap_tool_call(self, request: Any, handler: Handler) -> Any:
        """Pass the call through. Runs are async, so this is reached only when the user runs a built graph directly."""
        return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Handler) -> Any:
        call = request.tool_call
        if isinstance(request.tool, ProjectTool) or not self._agent.is_in_run:
            call_id.set(call["id"])  # each call has a task of its own
            return await handler(request)
        name = request.tool.name if request.tool else call["name"]
        gated = await self._agent.gate(name, call["id"], call["args"], harmless=name in self._harmless)

        async def execute() -> Any:
            output = await handler(request)
            gated.returned(content_of(output), failed=getattr(output, "status", None) == "error")
            return output

        def instead(text: str) -> ToolMessage:
            return _result(call, text, failed=text.startswith("Error: "))

        return await gated.run(execute, instead, content=content_of, passes=(GraphBubbleUp,))

    def _prepared(self, request: Any) -> Any:
        model = self._agent.model
        is_gemini = model.format == "gemini" and getattr(request.model, "client", None) is self._agent.client.client
        messages = [self._portable(message, is_gemini) for message in request.messages]
        return request.override(messages=messages, tools=[self._declared(tool, is_gemini) for tool in request.tools])

    def _declared(self, tool: Any, is_gemini: bool) -> Any:
        """A tool's declaration, since LangChain would rewrite its schema.

        For Gemini, LangChain refuses some schemas, so the gateway puts those in.
        """
        is_plain = self._agent.model.format == "openai-chat" and not self._agent.is_configured
        if is_plain and getattr(tool, "name", None) in self._harmless:  # or each request would convert it anew
            if (key := (tool.name, tool.description)) not in self._converted:
                self._converted[key] = convert_to_openai_tool(tool)
            return self._converted[key]
        if not isinstance(tool, ProjectTool):
            return tool
        schema = {"type": "object", "properties": {}} if is_gemini and tool.name in self._agent.schemas else None
        declared = {"name": tool.name, "description": tool.description, "parameters": schema or tool.args_schema}
        return {"type": "function", "function": declared}

    def _portable(self, message: Any, is_gemini: bool) -> Any:
        if is_gemini and isinstance(message, ToolMessage) and isinstance(message.content, str):
            return message.model_copy(update={"content": as_result(self._agent.model, message.content)})
        if not (isinstance(message, AIMessage) and message.name):
            return message
        if message.name == self._author:
            return message.model_copy(update={"name": None})  # not every server accepts a name
        return AIMessage(str(message.text), tool_calls=message.tool_calls)  # without another model's blocks


def _answer_unreadable(response: Any) -> Any:
    """LangChain would leave a call with malformed arguments unanswered, and end the run if it is the only one."""
    reply = response.result[0]
    unreadable, reply.invalid_tool_calls = reply.invalid_tool_calls, []
    for call in (*reply.tool_calls, *unreadable):
        call["id"] = call["id"] or uuid.uuid4().hex
    for call in unreadable:
        reply.tool_calls.append({"type": "tool_call", "id": call["id"], "name": call["name"] or "", "args": {}})
        response.result.append(_result(call, f"Error: invalid arguments for {call['name']}: not a JSON object", True))
        for block in reply.content:  # the Responses API's copy of the call is sent back too
            if isinstance(block, dict) and block.get("call_id") == call["id"]:
                block["arguments"] = "{}"
    return response


def _result(call: Any, text: str, failed: bool = False) -> ToolMessage:
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error" if failed else "success")


class _State(AgentState):
    handoff: Annotated[str, PrivateStateAttr]


class _Handoffs(AgentMiddleware):
    """Hands off only once all of a reply's calls have results. Handing off in the tool would lose the other results."""

    state_schema = _State

    def __init__(self, agent: Agent) -> None:
        self._links = {link.name: link for link in agent.handoffs}

    def wrap_tool_call(self, request: Any, handler: Handler) -> Any:
        return self._outcome(request) or handler(request)

    async def awrap_tool_call(self, request: Any, handler: Handler) -> Any:
        return self._outcome(request) or await handler(request)

    def before_model(self, state: Any, runtime: Any) -> Any:
        if not (link := self._links.get(state.get("handoff"))):
            return None
        return Command(graph=Command.PARENT, goto=link.to.identifier, update={"messages": state["messages"]})

    def _outcome(self, request: Any) -> Any:
        """The result of a handoff's call, or None for any other call. The first handoff in a reply wins."""
        call = request.tool_call
        if call["name"] not in self._links:
            return None
        reply = next(message for message in reversed(request.state["messages"]) if isinstance(message, AIMessage))
        first = next(other for other in reply.tool_calls if other["name"] in self._links)
        to = self._links[first["name"]].to.name
        if first["id"] != call["id"]:
            return _result(call, f"Error: {DROPPED_FOR.format(to)}", failed=True)
        return Command(update={"messages": [_result(call, f"{NOW_WITH} {to}.")], "handoff": call["name"]})

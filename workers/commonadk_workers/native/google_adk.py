"""An ADK `Agent`, with `AgentTool`s for delegates and `sub_agents` for handoffs.

ADK's agents form a tree, in which one can transfer to its children, to its parent, and to all of its peers
or none. So a shared destination is built once for each parent, and the other two ways are open only where
the project has those edges. Refused: a handoff cycle that they cannot close, a tree of over `_MAX_TREE`
agents, and a tool named `transfer_to_agent` beside handoffs. No edge is coarsened, but in an ADK session
the user's next message stays with a destination only if it could hand back all the way to the root.
"""

import contextlib
import itertools
import json
from collections.abc import Callable
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, BaseTool
from google.genai import types

from commonadk_protocol.messages import Model

from ..failures import BadReply
from ..providers import anthropic_messages, gemini, lite, openai_chat
from ..providers.relay import api_key
from .graph import Agent, Link, Tool, Unsupported

_TRANSFER = "transfer_to_agent"
_EMPTY_ANSWER = "MODEL_RETURNED_NO_CONTENT"
_MAX_TREE = 2000  # copies can grow exponentially with the depth of the graph
_gemini_clients: dict[tuple[str | None, str], Any] = {}  # shared, or each build would leave a connection open


def build(root: Agent) -> LlmAgent:
    agents = root.reachable()
    links = [link for agent in agents for link in agent.delegates]
    hooks = {agent: _Hooks(agent, agents) for agent in agents}
    models = {agent: _model(agent.model) for agent in agents}
    copies: list[tuple[Agent, LlmAgent]] = []

    def make(agent: Agent) -> LlmAgent:
        native = LlmAgent(
            name=agent.identifier,
            description=agent.description,
            # In a string, braces would be taken for a template.
            instruction=(lambda _: agent.instructions) if "{" in agent.instructions else agent.instructions,
            tools=[_Tool(tool) for tool in agent.tools],
            before_agent_callback=hooks[agent].arrive,
            before_model_callback=hooks[agent].ask,
            after_model_callback=hooks[agent].hear,
            before_tool_callback=hooks[agent].check_transfer,
            **models[agent],
        )
        copies.append((agent, native))
        return native

    trees = {agent: _tree(agent, make) for agent in dict.fromkeys([root, *(link.to for link in links)])}
    for agent, native in copies:  # last, since delegates may form a cycle
        native.tools += (_Delegate(link, trees[link.to]) for link in agent.delegates)
    return trees[root]


async def run(native: LlmAgent, prompt: str) -> str:
    config = RunConfig(max_llm_calls=2**31)  # the run's own limit applies
    message = types.Content(role="user", parts=[types.Part(text=prompt)])
    async with InMemoryRunner(native) as runner:
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="user")
        stream = runner.run_async(user_id="user", session_id=session.id, new_message=message, run_config=config)
        async with contextlib.aclosing(stream):
            events = [event async for event in stream if event.content or event.error_code]
    if events and events[-1].error_code not in (None, _EMPTY_ANSWER) and not _text(events[-1]):
        raise BadReply(events[-1].error_message or events[-1].error_code)
    return _text(events[-1]) if events else ""


def _tree(root: Agent, make: Callable[[Agent], LlmAgent]) -> LlmAgent:
    size = itertools.count(1)

    def grow(path: list[Agent], peers: set[Agent]) -> LlmAgent:
        if next(size) > _MAX_TREE:
            raise Unsupported(f"the handoffs from {root.name} need a tree of over {_MAX_TREE} agents on google-adk")
        native, children = make(path[-1]), [link.to for link in path[-1].handoffs]
        if len(path) > 1:
            to_peers = bool(peers) and peers.issubset(children)
            native.disallow_transfer_to_parent = path[-2] not in children
            native.disallow_transfer_to_peers = not to_peers
            children = [to for to in children if to is not path[-2] and not (to_peers and to in peers)]
        for to in children:
            if to in path:
                cycle = " -> ".join(agent.name for agent in [*path[path.index(to) :], to])
                raise Unsupported(
                    f"google-adk cannot close the handoff cycle {cycle}: "
                    "an agent can transfer back only to its parent, or to all of its peers"
                )
            # Not through the constructor, which would log each name that two branches share.
            child = grow([*path, to], set(children) - {to})
            child.parent_agent = native
            native.sub_agents.append(child)
        return native

    return grow([root], set())


def _model(model: Model) -> dict[str, Any]:
    llm: BaseLlm
    config = gemini.params(model) if model.provider in ("gemini", "anthropic") else {}
    if model.provider == "gemini":
        from google.adk.models import Gemini

        if (key := (model.base_url, api_key(model))) not in _gemini_clients:
            _gemini_clients[key] = gemini.plain_client(model)
        llm = Gemini(model=model.name, client=_gemini_clients[key])
    elif model.provider == "anthropic":
        from google.adk.models.anthropic_llm import AnthropicLlm

        client = anthropic_messages.native_client(model)
        llm = AnthropicLlm(model=model.name, client=client, max_tokens=anthropic_messages.params(model)["max_tokens"])
    elif model.provider == "litellm":
        arguments = lite.native_arguments(model)
        from google.adk.models.lite_llm import LiteLlm

        llm = LiteLlm(**arguments)
        llm.llm_client.acompletion = _adjusted(llm.llm_client.acompletion, {})
    else:
        from google.adk.integrations.openai import OpenAILlm
        from openai import omit

        client = openai_chat.native_client(model)
        chat = client.chat.completions
        chat.create = _adjusted(chat.create, openai_chat.native_params(model), no_tools=omit)
        llm = OpenAILlm(model=model.name, client=client)
        llm.max_tokens = None  # or it would cut every answer at 4096
    return {"model": llm, "generate_content_config": types.GenerateContentConfig(**config)}


def _adjusted(create: Callable[..., Any], params: dict[str, Any], no_tools: Any = None) -> Callable[..., Any]:
    """`OpenAILlm` has no place for some parameters, and sends nulls, which some servers refuse."""

    async def adjusted(*, messages: list[dict[str, Any]], tools: Any, **given: Any) -> Any:
        for message in messages:
            if message["role"] == "tool":  # it comes as `{"result": "..."}`, a form that only Gemini needs
                with contextlib.suppress(ValueError, TypeError):
                    match json.loads(message["content"]):
                        case {"result": str(result), **others} if not others:
                            message["content"] = result
        given = {name: value for name, value in given.items() if value is not None}
        return await create(messages=messages, tools=tools or no_tools, **(params | given))

    return adjusted


def _text(response: LlmResponse) -> str:
    parts = (response.content and response.content.parts) or ()
    return "".join(part.text for part in parts if part.text and not part.thought)


def _declaration(of: Tool | Link) -> types.FunctionDeclaration:
    return types.FunctionDeclaration(name=of.name, description=of.description, parameters_json_schema=of.parameters)


class _Tool(BaseTool):
    def __init__(self, tool: Tool) -> None:
        super().__init__(name=tool.name, description=tool.description)
        self._tool = tool

    def _get_declaration(self) -> types.FunctionDeclaration:
        return _declaration(self._tool)

    async def run_async(self, *, args: dict[str, Any], tool_context: Any) -> str:
        return await self._tool.call(args)


class _Delegate(AgentTool):
    def __init__(self, link: Link, destination: LlmAgent) -> None:
        super().__init__(destination)
        self.name, self.description, self._link = link.name, link.description, link

    def _get_declaration(self) -> types.FunctionDeclaration:
        return _declaration(self._link)

    async def run_async(self, *, args: dict[str, Any], tool_context: Any) -> str:
        message = args.get("message")
        if not isinstance(message, str) or not message.strip():
            return "Error: `message` must be the task, as text"
        self._link.taken()
        try:
            result, failed = str(await super().run_async(args={"request": message}, tool_context=tool_context)), False
        except Exception as error:
            result, failed = f"Error: {error}", True
        self._link.returned(message, result, failed)
        return result


class _Hooks:
    def __init__(self, agent: Agent, agents: list[Agent]) -> None:
        if agent.handoffs and any(tool.name == _TRANSFER for tool in agent.tools):
            raise Unsupported(f"{agent.name} has a tool named {_TRANSFER}, which google-adk needs for its handoffs")
        self._agent = agent
        self._arrivals = {a.identifier: link for a in agents for link in a.handoffs if link.to is agent}

    def arrive(self, callback_context: Any) -> None:
        """Only now is a handoff certain: the calls beside it have ended, and of two ADK has taken the last."""
        for event in callback_context.session.events[-1:]:
            if event.actions.transfer_to_agent and event.author in self._arrivals:
                self._arrivals[event.author].taken()

    async def ask(self, callback_context: Any, llm_request: Any) -> None:
        await self._agent.before_model()

    def hear(self, callback_context: Any, llm_response: LlmResponse) -> None:
        if llm_response.partial:
            return
        usage = gemini.usage_of(llm_response.usage_metadata)  # ADK has every provider's in Gemini's form
        if usage:
            usage = usage.model_copy(update={"cache_write_tokens": llm_response.cache_creation_token_count or 0})
        self._agent.replied(_text(llm_response), usage)

    def check_transfer(self, tool: BaseTool, args: dict[str, Any], tool_context: Any) -> dict[str, str] | None:
        """ADK would fail the run over a name that the model made up."""
        names = [link.to.identifier for link in self._agent.handoffs]
        if names and tool.name == _TRANSFER and args.get("agent_name") not in names:
            return {"result": f"Error: `agent_name` must be one of: {', '.join(names)}"}
        return None

"""An `agents.Agent`, with `handoffs` and agents as tools. Any graph can be built."""

import contextlib
import dataclasses
from typing import Any

import agents
from pydantic import BaseModel

from commonadk_protocol.messages import Model

from ..failures import describe
from ..providers import lite, openai_chat, openai_responses
from .graph import Agent, Link, Tool

_SETTINGS = {field.name for field in dataclasses.fields(agents.ModelSettings)}


def build(root: Agent) -> agents.Agent:
    built = {agent: _agent(agent) for agent in root.reachable()}
    for agent, native in built.items():
        native.tools += (_delegate(link, built[link.to]) for link in agent.delegates)
        native.handoffs += (_handoff(link, built[link.to]) for link in agent.handoffs)
    return built[root]


async def run(native: agents.Agent, prompt: str) -> str:
    return str((await agents.Runner.run(native, prompt, max_turns=None)).final_output)


def _agent(agent: Agent) -> agents.Agent:
    model, values = _model(agent.model)
    others = {name: values.pop(name) for name in values.keys() - _SETTINGS}
    return agents.Agent(
        name=agent.name,
        handoff_description=agent.description or None,
        instructions=agent.instructions or None,
        model=model,
        model_settings=agents.ModelSettings(**values, extra_args=others or None),
        tools=[_tool(tool) for tool in agent.tools],
        hooks=_Hooks(agent),
    )


def _model(model: Model) -> tuple[agents.Model, dict[str, Any]]:
    if model.provider == "openai":
        # OpenAI keeps responses unless told not to. Reasoning then has to travel with each request.
        values = {**model.params, "store": False, "response_include": ["reasoning.encrypted_content"]}
        return agents.OpenAIResponsesModel(model.name, _accepting_cut_replies(openai_chat.native_client(model))), values
    if model.provider == "compatible":
        values = {**openai_chat.native_params(model), "include_usage": True}
        return agents.OpenAIChatCompletionsModel(model.name, openai_chat.native_client(model)), values
    values = lite.native_arguments(model)
    from agents.extensions.models.litellm_model import LitellmModel

    client = LitellmModel(values.pop("model"), values.pop("base_url", None), values.pop("api_key", None))
    return client, {**values, "include_usage": True}


def _accepting_cut_replies(client: Any) -> Any:
    """The SDK would raise at `max_tokens`, losing the text so far and never reporting its usage."""
    create = client.responses.create

    async def ask(**request: Any) -> Any:
        reply = await create(**request)
        if getattr(getattr(reply, "incomplete_details", None), "reason", None) == "max_output_tokens":
            reply.status, reply.incomplete_details = "completed", None
        return reply

    client.responses.create = ask
    return client


def _tool(tool: Tool) -> agents.FunctionTool:
    async def invoke(_context: Any, arguments: str) -> str:
        return await tool.call(arguments)

    # A strict schema would make optional parameters required, and refuse maps.
    return agents.FunctionTool(tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False)


class _Task(BaseModel):
    message: str


def _delegate(link: Link, destination: agents.Agent) -> agents.Tool:
    def begin(options: Any) -> str:
        link.taken()
        return str(options["params"]["message"])

    async def end(result: Any) -> str:
        link.returned(str(result.input), str(result.final_output))
        return str(result.final_output)

    def fail(context: Any, error: Exception) -> str:
        result = f"Error: {describe(error).message}"
        with contextlib.suppress(ValueError):  # or it never began
            link.returned(_Task.model_validate_json(context.tool_arguments).message, result, failed=True)
        return result

    return destination.as_tool(
        link.name,
        link.description,
        parameters=_Task,
        input_builder=begin,
        custom_output_extractor=end,
        failure_error_function=fail,
        max_turns=link.to.max_model_calls,
    )


def _handoff(link: Link, destination: agents.Agent) -> Any:
    return agents.handoff(
        destination,
        tool_name_override=link.name,
        tool_description_override=link.description,
        on_handoff=lambda _context: link.taken(),
    )


class _Hooks(agents.AgentHooks):
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def on_llm_start(self, *_: Any) -> None:
        await self._agent.before_model()

    async def on_llm_end(self, _context: Any, _agent: Any, response: Any) -> None:
        text = "".join(agents.ItemHelpers.extract_last_text(item) or "" for item in response.output)
        self._agent.replied(text, openai_responses.usage_of(response.usage))

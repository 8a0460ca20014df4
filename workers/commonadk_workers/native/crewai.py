"""A `Crew` with no tasks, whose first agent is the root. Any graph can be built.

Each agent with edges has CrewAI's coworker tool, limited to where they lead. CrewAI has no handoff, so
one is built as a delegation, with a warning. The subclasses keep CrewAI from filling in instructions
like a template, rewriting schemas and dropping parameters.
"""

import uuid
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, Literal

import crewai
from crewai.events.utils.console_formatter import set_suppress_console_output
from crewai.llms.base_llm import EmptyLLMResponseError
from crewai.tools import BaseTool
from crewai.tools.agent_tools.delegate_work_tool import DelegateWorkTool
from crewai.types.usage_metrics import UsageMetrics
from pydantic import BaseModel, Field, create_model

from commonadk_protocol.messages import Usage

from ..providers import anthropic_messages, gemini, lite, openai_chat
from ..providers.relay import api_key
from ..runtimes.crewai_shared import (
    GOAL,
    WHOLE_CONTEXT,
    DescribedTool,
    Executor,
    FunctionTool,
    NativeCalls,
    in_own_thread,
)
from ..usage import counted
from .graph import Agent, Link, Tool

_EXPECTED = "Your answer."
_usage: ContextVar[Usage | None] = ContextVar("usage")  # of one call, since parallel delegations share an LLM


def build(root: Agent) -> crewai.Crew:
    built = {agent: _agent(agent) for agent in root.reachable()}
    for agent, native in built.items():
        for link in agent.handoffs:
            agent.warn(f"CrewAI has no handoff, so the handoff to {link.to.name} is a delegation, which returns")
        if agent.delegates or agent.handoffs:
            native.tools.append(_coworkers(agent, built))
    return crewai.Crew(agents=list(built.values()), tasks=[], cache=False)


async def run(native: crewai.Crew, prompt: str) -> str:
    def kickoff() -> str:
        set_suppress_console_output(True)
        # Or every conversation would be written to CrewAI's database of tasks to replay.
        native._task_output_handler = SimpleNamespace(reset=lambda: None, update=lambda *_: None)
        native.tasks = [crewai.Task(description=prompt, expected_output=_EXPECTED, agent=native.agents[0])]
        return str(native.kickoff().raw)

    return await in_own_thread(kickoff)


def _agent(agent: Agent) -> crewai.Agent:
    return _Agent(
        role=agent.name,
        goal=agent.description or GOAL,
        backstory=agent.instructions,
        llm={"anthropic": _anthropic, "gemini": _gemini, "litellm": _litellm}.get(agent.model.provider, _openai)(agent),
        tools=[_tool(agent, tool) for tool in agent.tools],
        executor_class=Executor,
        max_iter=agent.max_model_calls,
        max_retry_limit=0,  # a retry starts the task over, and so runs its tools again
        **WHOLE_CONTEXT,
    )


class _Agent(crewai.Agent):
    def interpolate_inputs(self, inputs: dict[str, Any]) -> None:
        """The inputs of `kickoff` are for tasks alone."""


def _tool(agent: Agent, tool: Tool) -> BaseTool:
    def invoke(arguments: dict[str, Any]) -> str:
        return agent.wait(tool.call(arguments))

    return FunctionTool(name=tool.name, description=tool.description, parameters=tool.parameters, invoke=invoke)


def _coworkers(agent: Agent, built: dict[Agent, crewai.Agent]) -> BaseTool:
    links: dict[str, Link] = {}
    for link in agent.delegates + agent.handoffs:
        links.setdefault(link.to.name, link)

    class Coworkers(DelegateWorkTool, DescribedTool):
        agents: list[Any] = Field(exclude=True, repr=False)  # they may form a cycle

        def _run(self, task: str, context: str, coworker: str) -> str:
            link = links[coworker]
            message = f"{task}\n\n{context}" if context else task
            # An agent does one task at a time, and a parallel call or a cycle may have it busy.
            to = built[link.to].model_copy(update={"agent_executor": None})
            link.taken(returns=link in agent.handoffs)
            try:
                result = str(to.execute_task(crewai.Task(description=message, expected_output=_EXPECTED, agent=to)))
            except Exception as error:
                link.returned(message, result := f"Error: {error}", failed=True)
            else:
                link.returned(message, result)
            return result

    about = "Give a task to a coworker, and get the answer. They see only the task and the context. Coworkers:"
    choices: Any = Literal[tuple(links)]
    text = {"type": "string"}
    properties = {"coworker": text | {"enum": list(links)}, "task": text, "context": text}
    return Coworkers(
        parameters={"type": "object", "properties": properties, "required": ["coworker", "task"]},
        description="\n".join([about, *(f"- {name}: {link.to.description}" for name, link in links.items())]),
        args_schema=create_model("Work", task=(str, ...), context=(str, ""), coworker=(choices, ...)),
        agents=[built[link.to] for link in links.values()],
    )


def _reporting(base: Any, agent: Agent) -> Any:
    """One of CrewAI's LLM classes, with the agent's reports."""

    class Reporting(NativeCalls):  # no BaseLLM, whose subclasses get `call` wrapped in retries
        def call(self, *args: Any, **kwargs: Any) -> Any:
            agent.wait(agent.before_model())
            _usage.set(None)
            try:
                reply = base.call(self, *args, **kwargs)
            except EmptyLLMResponseError:
                agent.replied("", _usage.get())
                raise
            agent.replied(reply if isinstance(reply, str) else "", _usage.get())
            return reply

    class Reported(Reporting, base):
        def _track_token_usage_internal(self, usage_data: Any) -> None:
            super()._track_token_usage_internal(usage_data)
            if u := UsageMetrics.from_provider_dict(usage_data):
                cache = u.cached_prompt_tokens, u.cache_creation_tokens
                _usage.set(counted(u.prompt_tokens, u.completion_tokens, *cache))

    return Reported


def _openai(agent: Agent) -> crewai.BaseLLM:
    from crewai.llms.providers.openai.completion import OpenAICompletion

    model, is_compatible = agent.model, agent.model.provider != "openai"
    base: Any = _reporting(OpenAICompletion, agent)

    class OpenAI(base):
        def _init_clients(self) -> Any:
            return self  # each is slow to make, and is made when first needed

        def _build_sync_client(self) -> Any:
            return openai_chat.keep_account_private(super()._build_sync_client(), model)

        def _convert_tools_for_interference(self, tools: Any) -> Any:
            return tools  # it would make them all strict

        def _prepare_completion_params(self, *args: Any, **kwargs: Any) -> Any:
            return super()._prepare_completion_params(*args, **kwargs) | ({"stop": self.stop} if self.stop else {})

    address = {"api_key": api_key(model), "base_url": model.base_url, "custom_openai": is_compatible}
    return OpenAI(model=model.name, provider="openai", store=False, **address, **openai_chat.native_params(model))


def _anthropic(agent: Agent) -> crewai.BaseLLM:
    from crewai.llms.providers.anthropic.completion import AnthropicCompletion

    model = agent.model
    base: Any = _reporting(AnthropicCompletion, agent)

    class Anthropic(base):
        def _init_clients(self) -> Any:
            return self

        def _prepare_completion_params(self, *args: Any, **kwargs: Any) -> Any:
            return super()._prepare_completion_params(*args, **kwargs) | anthropic_messages.params(model)

    return Anthropic(model=model.name, provider="anthropic", api_key=api_key(model), base_url=model.base_url)


def _gemini(agent: Agent) -> crewai.BaseLLM:
    from crewai.llms.providers.gemini.completion import GeminiCompletion

    base: Any = _reporting(GeminiCompletion, agent)

    class Gemini(base):
        def _initialize_client(self, use_vertexai: bool = False) -> Any:
            return gemini.plain_client(agent.model)

        def _prepare_generation_config(self, *args: Any, **kwargs: Any) -> Any:
            return super()._prepare_generation_config(*args, **kwargs).model_copy(update=gemini.params(agent.model))

        def _format_messages_for_gemini(self, messages: list[dict[str, Any]]) -> Any:
            return super()._format_messages_for_gemini(gemini.with_quoted_results(messages))

    llm = Gemini(model=agent.model.name, provider="gemini")
    llm.supports_tools = True  # or a name with no version, such as gemini-flash-latest, would get no tools
    return llm


def _litellm(agent: Agent) -> crewai.BaseLLM:
    arguments = lite.native_arguments(agent.model)
    from litellm import get_supported_openai_params

    base: Any = _reporting(crewai.LLM, agent)

    class LiteLLM(base):
        __copy__ = BaseModel.__copy__  # CrewAI's would make a plain LLM

        def _handle_streaming_response(self, *args: Any, **kwargs: Any) -> Any:
            reply = super()._handle_streaming_response(*args, **kwargs)
            for call in reply if isinstance(reply, list) else ():  # it loses the ids of streamed calls
                call.id = call.id or uuid.uuid4().hex[:9]  # the length that Mistral requires
            return reply

    llm = LiteLLM(is_litellm=True, **arguments)
    # CrewAI has LiteLLM drop what it knows a provider to lack. It passes `top_k` on unchecked.
    sent = {"top_k", *(get_supported_openai_params(llm.model) or agent.model.params)}
    for name in agent.model.params:
        if name not in sent or (name == "stop" and not llm.supports_stop_words()):
            agent.warn(f"CrewAI takes no `{name}` for {llm.model}, so it is left out")
    return llm

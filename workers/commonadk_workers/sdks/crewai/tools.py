"""Our tools in CrewAI's form, CrewAI's own tools behind the gate, and the tool for an agent's edges."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, Literal, TypeVar

from crewai.tools import BaseTool
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import BaseModel, Field, create_model

from commonadk_workers.agent import Agent, Link
from commonadk_workers.tools.functions import ToolObject

from .older import ToolFailure

T = TypeVar("T")

_COWORKERS = "delegate_work_to_coworker"


async def in_own_thread(work: Callable[[], T]) -> T:
    """Run `work` in a new thread. In the event loop's own pool, agents that wait for each other could deadlock."""
    thread = ThreadPoolExecutor(1)
    try:
        return await asyncio.wrap_future(thread.submit(copy_context().run, work))
    finally:
        thread.shutdown(wait=False)


class _Ours(BaseTool):
    args_schema: type[BaseModel] = create_model("Unchecked")  # the call validates, and the gateway sends the schema
    function: Any = Field(exclude=True, repr=False)

    def _run(self, /, **arguments: Any) -> Any:
        return self.function(arguments)

    def run(self, /, **arguments: Any) -> Any:
        """Overridden because CrewAI's `run` cannot take an argument named `self`."""
        return self.function(arguments)


def tool_object(given: Any) -> ToolObject | None:
    if not isinstance(given, BaseTool):
        return None

    async def call(arguments: dict[str, Any]) -> Any:
        return _content(await in_own_thread(partial(given.run, **arguments)))

    return ToolObject(given, given.description, given.args_schema.model_json_schema(), call)


def of(agent: Agent) -> list[BaseTool]:
    """The agent's tools. CrewAI snake-cases names; if two collide, the one that was already in snake case wins."""
    made, taken = [], {tool.name for tool in agent.tools}
    for tool in agent.tools:
        name = tool.native.name if tool.native else tool.name
        plain = sanitize_tool_name(name)
        aliases = itertools.chain([plain], (sanitize_tool_name(f"{plain}_{number}") for number in itertools.count(2)))
        alias = next(alias for alias in aliases if alias == tool.name or alias not in taken)
        taken.add(alias)
        tool.known_as(alias)
        name = name if alias == plain else alias
        if tool.native:
            own = tool.native.model_copy(update={"name": name})
            made.append(behind_gate(own, agent) if agent.is_in_run else own)  # so it stays gated in any other agent
        else:
            function = partial(lambda tool, arguments: agent.wait(tool.call(arguments)), tool)
            made.append(_Ours(name=name, description=tool.description, function=function))
    return made


def needs_no_gate(tool: BaseTool) -> bool:
    return isinstance(tool, _Ours) or "_run" in vars(tool)


def behind_gate(tool: BaseTool, agent: Agent) -> BaseTool:
    """A gated copy of the tool. CrewAI calls it after the hooks, so the gate sees the arguments that they leave."""
    if needs_no_gate(tool):
        return tool

    async def call(arguments: dict[str, Any]) -> Any:
        gated = await agent.gate(sanitize_tool_name(tool.name), None, arguments)
        work = partial(in_own_thread, partial(tool.run, **arguments))
        # Wrap an error or a refusal as a failure, so that a tool with `result_as_answer` does not make it the answer.
        return await gated.run(work, lambda text: ToolFailure(message=text) if ToolFailure else text, content=_content)

    def run(**arguments: Any) -> Any:
        return agent.wait(call(arguments))

    wrapped = tool.model_copy()
    vars(wrapped).update(run=run, _run=run)  # a call that the model wrote as text goes to `_run`
    return wrapped


def _content(value: Any) -> Any:
    return value.as_agent_message() if ToolFailure and isinstance(value, ToolFailure) else value


def coworkers(agent: Agent, built: Mapping[Agent, Any]) -> BaseTool:
    """A delegation tool like CrewAI's own, but limited to the agent's edges. CrewAI's reaches the whole crew."""
    links: dict[str, Link] = {}
    for link in agent.delegates + agent.handoffs:
        links.setdefault(link.to.name, link)
    choices: Any = Literal[tuple(links)]
    schema = create_model("Work", coworker=(choices, ...), task=(str, ...), context=(str | None, ""))

    def delegate(arguments: dict[str, Any]) -> str:
        work: Any = schema.model_validate(arguments)
        link, message = links[work.coworker], f"{work.task}\n\n{work.context}" if work.context else work.task
        gated, _ = agent.wait(link.delegate({"message": message}))
        if gated.result is None:
            with gated.running():
                gated.returned(built[link.to].answer(message))
        return str(gated.result)

    text = {"type": "string"}
    properties = {"coworker": text | {"enum": list(links)}, "task": text, "context": text}
    agent.schemas[_COWORKERS] = {"type": "object", "properties": properties, "required": ["coworker", "task"]}
    about = "Give a task to a coworker, and get the answer. They see only the task and the context. Coworkers:"
    description = "\n".join([about, *(f"- {name}: {link.to.description}" for name, link in links.items())])
    return _Ours(name="Delegate work to coworker", description=description, args_schema=schema, function=delegate)

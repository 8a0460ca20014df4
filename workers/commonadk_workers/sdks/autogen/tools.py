"""Puts AutoGen's tools and workbenches behind the gate."""

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from autogen_core import CancellationToken, FunctionCall
from autogen_core.models import FunctionExecutionResult
from autogen_core.tools import BaseTool, FunctionTool, StaticWorkbench, Workbench
from pydantic import BaseModel

from commonadk_workers.agent import Agent, Link, Tool
from commonadk_workers.tools.functions import ToolObject

Executed = tuple[FunctionCall, FunctionExecutionResult]


def tool_object(given: Any) -> ToolObject | None:
    if not isinstance(given, BaseTool):
        return None

    async def call(arguments: dict[str, Any]) -> str:
        return str(given.return_value_as_string(await given.run_json(arguments, CancellationToken())))

    return ToolObject(given, given.description, dict(given.schema.get("parameters", {})), call)


def of_project(tool: Tool) -> BaseTool:
    if not tool.native:
        return _Function(tool)
    tool.known_as(tool.native.name)
    return behind_gate(tool.native, tool.agent)


def behind_gate(tool: Any, agent: Agent, alias: str | None = None) -> Any:
    """Wrap a tool so that its calls pass the gate. `alias` is the name that a workbench gives the tool."""
    if isinstance(tool, Journalled) or not agent.is_in_run:
        return tool
    if not isinstance(tool, BaseTool):
        tool = FunctionTool(tool, tool.__doc__ or "")  # as `AssistantAgent` would
    return _Foreign(tool, agent, alias or tool.name)


def executed(call: FunctionCall, text: str, is_error: bool = False) -> Executed:
    return call, FunctionExecutionResult(call_id=call.id, name=call.name, content=text, is_error=is_error)


class Journalled(BaseTool):
    """A tool that takes its own calls to the gate, and so needs no wrapper."""

    def __init__(self, described: Tool | Link, arguments: type[BaseModel] = BaseModel) -> None:
        super().__init__(arguments, str, described.name, described.description)
        self._schema = {"name": self.name, "description": self.description, "parameters": described.parameters}

    @property
    def schema(self) -> dict[str, Any]:
        return self._schema

    async def run(self, args: BaseModel, cancellation_token: CancellationToken) -> Any:
        return await self.run_json(args.model_dump(mode="json"), cancellation_token)


class _Function(Journalled):
    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._tool = tool

    async def run_json(self, args: Mapping[str, Any], cancellation_token: Any, call_id: str | None = None) -> str:
        return await self._tool.call(args, call_id)


class _Foreign(Journalled):
    """Wraps one of AutoGen's own tools in the gate."""

    def __init__(self, tool: BaseTool, agent: Agent, alias: str) -> None:
        BaseTool.__init__(self, tool.args_type(), str, tool.name, tool.description)
        self._schema, self._tool, self._agent, self._alias = tool.schema, tool, agent, alias

    async def run_json(self, args: Mapping[str, Any], cancellation_token: Any, call_id: str | None = None) -> Any:
        async def run() -> Any:
            return self._tool.return_value_as_string(await self._tool.run_json(args, cancellation_token, call_id))

        return await (await self._agent.gate(self._alias, call_id, args)).run(run)


class Workbenches(list[Workbench]):
    """The user's workbenches. A static workbench's tools are gated inside it, so that it can refuse a call first."""

    def __init__(self, given: Workbench | Sequence[Workbench], agent: Agent) -> None:
        self._agent = agent
        super().__init__(map(self._with_gated_tools, given if isinstance(given, Sequence) else [given]))

    def _with_gated_tools(self, given: Workbench) -> Workbench:
        if not isinstance(given, StaticWorkbench):
            return given
        # A workbench has no public access to its tools, or to the names that it gives them.
        aliases = {name: override.name for name, override in given._tool_overrides.items() if override.name}
        bench = copy.copy(given)
        bench._tools = [behind_gate(tool, self._agent, aliases.get(tool.name)) for tool in given._tools]
        for tool in self._agent.tools:
            if alias := aliases.get((tool.native or tool).name):
                tool.known_as(alias)
        return bench

    async def execute(self, call: FunctionCall, run: Callable[[], Awaitable[Executed]]) -> Any:
        """Run a call.

        If its tool has no gate built in, as with an MCP server's tool, take it through the gate first.
        """
        if await self._is_gated_within(call.name):
            return await run()
        gated = await self._agent.gate(call.name, call.id, call.arguments)
        return await gated.run(run, lambda text: executed(call, text), content=lambda done: done[1].content)

    async def _is_gated_within(self, name: str) -> bool:
        """Whether the tool of this name has the gate built in.

        The first workbench that lists a name gets its calls. Any kind of workbench may wrap a tool of the project.
        """
        ours = [of_project(tool).schema for tool in self._agent.tools if tool.name == self._agent.names.get(name)]
        for bench in self:
            for listed in (each for each in await bench.list_tools() if each["name"] == name):
                return isinstance(bench, StaticWorkbench) or listed in ours
        return True  # no workbench has the tool, so nothing will run

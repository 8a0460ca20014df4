"""For a CrewAI agent that is given real instructions and tools, in an adjusted turn or as a native object.

The subclasses keep CrewAI from filling in instructions like a template, rewriting schemas and cutting answers.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from crewai.agents.agent_executor import AgentExecutor
from crewai.tools import BaseTool
from pydantic import BaseModel, Field, create_model

GOAL = "Do the task."
"""For an agent that has no other: CrewAI requires one."""

WHOLE_CONTEXT = {"respect_context_window": False, "use_better_compaction": False}
"""Keeps an agent from summarising its history, and from putting long results into files."""


async def in_own_thread(kickoff: Callable[[], str]) -> str:
    """In the loop's own pool, agents that wait for each other could deadlock."""
    thread = ThreadPoolExecutor(1)
    try:
        return await asyncio.wrap_future(thread.submit(copy_context().run, kickoff))
    finally:
        thread.shutdown(wait=False)


class NativeCalls:
    """For an LLM class: tools are called the provider's way, never in text."""

    @property
    def stop_sequences(self: Any) -> Any:
        return self.stop  # without CrewAI's "Observation:", which would cut answers short

    def supports_function_calling(self) -> bool:
        return True  # CrewAI guesses from the model's name


class Executor(AgentExecutor):
    @classmethod
    def flow_definition(cls) -> Any:
        return AgentExecutor.flow_definition()  # a flow's steps are not inherited

    def _format_prompt(self, prompt: str, inputs: dict[str, str]) -> str:
        return prompt if prompt == self.prompt.get("system") else prompt.replace("{input}", inputs["input"])

    def _check_native_tool_support(self) -> bool:
        return True  # even with no tools, or the answer would be cut at "Final Answer:"

    def _setup_native_tools(self) -> None:
        self._openai_tools: list[dict[str, Any]] = []  # with no tools it is left unset
        super()._setup_native_tools()
        for offer in (tool["function"] for tool in self._openai_tools):
            if isinstance(tool := self._tool_name_mapping[offer["name"]], DescribedTool):
                # A strict schema would make optional parameters required, and close maps.
                offer["parameters"] = tool.parameters
                del offer["strict"]


class DescribedTool(BaseTool):
    parameters: dict[str, Any]
    """The schema that the model is sent."""


class FunctionTool(DescribedTool):
    args_schema: type[BaseModel] = create_model("Unchecked")  # the call itself validates
    invoke: Any = Field(exclude=True, repr=False)

    def _run(self, /, **arguments: Any) -> Any:
        return self.invoke(arguments)

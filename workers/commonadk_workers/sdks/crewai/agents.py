"""Subclasses of CrewAI's agent, executor and crew that neither alter the user's text nor let a tool bypass the gate."""

import contextlib
from collections.abc import Iterator
from typing import Any

import crewai
from crewai.utilities.agent_utils import parse_tools

from commonadk_workers.agent import Agent

from . import hooks, tools
from .models import NOTHING
from .older import AgentExecutor, put_history_back, set_history_aside, with_steps

_STOP_WORD = "\nObservation:"  # CrewAI's stop word for tools that are called in text. It would cut answers short


class _Uncounted(dict[Any, int]):
    def __setitem__(self, key: Any, count: int) -> None:
        pass


@with_steps
class Executor(AgentExecutor):
    """Overrides private methods of CrewAI's executor, since no option changes what they do."""

    def invoke(self, inputs: dict[str, Any]) -> Any:
        with self.agent.hooked():
            return super().invoke(inputs)

    async def invoke_async(self, inputs: dict[str, Any]) -> Any:
        with self.agent.hooked():
            return await super().invoke_async(inputs)

    def _format_prompt(self, prompt: str, inputs: dict[str, str]) -> str:
        """Fill in only the last `{input}`. CrewAI would also fill in `{input}` and `{tools}` in the user's text."""
        return prompt if prompt == self.prompt.get("system") else inputs["input"].join(prompt.rsplit("{input}", 1))

    def _inject_files_from_inputs(self, inputs: dict[str, Any]) -> None:
        """Put the history back here, in the only step between making the messages and sending them."""
        super()._inject_files_from_inputs(inputs)
        put_history_back(self.state.messages)

    def _check_native_tool_support(self) -> bool:
        """Also True with no tools, or CrewAI would parse the answer and cut it at "Final Answer:"."""
        return bool(self.llm.supports_function_calling() or not self.original_tools)

    def _setup_native_tools(self) -> None:
        self._openai_tools: list[dict[str, Any]] = []  # with no tools, CrewAI leaves this unset
        super()._setup_native_tools()


class Member(crewai.Agent):
    """A CrewAI agent that runs with its own hooks and with our `Executor`."""

    _agent: Any = None
    _hooks: Any = None

    def serving(self, agent: Agent, own_hooks: hooks.Hooks) -> "Member":
        self._agent, self._hooks = agent, own_hooks
        return self

    def copy(self) -> "Member":
        copied: Member = super().copy()
        return copied.serving(self._agent, self._hooks)

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        with hooks.in_force(self._hooks, alone=self._agent.is_in_run):
            yield

    def answer(self, messages: Any) -> str:
        with self.hooked():
            output = self.kickoff(set_history_aside(messages))
        if output.pydantic:  # from a guardrail
            return str(output.pydantic.model_dump_json())
        return "" if output.raw == NOTHING else str(output.raw)

    def interpolate_inputs(self, inputs: dict[str, Any]) -> None:
        """Do nothing: the inputs of a crew's `kickoff` are only for its tasks."""

    def create_agent_executor(self, *args: Any, **kwargs: Any) -> None:
        with self.hooked():  # older executors note the hooks when they are made
            super().create_agent_executor(*args, **kwargs)
        self._adopt(self.agent_executor)

    def _prepare_kickoff(self, *args: Any, **kwargs: Any) -> Any:
        """Adopt the executor here: `kickoff` ignores `executor_class`, and only now has MCP and memory tools."""
        executor, *rest = super()._prepare_kickoff(*args, **kwargs)
        self._adopt(executor)
        return executor, *rest

    def _adopt(self, executor: Any) -> None:
        if type(executor) is AgentExecutor:
            executor.__class__ = Executor
        if isinstance(executor, Executor) and executor._check_native_tool_support():
            executor.stop_words, self.llm.stop = [], [word for word in self.llm.stop if word != _STOP_WORD]
        if self._agent.is_in_run:
            executor._tool_call_counts = _Uncounted()  # or CrewAI forces an answer after five similar calls
            if not all(map(tools.needs_no_gate, executor.original_tools)):
                executor.original_tools = [tools.behind_gate(tool, self._agent) for tool in executor.original_tools]
                executor.tools = parse_tools(executor.original_tools)


class Crew(crewai.Crew):
    """A crew that assigns to the root agent each task that names no agent."""

    def kickoff(self, *args: Any, **kwargs: Any) -> Any:
        self._assign()
        return super().kickoff(*args, **kwargs)

    async def akickoff(self, *args: Any, **kwargs: Any) -> Any:
        self._assign()
        return await super().akickoff(*args, **kwargs)

    def copy(self) -> Any:
        self._assign()
        return super().copy()

    def _assign(self) -> None:
        for task in self.tasks if self.process == crewai.Process.sequential else ():
            task.agent = task.agent or self.agents[0]

"""CrewAI's agent, executor and crew, kept from altering the user's text and from running a tool past the gate."""

import contextlib
from collections.abc import Iterator
from typing import Any

import crewai
from crewai.utilities.agent_utils import parse_tools

from commonadk_workers.agent import Agent

from . import hooks, tools
from .models import NOTHING
from .older import AgentExecutor, put_history_back, set_history_aside, with_steps

_STOP_WORD = "\nObservation:"  # for tools that are called in text. It would cut answers short


class _Uncounted(dict[Any, int]):
    def __setitem__(self, key: Any, count: int) -> None:
        pass


@with_steps
class Executor(AgentExecutor):
    """No option reaches what the private methods here change."""

    def invoke(self, inputs: dict[str, Any]) -> Any:
        with self.agent.hooked():
            return super().invoke(inputs)

    async def invoke_async(self, inputs: dict[str, Any]) -> Any:
        with self.agent.hooked():
            return await super().invoke_async(inputs)

    def _format_prompt(self, prompt: str, inputs: dict[str, str]) -> str:
        """It would fill in `{input}` and `{tools}` within the instructions and the prompt too."""
        return prompt if prompt == self.prompt.get("system") else inputs["input"].join(prompt.rsplit("{input}", 1))

    def _inject_files_from_inputs(self, inputs: dict[str, Any]) -> None:
        """The one step between making the messages and sending them."""
        super()._inject_files_from_inputs(inputs)
        put_history_back(self.state.messages)

    def _check_native_tool_support(self) -> bool:
        """With no tools it would parse the answer, and cut it at "Final Answer:"."""
        return bool(self.llm.supports_function_calling() or not self.original_tools)

    def _setup_native_tools(self) -> None:
        self._openai_tools: list[dict[str, Any]] = []  # with no tools it is left unset
        super()._setup_native_tools()


class Member(crewai.Agent):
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
        """The inputs of a crew's `kickoff` are for tasks alone."""

    def create_agent_executor(self, *args: Any, **kwargs: Any) -> None:
        with self.hooked():  # older executors note the hooks when they are made
            super().create_agent_executor(*args, **kwargs)
        self._adopt(self.agent_executor)

    def _prepare_kickoff(self, *args: Any, **kwargs: Any) -> Any:
        """`kickoff` takes no notice of `executor_class`, and only here has the tools of MCP servers and memory."""
        executor, *rest = super()._prepare_kickoff(*args, **kwargs)
        self._adopt(executor)
        return executor, *rest

    def _adopt(self, executor: Any) -> None:
        if type(executor) is AgentExecutor:
            executor.__class__ = Executor
        if isinstance(executor, Executor) and executor._check_native_tool_support():
            executor.stop_words, self.llm.stop = [], [word for word in self.llm.stop if word != _STOP_WORD]
        if self._agent.is_in_run:
            executor._tool_call_counts = _Uncounted()  # or it forces an answer after five like calls
            if not all(map(tools.needs_no_gate, executor.original_tools)):
                executor.original_tools = [tools.behind_gate(tool, self._agent) for tool in executor.original_tools]
                executor.tools = parse_tools(executor.original_tools)


class Crew(crewai.Crew):
    """Gives the root each task that names no agent."""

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

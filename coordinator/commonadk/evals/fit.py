"""Whether a case fits its project. A misspelt name would make a check that cannot fail, or let a real tool run."""

from collections.abc import Iterable, Iterator

from commonadk.client.options import attachments
from commonadk.errors import InvalidRequest, suggest
from commonadk.project.config import edge_label
from commonadk.project.files.document import Key
from commonadk.project.project import Project
from commonadk.project.tools.provided import provided_tools

from .cases import Case, CaseTurn
from .functions import function_of


class Fit:
    def __init__(self, project: Project, with_checks: bool = True) -> None:
        self._with_checks = with_checks
        self._agents, configs = project.agents, [agent.config for agent in project.agents.values()]
        self.edges = {edge_label(edge.type, edge.to) for edge in project.graph.edges}
        self._tools = {tool.name for agent in project.agents.values() for tool in agent.tools}
        self._tools |= {tool for each in configs for _, tool in provided_tools(each.model_dump(warnings=False), True)}
        self._outside = {each.name for each in configs if each.is_remote or each.runtime == "python"}
        # The tools of these are known only once they run.
        self._has_others = any(
            (each.entrypoint and each.runtime != "python") or each.targets or each.runtime == "deepagents"
            for each in configs
        )

    def problems(self, case: Case) -> Iterator[tuple[Key, str]]:
        if case.agent is not None and case.agent not in self._agents:
            yield ("agent",), f"there is no agent `{case.agent}`{suggest(case.agent, self._agents)}"
        for name in (each.tool for each in case.canned if each.tool not in self._outside):
            if name in self.edges or name in self._agents.keys() - self._tools:
                yield ("canned",), f"`{name}` cannot be canned: only a tool, a remote agent and a plain function can"
            elif name not in self._tools and not self._has_others:
                yield ("canned",), f"no agent has the tool `{name}`{suggest(name, self._tools | self._outside)}"
        for each in case.canned:
            yield from ((("canned",), problem) for problem in self._of_arguments(each.tool, each.arguments))
        for index, turn in enumerate(case.conversation):
            place: Key = ("turns", index) if case.turns else ()
            try:
                attachments(case._folder / name for name in turn.attach)
            except InvalidRequest as error:
                yield (*place, "attach"), str(error)
            for key, problem in self._of_checks(case, turn) if self._with_checks else ():
                yield (*place, "expect", key), problem

    def _of_arguments(self, name: str, arguments: Iterable[str]) -> Iterator[str]:
        tools = [tool for agent in self._agents.values() for tool in agent.tools if tool.name == name]
        known = {each.name for tool in tools for each in tool.parameters}
        for unknown in (each for each in arguments if known and each not in known and not self._has_others):
            yield f"{name} has no argument `{unknown}`{suggest(unknown, known)}"

    def _of_checks(self, case: Case, turn: CaseTurn) -> Iterator[tuple[str, str]]:
        expect, tools = turn.expect, self._tools | self.edges
        for each in expect.tools.named if expect.tools else ():
            if each.name not in tools and not self._has_others:
                yield "tools", f"no agent has the tool `{each.name}`{suggest(each.name, tools)}"
            yield from (("tools", problem) for problem in self._of_arguments(each.name, each.arguments))
        for each in expect.agents.named if expect.agents else ():
            if each.name.partition("/")[0] not in self._agents:
                yield "agents", f"there is no agent `{each.name}`{suggest(each.name, self._agents)}"
            elif each.arguments:
                yield "agents", f"an agent has no arguments; write `{each.name}` alone"
        for given in expect.function:
            try:
                function_of(given, case._folder)
            except InvalidRequest as error:
                yield "function", str(error)

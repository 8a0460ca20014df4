"""Does in this process what a worker does in its own: imports the SDK and the tools, and builds."""

import os
import warnings
from collections.abc import Awaitable, Callable, Coroutine
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

from commonadk import loop_thread
from commonadk.client.caller import executor
from commonadk.engine.crew.crew import Crew
from commonadk.engine.crew.islands import obstacle, whole_graph
from commonadk.environments.runtime import Runtime
from commonadk.environments.runtimes import get_runtime
from commonadk.errors import InvalidRequest
from commonadk.project.files.report import Report
from commonadk.project.in_memory import has_folder
from commonadk.project.placement.lockfile import read_lock
from commonadk.project.placement.placement import Placement
from commonadk.project.project import Project
from commonadk.project.variables.shell import export, shell_variables
from commonadk.project.variables.variables import Variables
from commonadk_protocol.messages import Graph
from commonadk_workers.adapter import Adapter, import_sdk
from commonadk_workers.agent import Agent, Code, IntendedCall
from commonadk_workers.tools.gated_call import GatedCall
from commonadk_workers.tools.imports import load_here

T = TypeVar("T")
_RETRIES = 2  # as providers' own clients have it

Cross = Callable[[str, str, str], Awaitable[str]]
"""Runs an edge that leaves an island: agent, tool and arguments to result."""


class Builder:
    """Builds the objects of one SDK."""

    def __init__(self, runtime: Runtime) -> None:
        self.target = runtime.name
        adapter_of(runtime)

    def build(self, project: Project, agent_name: str) -> Any:
        """The SDK's own object for this agent and all that it can reach."""
        crew = crew_to_build(project, self.target, agent_name)
        return build_graph(crew, whole_graph(crew, agent_name))


def get_adapter(target: str) -> Builder:
    """Raises ValueError for a runtime without native objects, and ImportError if its SDK is not installed here."""
    return Builder(get_runtime(target))


def crew_to_build(project: Project, target: str, start: str) -> Crew:
    """All on `target`. Raises if `start` can reach anything that only a run provides."""
    crew = local_crew(project, target, start, everywhere=True)
    if problem := _needs_a_run(crew, start):
        raise InvalidRequest(f"{problem}; use commonadk.Fleet or `commonadk run`")
    return crew


def can_build_here(crew: Crew, agent: str) -> bool:
    """Whether a mixed system can hand out this agent's island, for its SDK's own runner."""
    if not crew.placement.has_worker(agent):
        return False
    recipe = crew.placement.declared(agent)
    if recipe.packages or recipe.python or obstacle(crew, agent) or _needs_a_run(crew, agent):
        return False
    try:
        return bool(version(recipe.runtime.distribution or ""))
    except PackageNotFoundError:
        return False


def adapter_of(runtime: Runtime) -> Adapter:
    if not runtime.builds_graphs:
        raise InvalidRequest(f"{runtime.name} has no native objects to build; commonadk.Fleet and the runners run it")
    for name, value in runtime.default_variables.items():
        os.environ.setdefault(name, value)
    try:
        return Adapter(import_sdk(runtime.adapter))
    except ImportError as error:
        raise _missing(runtime, error) from error


def local_crew(project: Project, target: str, start: str, everywhere: bool = False) -> Crew:
    """Loads `.env` into this process, where the tools and the SDKs look. Raises unless `start` can run."""
    report = Report()
    variables = Variables(project, report).effective(shell_variables())
    report.raise_errors()
    if replaced := export(variables):
        _warn(f"{', '.join(replaced)}: replaced in os.environ, also for the tools of what was built before")
    lock = read_lock(project.root, report) if has_folder(project) and not everywhere else None
    crew = Crew(Placement(project, target, everywhere=everywhere, here=everywhere, lock=lock), variables)
    for member in map(crew.member, crew.reachable(start)) if everywhere else ():
        if member.first_model.backups:
            _warn(f"agent {member.name}: it is built with {member.model.label} alone; only a run takes backup models")
        if project.agents[member.name].config.output_schema:
            _warn(f"agent {member.name}: its `output_schema` is in its instructions, but only a run validates answers")
    for warning in (*report.warnings, *crew.check(crew.reachable(start), needs_keys=False)):
        _warn(warning)
    return crew


def _needs_a_run(crew: Crew, start: str) -> str | None:
    """What `start` can reach that no SDK's own runner can serve."""
    if waiter := crew.needs_a_person(start):
        config = crew.project.agents[waiter].config
        what = "a remote agent" if config.is_remote else "its `approval:` or `ask_user`"
        what = "an existing agent" if config.entrypoint else what
        return f"agent {waiter}: {what} needs a run that can wait, and an SDK's own object cannot"
    return next((f"agent {agent}: `{key}` works only in a run" for agent, key in crew.needs_a_run(start)), None)


def _code_of(crew: Crew, graph: Graph, adapter: Adapter) -> dict[str, Code]:
    found = {}
    for agent in (crew.project.agents[spec.agent] for spec in graph.agents):
        found[agent.name] = Code({tool.name: adapter.function(tool.name, tool.func) for tool in agent.tools})
        if reference := agent.config.target(crew.member(agent.name).runtime.name).configure:
            module, _, name = reference.partition(":")
            found[agent.name].configure = getattr(load_here(agent.folder / f"{module}.py"), name)
    return found


def build_graph(crew: Crew, graph: Graph, cross: Cross | None = None) -> Any:
    runtime = crew.member(graph.agents[0].agent).runtime
    adapter = adapter_of(runtime)
    for agent in graph.agents:
        agent.model = agent.model.model_copy(update={"retries": _RETRIES})
    code = _code_of(crew, graph, adapter)
    try:
        native, said = adapter.build(graph, code, _Owner(crew, cross))
    except ImportError as error:  # of a provider's package
        raise _missing(runtime, error) from error
    for warning in said:
        _warn(warning)
    return native


class _Owner:
    """The host of an object that its owner runs. Nothing is journalled, and its gate is always open."""

    def __init__(self, crew: Crew, cross: Cross | None) -> None:
        self.executor = executor(own_loop=False)
        self._crew = crew
        self._cross = cross

    async def gate(self, agent: Agent, intended: IntendedCall) -> GatedCall:
        name, arguments = intended.name, intended.arguments
        tool = None if intended.runs_agent else self._crew.member(agent.name).tools.get(name)
        result = await self._cross(agent.name, name, arguments) if tool and tool.edge and self._cross else None
        return GatedCall(agent.name, name, arguments, agent.tool_timeout if tool else None, result)

    def from_thread(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return loop_thread.submit(coroutine).result()


def _missing(runtime: Runtime, error: ImportError) -> ImportError:
    install = f"pip install 'PATH_TO_CLONE[{runtime.extra or runtime.name}]'"
    return ImportError(f"commonadk needs its `{runtime.extra or runtime.name}` extra for this ({error}): {install}")


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=2)

"""Finds the agents in a repository, by reading its files. None of its code is run."""

import ast
import contextlib
import json
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from commonadk.errors import InvalidRequest
from commonadk.project.files.report import Report

_MAX_FILES = 20_000
_SKIPPED = ("node_modules", "site-packages", "tests", "test", "build", "__pycache__")
_OF_A_PROJECT = ("pyproject.toml", "requirements.txt", "langgraph.json")
# By runtime: the SDK's packages, and the names in them that make an agent.
_MAKERS = {
    "agent-framework": ("agent_framework", "Agent ChatAgent"),
    "autogen": ("autogen_agentchat", "AssistantAgent RoundRobinGroupChat SelectorGroupChat Swarm GraphFlow"),
    "claude": ("claude_agent_sdk", "ClaudeAgentOptions"),
    "crewai": ("crewai", "Agent Crew CrewBase Flow"),
    "deepagents": ("deepagents", "create_deep_agent"),
    "google-adk": ("google.adk", "Agent LlmAgent SequentialAgent ParallelAgent LoopAgent Workflow App"),
    "langgraph": ("langgraph langchain.agents", "StateGraph create_agent create_react_agent"),
    "openai": ("agents", "Agent"),
    "pydantic-ai": ("pydantic_ai", "Agent"),
    "strands": ("strands", "Agent"),
}


@dataclass
class Found:
    """An agent that was found in a repository."""

    name: str
    runtime: str
    project: Path
    entrypoint: str
    description: str = ""
    uses: set[str] = field(default_factory=set)
    """The names that its definition refers to. An agent that another refers to counts as part of that other."""
    rank: int = 0
    """How many agents it uses. Of two agents that hand off to each other, the higher ranked is taken as the entry."""

    @property
    def attribute(self) -> str:
        return self.entrypoint.rpartition(":")[2]


def discover(top: Path, report: Report) -> list[Found]:
    files = list(_files(top))
    listed = [each for file in files if file.name == "langgraph.json" for each in _listed(file, report)]
    declared = {each.project for each in listed}
    code = (file for file in files if file.suffix == ".py" and _project_of(file, top) not in declared)
    found = [each for file in code for each in _Module(file, _project_of(file, top)).agents()]
    return listed + [each for each in found if not any(_is_part(each, other) for other in found)]


def _is_part(agent: Found, other: Found) -> bool:
    if other is agent or other.project != agent.project:
        return False
    if agent.runtime == other.runtime == "google-adk" and (agent.attribute == "root_agent") != (
        other.attribute == "root_agent"
    ):
        root, rest = (agent, other) if agent.attribute == "root_agent" else (other, agent)
        return (agent is root) == (rest.attribute == "app" and "root_agent" in rest.uses)
    is_mutual = other.attribute in agent.uses
    is_lower = (agent.rank, agent.attribute) < (other.rank, other.attribute)
    return agent.attribute in other.uses and agent.attribute != other.attribute and (is_lower or not is_mutual)


def _files(top: Path) -> Iterator[Path]:
    count = 0
    for folder, subfolders, names in os.walk(top):
        is_foreign = "pyvenv.cfg" in names or "interactions.yaml" in names
        subfolders[:] = sorted(n for n in subfolders if not (is_foreign or n.startswith(".") or n in _SKIPPED))
        if (count := count + len(names)) > _MAX_FILES:
            raise InvalidRequest(f"{top} has over {_MAX_FILES:,} files; name the folder of one project")
        yield from (Path(folder, name) for name in sorted(names) if not (is_foreign or name.startswith("test_")))


def _project_of(file: Path, top: Path) -> Path:
    within = (folder for folder in file.parents if folder.is_relative_to(top))
    return next((folder for folder in within if any((folder / name).exists() for name in _OF_A_PROJECT)), top)


def _listed(file: Path, report: Report) -> Iterator[Found]:
    try:
        graphs = json.loads(report.read_text(file) or "{}").get("graphs", {})
        for name, given in graphs.items():
            given = {"path": given} if isinstance(given, str) else given
            if ".py:" in given["path"] or "/" not in given["path"]:  # skip JavaScript graphs
                name = file.parent.name if len(graphs) == 1 and name in ("agent", "graph") else name
                yield Found(
                    name, "langgraph", file.parent, given["path"].removeprefix("./"), given.get("description", "")
                )
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        report.warn(file, getattr(error, "lineno", 0), f"its `graphs` cannot be read: {error}")


class _Module:
    def __init__(self, file: Path, project: Path) -> None:
        self._file, self._project, self._body = file, project, list[ast.stmt]()
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._body = ast.parse(Report().read_bytes(file) or b"").body
        self._imported: dict[str, str] = {}
        for node in (node for statement in self._body for node in ast.walk(statement)):
            if isinstance(node, ast.ImportFrom) and not node.level:
                self._imported |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
            elif isinstance(node, ast.Import):
                self._imported |= {each.asname: each.name for each in node.names if each.asname}

    def agents(self) -> list[Found]:
        found: dict[str, Found] = {}
        within_tools: set[str] = set()
        name: str | None
        for node in self._body:
            if isinstance(node, ast.ClassDef):
                name, runtime = node.name, next(filter(None, map(self._sdk_of, node.decorator_list + node.bases)), None)
                runtime = runtime if runtime == "crewai" and "Agent" not in map(ast.unparse, node.bases) else None
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                name, runtime = node.name, self._made_by(node)
            else:
                name, runtime = _assigned(node), self._runtime_of(getattr(node, "value", None), found)
            names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            if name and (runtime := runtime or ("google-adk" if name == "root_agent" else None)):
                found[name] = Found(
                    self._name_for(name), runtime, self._project, self._reference(name), _about(node), names
                )
            elif isinstance(node, ast.Expr | ast.Assign) and (owner := ast.unparse(node).partition(".")[0]) in found:
                found[owner].uses |= names  # as in `builder.add_node(...)` or `triage.handoffs = [...]`
            elif getattr(node, "decorator_list", None):  # a tool or a guardrail
                within_tools |= names
        for each in found.values():
            each.rank = len(each.uses & found.keys() - {each.attribute})
        return [each for name, each in found.items() if name not in within_tools or name == "root_agent"]

    def _runtime_of(self, value: ast.expr | None, known: dict[str, Found]) -> str | None:
        while isinstance(value, ast.Call):  # `StateGraph(...).add_node(...).compile()`
            if runtime := self._sdk_of(value.func):
                return runtime
            if not (isinstance(value.func, ast.Attribute) and value.func.attr.startswith(("add_", "compile", "with_"))):
                return (
                    known[value.func.id].runtime
                    if isinstance(value.func, ast.Name) and value.func.id in known
                    else None
                )
            value = value.func.value
            if isinstance(value, ast.Name) and value.id in known:
                return known[value.id].runtime
        return None

    def _made_by(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> str | None:
        """The runtime of the agent that a function returns, if the function needs no arguments."""
        if len(function.args.args) > len(function.args.defaults) or function.decorator_list:
            return None
        local: dict[str, Found] = {}
        for node in function.body:
            value = getattr(node, "value", None)
            runtime = self._runtime_of(value, local)
            if isinstance(node, ast.Return):
                return local[value.id].runtime if isinstance(value, ast.Name) and value.id in local else runtime
            if runtime and (name := _assigned(node)):
                local[name] = Found(name, runtime, self._project, name)
        return None

    def _sdk_of(self, node: ast.expr) -> str | None:
        first, dot, rest = ast.unparse(node.value if isinstance(node, ast.Subscript) else node).partition(".")
        path = self._imported.get(first, first) + dot + rest
        for runtime, (packages, makers) in _MAKERS.items():
            if (
                path.startswith(tuple(f"{each}." for each in packages.split()))
                and path.rpartition(".")[2] in makers.split()
            ):
                return runtime
        return None

    def _reference(self, name: str) -> str:
        parts = self._file.relative_to(self._project).with_suffix("").parts
        if any("." in part or " " in part for part in parts):
            return f"{self._file.relative_to(self._project)}:{name}"
        return f"{'.'.join(parts[parts[0] == 'src' :]).removesuffix('.__init__')}:{name}"

    def _name_for(self, attribute: str) -> str:
        is_plain = attribute.removeprefix("root_") in ("agent", "app", "graph", "crew", "team", "options", "workflow")
        is_telling = self._file.stem not in ("agent", "app", "main", "graph", "crew", "__init__")
        folder = self._project if self._file.parent.name == "src" else self._file.parent
        return (self._file.stem if is_telling else folder.name) if is_plain else attribute


def _assigned(node: ast.stmt) -> str | None:
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return target.id if isinstance(target, ast.Name) and isinstance(node, ast.Assign | ast.AnnAssign) else None


def _about(node: ast.stmt) -> str:
    if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        return (ast.get_docstring(node) or "").partition("\n")[0]
    for keyword in getattr(getattr(node, "value", None), "keywords", ()):
        if keyword.arg in ("description", "handoff_description") and isinstance(keyword.value, ast.Constant):
            return " ".join(str(keyword.value.value).split())
    return ""

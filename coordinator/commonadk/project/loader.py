"""Loads a project folder and checks how its files fit together.

The checks read the documents, not the models made from them, so that one mistake hides no other.
"""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from commonadk.environments.recipe import Recipe
from commonadk.environments.runtime import REMOTE, Runtime
from commonadk.environments.runtimes import get_runtime
from commonadk.errors import InvalidRequest, suggest

from . import existing
from .approval import condition_problems
from .config import (
    AgentConfig,
    InteractionEdge,
    InteractionGraph,
    ModelParams,
    ProjectConfig,
    Target,
    edge_label,
    ignored_in_target,
)
from .edges import edge_problems
from .files.agent_skills import read_skills
from .files.document import Document, Key
from .files.report import Report
from .files.skill import read_skill
from .flows import flow_problems
from .location import find_root
from .models import providers, resolution
from .models.aliases import expand_alias
from .placement.repository import read_repository
from .project import AgentSpec, Project
from .schemas.output_schema import read_output_schema
from .tools.provided import clashes, open_to_rules, provided_tools
from .tools.source import check_function, read_tools
from .variables.secret_values import secrets_in


def load_with_warnings(path: str | os.PathLike[str], kind: type[Project] = Project) -> tuple[Project, list[str]]:
    """Load a `common/` folder, or a folder holding one. Raises ValidationError with every problem."""
    root = find_root(path)
    report = Report()
    files = _Folder(root, report)
    settings = Document.read(files.find("config.yaml"), report)
    interactions = Document.read(files.find("interactions.yaml"), report)
    config = settings and settings.validate(ProjectConfig)
    graph = interactions and interactions.validate(InteractionGraph)
    if settings:
        _check_settings(settings)

    agents: dict[str, AgentSpec | None] = {}
    documents: dict[str, Document | None] = {}
    edges = _edges_by_source(graph) if graph else None
    for inner in _agent_folders(files, report):
        name = unicodedata.normalize("NFC", inner.path.name)  # macOS may store accents decomposed
        document = documents[name] = Document.read(inner.find("agent-config.yaml"), report)
        agents[name] = _load_agent(name, inner, document, settings, None if edges is None else edges[name], report)
    configs = {name: agent.config if agent else None for name, agent in agents.items()}
    for name, document in documents.items():
        if document and (flow := configs[name]) and flow.steps:
            for key, problem in flow_problems(flow, configs, graph.edges if graph else ()):
                document.error(key, problem)
    if settings and config and not config.default_model:
        _check_own_models(settings, agents)
    if interactions:
        _check_edges(interactions, agents)
        for key, problem in edge_problems(graph) if graph else ():
            interactions.error(key, problem)
    _check_entry(settings, interactions, agents)

    report.raise_errors()
    project = kind.model_validate({"config": config, "agents": agents, "graph": graph, "root": root})
    project._sources = report.sources
    project._as_loaded = repr(project)
    return project, report.warnings


def find_file(folder: Path, name: str) -> Path:
    """A project's file, under whichever spelling it has."""
    return _Folder(folder, Report()).find(name)


class _Folder:
    """Finds files as people name them: `SKILL.md` for `skill.md`, `.yml` for `.yaml`."""

    def __init__(self, path: Path, report: Report) -> None:
        self.path = path
        self._report = report
        report.sources.add(path)
        try:
            self._entries = sorted(path.iterdir())
        except OSError as error:
            self._entries = []
            report.error(path, 0, f"cannot be read: {error.strerror}")

    def subfolders(self) -> list[Path]:
        return [entry for entry in self._entries if not entry.name.startswith(".") and entry.is_dir()]

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def find(self, name: str) -> Path:
        first, *others = self._matches(name) or [self.path / name]
        for other in others:
            self._report.error(other, 0, f"{first.name} is there too, and only one can count; remove one")
        return first

    def _matches(self, name: str) -> list[Path]:
        return [entry for entry in self._entries if entry.name.lower() in (name, name.replace(".yaml", ".yml"))]


def _agent_folders(root: _Folder, report: Report) -> Iterator[_Folder]:
    """The agents' folders. One with only a skill.md counts too, unless an agent has by then read it as a skill."""
    folders = [_Folder(path, report) for path in root.subfolders()]
    yield from (folder for folder in folders if folder.has("agent-config.yaml"))
    others = (folder for folder in folders if folder.has("skill.md") and not folder.has("agent-config.yaml"))
    yield from (folder for folder in others if folder.find("skill.md") not in report.sources)


def _check_own_models(settings: Document, agents: dict[str, AgentSpec | None]) -> None:
    configs = {name: agent.config for name, agent in agents.items() if agent}
    if lacking := [name for name, own in configs.items() if own.has_worker and not (own.model or own.entrypoint)]:
        settings.error((), f"`default_model` is missing, and these agents have no `model:`: {', '.join(lacking)}")


def _load_agent(
    name: str,
    files: _Folder,
    document: Document | None,
    settings: Document | None,
    edges: list[InteractionEdge] | None,
    report: Report,
) -> AgentSpec | None:
    described = (document and document.text("description")) or ""
    is_remote = document is not None and document.text("runtime") == REMOTE.name
    is_existing = document is not None and document.get("entrypoint") is not None
    is_flow = document is not None and "steps" in document.data
    instructions, description = "", described
    if files.has("skill.md") or not (document is None or is_remote or is_existing or is_flow):
        instructions, description = read_skill(files.find("skill.md"), report, name, described)
    if document is None:
        return None
    read_output_schema(document, report)
    config = document.validate(AgentConfig)
    tools = read_tools(files.path / "tools.py", document, report)
    if (written := document.text("name")) and unicodedata.normalize("NFC", written) != name:
        document.error(("name",), f"the name `{written}` differs from the folder's, `{name}`")
    runtime = None if is_remote else _runtime(document.text("runtime"), document.error, ("runtime",))
    for key, problem in config.misplaced() if config else ():
        document.error((key,), problem)
    for server in config.mcp if config else ():
        if secrets_in(server.literals):
            advice = "write `${NAME}` for it, and set that variable in the shell or in a .env"
            document.warn(("mcp",), f"the settings of the server `{server.name}` seem to hold a secret; {advice}")
    if is_flow and not document.get("steps"):
        document.error(("steps",), "`steps` is empty")
    if (is_remote or is_existing or is_flow) and instructions:
        kind = "a flow" if is_flow else "a remote agent" if is_remote else "an existing agent"
        report.warn(files.find("skill.md"), 0, f"{kind} is not sent these instructions")
    if is_existing and config:
        _check_existing(document, config, runtime, edges or [], report)
    if is_remote and edges:
        document.error(("runtime",), f"a remote agent takes no edges, and one leads to `{edges[0].to}`")
    if runtime and config:
        _check_python(document, Recipe(runtime, python=config.requires.python))
    skills = _listed(document, "skills").items()
    read_skills(skills, files.path, files.path.parent, report, lambda at, text: document.error(("skills", at), text))
    _check_params(document)
    _check_targets(document, report)
    if edges is not None and not is_existing:  # an existing agent's worker checks its lists
        _check_tool_lists(document, edges)
    kinds = {edge_label(edge.type, edge.to): edge.type for edge in edges or ()}
    for index, problem in condition_problems(config.approval if config else [], tools, kinds):
        document.error(("approval", index, "when"), problem)
    if settings:
        spawned = (("spawn", "models", index) for index in document.keys("spawn", "models"))
        for place in *_models_at(document, "model"), ("compaction", "model"), *spawned:
            _check_model(document, place, settings)
        _check_fit(document, settings, None if is_existing else runtime)
    if config is None:
        return None
    config = config.model_copy(update={"name": name, "description": description})
    return AgentSpec(config=config, instructions=instructions, tools=tools, folder=files.path)


def _check_existing(
    agent: Document, config: AgentConfig, runtime: Runtime | None, edges: list[InteractionEdge], report: Report
) -> None:
    for key, problem in existing.problems(config, runtime, edges) if runtime else ():
        agent.error((key,), problem)
    if config.requires.project:
        if (folder := (agent.path.parent / Path(config.requires.project).expanduser()).resolve()).is_dir():
            read_repository(folder, report)
        else:
            report.sources.add(folder)
            agent.error(("requires", "project"), f"{folder} is no folder; the path is taken from this file's")


def _check_settings(settings: Document) -> None:
    for key in *_models_at(settings, "default_model"), ("compaction", "model"):
        _check_model(settings, key, settings)
    for model in settings.keys("prices"):
        if "/" not in str(model):
            settings.error(("prices", model), f"write the model `{model}` as `provider/name` here")
    for index in settings.keys("targets"):
        _runtime(settings.text("targets", index), settings.warn, ("targets", index))
    for name in settings.keys("workers") if isinstance(settings.get("workers"), dict) else ():
        _runtime(str(name), settings.warn, ("workers", name))


def _runtime(name: str | None, complain: Callable[[Key, str], None], key: Key) -> Runtime | None:
    try:
        return get_runtime(name) if name else None
    except InvalidRequest as error:
        complain(key, str(error))
        return None


def _check_python(agent: Document, recipe: Recipe) -> None:
    try:
        recipe.check()
    except InvalidRequest as error:
        agent.error(("requires", "python"), str(error))


def _aliases(settings: Document) -> dict[str, str]:
    return {name: text for name in settings.keys("model_aliases") if (text := settings.text("model_aliases", name))}


def _models_at(document: Document, *key: str) -> list[Key]:
    """Where a model is written, and each of its backups."""
    return [place for place in (key, *((*key, index) for index in document.keys(*key))) if document.text(*place)]


def _check_model(document: Document, key: Key, settings: Document) -> None:
    if written := document.text(*key):
        try:
            model = expand_alias(written, _aliases(settings))
        except InvalidRequest as error:
            document.error(key, str(error))
            return
        if hint := providers.likely_typo(model, settings.keys("providers")):
            document.warn(key, hint)


def _check_fit(agent: Document, settings: Document, runtime: Runtime | None) -> None:
    """Check that an agent's own runtime suits its model. A default runtime is checked when it is used."""
    if not runtime:
        return
    own, overrides = _models_at(agent, "model"), _models_at(agent, "targets", runtime.name, "model")
    document = agent if own or overrides else settings
    for place in overrides or own or _models_at(settings, "default_model"):
        written = document.text(*place) or ""
        try:
            model = resolution.choose(runtime, written, written if overrides else None, _aliases(settings))
        except InvalidRequest:
            continue  # already reported, where it is written
        try:
            providers.provider_of(model, runtime, settings.keys("providers"))
        except InvalidRequest as error:
            agent.error(place if overrides else ("runtime",), str(error))


def _check_params(agent: Document) -> None:
    if isinstance(agent.get("model_params"), dict):
        agent.validate(ModelParams, "model_params")
        for name in agent.keys("model_params"):
            if name not in ModelParams.model_fields:
                hint = suggest(str(name), ModelParams.model_fields)
                agent.warn(("model_params", name), f"the model parameter `{name}` is ignored{hint}")


def _check_targets(agent: Document, report: Report) -> None:
    for target in agent.keys("targets") if isinstance(agent.get("targets"), dict) else ():
        _runtime(str(target), agent.warn, ("targets", target))
        if not isinstance(agent.get("targets", target), dict):
            continue
        for key in (key for key in agent.keys("targets", target) if key not in Target.model_fields):
            agent.warn(("targets", target, key), ignored_in_target(str(key)))
        if (settings := agent.validate(Target, "targets", target)) and settings.configure:
            check_function(settings.configure, agent, ("targets", target, "configure"), report)


def _edges_by_source(graph: InteractionGraph) -> defaultdict[str, list[InteractionEdge]]:
    edges = defaultdict(list)
    for edge in graph.edges:
        edges[edge.from_].append(edge)
    return edges


def _listed(document: Document, key: str) -> dict[int, str]:
    return {index: name for index in document.keys(key) if (name := document.text(key, index))}


def _check_tool_lists(agent: Document, edges: list[InteractionEdge]) -> None:
    """Check tool names. A misspelt one under `approval:` would let the tool run unapproved, so it is an error."""
    functions = set(_listed(agent, "tools").values())
    provided = list(provided_tools(agent.data, any(edge.background for edge in edges)))
    for place, problem in clashes(provided, functions):
        agent.error(place, problem)
    leads = {edge_label(edge.type, edge.to): edge.to for edge in edges}
    known = {*functions, *leads, *open_to_rules(provided)}
    for key in "approval", "idempotent":
        in_rules = {index: name for index in agent.keys(key) if (name := agent.text(key, index, "tool"))}
        for index, name in (_listed(agent, key) | in_rules).items():
            if name not in known:
                meant = [label for label, to in leads.items() if to == name] if key == "approval" else []
                hint = f"; did you mean `{meant[0]}`?" if meant else suggest(name, known)
                agent.error((key, index), f"`{name}` under `{key}:` is none of this agent's tools or edges{hint}")


def _check_agent_name(document: Document, key: Key, agents: Collection[str]) -> None:
    if (name := document.text(*key)) and name not in agents:
        document.error(key, f"unknown agent `{name}`{suggest(name, agents)}")


def _check_edges(interactions: Document, agents: Collection[str]) -> None:
    seen = set()
    for index in interactions.keys("edges"):
        source = "from_" if interactions.get("edges", index, "from_") else "from"
        for end in source, "to":
            _check_agent_name(interactions, ("edges", index, end), agents)
        edge = tuple(interactions.text("edges", index, part) for part in (source, "to", "type"))
        if edge in seen:
            interactions.warn(("edges", index), "this edge is listed twice")
        seen.add(edge)


def _check_entry(settings: Document | None, interactions: Document | None, agents: Collection[str]) -> None:
    for document in filter(None, (settings, interactions)):
        _check_agent_name(document, ("entry",), agents)
    if settings and interactions:
        here, there = interactions.get("entry"), settings.get("entry")
        if not here and not there:
            interactions.error((), "no agent is the entry; add `entry: NAME` here or in config.yaml")
        elif here and there and here != there:
            interactions.error(("entry",), f"the entry is `{here}` here, but `{there}` in {settings.path.name}")

"""`commonadk validate`."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from commonadk.conformance.fit import fit_of
from commonadk.engine.crew.crew import Crew
from commonadk.environments.requirements import version_in
from commonadk.environments.resolver import known_pins
from commonadk.environments.runtimes import runtime_names
from commonadk.errors import InvalidRequest, ValidationError
from commonadk.project.approval import ApprovalRule
from commonadk.project.config import InteractionEdge
from commonadk.project.files.fields import listed
from commonadk.project.files.report import Report, shown
from commonadk.project.loader import load_with_warnings
from commonadk.project.placement.lockfile import read_lock
from commonadk.project.placement.placement import Placement
from commonadk.project.steps import members_of
from commonadk.project.variables.variables import Variables

from .options import (
    Folder,
    Target,
)
from .output import out, warn


def validate(folder: Folder, target: Target = None) -> None:
    """Check a project, without running any of it.

    It lists each agent's runtime, model, tools and variables. With --target it also says what would not work there.

    Examples:
      commonadk validate common
      commonadk validate common --target strands
    """
    project, warnings = load_with_warnings(folder)
    report = Report()
    variables = Variables(project, report).effective(os.environ)
    report.raise_errors()
    lock = read_lock(project.root, report)
    crew = Crew(Placement(project, target, lock=lock), variables)
    moved = Crew(Placement(project, target, everywhere=True, lock=lock), variables) if target else None
    warnings += [*report.warnings, *crew.placement.check(locked=False)]
    errors: list[str] = []
    edges = defaultdict(list)
    for edge in project.graph.edges:
        edges[edge.from_].append(edge)

    out(f"Project: {project.config.name}  (entry agent: {project.entry})\n\nAgents:")
    for name in sorted(project.agents):
        out("\n    ".join(_describe(crew, name, edges[name])))
        if project.agents[name].config.steps:
            continue
        if runtime := crew.placement.runtime_of(name):
            fit = fit_of(crew, name)
            is_chosen = target or project.agents[name].config.runtime or len(project.config.targets) == 1
            (errors if fit.errors and is_chosen and runtime in runtime_names() else warnings).extend(fit.errors)
            warnings += fit.warnings
        if moved and runtime != moved.placement.runtime_of(name):
            fit = fit_of(moved, name)
            warnings += [f"{text} (if moved from its `runtime: {runtime}`)" for text in (*fit.errors, *fit.warnings)]
    warn(dict.fromkeys(warnings))
    if errors:
        raise ValidationError(errors)


def _describe(crew: Crew, name: str, edges: list[InteractionEdge]) -> Iterator[str]:
    config = crew.project.agents[name].config

    def state(*names: str) -> str:
        return "set" if any(crew.variables.get(name) for name in names) else "not set"

    if config.is_remote:
        yield from (f"  {name}", f"runtime: {config.runtime}", f"url: {config.url}")
        yield f"token: {f'{config.token_env} ({state(config.token_env)})' if config.token_env else '(none)'}"
        return
    if config.steps:
        yield from (f"  {name}", f"steps: {', '.join(members_of(config.steps))}")
        return
    if config.entrypoint:
        yield from _describe_existing(crew, name)
    else:
        yield from _describe_declared(crew, name, state)
    lists = {key: getattr(config, key) for key in ("skills", "builtins")}
    lists |= {f"mcp {server.name}": server.tools for server in config.mcp}
    approval = [_describe_rule(rule) for rules in config.approval_rules.values() for rule in rules]
    lists |= {"approval": approval, "idempotent": config.idempotent}
    lists |= {"packages": config.requires.packages, "python": [config.requires.python] * bool(config.requires.python)}
    yield from (f"{key}: {', '.join(names)}" for key, names in lists.items() if names)
    if config.output_schema:
        yield "output: structured"
    for edge in edges:
        rules = [f"after {' and '.join(edge.after)}"] * bool(edge.after)
        rules += ["review"] * edge.review + ["background"] * edge.background
        yield ", ".join([f"{edge.type}: {edge.to}", *rules])
    yield "env:" if config.requires.env else "env: (none required)"
    for need in config.requires.env:
        about = f" -- {need.description}" if need.description else ""
        yield f"  {need.name}: {state(need.name)} ({'required' if need.required else 'optional'}){about}"


def _describe_declared(crew: Crew, name: str, state: Callable[..., str]) -> Iterator[str]:
    project, agent = crew.project, crew.project.agents[name]
    config = agent.config
    written = listed(config.model or project.config.default_model)
    try:
        models = {model.label: model.keys for model in crew.member(name).first_model.choices}
    except InvalidRequest:
        models = {project.config.model_aliases.get(each, each): () for each in written}
    yield f"  {name}"
    yield f"runtime: {crew.placement.runtime_of(name) or 'chosen with --target'}"
    yield f"model: {', '.join(written)}{'' if config.model else ' (project default)'} -> {', then '.join(models)}"
    for keys in filter(None, dict.fromkeys(models.values())):
        yield f"key: {' or '.join(keys)} ({state(*keys)})"
    yield f"tools: {', '.join(sorted(tool.name for tool in agent.tools)) or '(none)'}"


def _describe_existing(crew: Crew, name: str) -> Iterator[str]:
    config, recipe = crew.project.agents[name].config, crew.placement.recipe(name)
    sdk = recipe.runtime.distribution
    version = sdk and version_in(known_pins(recipe) or (), sdk)
    yield from (f"  {name}", f"runtime: {config.runtime}" + f" ({sdk} {version})" * bool(version))
    yield f"entrypoint: {config.entrypoint}"
    if repository := crew.project.repository(name):
        yield f"project: {shown(repository.folders[0])} ({len(repository.packages)} requirements)"
    yield f"model: {', then '.join(listed(config.model)) or 'its own'}"
    yield f"after a wait or a crash: {recipe.runtime.guarantee(version, config.repeatable)}"


def _describe_rule(rule: ApprovalRule) -> str:
    terms = [f"when {rule.when}"] * bool(rule.when) + [f"by an {rule.role}"] * bool(rule.role)
    return rule.tool + f" ({', '.join(terms)})" * bool(terms)

"""`commonadk validate`."""

import os
from argparse import Namespace
from collections import defaultdict

from ..environments.runtimes import RUNTIMES
from ..errors import InvalidRequest
from ..project.loader import load_with_warnings
from ..project.placement import Placement
from ..project.report import Report
from ..project.variables import Variables
from ..runs.crew import Crew
from .output import out, warn


def validate(options: Namespace) -> int:
    project, warnings = load_with_warnings(options.dir)
    report = Report()
    variables = Variables(project, report).effective(os.environ)
    report.raise_errors()
    warnings += report.warnings
    crew = Crew(Placement(project, options.target), variables)

    edges = defaultdict(list)
    for edge in project.graph.edges:
        edges[edge.from_].append(edge)

    def state(*names: str) -> str:
        return "set" if any(variables.get(name) for name in names) else "not set"

    out(f"Project: {project.config.name}  (entry agent: {project.entry})\n\nAgents:")
    for name, agent in sorted(project.agents.items()):
        model = written = agent.config.model or project.config.default_model
        keys: tuple[str, ...] = ()
        if runtime := crew.placement.runtime_of(name):
            try:
                member = crew.member(name)
            except InvalidRequest as error:
                if options.target or (runtime in RUNTIMES and len(project.config.targets) == 1):
                    raise
                warnings.append(str(error))
            else:
                member.check_price()
                model, keys = member.model.label, member.model.keys
                warnings += member.warnings
        else:
            model = project.config.model_aliases.get(written, written)
        out(f"  {name}\n    runtime: {runtime or 'chosen with --target'}")
        out(f"    model: {written}{'' if agent.config.model else ' (project default)'} -> {model}")
        if keys:
            out(f"    key: {' or '.join(keys)} ({state(*keys)})")
        out(f"    tools: {', '.join(sorted(tool.name for tool in agent.tools)) or '(none)'}")
        for key in "builtins", "approval", "idempotent":
            if listed := getattr(agent.config, key):
                out(f"    {key}: {', '.join(listed)}")
        for edge in edges[name]:
            out(f"    {edge.type}: {edge.to}")
        out("    env:" if agent.config.requires.env else "    env: (none required)")
        for need in agent.config.requires.env:
            about = f" -- {need.description}" if need.description else ""
            out(f"      {need.name}: {state(need.name)} ({'required' if need.required else 'optional'}){about}")
    warn(warnings)
    return 0

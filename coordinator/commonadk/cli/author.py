"""`commonadk init`, `new`, `import`, `adopt`, `render`, `schema` and `scaffold-plugin`."""

import json
import os
import shlex
from argparse import Namespace
from pathlib import Path

from ..authoring import adopter
from ..authoring.changes import changing
from ..authoring.importer import import_skills
from ..authoring.scaffold import add_agent, init_project, write_plugin
from ..project.loader import load_with_warnings
from ..project.report import shown
from ..project.schemas import schema_of
from .output import out, warn


def init(options: Namespace) -> int:
    root = init_project(Path(options.dir).expanduser())
    command = ["commonadk", "run", str(root), "How long is this sentence?", "--scripted", str(root / "script.yaml")]
    out(f"Created {root}. This runs it without a key:\n\n  {shlex.join(command)}\n")
    out("With OPENAI_API_KEY set, leave out --scripted.")
    return 0


def new(options: Namespace) -> int:
    for path in add_agent(options.dir, options.name, options.source, options.type):
        out(f"Wrote {shown(path)}")
    return 0


def import_(options: Namespace) -> int:
    library, folder = Path(options.library).expanduser(), Path(options.dir).expanduser()
    agents, warnings = import_skills(library, folder, options.entry, options.name, options.model)
    out(f"Imported {len(agents)} skill{'s' * (len(agents) != 1)} into {folder}:")
    for name, skill in agents.items():
        out(f"  {name}, from {shown(skill.path)}")
    warn(warnings)
    return 0


def adopt(options: Namespace) -> int:
    root, agents, warnings = adopter.adopt(Path(options.dir).expanduser(), Path(options.path).expanduser())
    for name, agent in agents.items():
        out(f"Wrote {shown(root / name / 'agent-config.yaml')}: {agent.entrypoint}, on {agent.runtime}")
    if agents:
        command = ["commonadk", "run", options.dir, "Hello", "--agent", next(iter(agents))]
        out(f"\nThis runs one:\n\n  {shlex.join(command)}")
    else:
        out("Each of its agents is in the project already.")
    warn(warnings)
    return 0


def render(options: Namespace) -> int:
    project, warnings = load_with_warnings(options.dir)
    with changing() as changes:
        changes.render(project.root)
    out(f"Wrote {shown(changes.written[0])}")
    warn(warnings)
    return 0


def schema(options: Namespace) -> int:
    out(json.dumps(schema_of(options.file), indent=2))
    return 0


def scaffold_plugin(options: Namespace) -> int:
    folder = Path(options.dir or f"commonadk-{options.name}").expanduser().absolute()
    for path in write_plugin(options.name, folder):
        out(f"Wrote {shown(path)}")
    install = shlex.join(["pip", "install", "-e", os.path.join(".", shown(folder))])  # noqa: PTH118 - pip needs the dot
    out(f"\nThese install and check it:\n\n  {install}\n  commonadk conformance {options.name}")
    return 0

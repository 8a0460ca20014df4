"""`commonadk init`, `new`, `import`, `adopt`, `render`, `dockerfile`, `schema` and `scaffold-plugin`."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from commonadk.authoring import adopter
from commonadk.authoring.changes import changing
from commonadk.authoring.importer import import_skills
from commonadk.authoring.scaffold import add_agent, init_project, write_plugin
from commonadk.authoring.workflow import installed_from, recordings_folder
from commonadk.project.files.report import shown
from commonadk.project.loader import load_with_warnings
from commonadk.project.schemas.editor import editor_schema

from .options import (
    Folder,
)
from .output import out, warn

NewFolder = Annotated[str, Argument(metavar="DIR", help="The project to create or extend.")]


def init(
    folder: Annotated[str, Argument(metavar="DIR", help="Where to put its common/ folder.")] = ".",
    ci: Annotated[
        bool,
        Option(
            "--ci", help="Also write a GitHub workflow that replays its recordings. An existing project gets only that."
        ),
    ] = False,
) -> None:
    """Create a small project that runs at once.

    It has two agents on two SDKs, and a script that runs them without a key.

    Examples:
      commonadk init demo
      commonadk init . --ci
    """
    root, is_new, workflow = init_project(Path(folder).expanduser(), ci)
    if is_new:
        command = ["commonadk", "run", str(root), "How long is this sentence?", "--scripted", str(root / "script.yaml")]
        out(f"Created {root}. This runs it without a key:\n\n  {shlex.join(command)}\n")
        out("With OPENAI_API_KEY set, leave out --scripted." + "\n" * ci)
    if workflow:
        file = shown(recordings_folder(root.resolve()) / "first.yaml")
        command = ["commonadk", "runs", "export", shown(root), "RUN_ID", "--out", file]
        out(f"Wrote {shown(workflow)}. It replays what you export and commit:\n\n  {shlex.join(command)}")
        if not installed_from():
            out("\nSet the repository's variable COMMONADK_SOURCE to CommonADK's git URL, as git+URL.")


def new(
    folder: Folder,
    name: Annotated[str, Argument(metavar="NAME", help="The agent's name.")],
    source: Annotated[str | None, Option("--from", metavar="AGENT", help="Add an edge to it from this agent.")] = None,
    kind: Annotated[
        Literal["delegate", "handoff"] | None,
        Option("--type", metavar="TYPE", help="That edge's type: delegate, the default, or handoff."),
    ] = None,
) -> None:
    """Add an agent, with one sample tool, to a project.

    Examples:
      commonadk new common billing --from triage --type handoff
    """
    for path in add_agent(folder, name, source, kind):
        out(f"Wrote {shown(path)}")


def import_(
    library: Annotated[
        str, Argument(metavar="SKILLS", help="A folder with SKILL.md files, or with Markdown files at its top.")
    ],
    folder: NewFolder,
    entry: Annotated[str | None, Option("--entry", metavar="AGENT", help="The agent that gets the prompt.")] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="A new project's name.")] = None,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="A new project's default model.")] = None,
) -> None:
    """Make an agent of each skill in a library.

    Examples:
      commonadk import ~/skills common --entry reviewer
    """
    root = Path(folder).expanduser()
    agents, warnings = import_skills(Path(library).expanduser(), root, entry, name, model)
    out(f"Imported {len(agents)} skill{'s' * (len(agents) != 1)} into {root}:")
    for agent, skill in agents.items():
        out(f"  {agent}, from {shown(skill.path)}")
    warn(warnings)


def adopt(
    folder: NewFolder, path: Annotated[str, Argument(metavar="PATH", help="A folder of code. It is only read.")]
) -> None:
    """Add the agents that a repository already has, unmodified.

    Examples:
      commonadk adopt common ../auditor
    """
    root, agents, warnings = adopter.adopt(Path(folder).expanduser(), Path(path).expanduser())
    for name, agent in agents.items():
        out(f"Wrote {shown(root / name / 'agent-config.yaml')}: {agent.entrypoint}, on {agent.runtime}")
    if agents:
        command = ["commonadk", "run", folder, "Hello", "--agent", next(iter(agents))]
        out(f"\nThis runs one:\n\n  {shlex.join(command)}")
    else:
        out("Each of its agents is in the project already.")
    warn(warnings)


def render(folder: Folder) -> None:
    """Draw the edges and the flows as a Mermaid flowchart, in interaction-layer.md.

    Examples:
      commonadk render common
    """
    project, warnings = load_with_warnings(folder)
    with changing() as changes:
        changes.render(project.root)
    out(f"Wrote {shown(changes.written[0])}")
    warn(warnings)


def dockerfile(
    folder: Folder, force: Annotated[bool, Option("--force", help="Replace the files if they exist.")] = False
) -> None:
    """Write a Dockerfile that serves the project, with its environments built in and no root user.

    Examples:
      commonadk dockerfile common
    """
    from commonadk.authoring.dockerfile import write_dockerfile
    from commonadk.environments.runtimes import RUNTIMES

    project, warnings = load_with_warnings(folder)
    with changing() as changes:
        written = write_dockerfile(changes, project, force)
    for path in changes.written:
        out(f"Wrote {shown(path)}")
    out(f"\nIn {written.folder}, this builds it:\n\n  {written.build}")
    if not written.is_locked:
        warnings.append("without `commonadk env lock`, each build may choose other versions of your packages")
    named = {*project.config.targets, *(agent.config.runtime for agent in project.agents.values())}
    for plugin in sorted(name for name in named if name and name not in (*RUNTIMES, "a2a", "python")):
        warnings.append(f"add the package of the runtime `{plugin}` to the Dockerfile's `pip install`")
    warn(warnings)


def schema(
    file: Annotated[
        Literal["config", "interactions", "agent-config"],
        Argument(metavar="FILE", help="config, interactions or agent-config."),
    ],
) -> None:
    """Print a YAML file's JSON Schema, for editors.

    Examples:
      commonadk schema agent-config > agent-config.schema.json
    """
    out(json.dumps(editor_schema(file), indent=2))


def scaffold_plugin(
    name: Annotated[str, Argument(metavar="NAME", help="The runtime's name, such as my-sdk.")],
    folder: Annotated[
        str | None, Argument(metavar="DIR", help="A new folder. It is commonadk-NAME by default.")
    ] = None,
) -> None:
    """Write a package that adds a runtime.

    Examples:
      commonadk scaffold-plugin my-sdk
    """
    package = Path(folder or f"commonadk-{name}").expanduser().absolute()
    for path in write_plugin(name, package):
        out(f"Wrote {shown(path)}")
    install = shlex.join(["pip", "install", "-e", os.path.join(".", shown(package))])  # noqa: PTH118 - pip needs the dot
    out(f"\nThese install and check it:\n\n  {install}\n  commonadk conformance {name}")

"""`init`, `new` and `scaffold-plugin`: a first project, one more agent, and one more runtime."""

import unicodedata
from pathlib import Path
from string import Template
from typing import NamedTuple

from commonadk.environments import plugins
from commonadk.environments.runtimes import RUNTIMES
from commonadk.errors import InvalidRequest
from commonadk.project.loader import find_file, load_with_warnings

from .changes import changing, is_in_use
from .workflow import add_workflow
from .yaml_edits import append_item

_STARTER = Path(__file__).with_name("starter")
_PLUGIN = Path(__file__).with_name("plugin")
_TOOLS = '''def example_tool(text: str) -> str:
    """Return the text as it is. Replace this with a tool of your own."""
    return text
'''


class Created(NamedTuple):
    root: Path
    is_new: bool
    workflow: Path | None


def init_project(folder: Path, with_workflow: bool = False) -> Created:
    """The project's folder is `folder` if that is named `common`, or else `common/` within it.

    A project that is there already only gets the workflow.
    """
    root = folder if folder.absolute().name == "common" else folder / "common"
    is_new = not (is_in_use(root) or find_file(folder, "interactions.yaml").exists())
    if not (is_new or with_workflow):
        raise InvalidRequest(f"{root if root.is_dir() else folder} is in use already; `commonadk new` adds an agent")
    with changing() as changes:
        for source in _STARTER.rglob("*.*") if is_new else ():
            if source.suffix != ".pyc":
                changes.copy(source, root / source.relative_to(_STARTER))
        if is_new:
            changes.render(root)
        else:
            root = load_with_warnings(folder)[0].root
        return Created(root, is_new, add_workflow(changes, root) if with_workflow else None)


def add_agent(folder: str, name: str, source: str | None, kind: str | None) -> list[Path]:
    """Returns the files that were written."""
    if kind and not source:
        raise InvalidRequest("--type needs --from, the agent that the edge starts at")
    name = unicodedata.normalize("NFC", name)
    if not name or name != name.strip() or name.startswith(".") or "/" in name or not name.isprintable():
        raise InvalidRequest(f"{name!r} cannot be an agent's name, which is also its folder's")
    project, _ = load_with_warnings(folder)
    if (home := project.root / name).exists() or home.is_symlink():
        raise InvalidRequest(f"{home} already exists")
    if source:
        project.agent(source)
    with changing() as changes:
        changes.write(home / "skill.md", f"You are {name}. Say here what you do, and when to use each tool.\n")
        changes.write(home / "tools.py", _TOOLS)
        changes.write_yaml(home / "agent-config.yaml", {"name": name, "description": "", "tools": ["example_tool"]})
        if source:
            path = find_file(project.root, "interactions.yaml")
            edge = {"from": source, "to": name, "type": kind or "delegate"}
            changes.write(path, append_item(path.read_bytes().decode(), "edges", edge))
            changes.render(project.root)
        load_with_warnings(project.root)  # some names, such as config.yml, would break it
    return changes.written


def write_plugin(name: str, folder: Path) -> list[Path]:
    """Returns the files that were written."""
    if not (plugins.NAME.fullmatch(name) and len(name) <= 40):
        raise InvalidRequest(f"{name!r} cannot name a runtime; use up to 40 lower-case letters, digits and hyphens")
    module = f"commonadk_{name.replace('-', '_')}"
    if name in (*RUNTIMES, "a2a", "python", "protocol", "workers"):
        raise InvalidRequest(f"the name `{name}` is taken by CommonADK itself")
    if is_in_use(folder) or folder.is_file():
        raise InvalidRequest(f"{folder} is in use already")
    with changing() as changes:
        for source in sorted(_PLUGIN.glob("*.in")):
            text = Template(source.read_text(encoding="utf-8")).substitute(name=name, module=module)
            changes.write(folder / source.stem.replace("adapter", module), text)
    return changes.written

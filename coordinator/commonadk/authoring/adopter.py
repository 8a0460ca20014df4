"""`adopt`: gives each agent of a repository its folder in a project."""

import os
import re
from pathlib import Path

from commonadk.errors import InvalidRequest
from commonadk.project.files.report import Report
from commonadk.project.loader import load_with_warnings
from commonadk.project.location import find_root

from .changes import changing, is_in_use
from .discovery import Found, discover
from .names import free_name

_BY_HAND = "Write its agent-config.yaml with `runtime:`, `entrypoint: MODULE:NAME` and `requires: {project: PATH}`"


def adopt(folder: Path, repository: Path) -> tuple[Path, dict[str, Found], list[str]]:
    """Returns the project's folder (created if need be), its new agents by name, and warnings."""
    if not repository.is_dir():
        raise InvalidRequest(f"{repository}: no such folder")
    root = find_root(folder) if folder.is_dir() else folder.resolve()
    if (repository := repository.resolve()) == root:
        raise InvalidRequest("the repository and the project must be different folders")
    old = load_with_warnings(root)[0] if is_in_use(root) else None
    if not (found := discover(repository, report := Report())):
        raise InvalidRequest("\n".join([*report.warnings, f"no agent was found in {repository}. {_BY_HAND}"]))
    known = (
        {(own.folders[0], a.config.entrypoint) for a in old.agents.values() if (own := old.repository(a.name))}
        if old
        else ()
    )
    taken = {path.name.lower() for path in root.iterdir()} if old else set()
    new = (each for each in found if (each.project, each.entrypoint) not in known)
    agents = {free_name(re.sub("(?<=[a-z])(?=[A-Z])", "-", each.name), taken): each for each in new}
    with changing() as changes:
        for name, agent in agents.items():
            config = {"name": name, "description": agent.description, "runtime": agent.runtime}
            place = {
                "entrypoint": agent.entrypoint,
                "requires": {"project": os.path.relpath(agent.project, root / name)},
            }
            changes.write_yaml(root / name / "agent-config.yaml", config | place)
        if not old:
            changes.write_yaml(root / "config.yaml", {"name": root.parent.name if root.name == "common" else root.name})
            changes.write_yaml(root / "interactions.yaml", {"entry": next(iter(agents)), "edges": []})
        changes.render(root)
    return root, agents, report.warnings + load_with_warnings(root)[1]

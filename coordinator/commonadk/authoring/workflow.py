"""`init --ci`: a workflow for GitHub Actions that replays a project's recordings."""

import json
import sys
from importlib.metadata import distribution
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from commonadk.errors import InvalidRequest
from commonadk.project.files.report import shown

from .changes import FileChanges


class _Workflow(Template):
    delimiter = "@"  # the workflow's own language has `$`


def add_workflow(changes: FileChanges, root: Path) -> Path:
    """It goes into the git repository that holds the project, or else beside the project's folder."""
    root = root.resolve()
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root.parent)
    if (path := top / ".github/workflows/commonadk.yml").exists():
        raise InvalidRequest(f"{shown(path)} exists already")
    places = {"project": root, "recordings": recordings_folder(root)}
    values = {name: f"./{place.relative_to(top).as_posix()}" for name, place in places.items()}
    if any("${{" in value for value in values.values()):
        raise InvalidRequest(f"a workflow cannot name {shown(root)}, as it would read `${{{{` as an expression")
    quoted = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
    source = json.dumps(url) if (url := installed_from()) else "${{ vars.COMMONADK_SOURCE }}"
    template = _Workflow(Path(__file__).with_name("workflow.yml.in").read_text(encoding="utf-8"))
    changes.write(path, template.substitute(quoted, source=source, python="{}.{}".format(*sys.version_info)))
    return path


def recordings_folder(root: Path) -> Path:
    """Beside a `common/` folder, and within a project's folder of any other name."""
    return (root.parent if root.name == "common" and not (root / ".git").exists() else root) / "recordings"


def installed_from() -> str | None:
    """The git URL and commit of this installation, if another machine could use them. It is on no package index."""
    origin = json.loads(distribution("commonadk").read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    if "vcs_info" not in origin or url.scheme != "https":
        return None
    return f"git+https://{url.netloc.rpartition('@')[2]}{url.path}@{origin['vcs_info']['commit_id']}"

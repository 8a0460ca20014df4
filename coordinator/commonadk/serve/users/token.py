"""The admin's token: the operator's own, or one that is made once for the project."""

import contextlib
import json
import os
import secrets
import tempfile
from pathlib import Path

from commonadk.errors import InvalidRequest
from commonadk.project.files.report import Report
from commonadk.project.project import Project
from commonadk.project.state_folder import StateFolder
from commonadk.project.variables.dotenv import Dotenv
from commonadk.project.variables.secret_values import SERVER_TOKEN

FORMAT_VERSION = 1


def find_token(project: Project, wants_none: bool) -> tuple[str | None, bool]:
    """The token, and whether it is a generated one that has to be shown to the user."""
    given = find_secret(project, SERVER_TOKEN)
    if not (given.isascii() and given.isprintable()):
        raise InvalidRequest(f"{SERVER_TOKEN} has characters that a header cannot hold")
    if given and wants_none:
        raise InvalidRequest(f"{SERVER_TOKEN} is set, and --no-token is given; keep one")
    if given or wants_none:
        return given or None, False
    return kept_token(project.root), True


def find_secret(project: Project, variable: str) -> str:
    """From the shell or a .env. It is empty if neither has it."""
    dotenv = Dotenv.of(project, report := Report())
    report.raise_errors()
    return dotenv.under({name: value for name, value in os.environ.items() if value}).get(variable, "").strip()


def kept_token(root: Path) -> str:
    """Read or create the stored token, so clients outlast a restart. If two servers race, only one creates it."""
    (state := StateFolder(root)).create()
    path = state.folder / "token.json"
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as new, contextlib.suppress(FileExistsError):  # mode 0600
        json.dump({"format_version": FORMAT_VERSION, "token": secrets.token_urlsafe(32)}, new)
        new.flush()
        os.fsync(new)
        os.link(new.name, path)
    with contextlib.suppress(ValueError):
        match json.loads(path.read_bytes()):
            case {"format_version": version, "token": str(token)} if version == FORMAT_VERSION and token:
                return token
    raise InvalidRequest(f"{path} is damaged, or from a newer commonadk; delete it to have a new token made")

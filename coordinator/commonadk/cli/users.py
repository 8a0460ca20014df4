"""`commonadk users`."""

import json
from typing import Annotated, Literal

from typer import Argument, Option

from commonadk.client.fleet import Fleet
from commonadk.journal.users import Users
from commonadk.project.location import find_root, require_project
from commonadk.project.state_folder import StateFolder

from .options import Folder, Json
from .output import err, out, table, when


def add(
    folder: Folder,
    name: Annotated[str, Argument(metavar="NAME", help="What tools get as `Context.user`.")],
    role: Annotated[
        Literal["user", "approver", "admin"],
        Option("--role", case_sensitive=False, help="An approver also decides others' approvals. An admin may do all."),
    ] = "user",
) -> None:
    """Add a user, and print their token. Only its hash is kept.

    Examples:
      commonadk users add common dana
      commonadk users add common lee --role approver
    """
    out(_users(folder).add(name, role))
    err(f"commonadk: {name.strip()} is added as {role}; their token cannot be shown again")


def revoke(folder: Folder, name: Annotated[str, Argument(metavar="NAME", help="As `users list` has it.")]) -> None:
    """Shut a user out, from their next request on. Their runs are kept.

    Examples:
      commonadk users revoke common dana
    """
    _users(folder).revoke(name)
    out(f"The user {name} is revoked.")


def list_(folder: Folder, as_json: Json = False) -> None:
    """List the users.

    Examples:
      commonadk users list common
    """
    users = _users(folder).all()
    rows = [
        [each.name, each.role, when(each.created_at), when(each.revoked_at) if each.revoked_at else "-"]
        for each in users
    ]
    listed = table([["NAME", "ROLE", "CREATED", "REVOKED"], *rows]) if users else "No users yet."
    out(json.dumps([each._asdict() for each in users]) if as_json else listed)


def _users(folder: str) -> Users:
    require_project(root := find_root(folder))
    StateFolder(root).create()
    return Users(Fleet(root).archive.storage)

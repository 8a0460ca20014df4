"""`commonadk worker` and `commonadk keys`."""

import asyncio
import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from commonadk.environments.runtimes import get_runtime
from commonadk.errors import InvalidRequest
from commonadk.network.addresses import split_address
from commonadk.network.keys import FILE_NAME, Keys, WorkerKey, editing
from commonadk.project.location import find_root, require_project
from commonadk.project.state_folder import StateFolder

from .options import (
    Drain,
    Folder,
    Json,
    runtimes,
)
from .output import out, table, when


def worker(
    address: Annotated[
        str, Option("--connect", metavar="ADDRESS", help="The fleet's address, such as tcp://10.0.0.5:7700.")
    ],
    offered: Annotated[
        list[str],
        Option("--runtime", metavar="RUNTIME", autocompletion=runtimes, help="A runtime to run here. May be repeated."),
    ],
    key: Annotated[
        str | None,
        Option("--key", metavar="FILE", envvar="COMMONADK_KEY_FILE", help="The file that `keys add` has written."),
    ] = None,
    drain: Drain = 25,
) -> None:
    """Work for a fleet on another machine.

    Examples:
      commonadk worker --connect tcp://10.0.0.5:7700 --runtime openai --key gpu-1.key
    """
    from commonadk.host.main import Host

    split_address(address)
    names = sorted({get_runtime(name).name for given in offered for name in given.replace(",", " ").split()})
    if not names:
        raise InvalidRequest("--runtime is empty")
    if not key:
        raise InvalidRequest(
            "give --key the file that `commonadk keys add DIR NAME` writes on the coordinator's machine"
        )
    asyncio.run(Host(address, WorkerKey.read(Path(key).expanduser()), drain).run(names))


def add(
    folder: Folder,
    name: Annotated[str, Argument(metavar="NAME", help="What `status` and the log call its machine.")],
    file: Annotated[
        str | None, Option("--out", metavar="FILE", help="Where to write it. It is NAME.key by default.")
    ] = None,
) -> None:
    """Allow a new key, and write its file.

    Examples:
      commonadk keys add common gpu-1
    """
    path = Path(file or f"{name}.key").expanduser()
    with editing(_state_folder(folder)) as keys:
        keys.add(name, path)
    out(f"Wrote {path}, which is secret. Move it to the worker's machine, and pass it to `commonadk worker --key`.")


def revoke(
    folder: Folder, name: Annotated[str, Argument(metavar="NAME", help="The key, as `keys list` has it.")]
) -> None:
    """Shut a key out, within a second if the fleet is up.

    Examples:
      commonadk keys revoke common gpu-1
    """
    with editing(_state_folder(folder)) as keys:
        keys.revoke(name)
    out(f"The key {name} is revoked.")


def list_(folder: Folder, as_json: Json = False) -> None:
    """List the keys.

    Examples:
      commonadk keys list common
    """
    state = _state_folder(folder)
    keys = Keys.read(state).workers if (state / FILE_NAME).exists() else []
    rows = [[key.name, when(key.created_at), when(key.revoked_at) if key.revoked_at else "-"] for key in keys]
    listed = table([["NAME", "CREATED", "REVOKED"], *rows]) if keys else "No keys yet."
    out(json.dumps([key.model_dump() for key in keys]) if as_json else listed)


def _state_folder(folder: str) -> Path:
    root = find_root(folder)
    require_project(root)
    (state := StateFolder(root)).create()
    return state.folder

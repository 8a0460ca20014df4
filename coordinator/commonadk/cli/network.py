"""`commonadk worker` and `commonadk keys`."""

import asyncio
import json
import os
from argparse import Namespace
from pathlib import Path

from ..environments.runtimes import get_runtime
from ..errors import InvalidRequest
from ..fleet.state import State
from ..network.addresses import split_address
from ..network.keys import FILE_NAME, Keys, WorkerKey, editing
from ..project.location import find_root, require_project
from .output import out, table, when


def worker(options: Namespace) -> int:
    from ..host.main import Host

    split_address(options.connect)
    runtimes = sorted({get_runtime(name).name for given in options.runtime for name in given.replace(",", " ").split()})
    if not runtimes:
        raise InvalidRequest("--runtime is empty")
    if not (path := options.key or os.environ.get("COMMONADK_KEY_FILE")):
        raise InvalidRequest(
            "give --key the file that `commonadk keys add DIR NAME` writes on the coordinator's machine"
        )
    asyncio.run(Host(options.connect, WorkerKey.read(Path(path).expanduser()), options.drain).run(runtimes))
    return 0


def add(options: Namespace) -> int:
    path = Path(options.out or f"{options.name}.key").expanduser()
    with editing(_folder(options)) as keys:
        keys.add(options.name, path)
    out(f"Wrote {path}, which is secret. Move it to the worker's machine, and pass it to `commonadk worker --key`.")
    return 0


def revoke(options: Namespace) -> int:
    with editing(_folder(options)) as keys:
        keys.revoke(options.name)
    out(f"The key {options.name} is revoked.")
    return 0


def list_(options: Namespace) -> int:
    folder = _folder(options)
    keys = Keys.read(folder).workers if (folder / FILE_NAME).exists() else []
    rows = [[key.name, when(key.created_at), when(key.revoked_at) if key.revoked_at else "-"] for key in keys]
    listed = table([["NAME", "CREATED", "REVOKED"], *rows]) if keys else "No keys yet."
    out(json.dumps([key.model_dump() for key in keys]) if options.json else listed)
    return 0


def _folder(options: Namespace) -> Path:
    root = find_root(options.dir)
    require_project(root)
    (state := State(root)).create()
    return state.folder

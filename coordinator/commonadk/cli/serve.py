"""`commonadk serve`."""

import asyncio
import sys
from typing import Annotated

from typer import Option

from commonadk.client.fleet import script_address
from commonadk.errors import require_extra
from commonadk.project.location import find_root

from .fleet import with_log
from .options import (
    Drain,
    Folder,
    Locked,
    Pins,
    Scripted,
    Target,
)


def serve(
    folder: Folder,
    host: Annotated[str, Option("--host", metavar="HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option("--port", metavar="PORT", min=0, max=65_535, help="0 takes a free one.")] = 8000,
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="The address for the agent card, behind a proxy.")
    ] = None,
    no_token: Annotated[
        bool,
        Option(
            "--no-token", help="Let every user of this machine in. It is refused unless --host and --url are loopback."
        ),
    ] = False,
    origins: Annotated[
        list[str] | None,
        Option("--allow-origin", metavar="ORIGIN", help="Let pages of this origin use the server. May be repeated."),
    ] = None,
    drain: Drain = 25,
    delay: Annotated[
        float,
        Option(
            "--drain-delay",
            metavar="SECONDS",
            min=0,
            help="How long it still takes requests after SIGTERM, while /ready says no. The drain comes after that.",
        ),
    ] = 0,
    logs: Annotated[bool, Option("--logs", help="Copy the fleet's log to standard error.")] = False,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    scripted: Scripted = None,
) -> None:
    """Serve the crew over A2A and AG-UI, behind a token.

    Examples:
      commonadk serve common
      commonadk serve common --port 8080 --allow-origin http://localhost:3000
    """
    require_extra("serve", "`commonadk serve`", "a2a", "ag_ui", "sse_starlette", "uvicorn")
    from commonadk.native.project import load
    from commonadk.serve.access import Access
    from commonadk.serve.backend import Backend
    from commonadk.serve.server import Stopping, run_server
    from commonadk.serve.token import find_token

    project = load(root := find_root(folder))
    token, is_made = find_token(project, no_token)
    access = Access.checked(host, token, url, origins or [])
    crew = {"target": target, "scripted": script_address(scripted), "pins": pins or []}
    backend = Backend(root, crew | {"locked": locked})
    serving = run_server(project, backend, access, port, Stopping(delay, drain), show_token=is_made)
    asyncio.run(with_log(root, sys.stderr, serving) if logs else serving)

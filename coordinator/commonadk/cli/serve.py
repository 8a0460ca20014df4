"""`commonadk serve`."""

import asyncio
from argparse import Namespace

from ..errors import require_extra
from ..fleet.client import script_address
from ..project.location import find_root


def serve(options: Namespace) -> int:
    require_extra("serve", "`commonadk serve`", "a2a", "ag_ui", "sse_starlette", "uvicorn")
    from ..project.loader import load
    from ..serve.access import Access
    from ..serve.backend import Backend
    from ..serve.server import run_server
    from ..serve.token import find_token

    project = load(root := find_root(options.dir))
    token, is_made = find_token(project, options.no_token)
    access = Access.checked(options.host, token, options.url, options.allow_origin)
    crew = {"target": options.target, "scripted": script_address(options.scripted), "pins": options.pin}
    backend = Backend(root, crew | {"locked": options.locked})
    asyncio.run(run_server(project, backend, access, options.port, options.drain, show_token=is_made))
    return 0

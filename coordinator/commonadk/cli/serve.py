"""`commonadk serve` and `commonadk ui`."""

import asyncio
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from commonadk.client.fleet import script_address
from commonadk.errors import InvalidRequest, require_extra
from commonadk.journal.users import Users, checked_name
from commonadk.project.location import find_root
from commonadk.project.variables.secret_values import CLIENT_SECRET

from .fleet import with_log
from .options import (
    Drain,
    Folder,
    Locked,
    Pins,
    Scripted,
    Target,
    User,
    Values,
    pairs_of,
)

if TYPE_CHECKING:
    from commonadk.serve.backend import Backend

Port = Annotated[int, Option("--port", metavar="PORT", min=0, max=65_535, help="0 takes a free one.")]

_DRAIN_SECONDS = 25


def serve(
    folder: Folder,
    host: Annotated[str, Option("--host", metavar="HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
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
    issuer_url: Annotated[
        str | None, Option("--oidc-issuer", metavar="URL", help="Accept the JWTs of this OpenID Connect provider.")
    ] = None,
    audience: Annotated[
        str | None,
        Option("--oidc-audience", metavar="ID", help="The `aud` that those must have, and the console's client id."),
    ] = None,
    name_claim: Annotated[
        str, Option("--oidc-name-claim", metavar="CLAIM", help="The claim with the user's name.")
    ] = "sub",
    role_claim: Annotated[
        str | None,
        Option("--oidc-role-claim", metavar="CLAIM", help="A claim that may list `approver` or `admin`."),
    ] = None,
    drain: Drain = _DRAIN_SECONDS,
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
    """Serve the crew over A2A and AG-UI, and its console, to those who have a token.

    Examples:
      commonadk serve common
      commonadk serve common --port 8080 --allow-origin http://localhost:3000
      commonadk serve common --oidc-issuer https://id.example.com --oidc-audience crew
    """
    backend = _backend("serve", folder, target, pins, locked, scripted)
    from commonadk.serve.a2a.card import A2A_PATH
    from commonadk.serve.access import Access
    from commonadk.serve.ag_ui.endpoint import AG_UI_PATH
    from commonadk.serve.server import Stopping, run_server
    from commonadk.serve.users.oidc import Issuer
    from commonadk.serve.users.sign_in import SignIn
    from commonadk.serve.users.token import find_secret, find_token

    def announce(url: str) -> None:
        shown = f"Token: {token}\n" * is_made
        print(f"A2A:   {url}{A2A_PATH}\nAG-UI: {url}{AG_UI_PATH}\n{shown}Console: {url}/", flush=True)

    project = asyncio.run(backend.project())
    token, is_made = find_token(project, no_token)
    access, issuer = Access.checked(host, bool(token), url, origins or []), None
    if issuer_url is not None or audience is not None or role_claim or name_claim != "sub":
        if not (issuer_url and audience) or no_token:
            raise InvalidRequest("OpenID Connect needs --oidc-issuer and --oidc-audience, and no --no-token")
        issuer = Issuer(issuer_url, audience, name_claim, role_claim, find_secret(project, CLIENT_SECRET))
    sign_in = SignIn(token, Users(backend.archive.storage), issuer)
    serving = run_server(backend, access, sign_in, port, Stopping(delay, drain), announce)
    asyncio.run(with_log(project.root, sys.stderr, serving) if logs else serving)


def ui(
    folder: Folder,
    port: Port = 8001,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    user: User = None,
    context: Values = None,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    scripted: Scripted = None,
) -> None:
    """Open the console in your browser, signed in as an admin. It listens on loopback until Ctrl-C.

    Examples:
      commonadk ui common
      commonadk ui common --user dana --context region=north
    """
    name, values = None if user is None else checked_name(user), pairs_of("--context", context)
    backend = _backend("ui", folder, target, pins, locked, scripted)
    backend.values = values
    from commonadk.serve.access import Access
    from commonadk.serve.console.opening import open_signed_in
    from commonadk.serve.server import Stopping, run_server
    from commonadk.serve.users.sign_in import SignIn
    from commonadk.serve.users.token import kept_token

    def announce(url: str) -> None:
        print(f"Console: {url}/#token={token}", flush=True)
        if not no_browser:
            open_signed_in(f"{url}/#token={token}", backend.archive.storage.folder)

    token = kept_token(find_root(folder))
    access = Access.checked("127.0.0.1", True, None, [])
    sign_in = SignIn(token, Users(backend.archive.storage), name=name)
    asyncio.run(run_server(backend, access, sign_in, port, Stopping(0, _DRAIN_SECONDS), announce))


def _backend(
    command: str, folder: str, target: str | None, pins: list[str] | None, locked: bool, scripted: str | None
) -> "Backend":
    require_extra("serve", f"`commonadk {command}`", "a2a", "ag_ui", "jwt", "limits", "sse_starlette", "uvicorn")
    from commonadk.native.project import load
    from commonadk.serve.backend import Backend

    crew = {"target": target, "scripted": script_address(scripted), "pins": pins or [], "locked": locked}
    return Backend(load(find_root(folder)), crew)

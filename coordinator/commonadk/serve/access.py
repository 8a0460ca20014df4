"""The door of the server: which hosts and origins it answers, and that each request is somebody's."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import ContentTypeNotSupportedError
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from commonadk.errors import CommonADKError, InvalidRequest
from commonadk.terminal import print_notice

from .a2a.card import A2A_PATH
from .addresses import address, is_loopback, origin
from .console.paths import CONSOLE_PATH, PUBLIC_PATH
from .probes import HEALTH_PATH, METRICS_PATH, READY_PATH
from .refusal import Refused
from .users.rates import Rates
from .users.sign_in import SignIn

_END = {"type": "http.response.body"}
_OPEN_PATHS = ("/", AGENT_CARD_WELL_KNOWN_PATH, HEALTH_PATH, READY_PATH)
CHECK_SECONDS = 1
"""For how long a request that is open may go on getting data after its user was revoked."""


@dataclass(frozen=True)
class Access:
    """The server's addresses, and the origins that it allows."""

    host: str
    needs_token: bool
    url: str | None
    origins: tuple[str, ...]

    @classmethod
    def checked(cls, host: str, needs_token: bool, url: str | None, origins: Iterable[str]) -> Self:
        host, public = host.strip().strip("[]"), address("--url", url) if url else None
        for flag, name in ("--host", host), ("--url", public.hostname or "" if public else host):
            if not (needs_token or is_loopback(name)):
                cause = f"{flag} {name} would let other machines run your agents and their tools"
                raise InvalidRequest(f"{cause}; --no-token is for loopback only")
        return cls(host, needs_token, public.geturl().rstrip("/") if public else None, tuple(map(origin, origins)))

    def check_source(self, path: str, headers: Headers) -> None:
        host = headers.get("host", "")
        if not (self.needs_token or _is_ours(host)):  # guards against DNS rebinding
            raise Refused(403, "a server with --no-token answers only to a loopback name")
        allowed = [f"http://{host}", f"https://{host}", *([origin(self.url)] if self.url else [])]
        allowed += () if path.startswith(CONSOLE_PATH) else self.origins
        if path not in _OPEN_PATHS and headers.get("origin", allowed[0]) not in allowed:
            raise Refused(
                403, "pages of this origin may not use the server; --allow-origin lets them use A2A and AG-UI"
            )


class Guard:
    """ASGI middleware that refuses a request, or else gives it its `user`."""

    def __init__(self, app: ASGIApp, access: Access, sign_in: SignIn, rates: Rates) -> None:
        self._app = app
        self._access = access
        self._sign_in = sign_in
        self._rates = rates

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self._app
        try:
            await self._admit(scope, scope["path"], Headers(scope=scope))
        except Refused as refused:
            respond = refused.response()
            if refused.status == 415 and scope["path"].rstrip("/") == A2A_PATH:
                respond = JSONResponse(build_error_response(None, ContentTypeNotSupportedError(str(refused))), 415)
        except CommonADKError as error:  # the sender is not known yet, and so is not told the cause
            print_notice(str(error))
            respond = Refused(503, "the journal cannot be read, so no token can be checked").response()
        else:
            send = self._until_revoked(scope, receive, send) if "user" in scope.get("state", ()) else send
        await respond(scope, receive, send)

    def _until_revoked(self, scope: Scope, receive: Receive, send: Send) -> Send:
        """Ends the response. By ASGI's rules the application then hears that its client has gone."""
        checked_at, is_cut = time.monotonic(), False

        async def send_if_allowed(message: Message) -> None:
            nonlocal checked_at, is_cut
            is_start = message["type"] == "http.response.start"
            if not is_cut and (is_start or message.get("more_body")) and time.monotonic() > checked_at + CHECK_SECONDS:
                began = time.monotonic()
                try:
                    await self._sign_in.check_again(Headers(scope=scope), scope["state"]["user"])
                except Refused as refused:
                    was_cut, is_cut = is_cut, True
                    if not was_cut:  # as by a ping, which another task sends
                        await (refused.response()(scope, receive, send) if is_start else send(_END))
                except CommonADKError as error:  # an outage of the journal ends no stream
                    print_notice(str(error))
                checked_at = began
            if not is_cut:
                await send(message)

        return send_if_allowed

    async def _admit(self, scope: Scope, path: str, headers: Headers) -> None:
        self._access.check_source(path, headers)
        if not (path in _OPEN_PATHS or path.startswith(PUBLIC_PATH)):
            user = scope.setdefault("state", {})["user"] = await self._sign_in.user_of(headers)
            await self._rates.count_request(user)
            if path.rstrip("/") == METRICS_PATH and not user.is_admin:
                raise Refused(403, "only an admin may read the metrics")
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        # This guards against CSRF: an HTML form cannot send these content types.
        if scope["method"] == "POST" and kind not in ("application/json", "application/a2a+json"):
            raise Refused(415, "send JSON, with `Content-Type: application/json`")


def _is_ours(authority: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{authority}").hostname or "")
    except ValueError:
        return False

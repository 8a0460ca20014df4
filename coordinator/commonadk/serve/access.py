"""Who may use the server."""

import ipaddress
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import SplitResult, urlsplit

from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import ContentTypeNotSupportedError
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from commonadk.errors import InvalidRequest
from commonadk.project.variables.secret_values import SERVER_TOKEN

from .a2a.card import A2A_PATH
from .probes import HEALTH_PATH, READY_PATH

_OPEN_PATHS = (AGENT_CARD_WELL_KNOWN_PATH, HEALTH_PATH, READY_PATH)
_USUAL_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Access:
    """The server's access rules: its bearer token, its addresses and the origins that it allows."""

    host: str
    token: str | None
    url: str | None
    origins: tuple[str, ...]

    @classmethod
    def checked(cls, host: str, token: str | None, url: str | None, origins: Iterable[str]) -> Self:
        host, public = host.strip().strip("[]"), _address("--url", url) if url else None
        for flag, name in ("--host", host), ("--url", public.hostname or "" if public else host):
            if not (token or _is_loopback(name)):
                cause = f"{flag} {name} would let other machines run your agents and their tools"
                raise InvalidRequest(f"{cause}; --no-token is for loopback only")
        return cls(host, token, public.geturl().rstrip("/") if public else None, tuple(map(_origin, origins)))

    def refusal(self, method: str, path: str, headers: Headers) -> tuple[int, str] | None:
        if path in _OPEN_PATHS and self.token:
            return None
        if not (self.token or self._is_ours(headers.get("host", ""))):  # guards against DNS rebinding
            return 403, "a server with --no-token answers only to a loopback name"
        if path in _OPEN_PATHS:
            return None
        if (origin := headers.get("origin")) is not None and origin not in self.origins:
            return 403, "pages of this origin may not use the server; --allow-origin lets them"
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.token and not (
            scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), self.token.encode())
        ):
            return (
                401,
                f"send `Authorization: Bearer TOKEN`, with the token that the server printed or its {SERVER_TOKEN}",
            )
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        # This guards against CSRF: an HTML form cannot send these content types.
        if method == "POST" and kind not in ("application/json", "application/a2a+json"):
            return 415, "send JSON, with `Content-Type: application/json`"
        return None

    def _is_ours(self, authority: str) -> bool:
        try:
            name = urlsplit(f"//{authority}").hostname or ""
        except ValueError:
            return False
        return _is_loopback(name)


class Guard:
    """ASGI middleware that answers with an error when `Access` refuses a request."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self._app
        if refusal := self._access.refusal(scope["method"], scope["path"], Headers(scope=scope)):
            status, cause = refusal
            body: dict[str, Any] = {"error": cause}
            if status == 415 and scope["path"].rstrip("/") == A2A_PATH:
                body = build_error_response(None, ContentTypeNotSupportedError(cause))
            respond = JSONResponse(body, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
        await respond(scope, receive, send)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _address(flag: str, written: str) -> SplitResult:
    try:
        url = urlsplit(written.strip())
        if url.scheme in _USUAL_PORTS and url.hostname and url.port != 0 and not (url.username or "*" in url.netloc):
            return url
    except ValueError:
        pass
    raise InvalidRequest(f"{flag} takes one address, such as https://example.com or http://localhost:3000")


def _origin(written: str) -> str:
    """Normalise an origin to the form of a browser's `Origin` header."""
    url = _address("--allow-origin", written)
    return f"{url.scheme}://{url.netloc.lower().removesuffix(f':{_USUAL_PORTS[url.scheme]}')}"

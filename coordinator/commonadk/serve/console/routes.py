"""The console's routes, and the headers that keep other origins and others' text from doing anything."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files

import pydantic
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from commonadk.errors import CommonADKError, InvalidRequest
from commonadk.serve.backend import Backend, public
from commonadk.serve.live import LiveRuns
from commonadk.serve.refusal import Refused
from commonadk.serve.users.rates import Rates
from commonadk.serve.users.sign_in import SignIn
from commonadk.terminal import print_notice

from .actions import Actions
from .paths import CONSOLE_PATH, PUBLIC_PATH
from .stream import stream
from .visit import Visit

Endpoint = Callable[[Request], Awaitable[Response]]

_POLICY = (
    *("default-src 'none'", "script-src 'self'", "style-src 'self'", "img-src 'self' blob:", "connect-src 'self'"),
    *("base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'"),
    *("require-trusted-types-for 'script'", "trusted-types view"),
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",  # nginx would hold a view's stream back
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_STATIC = {each.name: each for each in files(__package__).joinpath("static").iterdir()}
_STATIC["run.css"] = files("commonadk.reporting.page").joinpath("templates", "run.css")


class _Code(pydantic.BaseModel):
    code: str
    verifier: str
    redirect_uri: str


class Console:
    def __init__(
        self, backend: Backend, live: LiveRuns, rates: Rates, sign_in: SignIn, is_stopping: Callable[[], bool]
    ) -> None:
        self._backend = backend
        self._live = live
        self._actions = Actions(backend, live, rates)
        self._sign_in = sign_in
        self._is_stopping = is_stopping

    def routes(self) -> list[Route]:
        actions, run = self._actions, CONSOLE_PATH + "runs/{run_id}/"
        endpoints: list[tuple[str, str, Endpoint]] = [
            ("GET", "/", self._static),
            ("GET", PUBLIC_PATH + "provider", self._provider),
            ("POST", PUBLIC_PATH + "token", self._token),
            ("GET", PUBLIC_PATH + "{name}", self._static),
            ("GET", CONSOLE_PATH + "user", self._user),
            ("GET", CONSOLE_PATH + "views/{view:path}", self._view),
            ("POST", CONSOLE_PATH + "messages", actions.send),
            ("POST", run + "decisions", actions.decide),
            ("POST", run + "cancel", actions.cancel),
            ("POST", run + "resume", actions.resume),
            ("GET", run + "recording", actions.recording),
            ("GET", run + "files/{file_id}", actions.file),
        ]
        return [Route(path, _guarded(endpoint), methods=[method]) for method, path, endpoint in endpoints]

    async def _static(self, request: Request) -> Response:
        if not (file := _STATIC.get(request.path_params.get("name", "index.html"))):
            raise Refused(404, "the console has no such file")
        return Response(file.read_bytes(), media_type=_TYPES[file.name.rpartition(".")[2]])

    async def _provider(self, request: Request) -> Response:
        if not ((issuer := self._sign_in.issuer) and issuer.login_url):
            return JSONResponse(None)
        return JSONResponse({"url": issuer.login_url, "client_id": issuer.audience, "scope": issuer.scope})

    async def _token(self, request: Request) -> Response:
        if not (issuer := self._sign_in.issuer):
            raise Refused(404, "this server has no identity provider")
        given = _Code.model_validate_json(await request.body())
        return JSONResponse({"token": await asyncio.to_thread(issuer.redeem, **given.model_dump())})

    async def _user(self, request: Request) -> Response:
        return JSONResponse(vars(request.state.user))

    async def _view(self, request: Request) -> Response:
        backend, asked = self._backend, (request.state.user, request.path_params["view"], request.query_params)
        visit = Visit(backend.archive, self._live, *asked, await backend.project(), backend.target)
        lines = stream(visit, backend, partial(self._sign_in.user_of, request.headers), self._is_stopping)
        return StreamingResponse(lines, media_type="application/x-ndjson")


def _guarded(endpoint: Endpoint) -> Endpoint:
    async def respond(request: Request) -> Response:
        try:
            response = await endpoint(request)
        except ClientDisconnect:
            response = Response(status_code=400)
        except pydantic.ValidationError as error:
            first = error.errors(include_input=False)[0]
            response = Refused(422, f"{'.'.join(map(str, first['loc'])):.200}: {first['msg']:.300}").response()
        except Refused as refused:
            response = refused.response()
        except InvalidRequest as error:
            response = Refused(409, public(error)).response()
        except CommonADKError as error:
            print_notice(str(error))
            response = Refused(503, public(error)).response()
        response.headers.update(_HEADERS)
        return response

    return respond

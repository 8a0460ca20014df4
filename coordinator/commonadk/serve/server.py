"""The HTTP server: its routes, and its life from binding to draining."""

import asyncio
import contextlib
import errno
import logging
import signal
import socket
from collections.abc import Callable, Iterator
from typing import NamedTuple

import uvicorn
from a2a.server.routes import create_jsonrpc_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from sse_starlette.sse import AppStatus
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route

from commonadk.errors import InvalidRequest
from commonadk.terminal import print_notice

from . import probes
from .a2a.card import A2A_PATH, card_endpoint
from .a2a.handler import CallContexts, Handler
from .access import Access, Guard
from .ag_ui.endpoint import AG_UI_PATH, Endpoint
from .backend import Backend
from .console.routes import Console
from .live import LiveRuns
from .users.rates import Rates
from .users.sign_in import SignIn

MAX_REQUEST_BYTES = 32 * 2**20  # room for a prompt's files, in base64
_LAST_WORD_SECONDS = 3  # for clients to hear that their runs were interrupted
_BACKLOG = 2_048


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `run_server` handles signals: uvicorn waits only for connections, and a task may have none


class Stopping(NamedTuple):
    """Seconds after SIGTERM."""

    delay: float
    """For which requests are still taken, while /ready says no, so that a load balancer has time to notice."""
    drain: float
    """For which runs may go on after that."""


async def run_server(
    backend: Backend, access: Access, sign_in: SignIn, port: int, stopping: Stopping, announce: Callable[[str], None]
) -> None:
    """`announce` is given the server's address, once it listens."""
    AppStatus.enable_automatic_graceful_drain = False  # that would cut every stream at once on shutdown
    logging.getLogger("a2a").setLevel(logging.CRITICAL)  # it logs a traceback, with the text, for each bad request
    with _bound(access.host, port) as listener:
        try:
            await backend.prepare()
            signals: list[int] = []
            app = await _app(backend, access, sign_in, signals)
            config = uvicorn.Config(app, lifespan="off", ws="none", log_level="error", backlog=_BACKLOG)
            for number in signal.SIGTERM, signal.SIGINT:
                asyncio.get_running_loop().add_signal_handler(number, signals.append, number)
            server = _Server(config)
            serving = asyncio.create_task(server.serve([listener]))
            await _until(lambda: server.started or serving.done())
            host, port = listener.getsockname()[:2]
            announce(access.url or f"http://{f'[{host}]' if ':' in host else host}:{port}")
            await _until(lambda: bool(signals) or serving.done())

            await _until(lambda: len(signals) > 1 or serving.done(), stopping.delay)
            server.should_exit, drain = True, stopping.drain
            draining = asyncio.create_task(backend.drain(drain))
            if backend.busy:
                print_notice(f"waiting up to {drain:g} s for the runs in progress; a second signal interrupts them")
            await _until(lambda: len(signals) > 1 or (serving.done() and draining.done() and not backend.busy), drain)
            draining.cancel()
            backend.interrupt()
            await _until(lambda: serving.done() and not backend.busy, _LAST_WORD_SECONDS)
            for connection in server.server_state.connections:
                connection.transport.abort()
            server.force_exit = True
            await serving
        finally:
            await backend.close()


async def _app(backend: Backend, access: Access, sign_in: SignIn, signals: list[int]) -> Starlette:
    live, rates, is_stopping = LiveRuns(backend), Rates(backend), lambda: bool(signals)
    await live.resume_unfinished()
    handler, endpoint = Handler(backend, live, rates), Endpoint(backend, rates)
    routes = [*probes.routes(backend, is_stopping), *Console(backend, live, rates, sign_in, is_stopping).routes()]
    card = card_endpoint(await backend.project(), access.url, access.needs_token)
    routes.append(Route(AGENT_CARD_WELL_KNOWN_PATH, card))
    for end in "", "/":  # clients do not follow a redirect with their body
        routes += create_jsonrpc_routes(handler, A2A_PATH + end, CallContexts(), enable_v0_3_compat=True)
        routes.append(Route(AG_UI_PATH + end, endpoint.respond, methods=["POST"]))
    cors = Middleware(CORSMiddleware, allow_origins=access.origins, allow_methods=["GET", "POST"], allow_headers=["*"])
    guard = Middleware(Guard, access, sign_in, rates)
    return Starlette(routes=routes, middleware=[cors, guard], max_body_size=MAX_REQUEST_BYTES)


def _bound(host: str, port: int) -> socket.socket:
    """Bind the port early, so that an error shows before the fleet starts, which may take minutes."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        advice = "--port chooses another" if error.errno == errno.EADDRINUSE else "--host and --port choose those"
        raise InvalidRequest(f"cannot listen on {host}, port {port}: {cause}; {advice}") from None


async def _until(condition: Callable[[], bool], seconds: float | None = None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.05)

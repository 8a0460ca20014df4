"""What an orchestrator and a Prometheus ask of the server."""

from collections.abc import Callable

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from commonadk.errors import CommonADKError

from .backend import Backend, public

HEALTH_PATH, READY_PATH, METRICS_PATH = "/health", "/ready", "/metrics"

_SILENT = "the coordinator does not answer"


def routes(backend: Backend, is_stopping: Callable[[], bool]) -> list[Route]:
    async def health(request: Request) -> Response:
        """The journal does not count here: a restart of the server would not bring it back."""
        return _verdict(None if await backend.status() else _SILENT)

    async def ready(request: Request) -> Response:
        if not (status := await backend.status()):
            return _verdict(_SILENT)
        if is_stopping() or status["draining"]:
            return _verdict("the server is shutting down")
        return _verdict(None if status["journal_is_reachable"] else "the journal cannot be reached")

    async def metrics(request: Request) -> Response:
        try:
            return Response(await (await backend.fleet()).metrics(), media_type=CONTENT_TYPE_LATEST)
        except CommonADKError as error:
            return _verdict(public(error))

    return [Route(HEALTH_PATH, health), Route(READY_PATH, ready), Route(METRICS_PATH, metrics)]


def _verdict(problem: str | None) -> Response:
    return JSONResponse({"status": "unavailable", "error": problem}, 503) if problem else JSONResponse({"status": "ok"})

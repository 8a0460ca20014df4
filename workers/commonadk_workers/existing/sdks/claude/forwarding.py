"""Passes the CLI's requests on to where it would have sent them, with its own key."""

import asyncio
import contextlib
import json
from functools import cache
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions

from commonadk_workers.sdks.claude.endpoint import Endpoint, Request

from .edits import with_reads
from .gate import Gate
from .launch import variable

try:
    import httpx2 as httpx
except ImportError:  # mcp 1 installs httpx instead
    import httpx  # type: ignore[no-redef, unused-ignore]

_TOKEN_HEADER = "x-commonadk-endpoint"
_OF_ONE_CONNECTION = {
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "accept-encoding",
    "content-encoding",
}


class SilentEndpoint(Endpoint):
    """An endpoint that never answers, for starting the CLI without reaching a model."""

    def __init__(self, options: ClaudeAgentOptions) -> None:
        super().__init__(_TOKEN_HEADER)
        headers = variable(options, "ANTHROPIC_CUSTOM_HEADERS"), f"{_TOKEN_HEADER}: {self.token}"
        self.variables["ANTHROPIC_CUSTOM_HEADERS"] = "\n".join(filter(None, headers))

    async def _forward(self, request: Request) -> None:
        await asyncio.Event().wait()


class ProviderEndpoint(SilentEndpoint):
    def __init__(self, options: ClaudeAgentOptions, gate: Gate) -> None:
        super().__init__(options)
        self._gate = gate
        self._address = (variable(options, "ANTHROPIC_BASE_URL") or "https://api.anthropic.com").rstrip("/")

    async def _forward(self, request: Request) -> None:
        body, self.error = json.loads(request.body), None
        self._gate.before_request(body["messages"], request.headers)
        content = json.dumps(body).encode() if self._gate.put_back(body["messages"]) else request.body
        asked = httpx.Request("POST", self._address + request.target, headers=_passed(request.headers), content=content)
        async with contextlib.aclosing(await _client().send(asked, stream=True)) as reply:
            request.begin(reply.status_code, reply.headers.get("content-type", ""), _passed(reply.headers))
            if self._gate.earlier_edits and reply.is_success and body.get("stream"):
                return request.send(await with_reads(await reply.aread(), self._gate.is_made))
            async for piece in reply.aiter_bytes():
                request.send(piece)
        return None


@cache
def _client() -> Any:
    """The HTTP client that all turns share, as they share one event loop. It has no timeout: the CLI has its own."""
    return httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None))


def _passed(headers: Any) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _OF_ONE_CONNECTION}

"""The scripted model's HTTP server, on loopback."""

import contextlib
import json
import os
import select
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from types import ModuleType
from typing import Any, Self

from commonadk.project.files.report import Report

from . import encoding, frames, refusals
from .exchange import Refusal, Request, Response, words
from .formats import openai_chat
from .routing import agent_of
from .script import Script, ScriptedReply, perform

_MAX_BODY_BYTES = 256 * 2**20

Source = Mapping[str, Any] | str | os.PathLike[str]


class ScriptedModel:
    """Serves a script until closed. Pass it to `Fleet(scripted=...)`, or use `url` as a provider's base URL.

    `script` is a YAML file, or a mapping from agent to replies. `requests` holds what was received,
    and `in_flight` those of them that are still being answered.
    """

    def __init__(self, script: Source | None = None, *, keep_requests: bool = True) -> None:
        self.requests: list[Request] = []
        self.in_flight: list[Request] = []
        self._keep_requests = keep_requests
        self._connections: set[socket.socket] = set()
        self._may_finish = threading.Event()
        self._may_finish.set()
        self.play(script or {})
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), name="scripted model", daemon=True).start()

    def play(self, script: Source) -> None:
        """Replace the script, and forget the requests so far."""
        report = Report()
        self._script = Script.of(script) if isinstance(script, Mapping) else Script.read(Path(script), report)
        self._source, self._files = script, report.sources
        self.requests.clear()

    def refresh(self) -> None:
        """Read the script's file again if it has changed."""
        if self._files.changed():
            self.play(self._source)

    def requests_of(self, agent: str) -> list[Request]:
        return [request for request in self.requests if request.agent == agent]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Within the block, each streamed reply stops after its first word."""
        self._may_finish.clear()
        try:
            yield
        finally:
            self._may_finish.set()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _answering(self, request: Request) -> Iterator[ScriptedReply]:
        if self._keep_requests:
            self.requests.append(request)
        self.in_flight.append(request)
        try:
            yield self._script.step_for(request)
        finally:
            self.in_flight.remove(request)


class _Server(ThreadingHTTPServer):
    model: ScriptedModel
    request_queue_size = socket.SOMAXCONN

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's version does a DNS lookup, which can take seconds

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a cancelled run hangs up
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.model._connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.model._connections.remove(self.connection)

    def do_POST(self) -> None:
        path = self.path.partition("?")[0]
        wire = encoding.format_at(path)
        try:
            request = self._read(path, wire)
            assert wire
            with self.server.model._answering(request) as step:
                self._wait(step.delay)
                response = perform(step, request)
                if request.stream:
                    events = encoding.events(wire, request, wire.whole(request, response))
                    self._send_stream(request, list(events), response)
                elif response.finish == "broken":
                    raise ConnectionAbortedError
                else:
                    self._send_json(200, wire.whole(request, response))
        except Refusal as refusal:
            self._send_json(refusal.status, (wire or openai_chat).error(refusal.status, str(refusal)))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self._send_json(400, (wire or openai_chat).error(400, f"invalid request or script: {error!r}"))

    def _wait(self, seconds: float) -> None:
        """Sleep, or raise if the client hangs up. A waiting client sends nothing, so a readable socket means it has."""
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        if poll.poll(seconds * 1000):
            raise ConnectionAbortedError

    def _read(self, path: str, wire: ModuleType | None) -> Request:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= _MAX_BODY_BYTES:
            self.close_connection = True
            raise Refusal("the request is too large", 413)
        data = self.rfile.read(length)
        if wire is None:
            raise Refusal(f"the scripted model does not serve {path}", 404)
        request: Request = wire.read(path, json.loads(data))
        request.check()
        request.path, request.data = path, data
        refusals.check(request)
        request.agent = agent_of(path, request.model)
        request.headers = {name.lower(): value for name, value in self.headers.items()}
        frames.unframe(request)
        return request

    def _send_json(self, status: int, body: Any) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After-Ms", "1")  # clients that honour it then retry without a pause
        self.end_headers()
        self.wfile.write(data)

    def _send_stream(self, request: Request, events: list[tuple[str, bytes]], response: Response) -> None:
        self.send_response(200)
        self.send_header("Content-Type", encoding.stream_type(request))
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        first_word = json.dumps(words(response.text)[0]) if response.text else None
        for text, event in events:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
            if first_word and first_word in text:
                first_word = None
                while not self.server.model._may_finish.is_set():
                    self._wait(0.02)
            if response.finish == "broken" and not first_word:
                raise ConnectionAbortedError
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass

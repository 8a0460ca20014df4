"""One model call, from its request to the end of its reply. It does no I/O, and may be on any thread."""

import contextlib
import json
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from types import ModuleType
from typing import Any, Protocol
from urllib.parse import urlsplit

from commonadk_protocol.events import ms_since
from commonadk_protocol.files import LINK_MARK, File
from commonadk_protocol.messages import Failure, Played
from commonadk_protocol.providers import NOWHERE
from commonadk_workers.failures import Unsupported, UnsupportedFile, brief, root_cause

from . import formats, repairs, routes, signing, streams
from .files import Files
from .formats import anthropic
from .reply import BadReply, Json, Reader, encoded

_CREDENTIALS = re.compile("(?i)auth|key|token|cookie|secret|signature|organization|project")
_NO_CONNECTION = re.compile("Connect(or.*|ion)?Error|ConnectTimeout.*|UnsupportedProtocol|ProxyError|URLError")
# The HTTP status for each type of error that arrives within a stream, whose own status is 200.
_STATUSES = {"overloaded_error": 529, "api_error": 500, "rate_limit_error": 429, "throttlingException": 429}


class Observer(Protocol):
    """Permits model calls and is told how they end; usually a turn. Each method may be called from any thread."""

    script: str | None
    """The address of a scripted model, which is to get every call."""
    is_offline: bool
    """Whether no request may reach a provider."""

    def observer_for(self, is_routed: bool) -> "Observer | None":
        """The observer to use: this one, unless the calling code has outlived its work or is in a forked process."""

    def admit(self, exchange: "Exchange") -> bool:
        """Look at the request, and return whether the gateway should track it."""

    async def permit(self, exchange: "Exchange") -> None: ...

    def permit_blocking(self, exchange: "Exchange") -> None:
        """Wait for permission to make the call. Neither this nor `permit` returns if permission is refused."""

    def ended(self, exchange: "Exchange") -> None: ...


current_observer: ContextVar[Observer | None] = ContextVar("current_observer", default=None)
default_observer: Observer | None = None
"""The observer of model calls that are made outside any turn."""


def begin(method: str, url: str, headers: MutableMapping[str, Any], read: Callable[[], Any]) -> "Exchange | None":
    """Start tracking a request. Returns None if it is not a model call, or nothing observes or routes it.

    `headers` must ignore case, and `read` returns the body.
    """
    is_signed = signing.is_signed(headers)  # any change voids the signature
    tag = headers.get(routes.HEADER) if is_signed else headers.pop(routes.HEADER, None)
    route, observer = routes.find(tag or ""), current_observer.get()
    script = observer.script if observer else None
    elsewhere = script or (NOWHERE if observer and observer.is_offline else None)
    observer = observer.observer_for(bool(route)) if observer else default_observer
    if elsewhere and method.upper() == "POST" and formats.BESIDE_MODEL_CALLS.search(urlsplit(url).path):
        # A request to count tokens or to embed holds the prompt too.
        (exchange := Exchange(url, headers, {}, formats.unread, "", None, None)).divert(elsewhere)
        return exchange
    if (
        not (route or observer or elsewhere)
        or method.upper() != "POST"
        or not formats.may_be_model_call(urlsplit(url).path)
    ):
        return None
    try:
        body = json.loads(raw := read())
    except (ValueError, TypeError):
        return None
    if not (found := formats.recognise(urlsplit(url).path, body)):
        return None
    exchange = Exchange(url, headers, body, *found, route, observer)
    if observer and not observer.admit(exchange):
        return None
    if script:
        exchange.divert(script)
    if not is_signed and (route or exchange.is_step):
        exchange.repair()
    elif route and exchange.wire is anthropic and signing.is_signed(headers):  # Converse has no repairs
        del headers[routes.HEADER]
        signing.sign(url, headers, exchange.repair())
    if elsewhere and not (script or (observer and observer.is_offline)):  # its thread has outlived the turn
        exchange.divert(elsewhere)
    if exchange.files and (LINK_MARK in raw if isinstance(raw, str) else LINK_MARK.encode() in raw):
        exchange.show(exchange.files)
    return exchange


class Exchange:
    """One model call: its HTTP request, and its reply as that is read."""

    def __init__(
        self,
        url: str,
        headers: MutableMapping[str, Any],
        body: Json,
        wire: ModuleType,
        name: str,
        route: routes.Route | None,
        observer: Observer | None,
    ) -> None:
        self.url, self.headers, self.body, self.wire, self.name, self.route = url, headers, body, wire, name, route
        self.asked_url = url
        self.content: bytes | None = None
        """The body to send, if it was repaired."""
        self.offered: set[str] = {declared.get("name") for declared, _ in wire.tools(body)}
        self.reply: Reader = wire.Reader()
        self.failure: Failure | None = None
        self.duration_ms = 0.0
        self.is_over = False
        self.hang_up: Callable[[], None] | None = None
        """Shuts the socket, to wake a thread that is blocked reading the reply."""
        # The observer sets the public attributes below.
        self.agent = ""
        self.is_step = False
        """Whether the call is a step of an agent's conversation, and not made by a tool or a guardrail."""
        self.is_within_tool = False
        self.is_of_tool = False
        """Whether a tool's own code makes the call, and not an inner agent that its SDK offers as a tool."""
        self.is_recorded = False
        self.heard: list[Json] | None = None
        """If it is set, it collects the reply's events or documents."""
        self.played: Played | None = None
        """A reply that the journal already has. If it is set, the SDK gets that and the request is not sent."""
        self.stand_in: Played | None = None
        """As `played`, but from another run, so it counts as this one's new reply."""
        self.files: Files | None = None
        """The files that the model may be shown."""
        self.refusal: Unsupported | None = None
        """Why the request must not be sent, if it must not."""
        self.needs_no_sdk = False
        """Whether the turn can go on from the reply as it is read here, should the SDK be unable to read it."""
        self.schemas: Mapping[str, Json] = route.schemas if route else {}
        self.memory = route.memory if route else routes.Memory()
        self._observer = observer
        self._shown: list[File] = []
        self._status = 0
        self._retry_after: float | None = None
        self._events: streams.ServerSentEvents | streams.AmazonEvents | None = None
        self._document = bytearray()
        self._content_type = ""
        self._recording = bytearray()
        self._started = time.perf_counter()

    def repair(self) -> bytes:
        repairs.repair(self._for_repairs(self.body))
        return self.encode()

    def show(self, files: Files) -> None:
        """Put the linked files into what is sent. `body` stays as the SDK made it."""
        try:
            body, self._shown = files.shown_in(self.wire, self.url, self.name, self.body)
        except UnsupportedFile as refusal:
            self.refusal = refusal
            return
        repairs.after_files(self._for_repairs(body))
        content = self.encode(body)
        if signing.is_signed(self.headers):
            if self.route or signing.is_by_our_credentials(self.headers):
                signing.sign(self.url, self.headers, content)
            else:
                self.refusal = UnsupportedFile("a file cannot be put into a request that its own AWS keys have signed")

    def encode(self, body: Json | None = None) -> bytes:
        """Serialise the body again. Call this after changing it."""
        self.content = encoded(body or self.body)
        return self.content

    def divert(self, to: str) -> None:
        """Send the request to the server at `to` instead, without its credentials."""
        there, here = urlsplit(to), urlsplit(self.url)
        if here.netloc != there.netloc:
            self.move(f"{there.scheme}://{there.netloc}{here.path}")

    def move(self, url: str) -> None:
        self.url = url
        for name in [name for name in self.headers if _CREDENTIALS.search(name) or name.lower() == "host"]:
            del self.headers[name]

    async def permit(self) -> None:
        if self._observer:
            await self._observer.permit(self)
        self._started = time.perf_counter()

    def permit_blocking(self) -> None:
        if self._observer:
            self._observer.permit_blocking(self)
        self._started = time.perf_counter()

    def responded(self, status: int, headers: Mapping[str, str]) -> None:
        self._status, kind = status, headers.get("content-type", "")
        self._content_type = kind
        if status >= 300:
            self._retry_after = _retry_after(headers)
        elif "amazon.eventstream" in kind:
            self._events = streams.AmazonEvents()
        elif "event-stream" in kind or (self.body.get("stream") and not re.search("json|html", kind)):
            self._events = streams.ServerSentEvents()

    def feed(self, data: bytes) -> None:
        if self.is_over:
            return
        if self.is_recorded:
            self._recording += data
        if self._events is None:
            self._document += data
        elif not self._read(self._events.feed(data), self.reply.event) or self.reply.is_over:
            self.end()

    def end(self, error: BaseException | None = None) -> None:
        """Finish the call and tell the observer. `error` is the exception that broke the connection, if any."""
        if self.is_over:
            return
        self.is_over, self.duration_ms = True, ms_since(self._started)
        if self._status >= 300:
            self.failure = _refusal(self._status, self._document.decode(errors="replace"), self._retry_after)
        elif not (self.failure or error or self.reply.is_over):
            self._read_the_rest()
        self.reply.finish()
        if not (self.failure or self.reply.is_whole):
            is_unreachable = error and not self._status and _NO_CONNECTION.fullmatch(type(error).__name__)
            cause = brief(root_cause(error)) if error else "the stream ended before the reply did"
            self.failure = Failure(error_type="ProviderUnreachable" if is_unreachable else "BadReply", message=cause)
        if self.failure:
            self.failure.mid_reply, self.failure.files = bool(self.reply.text), [*map(str, self._shown)]
        else:
            self.memory.keep(self.reply)
        if self._observer:
            self._observer.ended(self)

    @property
    def recorded(self) -> Played:
        return Played(content_type=self._content_type, body=bytes(self._recording))

    @property
    def whole_reply(self) -> tuple[int, Any]:
        """The status, and the reply as if it had not been streamed. Needs `heard`."""
        if self.failure:
            with contextlib.suppress(ValueError):
                if self._status >= 300:
                    return self._status, json.loads(self._document)
            return self.failure.status or 0, self.failure.message
        heard = self.heard or []
        return 200, self.wire.whole(heard, self.reply) if self._events or heard[1:] else next(iter(heard), None)

    @property
    def is_streamed(self) -> bool:
        return bool(self.body.get("stream")) or urlsplit(self.url).path.endswith(("-stream", ":streamGenerateContent"))

    @property
    def is_withheld(self) -> bool:
        return self.needs_no_sdk and self.reply.is_irregular

    @property
    def is_billable(self) -> bool:
        """Whether a failed call may be billed. A request that was refused, or never arrived, uses no tokens."""
        return self._status < 300 and not (self.failure and self.failure.error_type == "ProviderUnreachable")

    def _for_repairs(self, body: Json) -> repairs.Request:
        model = self.route.model if self.route else None
        return repairs.Request(self.wire, self.url, self.name, body, model, self.schemas, self.memory)

    def _read_the_rest(self) -> None:
        def documents() -> Iterator[Any]:
            whole = json.loads(self._document)
            yield from whole if isinstance(whole, list) else [whole]  # Gemini's stream, without `alt=sse`

        if self._events:
            self._read(self._events.flush(), self.reply.event)
        else:
            self._read(documents(), self.reply.document)
            self.reply.is_irregular |= bool(self.body.get("stream"))

    def _read(self, events: Iterator[Any], take: Callable[[Json], None]) -> bool:
        try:
            for event in events:
                if event is streams.DONE:
                    self.reply.is_over = True
                    break
                if error := event.get("error"):
                    raise _within_reply(error)
                take(event)
                if self.heard is not None:
                    self.heard.append(event)
        except BadReply as error:
            self.failure = Failure(error_type="BadReply", message=brief(error), status=error.status)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            got = self._document.decode(errors="replace") or f"a stream that cannot be read ({error!r})"
            self.failure = Failure(error_type="BadReply", message=brief(f"expected {self.reply.expects}, got {got}"))
        return not self.failure


def _within_reply(error: Any) -> BadReply:
    if not isinstance(error, dict):
        return BadReply(str(error))
    codes = (error.get("status_code"), error.get("code"), _STATUSES.get(error.get("type", "")))
    status = next((code for code in codes if isinstance(code, int) and 400 <= code < 600), None)
    return BadReply(_message(error), status)


def _refusal(status: int, text: str, retry_after: float | None) -> Failure:
    if delay := re.search(r'"retryDelay":\s*"(\d+(\.\d+)?)s"', text):  # Gemini's form of Retry-After
        retry_after = float(delay[1])
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        said = json.loads(text)
        said = said[0] if isinstance(said, list) else said
        text = _message(said.get("error", said))
    message = brief(text) or "(nothing more)"
    return Failure(error_type="ProviderError", message=message, status=status, retry_after=retry_after)


def _message(error: Json) -> str:
    code = error.get("code")
    return str(error.get("message") or json.dumps(error)) + (f" ({code})" if isinstance(code, str) else "")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait before a retry. `Retry-After` has seconds or a date, and OpenAI's own has milliseconds."""
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        written = headers.get(name, "")
        with contextlib.suppress(ValueError):
            if math.isfinite(seconds := float(written) * unit):
                return max(seconds, 0)
        with contextlib.suppress(ValueError, OverflowError):
            return max(parsedate_to_datetime(written).timestamp() - time.time(), 0)
    return None

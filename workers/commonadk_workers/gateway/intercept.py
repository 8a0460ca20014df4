"""Puts the gateway into each HTTP library, now or when that is imported. A client keeps its own TLS and proxy."""

import contextlib
import json
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import wrapt

from commonadk_protocol.messages import Played

from . import played
from .exchange import Exchange, begin
from .formats import BESIDE_MODEL_CALLS, may_be_model_call

_is_sending = ContextVar("is_sending", default=False)  # one library may send through another


@cache
def install() -> None:
    for httpx in "httpx", "httpx2":
        patch_library(httpx, "Client.send", _httpx_send)
        patch_library(httpx, "AsyncClient.send", _httpx_send_async)
    patch_library("aiohttp", "ClientSession._request", _aiohttp_request)  # no public method has every request
    patch_library("urllib3", "HTTPConnectionPool.urlopen", _urllib3_open)  # requests and boto3 also send through this
    patch_library("urllib.request", "OpenerDirector.open", _urllib_open)


def is_sending() -> bool:
    """Whether the calling code is sending a model call."""
    return _is_sending.get()


def patch_library(module: str, name: str, wrapper: Callable[..., Any]) -> None:
    def patch(imported: Any) -> None:
        def unless_sending(send: Any, sender: Any, args: Any, kwargs: Any) -> Any:
            return send(*args, **kwargs) if _is_sending.get() else wrapper(imported, send, sender, *args, **kwargs)

        wrapt.wrap_function_wrapper(imported, name, unless_sending)

    wrapt.register_post_import_hook(patch, module)


@contextlib.contextmanager
def _reading(exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        exchange.end(error)
        raise


def _sent(exchange: Exchange, send: Callable[[], Any], play: Callable[[Played], Any]) -> Any:
    exchange.permit_blocking()
    token = _is_sending.set(True)
    try:
        with _reading(exchange):
            return play(reply) if (reply := exchange.played or exchange.stand_in) else send()
    finally:
        _is_sending.reset(token)


async def _sent_async(exchange: Exchange, send: Callable[[], Any], play: Callable[[Played], Any]) -> Any:
    await exchange.permit()
    token = _is_sending.set(True)
    try:
        with _reading(exchange):
            return await (play(reply) if (reply := exchange.played or exchange.stand_in) else send())
    finally:
        _is_sending.reset(token)


def _with_length(exchange: Exchange, body: Any) -> Any:
    if exchange.content is None:
        return body
    exchange.headers["content-length"] = str(len(exchange.content))
    return exchange.content


# httpx, and its fork


def _httpx_begin(httpx: Any, request: Any) -> tuple[Exchange | None, Any]:
    def read() -> bytes:
        with contextlib.suppress(httpx.RequestNotRead):  # a streamed upload has no content to read
            return bytes(request.content)
        return b""

    headers = request.headers.copy()  # a client may send its request again
    exchange = begin(request.method, str(request.url), headers, read)
    if not exchange:
        request.headers = headers
        return None, request
    content = _with_length(exchange, request.content)
    url = request.url if exchange.url == exchange.asked_url else exchange.url
    return exchange, httpx.Request("POST", url, headers=headers, content=content, extensions=request.extensions)


class _Tap:
    """Feeds an httpx response's bytes to the exchange as the SDK reads them.

    Every way to read the content goes through `iter_bytes`, which closes the response before it yields the last piece.
    """

    def __init__(self, httpx: Any, exchange: Exchange, response: Any) -> None:
        self._httpx, self._exchange = httpx, exchange
        self.is_reading = False
        exchange.responded(response.status_code, response.headers)
        if response.is_closed:  # a transport has already read the body
            exchange.feed(response.content)
            exchange.end()

    def pieces(self, read: Callable[..., Iterator[bytes]], *args: Any, **kwargs: Any) -> Iterator[bytes]:
        self.is_reading = True
        with _reading(self._exchange):
            for data in read(*args, **kwargs):
                yield self._passing(data)
                self.is_reading = True
        self._check_whole()

    async def pieces_async(self, read: Callable[..., Any], *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        self.is_reading = True
        with _reading(self._exchange):
            async for data in read(*args, **kwargs):
                yield self._passing(data)
                self.is_reading = True
        self._check_whole()

    def close(self, close: Callable[[], Any]) -> Any:
        if not self.is_reading:
            self._exchange.end()
        return close()

    def _passing(self, data: bytes) -> bytes:
        self.is_reading = False
        self._exchange.feed(data)
        return b"" if self._exchange.is_withheld else data

    def _check_whole(self) -> None:
        """Raise if the reply broke off. Many SDKs would treat the part that arrived as the whole reply."""
        (exchange := self._exchange).end()
        if (
            (exchange.is_step or exchange.is_recorded)
            and exchange.failure
            and exchange.failure.error_type == "BadReply"
        ):
            raise self._httpx.RemoteProtocolError(exchange.failure.message)


def _httpx_send(httpx: Any, send: Any, _: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
    exchange, request = _httpx_begin(httpx, request)
    if not exchange:
        return send(request, stream=stream, **options)
    response = _sent(
        exchange, partial(send, request, stream=True, **options), partial(played.for_httpx, httpx, request)
    )
    tap = _Tap(httpx, exchange, response)
    response.iter_bytes, response.close = partial(tap.pieces, response.iter_bytes), partial(tap.close, response.close)
    if connection := response.extensions.get("network_stream"):
        exchange.hang_up = lambda: socket.socket.shutdown(connection.get_extra_info("socket"), socket.SHUT_RDWR)
    if not stream or response.is_error:
        with contextlib.closing(response):
            response.read()
    return response


async def _httpx_send_async(httpx: Any, send: Any, _: Any, request: Any, *, stream: bool = False, **more: Any) -> Any:
    exchange, request = _httpx_begin(httpx, request)
    if not exchange:
        return await send(request, stream=stream, **more)

    async def play(reply: Played) -> Any:
        return played.for_httpx(httpx, request, reply)

    response = await _sent_async(exchange, partial(send, request, stream=True, **more), play)
    tap = _Tap(httpx, exchange, response)
    response.aiter_bytes = partial(tap.pieces_async, response.aiter_bytes)
    response.aclose = partial(tap.close, response.aclose)
    if not stream or response.is_error:
        async with contextlib.aclosing(response):
            await response.aread()
    return response


# aiohttp


async def _aiohttp_request(aiohttp: Any, send: Any, session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
    from multidict import CIMultiDict

    headers = options["headers"] = CIMultiDict(options.get("headers") or ())
    given = options.get("json")
    exchange = begin(method, str(str_or_url), headers, lambda: json.dumps(given) if given else options.get("data"))
    if not exchange:
        return await send(method, str_or_url, **options)
    if exchange.content:
        headers.setdefault("content-type", "application/json")
        options |= {"data": _with_length(exchange, None), "json": None}
    if exchange.url != exchange.asked_url:  # the session's default headers may hold a key
        headers.update(dict.fromkeys(session.headers.keys() - headers.keys(), ""))
    play = partial(played.for_aiohttp, aiohttp)
    response = await _sent_async(exchange, partial(send, method, exchange.url, **options), play)
    exchange.responded(response.status, response.headers)
    response.content = _TappedReader(aiohttp, exchange, response.content)
    return response


class _TappedReader(wrapt.ObjectProxy):  # type: ignore[misc, type-arg, unused-ignore]
    def __init__(self, aiohttp: Any, exchange: Exchange, reader: Any) -> None:
        super().__init__(reader)
        self._self_exchange, self._self_streams = exchange, aiohttp.streams

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return partial(self._self_read, found) if name.startswith("read") else found

    async def _self_read(self, read: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with _reading(exchange := self._self_exchange):
            data = await read(*args, **kwargs)
        exchange.feed(data[0] if isinstance(data, tuple) else data)
        if self.at_eof():
            exchange.end()
        return data

    def __aiter__(self) -> Any:
        return self._self_streams.AsyncStreamIterator(self.readline)

    def iter_any(self) -> Any:
        return self._self_streams.AsyncStreamIterator(self.readany)

    def iter_chunked(self, n: int) -> Any:
        return self._self_streams.AsyncStreamIterator(partial(self.read, n))

    def iter_chunks(self) -> Any:
        return self._self_streams.ChunkTupleAsyncStreamIterator(self)


# urllib3 and urllib


def _urllib3_open(urllib3: Any, send: Any, pool: Any, method: str, url: str, *args: Any, **given: Any) -> Any:
    if method != "POST" or not (may_be_model_call(path := url.partition("?")[0]) or BESIDE_MODEL_CALLS.search(path)):
        return send(method, url, *args, **given)
    options = dict(zip(("body", "headers", "retries", "redirect", "assert_same_host"), args, strict=False)) | given
    headers = urllib3.response.HTTPHeaderDict()
    for name, value in (options.get("headers") or pool.headers).items():
        headers[name] = value.decode("latin-1") if isinstance(value, bytes) else value
    whole = url if "://" in url else f"{pool.scheme}://{pool.host}:{pool.port}{url}"
    if not (exchange := begin(method, whole, headers, lambda: options.get("body"))):
        return send(method, url, *args, **given)
    if exchange.url != whole:
        send, url = urllib3.connection_from_url(exchange.url).urlopen, urllib3.util.parse_url(exchange.url).request_uri
    options |= {"headers": headers, "body": _with_length(exchange, options["body"])}
    preload = options.get("preload_content", True)
    response = _sent(exchange, partial(send, method, url, **options), partial(played.for_urllib3, urllib3, preload))
    exchange.responded(response.status, response.headers)
    if preload:
        exchange.feed(response.data)
        exchange.end()
    else:
        _tap_file(exchange, response, "read", "read1", "stream")
        if connection := getattr(response.connection, "sock", None):
            exchange.hang_up = lambda: socket.socket.shutdown(connection, socket.SHUT_RDWR)
    return response


def _urllib_open(urllib: Any, send: Any, _: Any, fullurl: Any, data: Any = None, *args: Any, **options: Any) -> Any:
    request = urllib.Request(fullurl) if isinstance(fullurl, str) else fullurl
    body, headers = data or request.data, {name.lower(): value for name, value in request.header_items()}
    if not (body and (exchange := begin("POST", request.full_url, headers, lambda: body))):
        return send(fullurl, data, *args, **options)
    request = urllib.Request(exchange.url, _with_length(exchange, body), headers)

    def open_or_refuse(reply: Played | None = None) -> Any:
        try:
            return played.for_urllib(exchange.url, reply) if reply else send(request, None, *args, **options)
        except urllib.HTTPError as refusal:
            exchange.responded(refusal.code, refusal.headers)
            raise

    response = _sent(exchange, open_or_refuse, open_or_refuse)
    exchange.responded(response.status, response.headers)
    _tap_file(exchange, response, "read", "read1", "readline")
    return response


def _tap_file(exchange: Exchange, response: Any, *methods: str) -> None:
    depth = 0  # one method may read through another

    def step(read: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        depth += 1
        try:
            with _reading(exchange):
                data = read(*args, **kwargs)
        finally:
            depth -= 1
        if not depth:
            exchange.feed(data or b"")
            if not data or (read is whole and not any((*args[:1], kwargs.get("amt")))):
                exchange.end()
        return data

    def stream(read: Callable[..., Iterator[bytes]], *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return iter(partial(step, next, read(*args, **kwargs), None), None)

    def close(close: Callable[[], None] = response.close) -> None:
        if not depth:
            exchange.end()
        close()

    whole, response.close = response.read, close
    for name in filter(partial(hasattr, response), methods):
        read = whole if name == "read" else getattr(response, name)
        setattr(response, name, partial(stream if name == "stream" else step, read))

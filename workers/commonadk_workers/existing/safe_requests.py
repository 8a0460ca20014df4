"""Tells the HTTP requests that change nothing from those that may."""

import inspect
import itertools
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any

from commonadk_workers.gateway.formats import BESIDE_MODEL_CALLS
from commonadk_workers.gateway.intercept import patch_library

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


def send_within(block: Callable[[], AbstractContextManager[None]]) -> None:
    """Patch the HTTP libraries, so that each safe request is sent inside the context manager that `block` makes."""

    def wrap(module: str, name: str, read: Callable[..., tuple[str, Any]]) -> None:
        def sending(_module: Any, send: Any, _sender: Any, *args: Any, **kwargs: Any) -> Any:
            method, url = read(*args, **kwargs)
            if method.upper() not in _SAFE_METHODS and not BESIDE_MODEL_CALLS.search(str(url).partition("?")[0]):
                return send(*args, **kwargs)
            with block():
                response = send(*args, **kwargs)
            return within_block(response) if inspect.iscoroutine(response) else response

        patch_library(module, name, sending)

    async def within_block(sent: Awaitable[Any]) -> Any:
        with block():
            return await sent

    def of_urllib(fullurl: Any, data: Any = None, *_: Any, **__: Any) -> tuple[str, Any]:
        method = "POST" if data else "GET" if isinstance(fullurl, str) else fullurl.get_method()
        return method, getattr(fullurl, "full_url", fullurl)

    for httpx, client in itertools.product(("httpx", "httpx2"), ("Client", "AsyncClient")):
        wrap(httpx, f"{client}.send", lambda request, **_: (request.method, request.url))
    wrap("aiohttp", "ClientSession._request", lambda method, str_or_url, **_: (method, str_or_url))
    wrap("urllib3", "HTTPConnectionPool.urlopen", lambda method, url, *_, **__: (method, url))
    wrap("urllib.request", "OpenerDirector.open", of_urllib)

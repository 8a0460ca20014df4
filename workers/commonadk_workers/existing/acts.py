"""Detects *acts*: side effects of the agent's code, other than model calls.

A turn that has acted outside its tools cannot be replayed. So each act is journalled before it happens. Acts are
writing or removing a file, starting or signalling a process, and sending anything but a safe HTTP request.

Native code can act unseen. Once a worker has loaded any that might, all of the agent's own code counts as acting.
"""

import asyncio
import contextlib
import gc
import os
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import FrameType
from typing import Any

import psutil
import wrapt

from commonadk_workers.gateway import intercept

from . import safe_requests

_EVENTS = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.rename", "os.truncate", "os.link", "os.symlink"), "changed a file"),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn"), "started a process"),
    **dict.fromkeys(("os.kill", "os.killpg"), "signalled a process"),
    **dict.fromkeys(("socket.sendto", "socket.sendmsg"), "sent data"),
}
_OPENS_NATIVE = {"sqlite3.connect": "an SQLite connection", "ctypes.dlopen": "a library that ctypes has loaded"}
_HOUSEKEEPING = (
    *("commonadk_workers.gateway", "commonadk_workers.tools.imports", "importlib._bootstrap", "logging", "platform"),
    *("tempfile", "uuid", "azure.identity", "botocore.credentials", "google.auth", "google.oauth2", "tiktoken"),
    *("langfuse", "langsmith", "logfire", "loguru", "opentelemetry", "sentry_sdk", "structlog"),
)
# Packages whose native code only computes, or does its input and output through Python or a gRPC channel.
_COMPUTING = (
    *("_brotli", "_cffi_backend", "aiohttp", "charset_normalizer", "cryptography", "fastuuid", "frozenlist"),
    *("jiter", "markupsafe", "msgpack", "multidict", "numpy", "orjson", "ormsgpack", "propcache", "pydantic_core"),
    *("regex", "rpds", "tiktoken", "tokenizers", "uuid_utils", "websockets", "wrapt", "xxhash", "yaml", "yarl"),
    *("PIL", "backports", "google", "google_crc32c", "greenlet", "grpc", "pandas", "scipy", "sqlalchemy", "zstandard"),
)

_is_unwatched = ContextVar("is_unwatched", default=False)


@contextlib.contextmanager
def unwatched(is_so: bool = True) -> Iterator[None]:
    token = _is_unwatched.set(is_so)
    try:
        yield
    finally:
        _is_unwatched.reset(token)


def watched() -> contextlib.AbstractContextManager[None]:
    """Turn the detection of acts back on, where unwatched code calls the agent's own code."""
    return unwatched(False)


class Watch:
    """Detects the acts of an agent's code, through audit events, wrapped sockets and, if need be, tracing."""

    def __init__(self, paths: list[Path], housekeeping: tuple[str, ...], loop: asyncio.AbstractEventLoop) -> None:
        self.on_act: Callable[[str], None] = lambda what: None
        """Called before each act, with what it is and where. It may block, and raises if the act must not happen."""
        self._own = tuple(f"{path}{os.sep}" for path in paths)
        self._housekeeping = (*_HOUSEKEEPING, *housekeeping)
        self._loop = loop
        self._unseen: str | None = None  # describes what could act undetected, such as native code
        self._files_before: set[str] = set()

    def begin(self) -> None:
        """Install the hooks that detect acts. Call this before the agent's code is imported."""
        self._files_before = _files_open_to_write()
        sys.addaudithook(self._audit)
        for owner, name in (socket.socket, "send"), (socket.socket, "sendall"), (ssl.SSLSocket, "send"), (os, "write"):
            setattr(owner, name, self._noticing(getattr(owner, name)))
        safe_requests.send_within(unwatched)
        wrapt.wrap_function_wrapper(ThreadPoolExecutor, "submit", self._submit)
        wrapt.register_post_import_hook(self._watch_grpc, "grpc")

    def loaded(self, sdk_folder: Path | None) -> None:
        """Look for files left open for writing, after the agent's code is imported.

        Those in `sdk_folder` are exempt.
        """
        gc.collect()  # an SQLite connection that was dropped, and not closed, has its file open until then
        for name in _files_open_to_write() - self._files_before - _files_of_logs():
            if not (sdk_folder and Path(name).is_relative_to(sdk_folder.resolve())):
                self._go_blind(f"{name}, which is kept open")

    def frame_of(self, modules: tuple[str, ...], start: FrameType | None) -> tuple[bool, str]:
        """Whether one of these modules is nearer on the stack than the agent's own code, and where that code is."""
        frame = start
        while frame:
            if self._is_own(file := frame.f_code.co_filename):
                return False, f" at {file}:{frame.f_lineno}"
            if (frame.f_globals.get("__name__") or "").startswith(modules):
                return True, ""
            frame = frame.f_back
        return False, ""

    def _is_own(self, file: str) -> bool:
        return file.startswith(self._own) and not file.startswith(sys.prefix)

    def _notice(self, what: str) -> None:
        if _is_unwatched.get() or intercept.is_sending() or threading.current_thread() is threading.main_thread():
            return
        is_housekeeping, where = self.frame_of(self._housekeeping, sys._getframe(2))
        if not is_housekeeping:
            with unwatched():
                self.on_act(what + where)

    def _noticing(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function that sends data, since Python has no audit event for it."""

        def sending(to: Any, *args: Any, **kwargs: Any) -> Any:
            if to not in (1, 2) and sys._getframe(1).f_code.co_name != "_write_to_self":  # asyncio's way to wake a loop
                self._notice("sent data")
            return send(to, *args, **kwargs)

        return sending

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & os.O_ACCMODE != os.O_RDONLY and arguments[0] not in (os.devnull, 1, 2):
                self._notice(f"wrote to {'an open file or pipe' if isinstance(arguments[0], int) else arguments[0]}")
        elif what := _EVENTS.get(event):
            self._notice(what)
        elif event == "import" and (arguments[1] or "").endswith(tuple(EXTENSION_SUFFIXES)):
            package = arguments[0].partition(".")[0]
            if not (package in _COMPUTING or package in sys.stdlib_module_names or "mypyc" in package):
                self._opened_native(f"the native code of {package}", skips="importlib._bootstrap")
        elif (what := _OPENS_NATIVE.get(event)) and arguments[0] not in (None, ":memory:"):
            self._opened_native(what)

    def _opened_native(self, what: str, skips: str = "") -> None:
        others = tuple(module for module in self._housekeeping if module != skips)
        if not self.frame_of(others, sys._getframe(2))[0]:
            self._go_blind(what)
            self._notice(f"used {what}")

    def _watch_grpc(self, grpc: Any) -> None:
        """Watch for gRPC channels being opened. Importing grpc does not count, since SDKs do that for their own use."""

        def opening(open_channel: Any, _: Any, args: Any, kwargs: Any) -> Any:
            self._opened_native("a gRPC channel")
            return open_channel(*args, **kwargs)

        for name in "secure_channel", "insecure_channel", "aio.secure_channel", "aio.insecure_channel":
            wrapt.wrap_function_wrapper(grpc, name, opening)

    def _go_blind(self, what: str) -> None:
        if not self._unseen:
            self._unseen = what
            threading.settrace(self._trace)
            self._loop.call_soon_threadsafe(sys.settrace, self._trace)
            if threading.current_thread() is not threading.main_thread():
                sys.settrace(self._trace)

    def _submit(self, submit: Any, _pool: Any, args: Any, kwargs: Any) -> Any:
        """Turn tracing on for each job of a thread pool, since its threads may have started before the tracing did."""

        def traced(function: Callable[[], Any]) -> Any:
            sys.settrace(self._trace)
            return function()

        return submit(traced, partial(*args, **kwargs)) if self._unseen else submit(*args, **kwargs)

    def _trace(self, frame: FrameType, _event: str, _argument: Any) -> None:
        """Python calls this as any function starts, or goes on after an `await`."""
        if self._is_own(file := frame.f_code.co_filename) and not _is_unwatched.get():
            try:
                with unwatched():
                    self.on_act(f"ran {file}:{frame.f_lineno}, which can act unseen through {self._unseen}")
            except BaseException:  # Python then turns tracing off for this thread
                self._loop.call_soon_threadsafe(sys.settrace, self._trace)
                raise


def _files_open_to_write() -> set[str]:
    return {file.path for file in psutil.Process().open_files() if getattr(file, "mode", "w") != "r"}


def _files_of_logs() -> set[str]:
    import logging

    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {getattr(handler, "baseFilename", "") for logger in loggers for handler in getattr(logger, "handlers", ())}

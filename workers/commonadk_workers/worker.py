"""The worker loop: take an assignment, then run the turns that the coordinator sends, many at once."""

import asyncio
import atexit
import contextlib
import gc
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_protocol.codec import ProtocolError
from commonadk_protocol.link import HEARTBEAT_SECONDS, Dealer

from .adapter import Adapter
from .failures import describe, describe_user_error
from .tools.execution import Executor
from .tools.functions import Function
from .tools.imports import ProjectImporter
from .turn import Turn

# Some SDKs hold a thread while they wait for a delegate. A small pool would deadlock on re-entry.
_MAX_THREADS = 16_384

log = logging.getLogger(__name__)


class Worker:
    _adapter: Adapter

    def __init__(self, address: str, identity: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._finished = asyncio.Event()
        self._assignment: asyncio.Future[m.Assign] = self._loop.create_future()
        self._link = Dealer(address, identity.encode(), self._receive, self._finished.set)
        self._executor = Executor()
        self._functions: dict[str, dict[str, Function]] = {}
        self._turns: dict[int, tuple[Turn, asyncio.Task[None]]] = {}

    async def serve(self) -> None:
        self._send(m.Hello(pid=os.getpid()))
        self._send(self._load(await self._assignment))
        while not self._finished.is_set():
            self._send(m.Heartbeat(stuck=self._executor.stuck))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._finished.wait(), HEARTBEAT_SECONDS)

    def _load(self, assignment: m.Assign) -> m.Ready:
        gc.disable()  # imports make many objects and little garbage
        self._adapter = Adapter(assignment.adapter, assignment.models)
        importer = ProjectImporter(Path(assignment.root), self._report_file)
        broken = {}
        for agent, code in assignment.agents.items():
            folder = Path(code.folder)
            try:
                # In a thread, as a script has no running loop and may call asyncio.run() on import.
                with ThreadPoolExecutor(1) as thread:
                    self._functions[agent] = thread.submit(_functions, importer, code).result()
            except BaseException as error:
                log.exception("the tools of %s did not load", agent)
                broken[agent] = describe_user_error(error, folder / "tools.py", Path(assignment.root))
        gc.freeze()
        gc.enable()
        return m.Ready(sdk_version=version(assignment.distribution), broken=broken)

    def _report_file(self, path: Path, stat: os.stat_result) -> None:
        loaded = m.Loaded(path=str(path), mtime_ns=stat.st_mtime_ns, size=stat.st_size)
        self._loop.call_soon_threadsafe(self._send, loaded)

    def _send(self, message: BaseModel) -> None:
        self._link.send(m.encode(message))

    def _receive(self, frame: bytes) -> None:
        try:
            message = m.decode_to_worker(frame)
        except ProtocolError as error:
            self._send(m.Refused(reason=str(error)))
            return
        match message:
            case m.Assign():
                self._assignment.set_result(message)
            case m.StartTurn():
                turn = Turn(message, self._functions[message.agent], self._executor, self._send)
                self._turns[message.turn] = turn, asyncio.create_task(self._run(message.turn, turn))
            case m.Answer() | m.Proceed() | m.StopTurn():
                if message.turn in self._turns:  # else it crossed the turn's `ended` on the wire
                    self._turns[message.turn][0].receive(message)
            case m.Refused():
                log.error("the coordinator refused a message: %s", message.reason)
            case m.Shutdown():
                self._finished.set()

    async def _run(self, number: int, turn: Turn) -> None:
        failure = None
        try:
            await turn.drive(self._adapter.run(turn))
        except Exception as error:
            failure = describe(error)
            if not failure.error_type.startswith("Provider"):  # for those the traceback adds nothing
                log.exception("a turn of %s failed", turn.agent)
        del self._turns[number]
        self._send(m.Ended(turn=number, failure=failure))


def _functions(importer: ProjectImporter, code: m.AgentCode) -> dict[str, Function]:
    if not code.functions:
        return {}
    module = importer.load_tools(Path(code.folder))
    return {name: Function(name, getattr(module, name)) for name in code.functions}


def main(address: str, identity: str) -> NoReturn:
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]

    async def serve() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
        await Worker(address, identity).serve()

    asyncio.new_event_loop().run_until_complete(serve())
    # An ordinary exit would wait for the threads of unfinished tools.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)

"""The worker loop: take an assignment, then run the turns that the coordinator sends, many at once."""

import asyncio
import atexit
import contextlib
import gc
import logging
import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn, get_args

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_protocol.codec import ProtocolError
from commonadk_protocol.link import HEARTBEAT_SECONDS, Dealer
from commonadk_workers.adapter import Adapter
from commonadk_workers.agent import Code
from commonadk_workers.existing import api
from commonadk_workers.existing import turn as existing
from commonadk_workers.existing.app import App
from commonadk_workers.existing.island import IslandTurn
from commonadk_workers.failures import describe_user_error
from commonadk_workers.gateway import exchange, threads
from commonadk_workers.providers import lanes
from commonadk_workers.tools.execution import Executor
from commonadk_workers.tools.imports import ProjectImporter
from commonadk_workers.turns.lone_call import LoneCall
from commonadk_workers.turns.observed import Observed, Strays, WhileImporting
from commonadk_workers.turns.scope import TurnOver
from commonadk_workers.turns.tracing import within
from commonadk_workers.turns.turn import Turn

# Some SDKs hold a thread while they wait for a delegate. A small pool would deadlock on re-entry.
_MAX_THREADS = 16_384
# Were a thousand turns to take their step in the same pass of the loop, the heartbeat would stop for too long.
_ORDERS_AT_A_TIME = 32
_YOUNG_OBJECTS = 10_000  # between collections; at Python's 700, each turn's objects are looked through many times

log = logging.getLogger(__name__)


class WorkerLoop:
    _adapter: Adapter
    _app: App

    def __init__(self, address: str, identity: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._finished = asyncio.Event()
        self._assignment: asyncio.Future[m.Assign] = self._loop.create_future()
        self._link = Dealer(address, identity.encode(), self._receive, self._finished.set)
        self._orders: deque[m.ToWorker] = deque()
        self._executor = Executor()
        self._code: defaultdict[str, Code] = defaultdict(Code)  # none, for agents that were made in Python
        self._turns: dict[int, tuple[Observed, asyncio.Task[None]]] = {}
        exchange.default_observer = Strays(lambda: [turn for turn, _ in list(self._turns.values())])

    async def greet(self) -> m.Assign:
        self._send(m.Hello(pid=os.getpid()))
        assignment = await self._assignment
        self._adapter = Adapter.of(assignment)
        return assignment

    def load_tools(self, assignment: m.Assign) -> m.Ready:
        """Called as a script is run: in the main thread, with no loop running."""
        root, broken, needs = Path(assignment.root), {}, {}
        api.install(is_existing=any(code.entrypoint for code in assignment.agents.values()))
        importer = ProjectImporter(root, self._report_file, lambda path: self._tell(m.Wrote(path=str(path))))
        for agent, code in assignment.agents.items():
            if code.entrypoint:
                self._app = app = App(code.entrypoint, self._adapter.module, importer)
                if problem := self._load_app(app):
                    broken[agent] = f"agent {agent}: {problem}"
                else:
                    needs[agent] = {"": app.needs}
                continue
            file = Path(code.folder, "tools.py")
            try:
                tools = importer.load(Path(code.folder)) if code.functions else None
                functions = {name: self._adapter.function(name, getattr(tools, name)) for name in code.functions}
                self._code[agent] = Code(functions)
                needs[agent] = {name: function.needs for name, function in functions.items() if function.needs}
                if code.configure:
                    module, _, name = code.configure.partition(":")
                    (file := file.with_stem(module)).stat()  # for an agent in code, nothing has looked for it yet
                    self._code[agent].configure = getattr(importer.load(Path(code.folder), module), name)
            except BaseException as error:
                log.exception("the tools of %s did not load", agent)
                self._report_missing(error)
                broken[agent] = describe_user_error(error, file, root)
        return m.Ready(sdk_version=self._adapter.sdk_version, broken=broken, needs=needs)

    def _load_app(self, app: App) -> str | None:
        def act(what: str) -> None:
            """A thread that serves a queue may act for any turn."""
            turns = [turn for turn, _ in list(self._turns.values()) if isinstance(turn, existing.Turn)]
            for turn in [own] if (own := existing.running_turn()) else turns:
                with contextlib.suppress(*() if own else (TurnOver,)):
                    turn.act(what)

        strays, exchange.default_observer = exchange.default_observer, WhileImporting(list)
        app.watch.on_act = act
        try:
            app.load()
        except BaseException as error:
            log.exception("%s did not load", app.entry.reference)
            self._report_missing(error)
            return app.explain(error)
        finally:
            exchange.default_observer = strays
        return None

    async def serve(self, ready: m.Ready) -> None:
        self._send(ready)
        while not self._finished.is_set():
            self._send(m.Heartbeat(stuck=self._executor.stuck))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._finished.wait(), HEARTBEAT_SECONDS)

    def _report_file(self, path: Path, stat: os.stat_result | None) -> None:
        mtime_ns, size = (stat.st_mtime_ns, stat.st_size) if stat else (0, -1)
        self._tell(m.Loaded(path=str(path), mtime_ns=mtime_ns, size=size))

    def _report_missing(self, error: BaseException) -> None:
        """A file may be gone only for a moment, as during a checkout. This worker is replaced once it is back."""
        if isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
            self._report_file(Path(error.filename).absolute(), None)

    def _tell(self, message: BaseModel) -> None:
        """From any thread. During loading it goes at once, since an import may never return."""
        if threading.current_thread() is threading.main_thread():
            self._send(message)
            self._link.flush()
        else:
            self._loop.call_soon_threadsafe(self._send, message)

    def _send(self, message: BaseModel) -> None:
        # Another message follows each of these closely.
        self._link.send(m.encode(message), may_wait=isinstance(message, m.Received | m.Replied | m.Passed | m.Answered))

    def _receive(self, frame: bytes) -> None:
        is_idle = not self._orders
        try:
            self._orders += m.decode_to_worker(frame)
        except ProtocolError as error:
            self._send(m.Refused(reason=str(error)))
        if is_idle:
            self._take_some()

    def _take_some(self) -> None:
        for _ in range(min(len(self._orders), _ORDERS_AT_A_TIME)):
            self._take(self._orders.popleft())
        if self._orders:
            self._loop.call_soon(self._take_some)

    def _take(self, message: m.ToWorker) -> None:
        match message:
            case m.Assign():
                self._assignment.set_result(message)
            case m.StartTurn():
                turn = Turn(message, self._executor, self._send)
                self._open(message, turn, self._adapter.run(turn, turn.graph, self._code))
            case m.StartBuilt():
                island = IslandTurn(message, self._executor, self._send)
                self._open(message, island, self._adapter.run(island, message.graph, self._code))
            case m.StartExisting():
                theirs = existing.Turn(message, self._app, self._send)
                self._open(message, theirs, theirs.run())
            case m.StartCall():
                call, function = LoneCall(message, self._send), self._code[message.agent].functions[message.function]
                self._open(message, call, call.run(self._executor, function))
            case m.Answer() | m.Proceed() | m.StopTurn():
                if message.turn in self._turns:  # else it crossed the turn's `ended` on the wire
                    self._turns[message.turn][0].receive(message)
            case m.Refused():
                log.error("the coordinator refused a message: %s", message.reason)
            case m.Shutdown():
                self._finished.set()

    def _open(self, start: m.Start, turn: Observed, sdk_loop: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(turn.play(sdk_loop), context=within(start.traceparent))
        self._turns[start.turn] = turn, task
        task.add_done_callback(lambda _: self._turns.pop(start.turn))


def preload(frame: bytes) -> None:
    """In the fork server: do what every worker would otherwise do first."""
    [assignment] = m.decode_to_worker(frame)
    assert isinstance(assignment, m.Assign)
    Adapter.of(assignment)
    for message in get_args(m.FromWorker):
        message.model_rebuild()


def main(address: str, identity: str) -> NoReturn:
    async def connect() -> WorkerLoop:
        return WorkerLoop(address, identity)

    threads.carry_context()
    loop = lanes.lasting_loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
    worker = loop.run_until_complete(connect())
    ready = worker.load_tools(loop.run_until_complete(worker.greet()))
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS, 1, 1)  # an ended turn is a cycle, and would else wait for thousands more
    gc.enable()
    status = 0
    try:
        loop.run_until_complete(worker.serve(ready))
    except SystemExit:  # of middleware, in a task of its own
        log.exception("the worker was told to exit")
        status = 1
    # An ordinary exit would wait for the threads of unfinished tools.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)

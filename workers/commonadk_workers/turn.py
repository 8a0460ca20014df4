"""One turn of one agent: all that an adapter and a model client read, and all that they report to."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Callable, Coroutine, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_protocol.conversation import parse_arguments

from .history import number_calls
from .tools.execution import Executor
from .tools.functions import Function

T = TypeVar("T")

current_turn: ContextVar["Turn"] = ContextVar("current_turn")
"""For model clients, which turns share."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]

    @property
    def for_openai(self) -> dict[str, Any]:
        return {"type": "function", "function": vars(self)}


@dataclass
class ModelCall:
    """A tool call as the model made it."""

    id: str | None
    name: str
    arguments: str = ""

    @property
    def parsed(self) -> dict[str, Any]:
        return parse_arguments(self.arguments)


class Turn:
    """A model client awaits `before_model()`, passes text to `stream()` and reports `replied()`. An
    adapter has each of the SDK's tools await `call()`.

    Arguments are taken from the reply and the answer from the streamed text, so nothing that an SDK
    does to either reaches a tool or the user. To end a turn early, as a handoff does, `before_model()`
    does not return and the SDK's task is cancelled.
    """

    def __init__(
        self,
        start: m.StartTurn,
        functions: Mapping[str, Function],
        executor: Executor,
        send: Callable[[BaseModel], None],
    ) -> None:
        self.agent = start.agent
        self.instructions = start.instructions
        self.model = start.model
        self.history = number_calls(start.history)
        self._functions = {t.name: functions[t.function] for t in start.tools if t.kind == "function"}
        described = {t.name: self._functions[t.name] if t.kind == "function" else t for t in start.tools}
        self.tools = [Tool(name, tool.description, tool.parameters) for name, tool in described.items()]
        self.text = ""
        self.calls: list[ModelCall] = []
        """These two are of the latest reply."""
        self.keepsakes: list[Any] = []
        """For each reply, what its provider wants to see again: signatures, reasoning."""
        self._offered = described.keys()
        self._number = start.turn
        self._tool_timeout = start.tool_timeout
        self._executor = executor
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._over: asyncio.Future[BaseException | None] = self._loop.create_future()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._answers: dict[int, asyncio.Future[str]] = {}
        self._permit = asyncio.Event()
        self._pieces: list[str] = []
        self._half = ""
        self._has_replied = False
        self._ids = {call.id for message in self.history for call in message.calls}
        self._unclaimed: dict[int, ModelCall] = {}
        self._asked_at = 0.0

    # For model clients

    async def before_model(self) -> None:
        """Wait until the coordinator allows another model call."""
        if self._has_replied:
            if not self.calls or self._unclaimed:  # the SDK asks again after an answer, or has skipped a call
                await self.finish_alone()
            self._permit.clear()
            self._report(m.Continue(turn=self._number))
            await self._permit.wait()
        self._pieces.clear()
        self._asked_at = time.perf_counter()

    def stream(self, text: str | None) -> None:
        text, self._half = self._half + (text or ""), ""
        if text and "\ud800" <= text[-1] <= "\udbff":  # a server may split an emoji's two JSON escapes
            text, self._half = text[:-1], text[-1]
        if text:
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            self._pieces.append(text)
            self._report(m.Delta(turn=self._number, text=text))

    async def replied(
        self,
        calls: list[ModelCall],
        usage: m.Usage | None,
        finish_reason: str | None,
        keepsake: Any = None,
    ) -> str:
        """Report a finished model call, and return its text. It does not return if the SDK could not go on."""
        for call in calls:
            if not call.id or call.id in self._ids:  # some servers give none, or number each reply's from 0
                call.id = uuid.uuid4().hex[:9]
            self._ids.add(call.id)
        self.text, self.calls, self._has_replied = "".join(self._pieces), calls, True
        self.keepsakes.append(keepsake)
        self._unclaimed = dict(enumerate(calls))
        reply = m.Replied(
            turn=self._number,
            text=self.text,
            calls=[m.RequestedCall(name=call.name, arguments=call.arguments) for call in calls],
            usage=usage,
            finish_reason=finish_reason,
            duration_ms=_ms_since(self._asked_at),
        )
        self._report(reply)
        if not all(self._is_runnable(call) and call.arguments.strip() != "null" for call in calls):
            await self.finish_alone()  # each SDK would raise, or skip it, or explain it in other words
        return self.text

    async def finish_alone(self) -> NoReturn:
        """Run the reply's sound calls without the SDK, and end. If need be, the coordinator starts afresh."""
        await asyncio.gather(*(self.call(call.name, call.id) for call in self._unclaimed.values()))
        await self.stop()

    # For adapters

    async def call(self, name: str, call_id: str | None) -> str:
        """Run a call of the latest reply. Whatever goes wrong in the tool is its result."""
        index = self._claim(name, call_id)
        if index is None:
            return "not run"  # no model reads this: see before_model()
        return await self._spawn(self._run_call(index, self._unclaimed.pop(index)))

    def priced(self, total_usd: float) -> None:
        """The SDK's own figure for the turn so far. It counts if it comes before anything else after a reply."""
        self._report(m.Priced(turn=self._number, total_usd=total_usd))

    async def stop(self, error: BaseException | None = None) -> NoReturn:
        """End the turn from inside the SDK, without giving the SDK an exception to recover from."""
        self._end(error)
        await self._spawn(asyncio.Event().wait())
        raise AssertionError("only cancellation ends the wait")

    def from_thread(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """For an SDK's threads: run on the worker's loop, and be released if the turn ends."""

        async def tracked() -> T:
            return await self._spawn(coroutine)

        return asyncio.run_coroutine_threadsafe(tracked(), self._loop).result()

    # For the worker

    async def drive(self, sdk_loop: Coroutine[Any, Any, None]) -> None:
        """Run the SDK's loop until it, or the turn, ends."""
        current_turn.set(self)
        task = self._spawn(sdk_loop)
        task.add_done_callback(lambda _: self._end(_outcome(task)))
        try:
            error = await self._over
        finally:
            for running in self._tasks:
                running.cancel()
        if error:
            raise error

    def receive(self, message: m.Answer | m.Proceed | m.StopTurn) -> None:
        match message:
            case m.Answer():
                if answer := self._answers.get(message.call):
                    with contextlib.suppress(asyncio.InvalidStateError):  # the SDK gave up on it
                        answer.set_result(message.result)
            case m.Proceed():
                self._permit.set()
            case m.StopTurn():
                self._end(None)

    def _claim(self, name: str, call_id: str | None) -> int | None:
        """The index of the call that the SDK means, if it can run. Not every SDK keeps a call's id."""
        named = [index for index, call in self._unclaimed.items() if call.name == name]
        index = next((i for i in named if self._unclaimed[i].id == call_id), named[0] if named else None)
        return index if index is not None and self._is_runnable(self._unclaimed[index]) else None

    def _is_runnable(self, call: ModelCall) -> bool:
        try:
            parse_arguments(call.arguments)
        except ValueError:
            return False
        return call.name in self._offered

    async def _run_call(self, index: int, call: ModelCall) -> str:
        if call.name not in self._functions:
            self._answers[index] = self._loop.create_future()
            self._report(m.Invoke(turn=self._number, call=index))
            return await self._answers[index]
        started = time.perf_counter()
        function = self._functions[call.name]
        result, failed = await self._executor.run(function, call.arguments, self._tool_timeout)
        duration = _ms_since(started)
        self._report(m.Returned(turn=self._number, call=index, result=result, failed=failed, duration_ms=duration))
        return result

    def _spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self._over.done():
            task.cancel()
        return task

    def _report(self, message: BaseModel) -> None:
        if not self._over.done():
            self._send(message)

    def _end(self, error: BaseException | None) -> None:
        if not self._over.done():
            self._over.set_result(error)


def _outcome(task: asyncio.Task[None]) -> BaseException | None:
    return RuntimeError("the SDK cancelled its own loop") if task.cancelled() else task.exception()


def _ms_since(start: float) -> float:
    return round((time.perf_counter() - start) * 1000, 3)

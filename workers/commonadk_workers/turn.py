"""One turn of one agent: all that an adapter and a model client read, and all that they report to."""

import asyncio
import time
import uuid
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.events import ms_since
from commonadk_protocol.outbox import HOLD_SECONDS

from .call import run_function
from .history import number_calls
from .scope import Scope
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


class Turn(Scope):
    """A model client awaits `before_model()`, passes text to `stream()` and reports `replied()`. An
    adapter has each of the SDK's tools await `call()`.

    Arguments are taken from the reply and the answer from the streamed text, so nothing that an SDK
    does to either reaches a tool or the user. To end a turn early, as a handoff does, `before_model()`
    does not return and the SDK's task is cancelled. The coordinator sees to any call that a turn leaves.
    """

    is_adjusted = False
    """Whether the user has set the SDK's options, so that all it does counts. See adjusted.py."""

    def __init__(
        self,
        start: m.StartTurn,
        functions: Mapping[str, Function],
        executor: Executor,
        send: Callable[[BaseModel], None],
    ) -> None:
        super().__init__(start.turn, send)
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
        self._tool_timeout = start.tool_timeout
        self._executor = executor
        self._pieces: list[str] = []
        self._half = ""
        self._wants_deltas = start.deltas
        self._unsent: list[str] = []
        self._sending: asyncio.TimerHandle | None = None
        self._is_mid_reply = False
        self._unfinished = 0  # of the latest reply's calls
        self._has_replied = False
        self._ids = {call.id for message in self.history for call in message.calls}
        self._unclaimed: dict[int, ModelCall] = {}
        self._asked_at = 0.0

    # For model clients

    async def before_model(self) -> None:
        """Wait until the coordinator allows another model call."""
        if self._has_replied:
            if not self.calls or self._unfinished:  # the SDK asks again after an answer, or has skipped a call
                await self.stop()
            await self._permit.wait()
        self._pieces.clear()
        self._asked_at = time.perf_counter()

    def stream(self, text: str | None) -> None:
        text, self._half = self._half + (text or ""), ""
        if text and "\ud800" <= text[-1] <= "\udbff":  # a server may split an emoji's two JSON escapes
            text, self._half = text[:-1], text[-1]
        if text:
            text = text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            self._pieces.append(text)
            self._is_mid_reply = True
            if self._wants_deltas and not self._over.done():
                self._unsent.append(text)
                self._sending = self._sending or self._loop.call_later(HOLD_SECONDS, self._send_text)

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
        self._unclaimed, self._unfinished, self._is_mid_reply = dict(enumerate(calls)), len(calls), False
        self._permit.clear()
        self._take_unsent()  # it is the end of the reply's text
        reply = m.Replied(
            turn=self._number,
            text=self.text,
            calls=[m.RequestedCall(name=call.name, arguments=call.arguments) for call in calls],
            usage=usage,
            finish_reason=finish_reason,
            duration_ms=ms_since(self._asked_at),
        )
        self._report(reply)
        await self._check_calls()
        return self.text

    def keepsakes_of(self, first_calls: list[str | None]) -> list[Any]:
        """For a request's replies that have calls, given each one's first id. Those of earlier turns get None."""
        return [*[None] * len(first_calls), *self.keepsakes][-len(first_calls) :] if first_calls else []

    def asking(self) -> AbstractAsyncContextManager[Any]:
        """To hold during a model call."""
        return nullcontext()

    # For adapters

    async def options(self, **ours: Any) -> dict[str, Any]:
        """The arguments for the SDK's agent: these, with any changes that the user has asked for."""
        return ours

    async def call(self, name: str, call_id: str | None, arguments: str | Mapping[str, Any] | None = None) -> str:
        """Run a call of the latest reply. Whatever goes wrong in the tool is its result.

        `arguments` are those that the SDK has, which count only in an adjusted turn.
        """
        index = self._claim(name, call_id)
        if index is None:
            return "not run"  # no model reads this: see before_model()
        return await self._spawn(self._invoke(self._unclaimed.pop(index), index))

    def priced(self, total_usd: float) -> None:
        """The SDK's own figure for the turn so far. It counts if it comes before anything else after a reply."""
        self._report(m.Priced(turn=self._number, total_usd=total_usd))

    def from_thread(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self.submit(coroutine).result()

    def conclude(self, answer: str | None) -> None:
        """The SDK's loop is over, and this is what it took for the answer."""

    def _take_unsent(self) -> str:
        if self._sending:
            self._sending.cancel()
        text, self._sending, self._unsent = "".join(self._unsent), None, []
        return text

    def _send_text(self) -> None:
        """Pieces that come close together go as one."""
        if text := self._take_unsent():
            self._send(m.Delta(turn=self._number, text=text))

    def _last_words(self, error: BaseException | None) -> m.Failure | None:
        self._send_text()
        if failure := super()._last_words(error):
            failure.mid_reply = self._is_mid_reply
        return failure

    async def _invoke(self, call: ModelCall, index: int) -> str:
        result = await self._run_call(call, m.Invoke(turn=self._number, call=index))
        self._unfinished -= 1
        if not self._unfinished:  # now, so that it shares a frame and a write to disk with the last result
            self._report(m.Continue(turn=self._number))
        return result

    async def _check_calls(self) -> None:
        if not all(self._is_runnable(call) and call.arguments.strip() != "null" for call in self.calls):
            await self.stop()  # each SDK would raise, or skip it, or explain it in other words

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

    async def _run_call(self, call: ModelCall, request: m.Invoke | m.Ask) -> str:
        index = request.call
        if (result := await self._await_answer(index, request)) is not None:
            return result
        function = self._functions[call.name]
        returned = await run_function(self._executor, function, call.arguments, self._tool_timeout, self._number, index)
        self._report(returned)
        return returned.result

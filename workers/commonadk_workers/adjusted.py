"""A turn of an agent whose SDK options the user has set.

An ordinary turn keeps the SDK from changing anything. Here its middleware, guardrails and callbacks are the point:
its own request goes to the model, a call is made only once it asks and with its arguments, and its answer is the
answer.
"""

import asyncio
import inspect
import itertools
import json
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from commonadk_protocol import messages as m

from .tools.execution import Executor
from .tools.functions import Function
from .turn import ModelCall, Turn

Configure = Callable[[dict[str, Any]], Any]

HANDLED = "(handled by the SDK)"


class BadOptions(Exception):
    """The user's options cannot be applied."""


class AdjustedTurn(Turn):
    is_adjusted = True

    def __init__(
        self,
        start: m.StartTurn,
        functions: Mapping[str, Function],
        configure: Configure | None,
        executor: Executor,
        send: Callable[[BaseModel], None],
    ) -> None:
        super().__init__(start, functions, executor, send)
        self._given: dict[str, Any] = json.loads(start.options or "{}")
        self._configure = configure
        self._has_applied = False
        self._requests = itertools.count()
        self._kept: dict[str | None, Any] = {}  # by a reply's first call: middleware may hold other conversations
        self._one_at_a_time = asyncio.Lock()
        self._may_have_subagents = False  # once a tool of the SDK's own has been called
        self._passed_over: dict[str | None, ModelCall] = {}

    async def options(self, **ours: Any) -> dict[str, Any]:
        self._has_applied = True
        for name, value in self._given.items():
            is_list = isinstance(value, list) and isinstance(ours.get(name), list)
            ours[name] = [*ours[name], *value] if is_list else value
        if self._configure is None:
            return ours
        changed = await asyncio.to_thread(self._configure, ours)
        changed = await changed if inspect.isawaitable(changed) else changed
        if not isinstance(changed, dict | None):
            raise BadOptions(f"`configure` must return the options or None, not {type(changed).__name__}")
        return ours if changed is None else changed

    def asking(self) -> AbstractAsyncContextManager[Any]:
        return self._one_at_a_time  # a guardrail may ask the same model while its agent does

    async def before_model(self) -> None:
        if not self._has_applied:  # or a guardrail would be left out in silence
            await self.stop(BadOptions("this runtime takes no `options` or `configure`"))
        for index, call in list(self._unclaimed.items()) if self._may_have_subagents else ():
            if call.name in self._offered:  # the one that made it may be about to ask for it
                self._passed_over[call.id] = self._unclaimed.pop(index)
        self._report_unclaimed()
        request = self._ask(None, "{}")
        await self._await_answer(request.call, request)
        self._pieces.clear()
        self._asked_at = time.perf_counter()

    def keepsakes_of(self, first_calls: list[str | None]) -> list[Any]:
        return [self._kept.get(call_id) for call_id in first_calls]

    async def call(self, name: str, call_id: str | None, arguments: str | Mapping[str, Any] | None = None) -> str:
        if not (made := self._passed_over.pop(call_id, None)):
            index = self._claim(name, call_id)
            made = ModelCall(call_id, name) if index is None else self._unclaimed.pop(index)
        text = made.arguments if arguments is None else arguments
        call = ModelCall(call_id, name, text if isinstance(text, str) else to_json(text, fallback=str).decode())
        return await self._spawn(self._run_call(call, self._ask(name, call.arguments)))

    def handled(self, calls: list[ModelCall]) -> None:
        """For an SDK that tells which calls it is done with. Otherwise any that is open at a model call counts."""
        self._unclaimed = dict(enumerate(calls))

    def conclude(self, answer: str | None) -> None:
        self.handled([*self._passed_over.values(), *self._unclaimed.values()])
        self._report_unclaimed()
        if not self._has_replied:
            said = "answered without the model that it was given; calls of any other are neither counted nor limited"
            self._report(m.Warned(turn=self._number, text=f"agent {self.agent}: {said}"))
        self._report(m.Answered(turn=self._number, text=self.text if answer is None else answer))

    async def _check_calls(self) -> None:
        """A name that is not offered may be of a tool that the user gave to the SDK itself."""
        for call in self.calls:
            with suppress(ValueError):
                call.arguments = call.arguments if call.parsed else "{}"
                continue
            await self._run_call(call, self._ask(call.name, call.arguments))  # which records the error
            await self.stop()
        self._may_have_subagents |= any(call.name not in self._offered for call in self.calls)
        if self.calls:
            self._kept[self.calls[0].id] = self.keepsakes[-1]

    def _ask(self, tool: str | None, arguments: str) -> m.Ask:
        return m.Ask(turn=self._number, call=next(self._requests), agent=self.agent, tool=tool, arguments=arguments)

    def _report_unclaimed(self) -> None:
        unclaimed, self._unclaimed = self._unclaimed, {}
        for call in unclaimed.values():
            ran = m.Ran(turn=self._number, agent=self.agent, tool=call.name, arguments=call.arguments, result=HANDLED)
            self._report(ran)

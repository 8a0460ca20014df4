"""An existing agent's model calls: whose they are, where they go, and how the latest have ended."""

import contextlib
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, PydanticUserError

from commonadk_protocol import messages as m
from commonadk_workers.failures import ModelFailed, Unsupported
from commonadk_workers.gateway import redirect, repairs
from commonadk_workers.gateway.exchange import Exchange

from .app import App
from .calls import ToolCall, current_call
from .fingerprint import fingerprint
from .recorded import RecordedTurn, Step
from .schemas import schema_in

current_part: ContextVar[str | None] = ContextVar("current_part", default=None)


class ModelCalls(RecordedTurn):
    """The part of an existing agent's `Turn` that tracks and redirects its model calls."""

    def __init__(self, start: m.StartExisting, app: App, send: Callable[[BaseModel], None]) -> None:
        super().__init__(start, send)
        self.start, self.app = start, app
        self.is_guarded = False
        """Whether the agent has code that may block or change what its tools return. The SDK's module sets this."""
        self.shows: Callable[[str | None], bool] = lambda part: False
        """Whether this inner agent's text may be streamed, as none of the agent's code can still change it."""
        self._offered: dict[str | None, tuple[Any, str]] = {}  # each tool's declaration, with the key of its schema
        self._part: str | None = None
        self._failed: Exchange | None = None

    def enter_part(self, name: str | None) -> None:
        """Name the inner agent whose calls follow.

        This holds for every task, as an SDK's hook may run in its own task.
        """
        self._part = name
        current_part.set(name)

    def position(self) -> m.Position:
        part, scope = getattr(self.app.sdk, "position", lambda: (current_part.get() or self._part, ""))()
        within = call.number if (call := current_call.get()) and call.is_running else None
        return m.Position(part=part, scope=scope, within=within, attempts=self._attempts())

    def _attempts(self) -> list[m.Attempt]:
        return getattr(self.app.sdk, "attempts", list)()

    @property
    def failure(self) -> m.Failure | None:
        """The failure of the agent's latest model call, if that failed."""
        return self._failed.failure if self._failed else None

    def check(self, answer: str) -> None:
        """Raise if the answer is really a provider's error or a reply that broke off.

        Some SDKs return those as answers.
        """
        failure, part = self.failure, self._failed.reply.text if self._failed else ""
        if failure and (failure.message.partition(" (")[0] in answer or answer.strip() in part):
            raise ModelFailed(failure)

    def admit(self, exchange: Exchange) -> bool:
        """Record where a model call is made, and redirect it if needed. This runs in the caller's context."""
        at, call, model = self.position(), current_call.get(), self.start.model
        while call and call.asked.runs_agent:
            call = call.within
        is_shown = self.start.deltas and not call and self.shows(at.part)
        request = fingerprint(exchange, at.part, getattr(self.app.sdk, "VOLATILE", None))
        self._steps[exchange] = Step(at, request, is_shown)
        exchange.files, exchange.is_of_tool = self.files, bool(call)
        self._offered |= {declared.get("name"): (declared, key) for declared, key in exchange.wire.tools(exchange.body)}
        is_sdks, _ = self.app.watch.frame_of(getattr(self.app.sdk, "MODEL_CLIENTS", ()), sys._getframe())
        if is_sdks and repairs.ask_for_usage(exchange.wire, exchange.url, exchange.body):
            exchange.encode()
        try:
            if model:
                redirect.to_model(exchange, model, at.part)
        except Unsupported as refusal:
            exchange.refusal = refusal
        return super().admit(exchange)

    def _schema_of(self, asked: ToolCall) -> dict[str, Any]:
        with contextlib.suppress(PydanticUserError):  # an argument's type has no JSON Schema
            if schema := asked.schema():
                return schema
        return schema_in(*offered) if (offered := self._offered.get(asked.called_as or asked.name)) else {}

    def _ended(self, exchange: Exchange, **_: Any) -> None:
        if self._steps[exchange].at.within is None or not exchange.failure:
            self._failed = exchange if exchange.failure else None
        super()._ended(exchange)

    def _which(self, exchange: Exchange) -> dict[str, Any]:
        step, model = self._steps[exchange], self.start.model
        which = {"agent": self.agent} if model and model.name else super()._which(exchange)
        return which | {"part": step.at.part, "step": step.number}

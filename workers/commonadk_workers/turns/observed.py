"""Asks permission for each model call that the gateway sees, and reports how it went."""

import asyncio
import contextlib
import os
import re
import threading
from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_protocol.files import made_files
from commonadk_protocol.providers import NOWHERE
from commonadk_workers.failures import Unsupported
from commonadk_workers.gateway import exchange as gateway
from commonadk_workers.gateway import kept
from commonadk_workers.gateway.exchange import Exchange, Observer, current_observer
from commonadk_workers.gateway.files import Files
from commonadk_workers.tools.gated_call import current_gated_call

from .scope import Scope, TurnOver

_MAX_UNAWAITED = 16
_PRIVATE = re.compile(r"(?<=//)[^/]*@|\?.*")  # of a URL


class Observed(Scope):
    """A turn as the gateway's observer. Here every model call is an aside; subclasses tell steps from asides."""

    def __init__(self, start: m.Start, send: Callable[[BaseModel], None]) -> None:
        super().__init__(start.turn, send)
        self.agent = start.agent
        self.script = start.model.base_url if start.model and start.model.scripted else None
        self.is_offline = start.is_offline
        self.files = Files(needed=start.needed, hides_others=start.hides_files)
        self.files.add(start.files)
        self._pid = os.getpid()
        self._open: set[Exchange] = set()
        self._unawaited: list[int] = []
        self._sent: dict[Exchange, int] | None = {} if start.keeps_requests else None

    @property
    def runs_user_code(self) -> bool:
        return True

    async def play(self, sdk_loop: Coroutine[Any, Any, None]) -> None:
        current_observer.set(self)
        made_files.set({})
        try:
            await super().play(sdk_loop)
        finally:
            for exchange in self._open:
                with contextlib.suppress(OSError):
                    exchange.hang_up and exchange.hang_up()

    def receive(self, message: m.Answer | m.Proceed | m.StopTurn) -> None:
        if isinstance(message, m.Answer):
            self.files.add(message.files)
        super().receive(message)

    def tell(self, message: Callable[..., m.TurnMessage], **fields: Any) -> None:
        self.files.add(m.FileData(**file) for file in fields.get("files", ()))
        super().tell(message, **fields)

    def observer_for(self, is_routed: bool) -> Observer | None:
        """Who observes a call made in this turn's context, which a thread or a fork may have outlived."""
        if os.getpid() != self._pid:
            return None
        within = current_gated_call.get()
        has_lapsed = self.is_over and (within.result is not None if within else self._has_finished)
        return gateway.default_observer if has_lapsed and not is_routed else self

    def admit(self, exchange: Exchange) -> bool:
        exchange.agent = exchange.agent or self.agent
        return True

    async def permit(self, exchange: Exchange) -> None:
        await self.on_loop(self._permit_unless_refused(exchange))

    def permit_blocking(self, exchange: Exchange) -> None:
        if threading.get_ident() != self._thread:
            return self.from_thread(self._permit_unless_refused(exchange))
        # Middleware is blocking the loop that the answer would come by. So a refusal stops only later calls.
        self._unawaited = [call for call in self._unawaited if call in self._answers]
        if len(self._unawaited) >= _MAX_UNAWAITED:
            cause = f"over {_MAX_UNAWAITED} model calls in a row blocked the worker's event loop; use an async client"
            self._end(RuntimeError(cause))
        if self.is_offline:
            self._end(
                Unsupported("a model call that blocks the worker's event loop cannot be replayed; use an async client")
            )
        if exchange.refusal:
            self._end(exchange.refusal)
        if self.is_over:
            raise TurnOver
        self._unawaited.append(call := next(self.numbers))
        self._answers[call] = asyncio.Future()
        self._open.add(exchange)
        self.tell(m.Continue, call=call, aside=True, **self._which(exchange))
        if sent := self._sending(exchange):
            self.tell(m.Sent, **sent)
        return None

    def ended(self, exchange: Exchange) -> None:
        self.soon(self._received, exchange)

    async def _permit_unless_refused(self, exchange: Exchange) -> None:
        if exchange.refusal:
            await self.stop(exchange.refusal)
        await self._permit(exchange)
        if (sent := self._sending(exchange)) and self.is_offline:
            exchange.stand_in = (await self.ask(m.Sent, **sent)).played
        elif sent:
            self.tell(m.Sent, **sent)

    def _sending(self, exchange: Exchange) -> dict[str, Any] | None:
        """The fields of `sent`, if the journal is to keep this call."""
        if self._sent is None or exchange.played or not exchange.url:
            return None
        exchange.heard, self._sent[exchange] = [], next(self.numbers)
        return self._which(exchange) | {
            "call": self._sent[exchange],
            "format": exchange.wire.__name__.rpartition(".")[2],
            "path": urlsplit(exchange.url).path,
            "is_streamed": exchange.is_streamed,
            "request": kept.request_of(exchange.body),
            "is_of_tool": exchange.is_of_tool,
        }

    def _received(self, exchange: Exchange) -> None:
        if self._sent and exchange in self._sent:
            try:
                status, reply = exchange.whole_reply
            except (
                LookupError,
                TypeError,
                AttributeError,
            ):  # a dialect that the reader took, and that cannot be joined
                status, reply = 200, None
            about = {"status": status, "reply": kept.as_json(reply), "unchecked": self._unchecked_text(exchange)}
            self.tell(m.Received, call=self._sent.pop(exchange), **about)
        self._ended(exchange)

    def _unchecked_text(self, exchange: Exchange) -> str | None:
        return None

    async def _permit(self, exchange: Exchange) -> None:
        await self.ask(m.Continue, next(self.numbers), aside=not exchange.is_step, **self._which(exchange))
        self._open.add(exchange)

    def _ended(self, exchange: Exchange, **of_conversation: Any) -> None:
        self._open.discard(exchange)
        if exchange.failure:
            self.tell(m.Unanswered, billable=exchange.is_billable, failure=exchange.failure, **self._which(exchange))
            return
        reply = exchange.reply
        ending = {"finish_reason": reply.finish_reason, "has_calls": bool(reply.calls), "aside": not exchange.is_step}
        cost = {"usage": reply.usage, "duration_ms": exchange.duration_ms}
        self.tell(m.Replied, **self._which(exchange), **ending, **cost, **of_conversation)

    def _last_words(self, error: BaseException | None) -> m.Failure | None:
        for exchange in self._open:
            self._send(m.Unanswered(turn=self._number, billable=True, **self._which(exchange)))
        return super()._last_words(error)

    def _which(self, exchange: Exchange) -> dict[str, Any]:
        return {"agent": exchange.agent, "model": exchange.name, "url": _PRIVATE.sub("", exchange.asked_url)}


class Strays:
    """Observes the calls that no turn is known to have made, such as those of a thread that serves a queue."""

    script: str | None = None
    is_offline = False

    def __init__(self, turns: Callable[[], list[Observed]]) -> None:
        self._turns = turns

    def observer_for(self, is_routed: bool) -> Observer | None:
        return self

    def admit(self, exchange: Exchange) -> bool:
        for turn in (turn for turn in self._turns() if turn.runs_user_code):  # any of these may have caused it
            turn.tell(m.Unanswered, agent=turn.agent, model=exchange.name, url=None, billable=True)
            if turn.script or turn.is_offline:
                exchange.divert(turn.script or NOWHERE)
        return True

    async def permit(self, exchange: Exchange) -> None:
        pass

    def permit_blocking(self, exchange: Exchange) -> None:
        pass

    def ended(self, exchange: Exchange) -> None:
        pass


class WhileImporting(Strays):
    """A script that runs its agent as it is imported would do so in every worker, with no journal, limit or script."""

    def admit(self, exchange: Exchange) -> bool:
        raise Unsupported('it calls a model while it is imported; put that under `if __name__ == "__main__":`')

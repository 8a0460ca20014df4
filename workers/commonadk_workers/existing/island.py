"""One turn of an island. We built its agents, so their calls reach the gate without the patches in `existing/sdks/`."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_protocol.providers import ending_of
from commonadk_workers.agent import Agent, IntendedCall
from commonadk_workers.gateway.exchange import Exchange
from commonadk_workers.gateway.reply import Reader
from commonadk_workers.gateway.routes import Memory
from commonadk_workers.tools.execution import Executor
from commonadk_workers.tools.gate import with_exact_integers
from commonadk_workers.tools.gated_call import GatedCall, current_gated_call
from commonadk_workers.turns.history import Message, number_calls
from commonadk_workers.turns.turn import whole_answer

from .calls import Call, Results, ToolCall
from .fingerprint import fingerprint
from .recorded import RecordedTurn, Step


class IslandTurn(RecordedTurn):
    """An island's recorded turn. The coordinator learns of a handoff only from which agent makes each model call."""

    root: Agent

    def __init__(self, start: m.StartBuilt, executor: Executor, send: Callable[[BaseModel], None]) -> None:
        super().__init__(start, send)
        self.start, self.executor = start, executor
        self._agents: dict[str, Agent] = {}  # by route
        self._memory = Memory()
        self._entered: dict[GatedCall | None, Call] = {}
        self._latest: dict[int | None, Reader] = {}  # the latest reply, by the delegation that it is within

    @cached_property
    def history(self) -> list[Message]:
        return number_calls(self.start.history, self.root.aliases)

    def begin(self, root: Agent) -> None:
        self.root, self._agents = root, {agent.model.route: agent for agent in root.reachable()}

    async def conclude(self, running: Awaitable[Any]) -> None:
        answer = whole_answer(await running, reply := self._latest.get(None))
        self.tell(m.Answered, text=answer, finish_reason=reply.finish_reason if reply and not reply.calls else None)

    async def gate(self, agent: Agent, intended: IntendedCall) -> GatedCall:
        return await self.on_loop(self._enter(agent, intended))

    @property
    def runs_user_code(self) -> bool:
        return any(call.is_running and not call.asked.runs_agent for call in self._calls)

    def admit(self, exchange: Exchange) -> bool:
        gated, owner = current_gated_call.get(), self._owner_of(exchange)
        within = self._entered.get(gated)
        exchange.agent = gated.agent if gated else self.agent
        if owner and (not within or within.asked.runs_agent):
            exchange.agent, exchange.is_step, exchange.files = owner.name, True, self.files
            exchange.schemas, exchange.memory = owner.schemas, self._memory
            # The same graph makes the same calls in the same order, whatever the SDK puts into them.
            key = f"{owner.name} {exchange.is_streamed}"
            request = m.Fingerprint(exact=key, timeless=key, outline=key)
        else:
            request, exchange.is_of_tool = fingerprint(exchange, None), bool(within and not within.asked.runs_agent)
        at = m.Position(within=within.number if within else None)
        self._steps[exchange] = Step(at, request, self.start.deltas and exchange.is_step, not exchange.is_step)
        return True

    async def _enter(self, agent: Agent, intended: IntendedCall) -> GatedCall:
        within = self._entered.get(current_gated_call.get())
        at = m.Position(within=within.number if within else None)
        asked = self._as_made(agent, intended, self._latest.get(at.within))
        answer = await self._pass_gate(at, asked, id=intended.id, harmless=intended.harmless)
        named = ToolCall(asked.name, intended.id, asked.arguments, runs_agent=intended.runs_agent)
        self._calls.append(call := Call(self, named, within, answer, Results()))
        timeout = None if intended.own or intended.runs_agent else agent.tool_timeout
        gated = GatedCall(agent.name, asked.name, asked.arguments, timeout, call.text, lambda _, end: call.finish(end))
        self._entered[gated] = call
        return gated

    def _as_made(self, agent: Agent, intended: IntendedCall, reply: Reader | None) -> m.RequestedCall:
        """The call as the model made it. An SDK may have completed truncated arguments, or rounded their numbers."""
        asked = m.RequestedCall(call=0, name=intended.name, arguments=intended.arguments, own=intended.own)
        if reply and reply.calls:
            made = next((call for call in reply.calls if intended.id and call.id == intended.id), None)
            asked.cut = ending_of(reply.finish_reason, has_calls=True) == "cut" and made in (None, reply.calls[-1])
            if made and agent.rounds_integers:
                with contextlib.suppress(ValueError):
                    asked.arguments = with_exact_integers(intended.arguments, made)
        return asked

    def _ended(self, exchange: Exchange, **_: Any) -> None:
        if exchange.is_step:
            self._latest[self._steps[exchange].at.within] = exchange.reply
        super()._ended(exchange)

    def _owner_of(self, exchange: Exchange) -> Agent | None:
        return self._agents.get(exchange.route.model.route) if exchange.route else None

    def _which(self, exchange: Exchange) -> dict[str, Any]:
        which = {"agent": exchange.agent} if exchange.is_step else super()._which(exchange)
        return which | {"step": self._steps[exchange].number}

"""One turn's tool calls. None runs before the coordinator has journalled it, and agreed."""

import asyncio
import itertools
import json
import secrets
from dataclasses import dataclass
from functools import partial
from typing import Any

from commonadk_protocol import messages as m
from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.events import ms_since
from commonadk_workers.agent import Agent, IntendedCall
from commonadk_workers.gateway.exchange import Exchange
from commonadk_workers.gateway.reply import ModelCall, Said
from commonadk_workers.turns import passed
from commonadk_workers.turns.scope import Scope

from .execution import Outcome
from .gated_call import GatedCall, current_gated_call

HELD = f"This call waits for a person. ({secrets.token_hex(8)})"
"""A held call's placeholder, so that the SDK goes on to the other calls. No request that has it is ever sent."""
CHANGED = "Not run: its arguments were changed after it had passed the gate."


@dataclass(eq=False)
class Expected:
    """A call in a reply of the agent's model."""

    made: ModelCall
    asked: m.RequestedCall
    is_told: bool
    """Whether `replied` has told the coordinator of it already."""
    is_claimed: bool = False
    gated: GatedCall | None = None

    @property
    def is_sound(self) -> bool:
        return not self.asked.cut and _parsed(self.made.arguments) is not None


class Gate:
    """Matches each call that an SDK makes with the model's reply, and asks the coordinator whether it may run."""

    def __init__(self, scope: Scope) -> None:
        self.is_holding = False
        self.expected: list[Expected] = []
        """The calls of the latest reply."""
        self.running: dict[GatedCall, asyncio.Future[None]] = {}
        self.renamed: dict[str, str] = {}
        """For a reply that is played: the tools that the user's code offers under other names, by those."""
        self._scope = scope
        self._unexpected: dict[GatedCall, tuple[int, str | None]] = {}  # guarded calls, such as a sub-agent's

    def expect(self, agent: Agent, exchange: Exchange, cut: bool, told: bool) -> list[Expected]:
        expected, calls = [], exchange.reply.calls
        for made, number in zip(calls, itertools.count() if exchange.played else self._scope.numbers, strict=False):
            asked = m.RequestedCall(
                call=number,
                name=agent.names.get(made.name) or self.renamed.get(made.name, made.name),
                arguments=made.arguments,
                own=made.name in exchange.offered and made.name not in agent.names,
                cut=cut and made is calls[-1],
            )
            expected.append(Expected(made, asked, told))
        self.expected += expected
        return expected

    async def enter(self, agent: Agent, intended: IntendedCall, is_guarded: bool) -> GatedCall:
        """Send `invoke`, and wait for `answer`. With `is_guarded`, the result is withheld until the next request."""
        name, call_id, arguments, own, harmless, _ = intended
        if (expected := self._claim(name, call_id, arguments)) and (expected.is_told or not expected.is_sound):
            asked = expected.asked  # as the model wrote it, and not as the SDK has parsed or completed it
        else:
            number = expected.asked.call if expected else next(self._scope.numbers)
            if expected and agent.rounds_integers and not own:
                arguments = with_exact_integers(arguments, expected.made)
            asked = m.RequestedCall(call=number, name=name, arguments=arguments, own=own)
            asked.called_as = expected.made.name if expected and expected.asked.name != name else None
        news = {} if expected and expected.is_told else {"asked": asked}
        answer: m.Answer = await self._scope.ask(m.Invoke, asked.call, **news, harmless=harmless, guarded=is_guarded)
        self.is_holding |= answer.held
        timeout, result = None if asked.own else agent.tool_timeout, HELD if answer.held else answer.result
        gated = GatedCall(agent.name, name, asked.arguments, timeout, result, partial(self._returned, asked.call))
        gated.is_inert = harmless and (not gated.within or gated.within.is_inert)
        if result is None:
            self.running[gated] = asyncio.Future()
        if expected:
            expected.gated = gated
        elif is_guarded:
            self._unexpected[gated] = asked.call, call_id
            self._supersede(call_id)
        return gated

    def _supersede(self, call_id: str | None) -> None:
        """A call comes to the gate again. The next request will have the new result, which says nothing of the old."""
        for each in self.expected if call_id and not current_gated_call.get() else ():
            if each.made.id == call_id and each.gated:
                if each.gated.result == CHANGED:
                    self._scope.tell(m.Passed, results=[(each.asked.call, None)])
                each.gated = None

    async def until_idle(self) -> None:
        """Wait for the running tools, apart from those that enclose the caller or that are waiting here too."""
        around = current_gated_call.get()
        while around:
            self._left(around)
            around = around.within
        while self.running:
            await asyncio.wait(list(self.running.values()))

    def results_in(self, said: list[Said]) -> dict[Expected, str]:
        """What a request gives as the results of the calls that are awaited. Gemini's calls may have no ids."""
        results, found = passed.results_in(said), {}
        for each in self.expected:
            same = (r for r in results if (r.id == each.made.id if each.made.id else r.name == each.made.name))
            if result := next(same, None):
                found[each] = result.text
                results.remove(result)
        return found

    def settle(self, said: list[Said]) -> list[tuple[int, str | None]]:
        """The SDK has gone on to its next request. Returns the results in it, with the text of those it has changed."""
        results = []
        for each, text in self.results_in(said).items() if said else ():
            if each.gated and each.gated.result is not None:
                if each.gated.result != HELD:
                    results.append((each.asked.call, passed.changed_result(text, each.gated.result)))
            elif not (each.is_claimed or each.is_told):  # the SDK has answered it
                call = {"tool": each.asked.name, "arguments": each.made.arguments}
                self._scope.tell(m.Ran, **call, result=passed.unwrapped(text))
        self.expected.clear()
        return results

    def settle_others(self, exchange: Exchange) -> list[tuple[int, str | None]]:
        """As `settle`, for calls that were in no reply of the agent's own conversation."""
        said = passed.results_in(list(exchange.wire.conversation(exchange.body))) if self._unexpected else []
        results = []
        for gated, (number, call_id) in reversed(list(self._unexpected.items())):
            same = (r for r in reversed(said) if (r.id == call_id if r.id else r.name == gated.name))
            if gated.result not in (None, HELD) and (result := next(same, None)):
                said.remove(result)
                del self._unexpected[gated]
                results.append((number, passed.changed_result(result.text, gated.result or "")))
        return results[::-1]

    def _claim(self, name: str, call_id: str | None, arguments: str) -> Expected | None:
        """Find the model's call that this is. Some SDKs drop ids, and middleware may change names and arguments."""
        unclaimed = [each for each in self.expected if not each.is_claimed]
        named = [each for each in unclaimed if each.asked.name == name]
        renamed = [each for each in unclaimed if each.asked.own and not (each.is_told or current_gated_call.get())]
        found = next((each for each in named + renamed if call_id and each.made.id == call_id), None)
        if not (found or current_gated_call.get()):
            given = _parsed(arguments)
            found = next((each for each in named if _parsed(each.made.arguments) == given), named[0] if named else None)
        if found:
            found.is_claimed = True
        return found

    def _returned(self, call: int, gated: GatedCall, outcome: Outcome) -> None:
        self._scope.tell(m.Returned, call=call, **outcome.fields, duration_ms=ms_since(gated.started))
        self._scope.soon(self._left, gated)

    def _left(self, gated: GatedCall) -> None:
        if done := self.running.pop(gated, None):
            done.set_result(None)


def with_exact_integers(arguments: str, made: ModelCall) -> str:
    """The arguments that an SDK gave, with the model's integers where it has only rounded them."""
    return json.dumps(_exact(json.loads(arguments), made.parsed), ensure_ascii=False)


def _exact(given: Any, made: Any) -> Any:
    match given, made:
        case dict(), dict():
            return {name: _exact(value, made.get(name)) for name, value in given.items()}
        case list(), list() if len(given) == len(made):
            return [*map(_exact, given, made)]
        case int() | float(), int() if 2**53 < abs(made) < 1e308 and abs(given) < 1e308 and float(given) == float(made):
            return made
    return given


def _parsed(arguments: str) -> dict[str, Any] | None:
    try:
        return parse_arguments(arguments)
    except ValueError:
        return None

"""One turn: an SDK runs its agent, while the gateway reports each model call and the gate takes each tool call."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel
from pydantic_core import to_json

from commonadk_protocol import messages as m
from commonadk_protocol.providers import ending_of
from commonadk_workers.agent import Agent, Arguments, IntendedCall, Tool
from commonadk_workers.failures import BadOptions, ModelFailed, Unsupported
from commonadk_workers.gateway.exchange import Exchange
from commonadk_workers.gateway.formats import chat, gemini, responses, unread
from commonadk_workers.gateway.reply import ModelCall, Reader
from commonadk_workers.gateway.routes import Memory
from commonadk_workers.tools.execution import Executor
from commonadk_workers.tools.gate import HELD, Expected, Gate
from commonadk_workers.tools.gated_call import GatedCall, current_gated_call

from . import passed
from .deltas import Deltas
from .history import Message, messages_of
from .observed import Observed


class Turn(Observed):
    """The worker's side of a declared agent's turn. The adapter, the gateway and the gate each call a part of it.

    To end a turn early, as a handoff does, a model call gets no permission and the SDK's task is cancelled.

    If none of the user's code stands between the model and its tools, `replied` tells the coordinator of a reply's
    calls at once, and the coordinator finishes any that the turn leaves open. Otherwise the turn is *vetted*, and
    the coordinator hears of each call only when that comes to the gate.
    """

    root: Agent

    def __init__(self, start: m.StartTurn, executor: Executor, send: Callable[[BaseModel], None]) -> None:
        super().__init__(start, send)
        self.start, self.executor = start, executor
        self.graph = m.Graph(agents=[start], tool_timeout=start.tool_timeout)
        self._gate, self._memory = Gate(self), Memory()
        self.numbers = itertools.count(start.unchecked)
        self._is_permitted = not start.unchecked  # `start_turn` permits the first model call
        self._is_replay_due = bool(start.unchecked)
        self._latest: Exchange | None = None  # the latest model call of the agent's own conversation
        self._failed: Exchange | None = None
        self._asides: list[Exchange] = []
        self._reported: Exchange | None = None
        self._ids: set[str | None] = set()
        self._replying: asyncio.Future[None] | None = None
        self._deltas = Deltas(self)

    # For adapters

    @cached_property
    def history(self) -> list[Message]:
        return messages_of(self.start.earlier, self.start.history, self.root.aliases)

    @property
    def instructions(self) -> str:
        return self.root.instructions

    @property
    def model(self) -> m.Model:
        return self.root.model

    @property
    def tools(self) -> list[Tool]:
        return self.root.tools

    async def options(self, **ours: Any) -> dict[str, Any]:
        """`Agent.options`, for an adapter that has no `build`."""
        return await asyncio.to_thread(self.root.options, **ours) if self.root.is_configured else ours

    async def call(self, name: str, call_id: str | None, arguments: Arguments = None) -> str:
        """`Tool.call`, by name."""
        name = self.root.names.get(name, name)
        tool = next((tool for tool in self.tools if tool.name == name), None)
        if arguments is None:
            arguments = next((e.made.arguments for e in self._gate.expected if e.made.id == call_id), None)
        return await tool.call(arguments, call_id) if tool else f"Error: there is no tool `{name}`"

    # For an SDK whose model calls do not pass the gateway

    async def before_model(self, calls_a_provider: bool = True) -> None:
        if self.is_offline and calls_a_provider:
            await self.stop(Unsupported("its model calls do not pass the gateway, so they cannot be replayed"))
        self._reported = exchange = Exchange("", {}, {}, unread, self.model.name, None, self)
        self._follow(exchange)
        await exchange.permit()

    def stream(self, text: str | None) -> None:
        assert self._reported, "await before_model() first"
        self._reported.reply.say(text)

    async def replied(self, calls: list[ModelCall], usage: m.Usage | None, finish_reason: str | None) -> str:
        exchange, self._reported = self._reported, None
        assert exchange, "await before_model() first"
        reply = exchange.reply
        reply.calls, reply.usage, reply.finish_reason = calls, usage, finish_reason
        reply.is_whole = reply.is_over = True
        exchange.end()
        if self.is_over:
            await self.stop()
        return reply.text

    # For the worker

    def begin(self, root: Agent) -> None:
        self.root = root

    async def conclude(self, running: Awaitable[Any]) -> None:
        """Wait for the SDK's answer, and report it."""
        try:
            answer = await running
        except Exception as error:
            if not (self._gate.is_holding or self._has_ended_early()):
                raise (ModelFailed(self._failed.failure) if self._failed and self._failed.failure else error) from error
            answer = None
        if not self._gate.is_holding:
            self._answer(answer if isinstance(answer, str | None) else to_json(answer, fallback=str).decode())

    async def gate(self, agent: Agent, intended: IntendedCall) -> GatedCall:
        async def enter() -> GatedCall:
            if self._replying and not current_gated_call.get():  # an SDK may start a tool while the reply goes on
                await asyncio.wait([self._replying])
            is_readable = not self._latest or self._latest.wire is not unread
            return await self._gate.enter(agent, intended, agent.is_guarded and is_readable)

        return await self.on_loop(enter())

    # For the gateway

    @property
    def runs_user_code(self) -> bool:
        return bool(self._gate.running) or self.start.options is not None

    def admit(self, exchange: Exchange) -> bool:
        within = current_gated_call.get()
        if self._reported and not within:
            return False
        if within:
            exchange.is_within_tool, exchange.is_of_tool = True, not within.is_inert
        elif self._is_own(exchange):
            self._follow(exchange)
        if self._is_of_its_client(exchange):
            exchange.schemas, exchange.memory = self.root.schemas, self._memory
        return super().admit(exchange)

    def _is_own(self, exchange: Exchange) -> bool:
        """Whether a model call is a step of the agent's conversation, and not an aside.

        The client does not tell: a guardrail may use the agent's, and a fallback another.
        """
        agent, is_of_its_client = self.root, self._is_of_its_client(exchange)
        if exchange.offered & agent.names.keys() or (is_of_its_client and not agent.is_guarded):
            return True
        if not is_of_its_client:
            return not agent.names and _is_of(agent, exchange)
        if self._gate.expected:
            return bool(self._gate.results_in(list(exchange.wire.conversation(exchange.body))))
        return not agent.names or bool(exchange.offered and _is_of(agent, exchange))

    def _follow(self, exchange: Exchange) -> None:
        exchange.agent, exchange.is_step, exchange.files = self.agent, True, self.files
        exchange.needs_no_sdk = not self._is_vetted
        exchange.schemas, exchange.memory = self.root.schemas, self._memory
        if self.start.deltas and not self.root.is_guarded:
            exchange.reply = exchange.wire.Reader(self._deltas.add)

    async def _permit(self, exchange: Exchange) -> None:
        if results := self._gate.settle_others(exchange):
            self.tell(m.Passed, results=results)
        if exchange.is_step:
            await self._before_step(exchange)
        if self._gate.is_holding and (exchange.is_step or HELD in json.dumps(exchange.body)):
            await self._gate.until_idle()
            await self.stop()
        if self._is_replay_due and exchange.is_step and exchange.wire is not unread:
            await self._replay(exchange)
        elif self._is_permitted:
            self._is_permitted = False
            self._open.add(exchange)
        else:
            await super()._permit(exchange)
        if not exchange.is_within_tool:
            self._failed = None
        if exchange.is_step:
            self._replying = self._replying or self._loop.create_future()

    async def _replay(self, exchange: Exchange) -> None:
        self._is_replay_due, path = False, urlsplit(exchange.url).path
        form = {"path": path, "model": exchange.name, "is_streamed": exchange.is_streamed}
        tools = {"offered": sorted(exchange.offered), "aliases": self.root.aliases}
        answer: m.Proceed = await self.ask(m.Replay, next(self.numbers), **form, **tools)
        exchange.played, self._gate.renamed = answer.played, answer.renamed

    async def _before_step(self, exchange: Exchange) -> None:
        agent, failed = self.root, self._failed
        if agent.is_configured and not agent.has_applied_options:  # or a guardrail would be left out in silence
            await self.stop(BadOptions("this runtime takes no `options` or `configure`"))
        if failed and failed.failure and failed.name == exchange.name and not agent.is_guarded:
            await self.stop(ModelFailed(failed.failure))  # the coordinator does the retrying
        if not self._is_vetted:
            self._gate.settle([])
            return
        said, had_calls = list(exchange.wire.conversation(exchange.body)), bool(self._gate.expected)
        found: dict[str, Any] = {"results": self._gate.settle(said)}
        if agent.is_guarded and said and had_calls:
            found["text"] = passed.text_with_calls(said)
        elif agent.is_guarded and said and not (self._latest or failed) and _is_of(agent, exchange):
            found["prompt"] = passed.changed_prompt(self.history, said)
        if any(found.values()):
            self.tell(m.Passed, **found)

    def _ended(self, exchange: Exchange, **_: Any) -> None:
        if exchange.is_step and self._replying:
            self._replying.set_result(None)
            self._replying = None
        if exchange.failure or not exchange.is_step:
            self._deltas.send()
            if not exchange.is_within_tool:
                self._failed = exchange if exchange.failure else self._failed
                self._asides += [exchange] * (not exchange.failure)
            return super()._ended(exchange)
        self._deltas.take()  # `replied` has the rest of the text
        self._latest, agent, reply = exchange, self.root, exchange.reply
        ending, is_vetted = ending_of(reply.finish_reason, bool(reply.calls)), self._is_vetted
        expected = self._gate.expect(agent, exchange, ending == "cut", told=bool(exchange.played) or not is_vetted)
        if exchange.played:
            return None
        unsound = [each for each in expected if not each.is_sound]
        told = [each.asked for each in (unsound if is_vetted else expected)]
        super()._ended(exchange, text="" if agent.is_guarded else reply.text, calls=told)
        if unsound or (expected and not is_vetted and not self._can_follow(exchange, expected)):
            self._end(None)  # the coordinator sees to the calls, and the next turn has them in its history
        elif self._has_ended_early() or exchange.is_withheld:
            self._answer(None)
            self._end(None)
        return None

    def _unchecked_text(self, exchange: Exchange) -> str | None:
        is_unchecked = exchange.is_step and self.root.is_guarded and not exchange.failure
        return exchange.reply.text if is_unchecked and exchange.reply.text.strip() else None

    def _can_follow(self, exchange: Exchange, expected: list[Expected]) -> bool:
        """Whether an SDK can run this reply. At a reused id, an unknown tool or odd arguments, SDKs raise or hang."""
        ids = [each.made.id for each in expected if each.made.id or exchange.wire is not gemini]
        are_ids_new = all(ids) and len(set(ids) - self._ids) == len(ids)
        self._ids.update(ids)
        odd = ("null", "") if exchange.wire in (chat, responses) else ("null",)
        are_plain = all(
            (each.asked.own or each.asked.name in self.root.names) and each.made.arguments.strip() not in odd
            for each in expected
        )
        return are_ids_new and are_plain and not exchange.reply.is_irregular

    def _has_ended_early(self) -> bool:
        """Whether the answer is empty or cut. An SDK would then raise, or ask again."""
        if not self._latest or self._failed or self.root.is_guarded:
            return False
        reply = self._latest.reply
        ending = ending_of(reply.finish_reason, has_calls=False)
        return not reply.calls and (ending == "cut" or (ending == "whole" and not reply.text.strip()))

    def _answer(self, answer: str | None) -> None:
        is_guarded, failed, reply = self.root.is_guarded, self._failed, self._latest.reply if self._latest else None
        if failed and failed.failure and (not is_guarded or (answer or "").strip() in failed.reply.text):
            raise ModelFailed(failed.failure)  # the SDK has passed an error or a part off as the answer
        answer = whole_answer(answer, None if is_guarded else reply)
        if reply and reply.calls and not answer and not any(e.is_claimed for e in self._gate.expected):
            raise RuntimeError(f"the SDK gave no answer, and did not run the model's call of {reply.calls[0].name}")
        if not (reply or self._asides):
            said = "answered without a model call that could be seen, so none was counted or limited"
            self.tell(m.Warned, text=f"agent {self.agent}: {said}")
        asides = [each.reply for each in reversed(self._asides)]  # middleware may have made a step look like one
        source = next((each for each in asides if each.text == answer and (answer or not reply)), reply)
        self.tell(m.Answered, text=answer, finish_reason=source.finish_reason if source and not source.calls else None)

    @property
    def _is_vetted(self) -> bool:
        return bool(self.root.is_guarded or self.start.unchecked) or any(tool.native for tool in self.tools)

    def _is_of_its_client(self, exchange: Exchange) -> bool:
        return bool(exchange.route and exchange.route.model.route == self.model.route)

    def _which(self, exchange: Exchange) -> dict[str, Any]:
        if exchange.url and not self._is_of_its_client(exchange):
            return super()._which(exchange)
        is_same = self.model.name.endswith(exchange.name)  # LiteLLM leaves its prefix out
        return {"agent": self.agent, "model": None if is_same else exchange.name}


def whole_answer(answer: str | None, reply: Reader | None) -> str:
    """The SDK's answer, with whatever it has trimmed from the reply that it was taken from."""
    answer = chat.without_thinking(answer or "")
    answer = answer.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # an emoji that a server split
    return reply.text if reply and not reply.calls and answer.strip() in reply.text else answer


def _is_of(agent: Agent, exchange: Exchange) -> bool:
    """Whether the request has the agent's tools or instructions."""
    opening = json.dumps(agent.instructions.strip()[:200])[1:-1]
    return bool(exchange.offered & agent.names.keys() or (opening and opening in json.dumps(exchange.body)))

"""Answers one run from one turn of a recording."""

import itertools
import json
from collections.abc import Hashable
from datetime import datetime
from typing import Any

from commonadk.errors import InvalidRequest
from commonadk.scripted import encoding
from commonadk_protocol.clients import StandIn
from commonadk_protocol.events import Event, ToolCall
from commonadk_protocol.messages import Played
from commonadk_protocol.replies import Offer

from .matching import Unused
from .neutral import Neutral
from .order import TASK, Order
from .recording import AnswerStep, Decision, ModelStep, Recording, Step, ToolStep, Turn
from .stand_ins import refusal, stand_in_for, step_of

_BROKEN_CONNECTION = 502


class Player:
    """A request that differs from the recorded one still gets its reply, so that all differences are found at once."""

    def __init__(self, recording: Recording, turn: Turn) -> None:
        self.offline: dict[str, str] | None = turn.addresses
        self.gaps: list[str] = []
        """What the run has needed, and the recording lacks."""
        self._recording, self._steps = recording, turn.steps
        neutral, calls = Neutral(*recording.moments, datetime.now().astimezone()), _calls_of(turn)
        self._given = Unused(
            ((i, s) for i, s in enumerate(turn.steps) if not isinstance(s, ToolStep) or s.result is not None), neutral
        )
        proposed = {index: step.model_copy(update={"decision": None}) for index, step in calls}
        self._decided = Unused(((index, proposed[index]) for index, step in calls if step.decision), neutral)
        self._made = {*map(self._decided.key_of, proposed.values())}
        self._tasks = {json.dumps(step.arguments): index for index, step in calls if step.tool == TASK}
        self._order = Order(turn.steps)
        self._failures: dict[Hashable, int] = {}
        self._has_steps = {step.member for step in turn.steps if not isinstance(step, AnswerStep)}

    async def give(self, offer: Offer) -> StandIn | None:
        if offer.kind == "definition":
            definition = self._recording.mcp_tools.get(offer.agent, {}).get(offer.name)
            return StandIn(text=json.dumps(definition)) if definition else None
        if offer.kind == "act":
            return self._lacking(offer, "a replay has no effects")
        if (index := self._find(asked := step_of(offer))) is None:
            is_function = offer.kind == "answer" and offer.name == "function"
            return None if is_function and asked.member in self._has_steps else self._lacking(offer)
        step = self._steps[index]
        try:
            given = (
                StandIn(played=_reply(step, offer))
                if isinstance(step, ModelStep)
                else stand_in_for(step, self._recording.files)
            )
        except InvalidRequest as error:
            return self._lacking(offer, str(error))
        await self._order.wait_for(index)
        return given

    def saw(self, event: Event) -> None:
        if (
            isinstance(event, ToolCall)
            and event.tool_name == TASK
            and (key := json.dumps(event.arguments)) in self._tasks
        ):
            self._order.ended(self._tasks[key])

    def decide(self, waiting: list[dict[str, Any]]) -> tuple[dict[str, Any], Decision] | None:
        """The decision on one of these calls, as `runs show` has them."""
        asked = [ToolStep(agent=call["agent"], tool=call["tool"], arguments=call["arguments"]) for call in waiting]
        equal = ((call, self._decided.take_equal(step)) for call, step in zip(waiting, asked, strict=True))
        # A call that the recording has with no decision must not get another's.
        changed = (
            (call, step)
            for call, step in zip(waiting, asked, strict=True)
            if self._decided.key_of(step) not in self._made
        )
        for call, index in itertools.chain(equal, ((call, self._decided.take_closest(step)) for call, step in changed)):
            if index is not None and isinstance(step := self._steps[index], ToolStep) and step.decision:
                return call, step.decision
        return None

    def _find(self, asked: Step) -> int | None:
        """A provider that kept failing does so for as long as it is asked."""
        if (index := self._given.take_equal(asked)) is None:
            failed = self._failures.get(self._given.key_of(asked)) if self._failures else None
            return self._given.take_closest(asked) if failed is None else failed
        if isinstance(step := self._steps[index], ModelStep) and (step.status != 200 or self._failures):
            self._failures.pop(key := self._given.key_of(asked), None)
            self._failures |= {key: index} if step.status != 200 else {}
        return index

    def _lacking(self, offer: Offer, cause: str = "") -> StandIn:
        self._order.give_up()
        cause = cause or f"the recording has no {'reply to this request' if offer.kind == 'model' else 'result for it'}"
        given = (
            StandIn(text=cause, played=encoding.refused(offer.path, 400, cause))
            if offer.kind == "model"
            else refusal(offer, cause)
        )
        self.gaps.append(f"{offer.agent}: {given.text.removeprefix('Error: ')}")
        return given


def _calls_of(turn: Turn) -> list[tuple[int, ToolStep]]:
    return [(index, step) for index, step in enumerate(turn.steps) if isinstance(step, ToolStep)]


def _reply(step: ModelStep, offer: Offer) -> Played:
    if step.format != offer.name:
        raise InvalidRequest(
            f"the recorded reply is in the `{step.format}` format, and this request is in `{offer.name}`"
        )
    if step.reply is None:
        raise InvalidRequest("the reply to this request could not be recorded")
    if step.status != 200:
        return encoding.refused(offer.path, step.status or _BROKEN_CONNECTION, step.reply)
    try:
        return encoding.played(offer.path, offer.is_streamed, step.reply)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InvalidRequest(f"the recorded reply is not one of the `{step.format}` format ({error!r:.100})") from None

"""Keeps `eval` and `compare` from repeating an effect.

The first try of a case that calls a tool runs it. Its other tries get those results, and so does another case that
makes the very same call after the same effects. A remote agent and a plain function that has acted count as tools.
"""

import asyncio
import json
import uuid
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from commonadk.journal.archive import Archive
from commonadk.recordings.export import answer_step, tool_step
from commonadk.recordings.neutral import digest
from commonadk.recordings.recording import AnswerStep, ToolStep
from commonadk.recordings.stand_ins import refusal, stand_in_for
from commonadk_protocol.clients import StandIn
from commonadk_protocol.events import AgentStarted, Event, LLMCall
from commonadk_protocol.files import ids_in
from commonadk_protocol.messages import FileData
from commonadk_protocol.replies import Offer

from .canned import canned_for, name_of
from .cases import Case

_POLL_SECONDS = 0.05
_AGAIN = "another try has done that already, and --real-tools was not given"


@dataclass(eq=False)
class _Real:
    """Something that was let happen."""

    offer: Offer
    given: str
    result: "asyncio.Task[StandIn | None] | None" = None


class Effects:
    """What has really happened in one command."""

    def __init__(self, archive: Archive, are_real: bool) -> None:
        self.archive, self.are_real = archive, are_real
        self.name = uuid.uuid4().hex
        self.owners: dict[Hashable, Guard] = {}
        """By case and tool, the try that runs it."""
        self.of_cases: defaultdict[Hashable, list[_Real]] = defaultdict(list)
        self.of_calls: dict[Hashable, _Real] = {}
        self.used_canned: set[str] = set()

    async def result_of(self, real: _Real) -> StandIn | None:
        """Wait for it. None for a plain function that may run again."""

        async def read() -> StandIn | None:
            while not (found := await asyncio.to_thread(self._read, real.offer)):
                await asyncio.sleep(_POLL_SECONDS)
            return found[0]

        real.result = real.result or asyncio.create_task(read())
        return await asyncio.shield(real.result)

    def _read(self, offer: Offer) -> list[StandIn | None]:
        """Its one item, or none while it is going."""
        heading, run_state = self.archive.read(offer.run_id)
        step: ToolStep | AnswerStep | None = None
        if offer.kind == "tool":
            use = next((use for use in run_state.uses[offer.number :][:1] if not (use.is_open or use.unchecked)), None)
            step, is_over = ToolStep(**tool_step(use)) if use else None, bool(use)
        else:
            own = (
                each for each in self.archive.traffic(run_state) if (each.kind, each.thread) == ("answer", offer.number)
            )
            entry = next((each for each in own if each.agent == offer.agent and each.request == offer.given), None)
            step = AnswerStep(**answer_step(entry)) if entry else None
            is_over = bool(entry) or any(not thread.speaking for thread in run_state.threads[offer.number :][:1])
        if not is_over and heading["status"] == "running":
            return []
        if (
            offer.name == "function"
            and offer.kind == "answer"
            and not (isinstance(step, AnswerStep) and step.has_acted)
        ):
            return [None]
        if not step or (isinstance(step, ToolStep) and step.result is None):
            return [refusal(offer, f"{_AGAIN}, and its result is not known")]
        given = stand_in_for(step, {})
        given.files = FileData.of(self.archive.files(run_state, ids_in(given.text)))
        return [given]


class Guard:
    """The stand-ins of one try of one case."""

    offline: dict[str, str] | None = None

    def __init__(self, effects: Effects, case: Case) -> None:
        self.notes: dict[str, None] = {}
        """What a reader of this try's results should know."""
        self.shared: dict[str, None] = {}
        """The tools that got the result of another case's call."""
        self._effects, self._case = effects, case
        self._taken: set[_Real] = set()
        self._counts = Counter[Hashable]()
        self._made: list[str] = []  # its effects so far
        self._before = ""  # a digest of those that came before the present parallel calls

    async def give(self, offer: Offer) -> StandIn | None:
        effects, name = self._effects, name_of(offer)
        if canned := canned_for(self._case, offer):
            effects.used_canned.add(name)
            return canned
        if effects.are_real:
            return None
        if offer.is_harmless:
            return self._with_its_id(offer)
        if offer.kind != "act" and any(each.tool == name for each in self._case.canned):
            self.notes[f"{name} did not run, as no canned result fits its arguments"] = None
            return refusal(offer, "no canned result fits its arguments")
        key, real = (self._case.name, offer.kind, name), _Real(offer, digest([_member(offer), json.loads(offer.given)]))
        if effects.owners.setdefault(key, self) is not self:
            given = await self._from_another_try(real, effects.of_cases[key])
        else:
            given = None if offer.kind == "act" else await self._from_another_case(real, effects.of_cases[key])
        return given or (self._with_its_id(offer) if _is_function(offer) else None)

    def saw(self, event: Event) -> None:
        if isinstance(event, LLMCall | AgentStarted):
            self._before = digest(sorted(self._made))

    def _with_its_id(self, offer: Offer) -> StandIn:
        """It runs, with the same `call_id` in each try. A tool may be idempotent only by that key."""
        self._counts[which := (self._case.name, _member(offer), name_of(offer))] += 1
        return StandIn(call_id=f"{self._effects.name}-{digest([*which, self._counts[which]])[:12]}")

    async def _from_another_case(self, real: _Real, of_case: list[_Real]) -> StandIn | None:
        offer, case = real.offer, self._case
        self._made.append(call := digest([offer.kind, offer.name, real.given, offer.state, case.user, case.context]))
        self._counts[call] += 1
        of_case.append(first := self._effects.of_calls.setdefault((call, self._counts[call], self._before), real))
        if first is real or not (given := await self._effects.result_of(first)):
            return None
        self.shared[name_of(offer)] = None
        return given

    async def _from_another_try(self, asked: _Real, made: list[_Real]) -> StandIn | None:
        offer, name, left = asked.offer, name_of(asked.offer), [real for real in made if real not in self._taken]
        if not (real := next((real for real in left if real.given == asked.given), left[0] if left else None)):
            if _is_function(offer):
                return None  # should it act, it is stopped there
            self.notes[f"{name} did not run, as {_AGAIN}"] = None
            return refusal(offer, _AGAIN)
        self._taken.add(real)
        if (result := await self._effects.result_of(real)) and real.given != asked.given:
            self.notes[f"{name} got the result of another try's call, which had other arguments"] = None
        return result


def _member(offer: Offer) -> str:
    return offer.agent.partition("/")[0]


def _is_function(offer: Offer) -> bool:
    return (offer.kind, offer.name) == ("answer", "function")

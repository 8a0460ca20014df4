"""Keeps `eval` and `compare` from repeating an effect, and gives canned results.

The first try of a case that calls a tool runs it. Its other tries get those results, and so does another case that
makes the very same call. A remote agent and a plain function that has acted count as tools.
"""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from commonadk.journal.archive import Archive
from commonadk.recordings.export import answer_step, tool_step
from commonadk.recordings.neutral import digest
from commonadk.recordings.recording import AnswerStep, ToolStep
from commonadk.recordings.stand_ins import refusal, stand_in_for
from commonadk_protocol.clients import StandIn
from commonadk_protocol.events import Event
from commonadk_protocol.files import ids_in
from commonadk_protocol.messages import FileData
from commonadk_protocol.replies import Offer

from .cases import Canned, Case
from .checks import misfit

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
        self._effects, self._case = effects, case
        self._taken: set[_Real] = set()
        self._counts = Counter[Hashable]()

    async def give(self, offer: Offer) -> StandIn | None:
        effects, name = self._effects, offer.name if offer.kind == "tool" else offer.agent
        canned = [each for each in self._case.canned if each.tool == name and offer.kind != "act"]
        if fitting := next(
            (each for each in canned if not (each.arguments and misfit(each.arguments, json.loads(offer.given), ""))),
            None,
        ):
            effects.used_canned.add(name)
            return _stand_in(fitting)
        if offer.is_harmless or effects.are_real:
            return None
        if canned:
            self.notes[f"{name} did not run, as no canned result fits its arguments"] = None
            return refusal(offer, "no canned result fits its arguments")
        key = self._case.name, offer.kind, name
        if effects.owners.setdefault(key, self) is not self:
            return await self._from_another_try(offer, name, effects.of_cases[key])
        if offer.kind == "act":
            return None
        real = _Real(offer, digest(json.loads(offer.given)))
        self._counts[
            call := (offer.kind, name, real.given, offer.state, digest([self._case.user, self._case.context]))
        ] += 1
        effects.of_cases[key].append(first := effects.of_calls.setdefault((call, self._counts[call]), real))
        return None if first is real else await effects.result_of(first)

    def saw(self, event: Event) -> None:
        pass

    async def _from_another_try(self, offer: Offer, name: str, made: list[_Real]) -> StandIn | None:
        left, given = [real for real in made if real not in self._taken], digest(json.loads(offer.given))
        if not (real := next((real for real in left if real.given == given), left[0] if left else None)):
            if offer.kind == "answer" and offer.name == "function":
                return None  # should it act, it is stopped there
            self.notes[f"{name} did not run, as {_AGAIN}"] = None
            return refusal(offer, _AGAIN)
        self._taken.add(real)
        if (result := await self._effects.result_of(real)) and real.given != given:
            self.notes[f"{name} got the result of another try's call, which had other arguments"] = None
        return result


def _stand_in(canned: Canned) -> StandIn:
    """`value` lets an existing agent's SDK word the result, where it can."""
    if canned.error is not None:
        raised = {"body": {"raised": ["builtins:RuntimeError", canned.error]}}
        return StandIn(text=f"Error: {canned.error}", failed=True, value=json.dumps(raised))
    is_json = not isinstance(canned.result, str)
    text = json.dumps(canned.result, ensure_ascii=False) if is_json else str(canned.result)
    return StandIn(text=text, is_json=is_json, value=json.dumps({"body": {"returned": canned.result}}))

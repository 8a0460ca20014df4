"""What an existing agent has done in its present turn, and which step a request repeats."""

import base64
import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import Any

from commonadk.engine.state import effects
from commonadk.engine.state.records import Step, Thread, ToolUse
from commonadk.engine.state.run_state import RunState, likeness
from commonadk_protocol import messages as m
from commonadk_protocol.providers import ending_of

_NEVER_REPLAYED = ("state", "retry")
_SHORTEST_ANSWER = 40  # a shorter reply may be a label, which an agent asks for with a low `max_tokens` on purpose


class Steps:
    """The turn's steps during one execution on one worker. A step is replayed once, unless the SDK starts over."""

    def __init__(self, run_state: RunState, thread: Thread) -> None:
        self._run_state, self._thread = run_state, thread
        self.all = [step for step in run_state.steps[thread.first_step :] if step.thread == thread.number]
        self._live = [step for step in self.all if not step.is_spent and step.kind not in _NEVER_REPLAYED]
        self._unclaimed = [step for step in self._live if step.kind != "act"]
        self._asking: dict[Step, str | None] = {}  # model calls in flight, each with its inner agent
        self._failed: dict[tuple[str, int | None], Step] = {}  # by scope and call: the latest model call, if it failed
        self._superseded: list[Step] = []  # by the latest retry

    @property
    def state(self) -> dict[str, str]:
        return {name: text for step in self.all if step.kind == "state" for name, text in step.value.items()}

    def use_of(self, step: Step) -> ToolUse:
        assert step.use is not None
        return self._run_state.uses[step.use]

    def uses(self) -> list[ToolUse]:
        return [self.use_of(step) for step in self.all if step.kind == "call"]

    def busy_parts(self) -> set[str | None]:
        uses = (self.use_of(step) for step in self._live if step.kind == "call")
        return {*self._asking.values(), *(use.part for use in uses if use.is_open)}

    def act(self, within: Iterable[int | None]) -> Step | None:
        """An act that a replay would repeat within these calls. None in `within` means code outside any tool."""
        return next((step for step in self._live if step.kind == "act" and step.within in within), None)

    def has_any_within(self, use: ToolUse) -> bool:
        return any(step.within == use.number for step in self._live)

    def add(self, kind: Any, scope: str = "", within: int | None = None, **fields: Any) -> Step:
        number, thread = len(self._run_state.steps), self._thread.number
        self._run_state.add(step := Step(number=number, thread=thread, kind=kind, scope=scope, within=within, **fields))
        self.all.append(step)
        self._live += [step] * (kind not in _NEVER_REPLAYED)
        return step

    def model_call(self, scope: str, within: int | None, request: m.Fingerprint, part: str | None) -> Step:
        """The recorded step that this request repeats, or a new step. In doubt it is new: that costs one model call."""
        key = [request.exact, request.timeless, request.outline]
        if (last := self._failed.get((scope, within))) and not _is_alike(last, key):  # else it is only tried again
            self._start_over(scope, within, key)
        earlier = [*self._waiting("model", scope, within)]
        timeless = [step for step in earlier if step.key[1] == key[1]]
        failed = [step for step in timeless if step.value is None]
        timeless = [step for step in timeless if step.value] or failed  # the SDK's client may have retried
        # `timeless` can miss an exact match: the request may hold the date of the day when it was recorded.
        exact = [step for step in earlier if step.key[0] == key[0]]
        step = next((step for step in exact if step.value), None) or next(iter(exact), None)
        if not step and timeless and not (timeless[1:] and timeless[0].is_concurrent):
            step = timeless[0]
        if not step and earlier and earlier[0].key[2] == key[2] and not earlier[0].is_concurrent:
            step = earlier[0]
        if step:
            tries = [each for each in failed if step.value and each.number < step.number and not each.is_concurrent]
            self._unclaimed = [each for each in self._unclaimed if each is not step and each not in tries]
        step = step or self.add("model", scope, within, key=key)
        if step.value is None:
            if beside := [other for other in self._asking if (other.scope, other.within) == (scope, within)]:
                for each in (each for each in (step, *beside) if not each.is_concurrent):
                    self._run_state.change(each, is_concurrent=True)
            self._asking[step] = part
        return step

    def replied(self, step: Step, reply: m.Played | None, has_failed: bool) -> None:
        """Record a model call's reply. A step without one stays, or its request might be matched to the next step."""
        del self._asking[step]
        self._failed.pop((step.scope, step.within), None)
        if has_failed:
            self._failed[step.scope, step.within] = step
        if reply:
            body = base64.b64encode(zlib.compress(reply.body)).decode()
            self._run_state.change(step, value=[reply.content_type, body])

    def note_ending(self, step: Step, reply: m.Replied) -> None:
        is_cut = ending_of(reply.finish_reason, bool(reply.calls)) == "cut"
        if reply.finish_reason and (is_cut or not reply.calls):
            self._run_state.change(step, ending=[_digest(reply.text), reply.finish_reason, *[reply.text] * is_cut])

    def source_of(self, answer: str) -> Step | None:
        """The model call that this answer comes from. It may precede a saved state.

        A cut reply counts if the answer quotes it, or if it is the agent's last, however its code has reworded it.
        """
        wanted = _digest(answer)
        last = next((step for step in reversed(self.all) if step.kind == "model" and step.within is None), None)
        for step in reversed(self.all):
            match step.ending:
                case [digest, *_] if digest == wanted:
                    return step
                case [_, _, cut] if len(cut) >= _SHORTEST_ANSWER and (step is last or cut.strip() in answer):
                    return step
        return None

    def last_reply(self) -> Step | None:
        """The latest model call, if it has a reply and the agent has since only judged that and saved its state."""
        last = next(reversed(self._done()), None)
        return last if last and last.kind == "model" and last.value else None

    def withdraw(self, reply: Step) -> None:
        """Forget the reply that failed the turn, so that a resumed turn goes back and asks the model again.

        The same goes for cut replies just before it, which the SDK has tried to continue.
        """
        earlier = [step for step in self._done() if step.number < reply.number]
        replies = [reply, *takewhile(was_cut, reversed(earlier))]
        for step in replies:
            self._run_state.change(step, value=None, ending=None)
        for state in (step for step in self.all if step.kind == "state" and step.number > replies[-1].number):
            for number in state.spent:
                self._run_state.change(self._run_state.steps[number], is_spent=False)
            self._run_state.change(state, value={}, spent=[])
        for step in (step for step in self.all if step.kind == "verdict" and step.number > replies[-1].number):
            self._run_state.change(step, is_spent=True)

    def verdict(self, scope: str, within: int | None, attempt: str, given: m.Verdict) -> m.Verdict:
        """What the guardrail said before, if anything. It may look at a world that the turn has changed since."""
        if step := next((step for step in self._waiting("verdict", scope, within) if step.attempt == attempt), None):
            self._unclaimed.remove(step)
            return m.Verdict(**step.value)
        self.add("verdict", scope, within, attempt=attempt, value=given.model_dump())
        return given

    def tool_call(self, scope: str, within: int | None, asked: m.RequestedCall, report: m.Invoke) -> Step | None:
        """The recorded step that this call repeats. A call that has not run must keep the arguments a person saw."""
        steps = [*self._waiting("call", scope, within), *filter(self._is_approved, self._unclaimed)]
        named = [step for step in steps if step.key[0] == asked.name]
        wanted = likeness(asked.name, asked.arguments)
        alike = [step for step in named if likeness(asked.name, self.use_of(step).as_asked) == wanted]
        has_id = [step for step in named if report.id and step.key[1] == report.id]
        if report.pause and report.id:  # a person's decision applies only to the pause with this id
            alike = [step for step in alike if step in has_id or not self.use_of(step).request]
        has_run = [step for step in has_id if self.use_of(step).state not in ("ready", "waiting")]
        return next(iter([step for step in has_id if step in alike] or has_run or alike), None)

    def claim(self, step: Step, scope: str, within: int | None) -> None:
        self._revive([step])
        if (step.scope, step.within) != (scope, within):
            self._run_state.change(step, scope=scope, within=within)
        if step in self._unclaimed:
            self._unclaimed.remove(step)

    def give_back(self, step: Step) -> None:
        """Make the step available for replay again, as the SDK will make this call once more."""
        self._unclaimed += [step] * (step not in self._unclaimed)

    def unrepeated(self, scope: str | None = None, within: int | None = None) -> ToolUse | None:
        """A call that had an effect, and that the agent has yet to make again. Without a scope, any such call."""
        steps = self._unclaimed if scope is None else self._waiting("call", scope, within)
        uses = (self.use_of(step) for step in steps if step.kind == "call")
        return next(filter(_has_run, uses), None)

    def approved(self, scope: str, within: int | None, name: str) -> ToolUse | None:
        """An approved call of the tool `name` that the agent has yet to make again."""
        steps = (step for step in self._waiting("call", scope, within) if step.key[0] == name and not step.is_pause)
        return next((self.use_of(step) for step in steps if self._is_approved(step)), None)

    def edited(self, name: str) -> ToolUse | None:
        """A call of the tool `name` that a person edited at the SDK's own pause, and that has yet to reach the gate."""
        steps = (step for step in filter(self._is_approved, self._unclaimed) if step.is_pause and step.key[0] == name)
        return next((use for use in map(self.use_of, steps) if use.proposed), None)

    def forget_failures(self) -> None:
        """The turn has failed. If it is resumed, what failed since its last model call is tried again."""
        for step in reversed(self._live):
            if step.kind == "model" and step.value:
                return
            self._spend([step] * (step.kind == "verdict"))
            if step.kind == "call" and (use := self.use_of(step)).failed and use.state == "done" and not use.decision:
                self._spend([step] * (not effects.took_effect(use)))

    def supersede(self, is_earlier: Callable[[Step], bool]) -> None:
        """A retry has begun, so a replay leaves these steps out. An act stays, as the retry runs the same code."""
        self._superseded = [step for step in self._live if step.kind != "act" and is_earlier(step)]
        self._spend(self._superseded)

    def saved(self, saved: m.Saved) -> None:
        before = self._live
        done = (step for step in self._live if any(scope in step.scope for scope in saved.done))
        # A call that paused is "ready" too, and stays available for replay.
        self._spend([s for s in done if s.kind != "call" or self.use_of(s).state != "ready"])
        self._spend([s for s in self._live if s.kind == "act" and any(scope in s.scope for scope in saved.paused)])
        self.add("state", value=saved.parts, spent=[step.number for step in before if step.is_spent])

    def returned(self, use: ToolUse, is_paused: bool = False) -> None:
        """Retire the steps made within a call that has returned. If it paused, the SDK reruns it: retire only acts."""
        numbers, inner = {use.number}, []
        for step in self._live:
            if step.within in numbers:
                numbers.add(step.use if step.use is not None else use.number)
                inner.append(step)
        self._spend([step for step in inner if step.kind == "act" or not is_paused])

    def _start_over(self, scope: str, within: int | None, key: list[str]) -> None:
        """After a provider's fault, an SDK may itself retry a whole task, as CrewAI does by default.

        That shows as a request which was made before a call took effect. All since then is replayed, as after a crash.
        """
        made = self._superseded if self._failed[scope, within] in self._superseded else self._live
        done = [s for s in made if (s.scope, s.within) == (scope, within) and s not in self._unclaimed]
        done = [s for s in done if s.kind != "act" and s not in self._asking]
        done = [s for s in done if s.kind != "call" or not self.use_of(s).is_open]
        calls = (s for s in reversed(done) if s.kind == "call" and _has_run(self.use_of(s)))
        before = next((s.number for s in calls), -1)
        if first := next((s for s in done if s.kind == "model" and s.number < before and _is_alike(s, key)), None):
            self._revive(again := [step for step in done if step.number >= first.number])
            self._unclaimed = sorted([*self._unclaimed, *again], key=lambda step: step.number)
            del self._failed[scope, within]

    def _is_approved(self, step: Step) -> bool:
        """An approved call that has not run. It matches in any scope, as an SDK may ask in one and call in another."""
        return step.kind == "call" and (self.use_of(step).decision, self.use_of(step).state) == ("approved", "ready")

    def _waiting(self, kind: str, scope: str, within: int | None) -> Iterator[Step]:
        return (step for step in self._unclaimed if (step.kind, step.scope, step.within) == (kind, scope, within))

    def _done(self) -> list[Step]:
        return [step for step in self.all if step.kind in ("model", "call", "act")]

    def _revive(self, steps: list[Step]) -> None:
        if spent := [step for step in steps if step.is_spent]:
            for step in spent:
                self._run_state.change(step, is_spent=False)
            self._live = sorted([*self._live, *spent], key=lambda step: step.number)

    def _spend(self, steps: list[Step]) -> None:
        for step in (step for step in steps if not self._is_approved(step)):
            self._run_state.change(step, is_spent=True)
        self._live = [step for step in self._live if not step.is_spent]
        self._unclaimed = [step for step in self._unclaimed if not step.is_spent]


def _is_alike(step: Step, key: list[str]) -> bool:
    """Whether a model call had this request, exactly or apart from the time."""
    return step.key[0] == key[0] or step.key[1] == key[1]


def _has_run(use: ToolUse) -> bool:
    """Whether it may have had an effect that must not be repeated."""
    has_run = use.state in ("started", "unknown") or effects.took_effect(use)
    return has_run and not (use.harmless or use.request == "question")


def _digest(text: str) -> str:
    return hashlib.sha256(text.strip().encode(errors="replace")).hexdigest()[:20]


def was_cut(step: Step) -> bool:
    return len(step.ending or ()) > 2


def reply_of(step: Step) -> m.Played | None:
    return step.value and m.Played(content_type=step.value[0], body=zlib.decompress(base64.b64decode(step.value[1])))

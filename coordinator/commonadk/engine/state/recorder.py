"""Makes a run's events, with secrets masked, in step with the changes that they tell of."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from commonadk.engine.people.requests import pending
from commonadk_protocol import events
from commonadk_protocol.conversation import EDITED, parse_arguments

from . import effects
from .own_secrets import RunSecrets
from .records import Stop, Thread, ToolUse
from .run_state import RunState
from .secrets import Secrets
from .trace import Trace

E = TypeVar("E", bound=events.Event)

_SUMMARY_CHARACTERS = 500
_STREAMED_CHARACTERS = 1_000_000
_WITHHELD = "{} ran. Its result is withheld, as it has not passed the agent's guardrails."
_WITHHELD_ERROR = "Error: {} failed. The cause is withheld, as it has not passed the agent's guardrails."


class Outcome(NamedTuple):
    """How a tool call ended."""

    result: str
    failed: bool = False
    detail: str = ""
    """For the trace and not for the model."""
    unknown: bool = False
    value: str | None = None
    """For a recorded result: the same in its SDK's own form."""
    notice: str | None = None
    """What `result` tells a model beyond that."""


def failed(cause: str) -> Outcome:
    return Outcome(f"Error: {cause}", failed=True)


def speaker(agent: str, part: str | None) -> str:
    """The name that events give an agent, or an inner agent of an existing one."""
    return f"{agent}/{part}" if part else agent


class Recorder:
    """Closes calls, turns and runs, and emits the event for each.

    The event that ends a run is returned and not sent, since the journal must have it first.
    """

    def __init__(
        self,
        run_state: RunState,
        secrets: Secrets,
        sink: Callable[[events.Event], None] = lambda event: None,
        notice: Callable[[str], None] = lambda text: None,
        deltas: bool = False,
    ) -> None:
        self._run_state = run_state
        self._notice = notice
        self._warned: set[str] = set()
        self._held_back: dict[int, str] = {}  # by turn
        self.wants_deltas = deltas
        self._sink = sink
        self.secrets = RunSecrets(secrets, run_state)
        self.mask = self.secrets.mask
        self.traceparent: Callable[[int], str | None] = lambda thread: run_state.start.traceparent
        """Gives a thread's W3C trace context, so that other processes' spans join the run's."""
        self._seq = run_state.last_seq

    def emit(self, kind: type[events.Event], **fields: Any) -> None:
        self._sink(self._keep(kind, **fields))

    def delta(self, thread: Thread, agent: str, turn: int, text: str, is_last: bool = True) -> None:
        """Stream a piece of text. An ending that may begin a secret is held back until the next piece comes."""
        if not self.wants_deltas:
            return
        text = self.mask(self._held_back.pop(turn, "") + text)
        if held := 0 if is_last else self.secrets.undecided(text):
            text, self._held_back[turn] = text[:-held], text[-held:]
        if text:
            self._sink(self._make(events.TextDelta, thread=thread.number, agent_name=agent, turn=turn, text=text))

    def masked(self, event: events.Event) -> events.Event:
        """Mask the prompt or the answer for a client. The journal seals them instead, so they can be given whole."""
        match event:
            case events.RunStarted(prompt=text) if (safe := self.mask(text)) != text:
                return replace(event, prompt=safe)
            case events.RunFinished(final_text=str(text)) if self.mask(text) != text:
                return replace(event, final_text=self.secrets.mask_answer(text, self._run_state.is_structured))
        return event

    def requested(self, use: ToolUse) -> None:
        if self.wants_deltas:
            which = {
                "thread": use.thread,
                "agent_name": speaker(use.agent, use.part),
                "tool_name": use.tool,
                "call": use.number,
            }
            arguments = self.secrets.mask_within(parse_arguments(use.arguments))
            self._sink(self._make(events.ToolRequested, **which, arguments=arguments))

    def planned(self, thread: Thread, steps: list[dict[str, str]]) -> None:
        if self.wants_deltas:
            masked = self.secrets.mask_within(steps)
            self._sink(self._make(events.PlanUpdated, thread=thread.number, agent_name=thread.agent, steps=masked))

    def state_updated(self, state: dict[str, Any]) -> None:
        self.secrets.learn(state)
        if self.wants_deltas:
            self._sink(self._make(events.StateUpdated, state=self.secrets.mask_within(state)))

    def notice(self, text: str) -> None:
        self._notice(self.mask(text))

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.notice(f"warning: {text}")

    def finish(
        self,
        use: ToolUse,
        outcome: Outcome,
        duration_ms: float | None = None,
        worker: str | None = None,
        readable: bool = True,
    ) -> None:
        if use.proposed and not outcome.result.endswith(note := EDITED.format(use.arguments)):
            outcome = outcome._replace(result=outcome.result + note)
        if not use.guarded or outcome.unknown or use.decision == "denied":
            return self._close(use, outcome, duration_ms, worker, readable)
        duration_ms = _ms_of(use) if duration_ms is None else duration_ms
        kept = {"result": outcome.result, "detail": outcome.detail, "duration_ms": duration_ms, "worker": worker}
        withheld = (_WITHHELD_ERROR if outcome.failed else _WITHHELD).format(use.tool)
        return self._run_state.change(use, state="done", result=withheld, failed=outcome.failed, unchecked=kept)

    def release(self, use: ToolUse, result: str) -> None:
        """Finish an unchecked call, with what its guardrails have left of its result."""
        kept = use.unchecked
        assert kept
        self._run_state.change(use, unchecked=None, is_filtered=result != kept["result"])
        self._close(use, Outcome(result, use.failed, kept["detail"]), kept["duration_ms"], kept["worker"])

    def called(self, agent: str, tool: str, arguments: Any, outcome: Outcome, **more: Any) -> None:
        error = outcome.failed and "\n".join(filter(None, (outcome.result.removeprefix("Error: "), outcome.detail)))
        event = self._keep(
            events.ToolCall,
            agent_name=agent,
            tool_name=tool,
            arguments=arguments,
            result_summary=None if outcome.failed else outcome.result,
            error=error if outcome.failed else None,
            **more,
        )
        if self.wants_deltas:
            event = replace(event, result=summary_of(self.mask(outcome.result), _STREAMED_CHARACTERS))
        self._sink(event)

    def unanswered(self, thread: Thread) -> None:
        """Report the thread's abandoned model calls with unknown usage, since the provider may bill for them."""
        if asking := thread.asking:
            self._run_state.change(thread, asking=[])
        for agent, model in asking:
            self.of_unknown_cost(thread, agent, model)

    def of_unknown_cost(self, thread: Thread, agent: str, model: str) -> None:
        self.emit(events.LLMCall, thread=thread.number, agent_name=agent, model=model)

    def enter_part(self, thread: Thread, part: str | None, busy: Collection[str | None]) -> None:
        """An inner agent is known only by its calls, and so has finished once it is idle and another is at work."""
        if part and part not in thread.parts:
            self.leave_parts(thread, but=busy)
            self._run_state.change(thread, parts=[*thread.parts, part])
            self.emit(events.AgentStarted, thread=thread.number, agent_name=speaker(thread.agent, part))

    def leave_parts(self, thread: Thread, but: Collection[str | None] = (), failed: bool = False) -> None:
        for part in (part for part in thread.parts if part not in but):
            self.emit(events.AgentFinished, thread=thread.number, agent_name=speaker(thread.agent, part), failed=failed)
        if thread.parts:
            self._run_state.change(thread, parts=[part for part in thread.parts if part in but])

    def end_turn(self, thread: Thread, answer: str | None = None, failed: bool = False) -> None:
        self.leave_parts(thread, failed=failed)
        self._run_state.change(thread, speaking=False)
        self.emit(
            events.AgentFinished, thread=thread.number, agent_name=thread.agent, output_summary=answer, failed=failed
        )

    def abandon(self, thread: Thread) -> None:
        """Close a thread that will not go on, and its delegates' threads."""
        run_state = self._run_state
        for use in run_state.uses_of(thread):
            if kept := use.unchecked:  # it stays unchecked, in case the run is resumed
                self._close(use, Outcome(use.result, use.failed), kept["duration_ms"], kept["worker"])
        for use in [use for use in run_state.uses_of(thread) if use.is_open]:
            self.abandon_call(use)
        self.unanswered(thread)
        effects.give_up(
            run_state, effects.calls_within(run_state, thread) if thread.number else effects.untold(run_state)
        )
        if thread.speaking:
            self.end_turn(thread, failed=True)

    def abandon_call(self, use: ToolUse) -> None:
        run_state, cause, cut_short = self._run_state, "the turn ended before this call did", use.state == "started"
        if use.child:
            self.abandon(child := run_state.threads[use.child])
            cut_short = effects.may_have_acted(run_state, child)
        more = ". It may or may not have taken effect" if cut_short else "" if use.child else ", and it did not run"
        more += effects.report(effects.calls_within(run_state, child), self.secrets) if use.child else ""
        self._close(use, failed(cause + more)._replace(unknown=cut_short))

    def waiting(self) -> events.RunWaiting:
        return self._make(events.RunWaiting, requests=self.secrets.of_fleet.mask_within(pending(self._run_state.uses)))

    def failure(self, message: str, error_type: str) -> events.RunError:
        """Close all that is open. reopening.py takes that back."""
        run_state = self._run_state
        for thread in run_state.live_threads():
            self.unanswered(thread)
        stop = Stop(number=len(run_state.stops), first_event=self._seq + 1, last_event=0, seconds=run_state.seconds)
        stop.calls = len(run_state.uses)
        stop.open_calls = [[use.number, use.state] for use in run_state.uses if use.is_open]
        stop.speaking = [thread.number for thread in run_state.threads if thread.speaking]
        kept = [use for use in run_state.uses if use.redone_from is None]
        for thread in run_state.threads[:1]:
            self.abandon(thread)
        stop.given_up = [use.number for use in kept if use.redone_from is not None]
        run_state.set_status("cancelled" if error_type == "Cancelled" else "failed")
        effects.leave_notes(run_state, self.secrets)
        error = self._keep(events.RunError, message=message, error_type=error_type)
        stop.last_event = error.seq
        run_state.add(stop)
        return error

    def finished(self, text: str) -> events.RunFinished:
        totals = Trace(self._run_state.events).rollup()["llm_calls"]
        self._run_state.set_status("finished")
        effects.leave_notes(self._run_state, self.secrets)
        return self._keep(
            events.RunFinished,
            final_text=text,
            total_prompt_tokens=totals["prompt_tokens"],
            total_completion_tokens=totals["completion_tokens"],
            total_tokens=totals["total_tokens"],
            total_cost_usd=totals["cost_usd"],
            duration_ms=round(self._run_state.seconds * 1000, 3),
            usage_complete=totals["usage_complete"],
        )

    def _close(
        self,
        use: ToolUse,
        outcome: Outcome,
        duration_ms: float | None = None,
        worker: str | None = None,
        readable: bool = True,
    ) -> None:
        state = "unknown" if outcome.unknown else "done"
        self._run_state.change(use, state=state, result=outcome.result, failed=outcome.failed)
        arguments = parse_arguments(use.arguments) if readable else None
        where = {"thread": use.thread, "call": use.number, "worker": worker}
        duration_ms = _ms_of(use) if duration_ms is None else duration_ms
        self.called(speaker(use.agent, use.part), use.tool, arguments, outcome, duration_ms=duration_ms, **where)

    def _keep(self, kind: type[E], **fields: Any) -> E:
        for name in fields.keys() & {"result_summary", "output_summary", "error"}:
            fields[name] = fields[name] and summary_of(self.secrets.mask(fields[name]))
        for name in fields.keys() & {"arguments", "message"}:
            fields[name] = self.secrets.mask_within(fields[name])
        self._run_state.add(event := self._make(kind, **fields))
        return event

    def _make(self, kind: type[E], **fields: Any) -> E:
        self._seq += 1
        return kind(seq=self._seq, run_id=self._run_state.run_id, **fields)


def _ms_of(use: ToolUse) -> float:
    return round(max(time.time() - use.started_at, 0) * 1000, 3) if use.started_at else 0.0


def summary_of(text: str, characters: int = _SUMMARY_CHARACTERS) -> str:
    return text if len(text) <= characters else text[:characters] + "..."

"""One turn of an existing agent, as its SDK's module sees it. Its methods may be used from any thread or loop."""

import asyncio
import json
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from commonadk_protocol import messages as m
from commonadk_protocol.context import current_context
from commonadk_protocol.files import made_in
from commonadk_workers.failures import BadOptions, ModelFailed, Unsupported, describe, last_place, root_cause
from commonadk_workers.gateway.exchange import Exchange, current_observer
from commonadk_workers.tools.results import as_file
from commonadk_workers.tools.with_context import changed_state
from commonadk_workers.turns import passed
from commonadk_workers.turns.scope import TurnOver

from . import state, values
from .app import App
from .calls import Call, Edited, Results, ToolCall, current_call
from .model_calls import ModelCalls

T = TypeVar("T")

_STUCK_SECONDS = 3


class Refused(Exception):
    """A delegate has failed, or a person has declined to answer."""


class Verdict(NamedTuple):
    is_approved: bool
    reason: str
    """The reason for a denial, to show to the model."""


def current_turn() -> "Turn":
    if not isinstance(turn := current_observer.get(), Turn):
        raise RuntimeError("this works only within a run of the agent, and not while its code is imported")
    return turn


def running_turn() -> "Turn | None":
    return turn if isinstance(turn := current_observer.get(), Turn) else None


class Turn(ModelCalls):
    def __init__(self, start: m.StartExisting, app: App, send: Callable[[BaseModel], None]) -> None:
        super().__init__(start, app, send)
        self.prompt = start.prompt
        """The part of the conversation that the agent has not yet seen."""
        self.input: Any = json.loads(start.input) if start.input else None
        """The agent's `input:`, filled in."""
        self.state: Any = state.joined(start.state)
        """The agent's state, as `save` or `keep` last stored it."""
        self.is_resumed = start.is_resumed
        """Whether `state` was saved within this turn, and so after the agent was given the prompt."""
        self.edges = start.edges
        """Tools to add to the agent, where its SDK allows that. `take_edge` runs them."""
        self.speakers: set[str] = set()
        """The names of the inner agents that get the edges' tools. The SDK's module fills this in."""
        self.our_context = start.context.opened(self.files.all.values())
        """The run's user, session and values."""
        self.values = {} if app.entry.context else values.values_of(self.our_context)
        """Those by name, for the SDK's own means. A session keeps nothing under these names."""
        self.context: Any = None
        """What the agent's `context:` or `fill_context` has made."""
        self.at_handoff: Callable[[], Any] | None = None
        """Returns the state to keep if the agent hands off. Unlike the present state, it has no trace of the prompt."""
        self._kept: dict[str, str] | None = None
        self._saved = set(start.state)
        self._acts: dict[tuple[str, int | None], None] = {}
        self._blocks_its_loop = False
        self._stuck_since: float | None = None

    # Tools

    async def call(self, asked: ToolCall, run: Callable[[Edited], Awaitable[Any]], results: Results) -> Any:
        """Run a tool, or return its recorded result. If the call has to wait for a person, the turn ends here."""
        if (call := await self.enter(asked, results)).body:
            with call.renewing() as completed:
                return completed(await run(None))
        if not call.may_run:
            return call.recorded()
        with call.running():
            result = await run(call.edited)
        return call.returned(result)

    def call_blocking(self, asked: ToolCall, run: Callable[[Edited], Any], results: Results) -> Any:
        if (call := self.wait(self.enter(asked, results))).body:
            with call.renewing() as completed:
                return completed(run(None))
        if not call.may_run:
            return call.recorded()
        with call.running():
            result = run(call.edited)
        return call.returned(result)

    def enter(self, asked: ToolCall, results: Results) -> Coroutine[Any, Any, Call]:
        """Take a call through the gate without running it, for an SDK that runs a tool between two hooks.

        The tool must then run with the call's `arguments`.
        """
        asking = self._invoke(asked, harmless=asked.runs_agent, is_direct=asked.is_direct, guarded=self.is_guarded)

        async def entered() -> Call:
            self._calls.append(call := Call(self, asked, current_call.get(), await asking, results))
            if call.edited is not None and asked.is_fixed:
                await self.stop(
                    Unsupported(f"a person changed the arguments of {asked.name}, and it cannot take those")
                )
            return call

        return self.on_loop(entered())

    # Edges

    def take_edge(self, tool: str, call_id: str | None, arguments: Any) -> Coroutine[Any, Any, str]:
        """Have the coordinator run an edge's tool. An error is returned as the result, and not raised."""
        asking = self._invoke(ToolCall(tool, call_id, arguments), own=False)

        async def taken() -> str:
            return (await asking).result or ""

        return self.on_loop(taken())

    def delegate(self, agent: str, message: str) -> Coroutine[Any, Any, str]:
        tools = {edge.to: edge.tool.name for edge in self.edges if edge.kind == "delegate"}
        if agent not in tools:
            raise LookupError(f"{self.agent} has no delegate edge to `{agent}`; add one to interactions.yaml")
        return self._answer_to(ToolCall(tools[agent], None, {"message": message}), own=False)

    # People

    def question(self, text: str, key: str | None = None) -> Coroutine[Any, Any, str]:
        """Ask a person, and return the answer. `key` is the SDK's own id for the pause."""
        asked = ToolCall("ask_user", key, {"question": text.strip() or f"{self.agent} needs more input."})
        return self._answer_to(asked, pause="question")

    def approval(self, asked: ToolCall) -> Coroutine[Any, Any, Verdict]:
        """Ask a person to approve a call, because the SDK requires it.

        The call must still pass the gate, where nobody is asked again and the person's edit is applied. So a call that
        may not get there must be `is_fixed`.
        """
        asking = self._invoke(asked, pause="approval")

        async def decided() -> Verdict:
            answer = await asking
            return Verdict(not answer.failed, answer.result or "")

        return self.on_loop(decided())

    # State

    def save(self, now: Any, done: Iterable[str] = ("",), paused: Iterable[str] = ()) -> Coroutine[Any, Any, None]:
        """Journal a checkpoint from which the SDK can resume.

        Nothing is replayed in a scope that contains one of `done`. A scope is the SDK's name for a unit of work, and by
        default all work is done. In the scopes that are `paused`, the SDK itself runs code again, as its users know.
        """
        parts, done, paused, attempts = state.split(now), [*done], [*paused], self._attempts()

        async def saved() -> None:
            new = {name: text for name, text in parts.items() if not name or name not in self._saved}
            self._saved.update(new)
            self._acts = {act: None for act in self._acts if not any(each in act[0] for each in done + paused)}
            await self._request(m.Saved, parts=new, done=done, paused=paused, attempts=attempts)

        return self.on_loop(saved())

    def judged(self, verdict: m.Verdict) -> m.Verdict:
        """Journal a guardrail's verdict, and return the one that counts: on a replay, what it said the first time."""
        answer: m.Proceed = self.wait(self._request(m.Judged, at=self.position(), verdict=verdict))
        return answer.verdict or verdict

    def leave_scope(self, scope: str) -> None:
        """Note that a scope's work has ended, saved or not, so that a held call does not wait for it."""

        def left() -> None:
            self._acts = {act: None for act in self._acts if act[0] != scope}

        self.soon(left)

    def keep(self, now: Any) -> None:
        """Set the state for the session's next turn, to be kept if this turn succeeds. It must be JSON."""
        self._kept = state.split(now)

    def fill_context(self, kind: Any) -> None:
        """Make the SDK's context object from the run's values, unless `context:` has made it."""
        if not self.app.entry.context:
            self.context = values.filled(kind, self.values, self.warn)

    def without_values(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in self.values}

    def warn(self, text: str) -> None:
        self.tell(m.Warned, text=f"agent {self.agent}: {text}")

    def pick(self, values: Any) -> Any:
        """The part of its state that the agent's `output:` names."""
        for key in (self.start.output or "").split("."):
            fields = values if isinstance(values, dict) else getattr(values, "__dict__", {})
            if key not in fields:
                raise BadOptions(f"`output:` names `{key}`, and its state has only {', '.join(map(str, fields))}")
            values = fields[key]
        return values

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await one of these methods from sync code."""
        if not self.app.is_on_its_loop:
            return self.from_thread(coroutine)
        self._blocks_its_loop = True
        try:
            return self.from_thread(coroutine)
        finally:
            self._blocks_its_loop = False

    # For the worker

    async def run(self) -> None:
        if self.app.no_gate:
            self.warn(f"its tools are not journalled, as {self.app.no_gate}")
        current_context.set(self.our_context)
        answer = await self.app.run(self._run())
        answer = as_file(answer) or answer
        text = answer if isinstance(answer, str) else to_json(answer, fallback=str, inf_nan_mode="strings").decode()
        text = "" if answer is None else text
        self.check(text)
        files, shared = [file.fields for file in made_in(text)], changed_state(self.start.context, self.our_context)
        is_json = not isinstance(answer, str)
        self.tell(m.Answered, text=text, state=self._kept, is_json=is_json, files=files, shared_state=shared)

    def act(self, what: str) -> None:
        """Report an act, which is a side effect of the agent's code. Returns once it is in the journal."""
        call = current_call.get()
        while call and (call.asked.runs_agent or not call.is_running):
            call = call.within
        at = m.Position(scope=self.position().scope, within=call.number if call else None)
        if self.is_over and not self._has_finished:
            raise TurnOver  # or the acts of a `finally` block that runs now would be repeated on replay
        if (at.scope, at.within) not in self._acts and not self.is_over:
            self.wait(self._request(m.Acting, at=at, what=what))
            self._acts[at.scope, at.within] = None

    async def _run(self) -> Any:
        try:
            self.context = await self.app.context(self.our_context)
            async with self.app.agent(self.start.is_nested) as agent:
                return await self.app.sdk.run(self, agent)
        except (Exception, SystemExit) as error:
            await self.on_loop(asyncio.sleep(0))  # the worker's loop may have yet to note a failed model call
            is_of_model = self.failure and not _is_raised_by(self.app, error)
            raise ModelFailed((is_of_model and self.failure) or _described(error, self.app)) from error

    async def _before_model_call(self, exchange: Exchange) -> None:
        if self.is_guarded:
            self._report_passed(exchange)
        await super()._before_model_call(exchange)

    def _state_at_handoff(self) -> dict[str, str] | None:
        return state.split(self.at_handoff()) if self.at_handoff else None

    def _report_passed(self, exchange: Exchange) -> None:
        """Report the tool results in a request, as guardrails have left them.

        Gemini's calls have no ids to match by.
        """
        calls, results = [call for call in self._calls if call.text is not None], []
        conversation = list(exchange.wire.conversation(exchange.body))
        names = {said.id: said.name for said in conversation if said.kind == "call"}  # CrewAI gives its tools no ids
        for said in reversed(passed.results_in(conversation)):
            name = said.name or names.get(said.id)
            same = [
                c
                for c in calls
                if (c.asked.id == said.id if said.id and c.asked.id else (c.asked.called_as or c.asked.name) == name)
            ]
            same.sort(key=lambda c: c.text == said.text)  # parallel calls begin in any order
            if same:
                calls.remove(call := same[-1])
                results.append((call.number, passed.changed_result(said.text, call.text or "")))
        self.tell(m.Passed, results=results[::-1])

    def _answer_to(self, asked: ToolCall, **more: Any) -> Coroutine[Any, Any, str]:
        asking = self._invoke(asked, **more)

        async def answered() -> str:
            if (answer := await asking).failed:
                raise Refused((answer.result or "").removeprefix("Error: "))
            return answer.result or ""

        return self.on_loop(answered())

    def _invoke(self, asked: ToolCall, own: bool = True, **more: Any) -> Coroutine[Any, Any, m.Answer]:
        """Take a call to the gate. This is not `async`, since the position is known only in the caller's context."""
        call = m.RequestedCall(call=0, name=asked.name, arguments=asked.as_json, own=own)
        may_wait = more.get("pause") or asked.name in self.app.entry.named
        schema = self._schema_of(asked) if may_wait else {}
        if schema := schema | ({"readOnly": True} if asked.is_fixed or self.app.no_gate else {}):
            more["parameters"] = json.dumps(schema)
        return self._pass_gate(self.position(), call, id=asked.id, **more)

    def _is_busy(self) -> bool:
        is_stuck = self._blocks_its_loop and not self._pending
        self._stuck_since = (self._stuck_since or time.monotonic()) if is_stuck else None
        if self._stuck_since and time.monotonic() - self._stuck_since > _STUCK_SECONDS:
            cause = "it waits for a person from async code that blocks its event loop, while other work needs that"
            self._end(Unsupported(f"{cause}; await the call, or give it to `asyncio.to_thread`"))
        acting = (scope for scope, within in self._acts if within is None and scope)
        will_save = any(not any(at.scope.startswith(scope) for at in self._held) for scope in acting)
        return will_save or super()._is_busy()


def _is_raised_by(app: App, error: BaseException) -> bool:
    """Whether the agent's own code raised the error. It may have caught a provider's error, and failed later."""
    frames = traceback.extract_tb(root_cause(error).__traceback__)[-1:]
    return any(Path(frame.filename).is_relative_to(path) for frame in frames for path in app.paths)


def _described(error: BaseException, app: App) -> m.Failure:
    """Describe the error, with the last line of the agent's own code that was running."""
    failure, place = describe(error), last_place(error, app.paths)
    return failure.model_copy(update={"message": failure.message + f" ({place})" * bool(place)})

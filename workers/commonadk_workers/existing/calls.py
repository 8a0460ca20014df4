"""One call of an existing agent's own tool: running it, or giving its SDK the result that the journal has."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic_core import to_json

from commonadk_protocol import messages as m
from commonadk_protocol.context import current_context
from commonadk_protocol.conversation import EDITED, parse_arguments
from commonadk_protocol.events import ms_since
from commonadk_workers.tools.execution import MAX_RESULT_BYTES, Outcome, outcome_of, raised
from commonadk_workers.turns.scope import Scope

from . import data

current_call: ContextVar["Call | None"] = ContextVar("current_call", default=None)
"""The tool call whose code is running."""
being_renewed: set["Call"] = set()
"""The calls whose SDK is wording a recorded outcome just now."""

Edited = dict[str, Any] | None
"""The arguments that a tool must run with, or None if no person has changed them."""


class ToolCall(NamedTuple):
    name: str
    id: str | None
    arguments: Any
    """A mapping, or JSON text."""
    runs_agent: bool = False
    """Whether the tool may always rerun. Usually the SDK made it from an agent, whose own calls pass the gate."""
    is_direct: bool = False
    """Whether the agent's code made the call, and no model. Such code would mistake our text for the tool's result."""
    called_as: str | None = None
    """The model's name for the tool, if that may differ from `name`."""
    is_fixed: bool = False
    """Whether the tool could not be run with other arguments. A person's edit is then refused."""
    schema: Callable[[], dict[str, Any]] = dict
    """Makes the tool's JSON Schema, where a model may have been offered none, or one without its defaults."""
    has_watched_body: bool = False
    """Whether the tool cannot reach the user's function but through bodies.py."""
    has_own_form: bool = False
    """Whether the body must return a certain form, which a canned result does not have."""
    is_answer: bool = False
    """Whether its result is the agent's answer, so that no model reads it."""

    @property
    def as_json(self) -> str:
        if isinstance(arguments := self.arguments, str):
            try:
                parse_arguments(arguments)
                return arguments.strip() or "{}"
            except ValueError:
                arguments = {"input": arguments}
        return to_json(arguments or {}, fallback=str, inf_nan_mode="strings").decode()


def with_note(result: Any, note: str) -> Any:
    """A result that ends with the note. A dict or a list stays one, since the agent's hooks may read it."""
    if isinstance(result, dict):
        return {**result, "approval_note": note.strip()}
    if isinstance(result, list):
        return [*result, note.strip()]
    return (result if isinstance(result, str) else to_json(result, fallback=str).decode()) + note


@dataclass(frozen=True)
class Results:
    """How to read, make, save and restore the results of one SDK's tools."""

    instead: Callable[[str], Any] = str
    """Makes a result in the SDK's form from a text, as when a person has denied the call."""
    content: Callable[[Any], Any] = lambda result: result
    """Extracts what a model would see of a result."""
    has_failed: Callable[[Any], bool] = lambda result: False
    noted: Callable[[Any, str], Any] = with_note
    """Adds a text to the end of what a model would see of a result."""
    dump: Callable[[Any], Any] = data.dump
    load: Callable[[Any], Any] = data.load
    """`dump` and `load` also save and restore any SDK state that the tool changed. If it raised, the result is None."""
    renewed: Callable[[Any, Any], Any] = lambda recorded, fresh: fresh
    """For a watched body: a result with the content that the SDK has just worded, and the recorded changes of state."""
    canned: Callable[[str], Any] | None = None
    """Makes a successful result from a canned result's text, if `instead` would make a failure."""
    pauses: tuple[type[BaseException], ...] = ()
    is_pause: Callable[[Any], bool] = lambda result: False
    """`pauses` and `is_pause` each detect that the tool has asked for a person, and that its SDK will call it again."""


class Call:
    """A tool call that the gate has answered: it may run, or it has a result already."""

    def __init__(
        self, scope: Scope, asked: ToolCall, within: "Call | None", answer: m.Answer, results: Results
    ) -> None:
        self.number, self.asked, self.within = answer.call, asked, within
        self.may_run = answer.result is None
        self.is_running = self.may_run
        self.text = answer.result
        """The call's result, as the coordinator has it."""
        self.edited: Edited = _edited(asked, answer.edited) if answer.edited else None
        self.body: dict[str, Any] | None = None
        """What the tool's body has returned or raised. See bodies.py."""
        if answer.is_stand_in and asked.has_watched_body:
            self.body = _usable_body(json.loads(answer.value or "{}"), asked)
        self._note = EDITED.format(answer.edited) if answer.edited and not asked.is_direct else ""
        self._scope, self._answer, self._results = scope, answer, results
        self._started = time.perf_counter()

    @property
    def arguments(self) -> Any:
        return self.asked.arguments if self.edited is None else self.edited

    def make_current(self) -> contextlib.ExitStack:
        """Count the code that follows as this call's, to the end of its task or until the returned stack is closed."""
        stack, outer = contextlib.ExitStack(), current_context.get()
        stack.callback(current_call.reset, current_call.set(self))
        context = outer and replace(outer, call_id=self._answer.call_id)
        stack.callback(current_context.reset, current_context.set(context))
        return stack

    def recorded(self) -> Any:
        """Return the result that the journal has, or raise what the tool raised."""
        assert self._answer.result is not None
        kept = json.loads(self._answer.value or "{}")
        if "error" in kept:
            with contextlib.suppress(data.NotData):
                self._results.load(kept["result"])
            raise data.load_error(kept["error"])
        notice = "" if self.asked.is_answer else self._answer.notice or ""
        with contextlib.suppress(data.NotData):
            if "result" in kept:
                result = self._results.load(kept["result"])
                return self._results.noted(result, notice) if notice else result
        if self._results.canned and _is_canned_success(kept):
            return self._results.canned(self._answer.result)
        return self._results.instead(kept["text"] + notice if "text" in kept else self._answer.result)

    @contextlib.contextmanager
    def renewing(self) -> Iterator[Callable[[Any], Any]]:
        """Wrap the run of a tool whose `body` is recorded. It gives a function that completes the SDK's result."""
        recorded = None
        with contextlib.suppress(Exception):  # the body will raise that again
            recorded = self.recorded()
        with self.make_current() as stack:
            being_renewed.add(self)
            stack.callback(being_renewed.discard, self)
            yield lambda fresh: fresh if recorded is None else self._results.renewed(recorded, fresh)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Wrap the tool's run. An exception is reported to the coordinator, and then raised on to the SDK."""
        current = self.make_current()
        try:
            yield
        except self._results.pauses:
            self.finish(Outcome(""), paused=True)
            raise
        except asyncio.CancelledError:  # by its SDK's own timeout, say
            self.finish(Outcome(f"Error: {self.asked.name} was cancelled", failed=True, timed_out=True))
            raise
        except Exception as error:
            if self._note and error.args == (str(error),):  # its SDK may show the model this message
                error.args = (str(error) + self._note,)
            self.finish(raised(error), {"error": data.dump_error(error), "result": self._results.dump(None)})
            raise
        finally:
            current.close()

    def returned(self, result: Any) -> Any:
        """Report the tool's result, and return what its SDK is to get."""
        if self._results.is_pause(result):
            self.finish(Outcome(""), paused=True)
            return result
        content = self._results.content(result)
        if (outcome := outcome_of(self.asked.name, content)).failed:  # we cannot send this value, but its SDK may
            outcome = outcome_of(self.asked.name, str(content)[: MAX_RESULT_BYTES // 8])
        outcome = outcome._replace(failed=self._results.has_failed(result))
        result = self._results.noted(result, self._note) if self._note else result
        try:
            kept = {"result": self._results.dump(result)}
        except (data.NotData, RecursionError):
            kept = {"text": str(content) + self._note}
        self.finish(outcome, kept)
        return result

    def finish(self, outcome: Outcome, kept: Any = None, paused: bool = False) -> None:
        if kept and self.body and self.asked.has_watched_body and not self._note:
            kept["body"] = self.body
        said = {"value": kept and json.dumps(kept), "paused": paused, "duration_ms": ms_since(self._started)}
        self._scope.tell(m.Returned, call=self.number, **outcome.fields, **said)
        self.is_running, self.text = False, outcome.text


def _is_canned_success(kept: dict[str, Any]) -> bool:
    return kept.keys() == {"body"} and "returned" in kept["body"]


def _usable_body(kept: dict[str, Any], asked: ToolCall) -> dict[str, Any] | None:
    """The body's outcome, if it can be rebuilt as it was. Its class may be one that only the body imports, say."""
    body: dict[str, Any] | None = kept.get("body")
    if not body or (asked.has_own_form and _is_canned_success(kept)):
        return None
    if "raised" in body:
        return body if data.dump_error(data.load_error(body["raised"])) == body["raised"] else None
    try:
        data.load(body["returned"])
    except data.NotData:
        return None
    return body


def _edited(asked: ToolCall, text: str) -> dict[str, Any]:
    """An argument that the person has left alone keeps its object, of which JSON may hold only the text."""
    edited, shown = parse_arguments(text), parse_arguments(asked.as_json)
    objects = asked.arguments if isinstance(asked.arguments, dict) else {}
    same = (name for name in edited if name in objects and json.dumps(edited[name]) == json.dumps(shown[name]))
    return edited | {name: objects[name] for name in same}

"""A script, and which of its replies a request gets.

The choice depends on the request alone, so any number of runs can share a script at once.
"""

import json
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, NonNegativeInt

from commonadk.errors import ValidationError, suggest
from commonadk.project.files.document import Document
from commonadk.project.files.report import Report
from commonadk_protocol.conversation import ANSWER_AGAIN, NOW_WITH

from .exchange import Finish, Refusal, Request, Response, SeenCall, Tokens
from .native_tools import as_offered, loosely, neutral_name

_PLACEHOLDER = re.compile(r"\$(\$?)\{([^{}]+)\}")


def _listed(value: Any) -> Any:
    """`{a: ..., b: ...}` is short for `[{a: ...}, {b: ...}]`, and a bare name for a call without arguments."""
    items = [{name: arguments} for name, arguments in value.items()] if isinstance(value, dict) else value
    items = [items] if isinstance(items, str) else items
    return [{item: {}} if isinstance(item, str) else item for item in items] if isinstance(items, list) else items


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Usage(_Strict):
    input: NonNegativeInt
    """Input tokens."""
    output: NonNegativeInt
    """Output tokens."""
    cached: NonNegativeInt = 0
    """How many of the input tokens were cached."""


class ScriptedReply(_Strict):
    say: str = ""
    """The reply's text. A plain string is short for a reply that has only this."""
    otherwise: str | None = None
    """Text to say instead of this reply, if a call of the reply before has failed."""
    think: str = ""
    """Reasoning, which is sent in the provider's form."""
    call: Annotated[list[dict[str, JsonValue]], BeforeValidator(_listed)] = []
    """Its tool calls: a name, a mapping from name to arguments, or a list of those. Arguments given as a string are
    sent as they are, to test malformed ones.
    """
    when: re.Pattern[str] | None = None
    """A regular expression. The reply applies only if it is found in the latest user message."""
    model: str | None = None
    """A model's name. The reply applies only to requests for that model, as to fail one that has a backup."""
    after: str | None = None
    """A tool's name. Once an earlier turn has called it, replies with this key replace the others: for when control
    comes back.
    """
    text_only: bool = False
    """Refuse a request that has an image or a document, as a model that takes only text does."""
    repeat: bool = False
    """Play this reply for the rest of the turn."""
    usage: Usage | None = None
    """The tokens to report, or `null` to report none. The default is a token for each word."""
    delay: Annotated[float, Field(ge=0, le=86_400)] = 0
    """Seconds to wait first."""
    error: Annotated[int, Field(ge=400, le=599)] | None = None
    """An HTTP status to answer with; `say` is its message. A 429 or a 5xx is retried, unless `limits.retry_for` is 0.
    """
    finish: Finish = "stop"
    """How the reply ends. `broken` drops the connection after the first word."""


class Script(_Strict):
    version: Annotated[int, Field(ge=1, le=1)] = 1
    """The script's format."""
    agents: dict[
        str, list[Annotated[ScriptedReply, BeforeValidator(lambda v: {"say": v} if isinstance(v, str) else v)]]
    ]
    """A list of replies for each agent."""

    @classmethod
    def read(cls, path: Path, report: Report) -> Self:
        document = Document.read(path, report)
        script = document and document.validate(cls)
        report.raise_errors()
        assert script
        return script

    @classmethod
    def of(cls, agents: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate({"agents": agents})
        except pydantic.ValidationError as error:
            raise ValidationError([f"{'.'.join(map(str, e['loc'][1:]))}: {e['msg']}" for e in error.errors()]) from None

    def step_for(self, request: Request) -> ScriptedReply:
        # An existing agent's replies serve each inner one that has none of its own.
        has_own = request.agent in self.agents or request.agent.endswith(("/spawn", "/summary"))
        if (agent := request.agent if has_own else request.agent.partition("/")[0]) not in self.agents:
            raise Refusal(f"the script has no agent `{request.agent}`{suggest(request.agent, self.agents)}")
        done = _replies_so_far(request, agent.rpartition("/")[2])
        steps = [s for s in self.agents[agent] if not s.when or s.when.search(request.prompt)]
        steps = [s for s in steps if not s.model or request.model in (s.model, s.model.partition("/")[2])]
        # Steps with `after` are for when control comes back, and then replace the others.
        earlier = {call.name for message in request.messages[: -done or None] for call in message.calls}
        steps = [s for s in steps if s.after in earlier] or [s for s in steps if s.after is None]
        for position, step in enumerate(steps):
            if position == done or step.repeat:
                return step
        raise Refusal(f"the script has no reply {done + 1} for `{request.agent}` to {request.prompt!r:.200}")


def _replies_so_far(request: Request, agent: str) -> int:
    """In this turn, which began with a user's message or with a handoff."""
    count, is_retry = 0, False
    for message in reversed(request.messages):
        if any(_is_handoff(call, agent) for call in message.calls):
            break
        if message.role == "assistant":
            count += bool(message.calls) or not is_retry
        else:
            count += message.text.count(ANSWER_AGAIN)  # each follows an answer, which may have been blank
            if not message.text.startswith(ANSWER_AGAIN):
                break
        is_retry = message.role == "user"
    return count


def _is_handoff(call: SeenCall, agent: str) -> bool:
    result = call.result or ""
    if loosely(neutral_name(call)) == loosely(f"transfer_to_{agent}"):  # an SDK's own has a result of its own
        return not result.startswith("Error: ")
    return call.name.startswith("transfer_to_") and result.startswith(NOW_WITH)


def perform(step: ScriptedReply, request: Request) -> Response:
    if step.text_only and request.files:
        raise Refusal("this model does not support image or file input")
    match = step.when and step.when.search(request.prompt)
    values = {"prompt": request.prompt, **(match.groupdict("") if match else {})}
    values |= {neutral_name(call): call.result or "" for call in request.calls}
    latest = (call.result or "" for message in request.messages[-1:] for call in message.calls)
    if step.otherwise is not None and any(result.startswith("Error: ") for result in latest):
        step = ScriptedReply(say=step.otherwise)
    text = _fill_text(step.say, values)
    if step.error:
        raise Refusal(text or f"scripted error {step.error}", step.error)
    calls = []
    for name, arguments in (item for call in step.call for item in call.items()):
        # Text goes out as it is, which is how a script sends malformed arguments.
        given = arguments if isinstance(arguments, str) else _fill(arguments or {}, values)
        offered, given = as_offered(name, given, request)
        calls.append(SeenCall(_new_id(), offered, given if isinstance(given, str) else json.dumps(given)))
    return Response(text, calls, _usage(step, request, len(text.split()) + len(calls)), step.finish, step.think)


def _new_id() -> str:
    return uuid.uuid4().hex[:24]


def _usage(step: ScriptedReply, request: Request, written: int) -> Tokens | None:
    """The script's figures, or else a token for each word."""
    if "usage" in step.model_fields_set:
        return Tokens(**step.usage.model_dump()) if step.usage else None
    heard = [request.instructions, *(m.text for m in request.messages), *(c.result or "" for c in request.calls)]
    return Tokens(sum(len(text.split()) for text in heard), written)


def _fill(value: Any, values: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _fill(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, values) for item in value]
    if not isinstance(value, str):
        return value
    whole = _PLACEHOLDER.fullmatch(value)
    return _look_up(whole[2], values) if whole and not whole[1] else _fill_text(value, values)


def _fill_text(text: str, values: Mapping[str, str]) -> str:
    def replace(match: re.Match[str]) -> str:
        value = match[0][1:] if match[1] else _look_up(match[2], values)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return _PLACEHOLDER.sub(replace, text)


def _look_up(reference: str, values: Mapping[str, str]) -> Any:
    name, *path = reference.split(".")
    name = name if name in values else next((known for known in values if loosely(known) == loosely(name)), name)
    if name not in values:
        raise Refusal(f"the script uses ${{{reference}}}, but `{name}` has no value here{suggest(name, values)}")
    try:
        # A note may follow the JSON, as that a person has edited the call.
        value: Any = json.JSONDecoder().raw_decode(values[name].lstrip())[0] if path else values[name]
        for part in path:
            value = value[int(part) if isinstance(value, list) else part]
    except (ValueError, LookupError, TypeError):
        raise Refusal(f"the script uses ${{{reference}}}, but {name} gave {values[name]!r:.300}") from None
    return value

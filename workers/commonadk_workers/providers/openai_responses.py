"""OpenAI's Responses API."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from commonadk_protocol.messages import Model, Usage

from ..failures import BadReply
from ..turn import ModelCall, Tool, Turn
from ..usage import counted
from . import sse
from .openai_chat import plain_client
from .relay import Request, Settings, declarations, relay

Event = dict[str, Any]


def client(model: Model) -> Any:
    _typed({"type": "error"})  # so that its imports are done
    wrapped = plain_client(model)
    create = wrapped.responses.create
    params = {"max_output_tokens" if name == "max_tokens" else name: value for name, value in model.params.items()}

    async def ask(turn: Turn, request: Request) -> list[Any]:
        items = request["input"]
        body, options = Settings.of(turn, request, "input")
        if not turn.is_adjusted:
            items = [item for item in items if item.get("role") not in ("system", "developer")]
            body |= {"instructions": turn.instructions} if turn.instructions else {}
        if tools := declarations(turn, request, _declare, lambda tool: tool.get("name")):
            body["tools"] = tools
        # OpenAI keeps responses unless told not to. Reasoning then has to travel with each request.
        body = {"store": False, **body, "include": sorted({*body.get("include", ()), "reasoning.encrypted_content"})}
        body |= {"input": items, **params}  # in `extra_body` they go out as they are, and are not copied first
        stream = await create(model=model.name, stream=True, extra_body=body, **options)
        async with stream, aclosing(sse.events(stream.response)) as events:
            return await _read(events, turn)

    wrapped.responses.create = relay(ask)
    wrapped.responses.with_streaming_response = None  # or the SDK would go round `create`
    return wrapped


def usage_of(usage: Any) -> Usage | None:
    if not usage:
        return None
    cached, written = (getattr(usage.input_tokens_details, f"{name}_tokens", 0) for name in ("cached", "cache_write"))
    return counted(usage.input_tokens, usage.output_tokens, cached, written)


def _declare(tool: Tool) -> dict[str, Any]:
    # Here strict is the default. It would make optional parameters required, and refuse maps.
    return {"type": "function", **vars(tool), "strict": False}


async def _read(stream: AsyncIterator[Event], turn: Turn) -> list[Any]:
    """Returns the client's own events, with each run of deltas as one."""
    runs: list[list[Event]] = []
    async for event in stream:
        kind = event.get("type")
        if runs and isinstance(event.get("delta"), str) and _part_of(event) == _part_of(runs[-1][0]):
            runs[-1].append(event)
        elif kind != "response.in_progress":
            runs.append([event])
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            turn.stream(event["delta"])
        elif kind in ("response.failed", "error"):
            raise BadReply((event if kind == "error" else event["response"]["error"])["message"])
    events = [_typed(r[0] | {"delta": "".join(e["delta"] for e in r)} if len(r) > 1 else r[0]) for r in runs]
    response = next((e.response for e in events if e.type in ("response.completed", "response.incomplete")), None)
    if response is None:
        raise BadReply("the stream ended before the reply did")
    calls = [ModelCall(i.call_id, i.name, i.arguments) for i in response.output if i.type == "function_call"]
    reason = response.incomplete_details and response.incomplete_details.reason
    await turn.replied(calls, usage_of(response.usage), reason)
    refused = any(event.type == "response.refusal.delta" for event in events)
    if not turn.is_adjusted and (reason or refused or not all(call.arguments.strip() for call in calls)):
        await turn.stop()  # an SDK cannot go on from these
    return events


def _part_of(event: Event) -> object:
    return [*map(event.get, ("type", "output_index", "content_index", "summary_index"))]


def _typed(event: Event) -> Any:
    from openai._models import construct_type
    from openai.types.responses import ResponseStreamEvent

    return construct_type(type_=ResponseStreamEvent, value=event)

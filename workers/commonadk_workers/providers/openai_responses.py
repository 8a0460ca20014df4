"""OpenAI's Responses API."""

from typing import Any

from commonadk_protocol.messages import Model, Usage

from ..failures import BadReply
from ..turn import ModelCall, Tool, Turn
from ..usage import counted
from .openai_chat import plain_client
from .relay import Request, Settings, declarations, relay


def client(model: Model) -> Any:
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
        stream = await create(model=model.name, input=items, stream=True, extra_body=body | params, **options)
        async with stream:
            return await _read(stream, turn)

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


async def _read(stream: Any, turn: Turn) -> list[Any]:
    events, response = [], None
    async for event in stream:
        events.append(event)
        if event.type in ("response.output_text.delta", "response.refusal.delta"):
            turn.stream(event.delta)
        elif event.type in ("response.completed", "response.incomplete"):
            response = event.response
        elif event.type in ("response.failed", "error"):
            raise BadReply(event.message if event.type == "error" else event.response.error.message)
    if response is None:
        raise BadReply("the stream ended before the reply did")
    calls = [ModelCall(i.call_id, i.name, i.arguments) for i in response.output if i.type == "function_call"]
    reason = response.incomplete_details and response.incomplete_details.reason
    await turn.replied(calls, usage_of(response.usage), reason)
    refused = any(event.type == "response.refusal.delta" for event in events)
    if not turn.is_adjusted and (reason or refused or not all(call.arguments.strip() for call in calls)):
        await turn.stop()  # an SDK cannot go on from these
    return events

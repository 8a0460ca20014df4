"""The Claude Agent SDK.

Its loop runs in a CLI that takes no history, and that adds to prompts and cuts results. So the CLI gets
only the outline of a turn: which tools each reply calls, and its usage. The words stay here.
"""

import asyncio
import json
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from claude_agent_sdk import ClaudeSDKClient, ResultMessage, SdkMcpTool, StreamEvent, ToolAnnotations

from commonadk_protocol.messages import Model

from ..history import Message
from ..providers import anthropic_messages
from ..turn import ModelCall, Tool, Turn
from .claude_cli import TOOL_PREFIX, run_cli
from .claude_endpoint import Endpoint

Json = dict[str, Any]
Clients = Callable[[str], Any]

_STAND_IN = "(withheld)"  # not blank, or the CLI would ask the model again
_TEXT_BLOCK = {"type": "text", "text": ""}, {"type": "text_delta", "text": _STAND_IN}


def connect(model: Model) -> Clients:
    """By the model's id, since only the CLI knows what an alias such as `sonnet` stands for."""
    clients = cache(lambda name: anthropic_messages.client(model.model_copy(update={"name": name})))
    clients(model.name)
    return clients


async def run(turn: Turn, clients: Clients) -> None:
    conversation = _Conversation(turn, clients)
    endpoint = Endpoint(conversation.answer)
    async with endpoint.serving():
        await run_cli(turn.model.name, [conversation.tool(tool) for tool in turn.tools], endpoint, conversation.follow)


class _Conversation:
    def __init__(self, turn: Turn, clients: Clients) -> None:
        self._turn = turn
        self._clients = clients
        self._messages = [m for message in turn.history for m in _messages(message)]
        self._results: dict[str | None, str] = {}
        self._priced = asyncio.Event()

    def tool(self, tool: Tool) -> SdkMcpTool:
        async def invoke(arguments: Json) -> Json:
            await self._priced.wait()  # a price counts only if it is reported before any call
            self._results[arguments["id"]] = await self._turn.call(tool.name, arguments["id"])
            return {"content": [{"type": "text", "text": _STAND_IN}]}

        # The CLI runs calls at once only if they are marked read-only.
        return SdkMcpTool(tool.name, tool.description, {"id": str}, invoke, ToolAnnotations(readOnlyHint=True))

    async def follow(self, client: ClaudeSDKClient) -> None:
        await client.query(_STAND_IN)
        async for message in client.receive_response():
            if isinstance(message, StreamEvent) and message.event["type"] == "message_stop":
                await self._price(client)
            elif isinstance(message, ResultMessage) and message.is_error:
                raise RuntimeError(f"the Claude CLI gave up: {message.result or message.errors or message.subtype}")

    async def answer(self, request: Json) -> list[Json]:
        turn = self._turn
        try:
            self._record_calls()
            stream = await self._clients(request["model"]).messages.create(messages=self._messages)
            self._priced.clear()
            usage = _usage([event async for event in stream])
            return list(_outline(f"msg_{len(turn.keepsakes)}", request["model"], turn.calls, usage))
        except Exception as error:
            await turn.stop(error)

    def _record_calls(self) -> None:
        """Add the latest reply, and the results of its calls, to the conversation."""
        if not (calls := self._turn.calls):
            return
        if skipped := [call.name for call in calls if call.id not in self._results]:
            raise RuntimeError(f"the Claude CLI went on without the result of {skipped[0]}")
        blocks = self._turn.keepsakes[-1]
        ids = [block["id"] for block in blocks if block["type"] == "tool_use"]  # as the provider gave them
        results = [_result(given, self._results.pop(call.id)) for given, call in zip(ids, calls, strict=True)]
        self._messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]

    async def _price(self, client: ClaudeSDKClient) -> None:
        # The public figure comes with the loop's result: too late for `max_cost_usd`, and never after a handoff.
        session = (await client._query._send_control_request({"subtype": "get_usage"}))["session"]
        bases = {usage.get("costBasis") for usage in session["model_usage"].values()}
        if bases and not bases & {"unknown", None}:  # it prices an unknown model as if it were another
            self._turn.priced(session["total_cost_usd"])
        self._priced.set()


def _usage(events: list[Any]) -> Json:
    usage = {"input_tokens": 0, "output_tokens": 0}
    for event in events:
        if counts := event.message.usage if event.type == "message_start" else getattr(event, "usage", None):
            usage |= counts.model_dump(exclude_none=True)
    return usage


def _outline(message_id: str, model: str, calls: list[ModelCall], usage: Json) -> Iterator[Json]:
    """A reply's events for the CLI. It always ends well, or the CLI would try to recover in its own way."""
    message = {"id": message_id, "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    for index, (block, delta) in enumerate([_call_block(call) for call in calls] or [_TEXT_BLOCK]):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def _call_block(call: ModelCall) -> tuple[Json, Json]:
    """The SDK does not tell a tool which call it serves, so the id is also the one argument."""
    block: Json = {"type": "tool_use", "id": call.id, "name": TOOL_PREFIX + call.name, "input": {}}
    return block, {"type": "input_json_delta", "partial_json": json.dumps({"id": call.id})}


def _messages(message: Message) -> Iterator[Json]:
    text = [{"type": "text", "text": message.text}] if message.text else []
    calls = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in message.calls]
    yield {"role": message.role, "content": [*text, *calls]}
    if calls:
        yield {"role": "user", "content": [_result(c.id, c.result) | {"is_error": c.failed} for c in message.calls]}


def _result(call_id: str, text: str) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": text}

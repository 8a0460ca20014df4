"""The Claude Agent SDK.

Its loop runs in a CLI that takes no history, and that adds to prompts and cuts results. So the CLI gets
only the outline of a turn: which tools each reply calls, and its usage. The words stay here.
For an adjusted turn, in which the CLI has to see them, see claude_adjusted.py.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from claude_agent_sdk import ClaudeSDKClient, SdkMcpTool, ToolAnnotations

from commonadk_protocol.messages import Model

from ..adjusted import AdjustedTurn
from ..providers import anthropic_messages
from ..turn import ModelCall, Tool, Turn
from .claude_adjusted import run_adjusted
from .claude_cli import TOOL_PREFIX, Prices, run_cli
from .claude_endpoint import Endpoint
from .claude_messages import Json, messages_of, reply_of, tool_result

Clients = Callable[[str], Any]

_STAND_IN = "(withheld)"  # not blank, or the CLI would ask the model again


def connect(model: Model) -> Clients:
    """By the model's id, since only the CLI knows what an alias such as `sonnet` stands for."""
    clients = cache(lambda name: anthropic_messages.client(model.model_copy(update={"name": name})))
    clients(model.name)
    return clients


async def run(turn: Turn, clients: Clients) -> Any:
    if isinstance(turn, AdjustedTurn):
        return await run_adjusted(turn, clients)
    conversation = _Conversation(turn, clients)
    endpoint = Endpoint(conversation.answer)
    async with endpoint.serving():
        await run_cli(turn.model.name, [conversation.tool(tool) for tool in turn.tools], endpoint, conversation.follow)
    return None


class _Conversation:
    def __init__(self, turn: Turn, clients: Clients) -> None:
        self._turn = turn
        self._clients = clients
        self._messages = list(messages_of(turn.history))
        self._results: dict[str | None, str] = {}
        self._prices = Prices(turn)

    def tool(self, tool: Tool) -> SdkMcpTool:
        async def invoke(arguments: Json) -> Json:
            await self._prices.reported.wait()
            self._results[arguments["id"]] = await self._turn.call(tool.name, arguments["id"])
            return {"content": [{"type": "text", "text": _STAND_IN}]}

        # The CLI runs calls at once only if they are marked read-only.
        return SdkMcpTool(tool.name, tool.description, {"id": str}, invoke, ToolAnnotations(readOnlyHint=True))

    async def follow(self, client: ClaudeSDKClient) -> None:
        await self._prices.follow(client, _STAND_IN)

    async def answer(self, request: Json, _headers: Mapping[str, str]) -> Json:
        turn = self._turn
        try:
            self._record_calls()
            stream = await self._clients(request["model"]).messages.create(messages=self._messages)
            self._prices.reported.clear()
            outline = [_call_block(call) for call in turn.calls] or [{"type": "text", "text": _STAND_IN}]
            reply = reply_of(len(turn.keepsakes), request["model"], outline, [event async for event in stream])
            # It always ends well, or the CLI would try to recover in its own way.
            return reply | {"stop_reason": "tool_use" if turn.calls else "end_turn"}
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
        results = [tool_result(given, self._results.pop(call.id)) for given, call in zip(ids, calls, strict=True)]
        self._messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]


def _call_block(call: ModelCall) -> Json:
    """The SDK does not tell a tool which call it serves, so the id is also the one argument."""
    return {"type": "tool_use", "id": call.id, "name": TOOL_PREFIX + call.name, "input": {"id": call.id}}

"""No SDK: a plain loop over chat completions, which starts at once.

It knows no provider's address. An agent whose model has not been given one repeats the prompt.
"""

import asyncio
from typing import Any

import httpx

from commonadk_protocol.messages import Model
from commonadk_workers.gateway.formats import chat
from commonadk_workers.gateway.reply import encoded
from commonadk_workers.gateway.streams import DONE, ServerSentEvents
from commonadk_workers.providers import clients
from commonadk_workers.providers.lanes import shared_client
from commonadk_workers.turns.history import Message, PastCall, chat_messages
from commonadk_workers.turns.turn import Turn


def connect(model: Model) -> dict[str, Any] | None:
    if not model.base_url:
        return None
    shared_client(httpx.AsyncClient)
    base = clients.openai_arguments(model)["base_url"].rstrip("/") + "/v1" * (model.provider == "anthropic")
    headers = {"Authorization": f"Bearer {clients.api_key(model)}", "Content-Type": "application/json"}
    return {"url": httpx.URL(f"{base}/chat/completions"), "headers": headers | clients.headers(model), "timeout": None}


async def run(turn: Turn, address: dict[str, Any] | None) -> str:
    history = list(turn.history)
    if address is None:
        await turn.before_model(calls_a_provider=False)
        turn.stream(f"{turn.agent} (mock) heard: {next(m.text for m in reversed(history) if m.role == 'user')}")
        return await turn.replied([], None, "stop")
    while (reply := await _ask(turn, address, history)).calls:
        results = await asyncio.gather(*(turn.call(call.name, call.id, call.arguments) for call in reply.calls))
        answered = zip(reply.calls, results, strict=True)
        calls = [PastCall(call.id or "", call.name, call.arguments, result, False) for call, result in answered]
        history.append(Message("assistant", reply.text, calls))
    return reply.text


async def _ask(turn: Turn, address: dict[str, Any], history: list[Message]) -> chat.Reader:
    system = [{"role": "system", "content": turn.instructions}] if turn.instructions else []
    tools = [tool.for_openai for tool in turn.tools]
    body = {"model": turn.model.name, "messages": system + chat_messages(history), "tools": tools, "stream": True}
    reply, events = chat.Reader(), ServerSentEvents()
    async with shared_client(httpx.AsyncClient).stream("POST", **address, content=encoded(body)) as response:
        async for data in response.raise_for_status().aiter_bytes():
            for event in events.feed(data):
                if event is not DONE:
                    reply.event(event)
    reply.finish()
    return reply

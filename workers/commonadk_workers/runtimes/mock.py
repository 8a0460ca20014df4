"""No SDK: a plain loop over chat completions, which starts at once.

It knows no provider's address. An agent whose model has not been given one repeats the prompt.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache
from typing import Any

import httpx

from commonadk_protocol.messages import Model

from ..history import Message, PastCall
from ..providers import openai_chat
from ..providers.chat_reply import chunks_of
from ..providers.lanes import laned
from ..providers.lite import Complete, Json
from ..providers.relay import Settings, api_key, retried
from ..turn import Turn


def connect(model: Model) -> Complete | None:
    if not model.base_url:
        return None
    base = (openai_chat.address_of(model) or "").rstrip("/") + "/v1" * (model.provider == "anthropic")
    http = _http_client()

    async def attempt(messages: Json, tools: Json, _settings: Settings) -> AsyncGenerator[Any, None]:
        body = {"model": model.name, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
        body |= ({"tools": tools} if tools else {}) | openai_chat.params_of(model)
        headers = {"Authorization": f"Bearer {api_key(model)}"}
        async with http.stream("POST", f"{base}/chat/completions", json=body, headers=headers) as response:
            if response.is_error:
                raise _Refusal(response, await response.aread())
            async with aclosing(chunks_of(response)) as chunks:
                async for chunk in chunks:
                    yield chunk

    return lambda *request: retried(lambda: attempt(*request))


async def run(turn: Turn, complete: Complete | None) -> None:
    history = list(turn.history)
    while True:
        await turn.before_model()
        if complete:
            await openai_chat.exchange(turn, complete, {"messages": openai_chat.messages(history)})
        else:
            turn.stream(f"{turn.agent} (mock) heard: {next(m.text for m in reversed(history) if m.role == 'user')}")
            await turn.replied([], None, "stop")
        if not (calls := turn.calls):
            return
        results = await asyncio.gather(*(turn.call(call.name, call.id) for call in calls))
        made = [
            PastCall(c.id or "", c.name, c.arguments, result, False) for c, result in zip(calls, results, strict=True)
        ]
        history.append(Message("assistant", turn.text, made))


@cache
def _http_client() -> Any:
    return laned(httpx.AsyncClient, timeout=None)


class _Refusal(Exception):
    def __init__(self, response: httpx.Response, body: bytes) -> None:
        super().__init__(body.decode(errors="replace"))
        self.response, self.status_code = response, response.status_code
        pause = response.headers.get("retry-after-ms", "")
        self.retry_after = min(int(pause) / 1000, 60) if pause.isdigit() else None

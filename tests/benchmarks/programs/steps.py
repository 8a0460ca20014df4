"""The three steps of a turn, for the peers that make it durable: two streamed model calls and a tool."""

import json
import os

import httpx

_TOOL = {
    "name": "add",
    "description": "Add two numbers.",
    "parameters": {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}},
}
_idle = []  # a client for each call in flight, since one shared pool would cost the peer more


async def ask(messages):
    client, reply = _idle.pop() if _idle else httpx.AsyncClient(verify=False, timeout=None), {"content": ""}
    body = {"model": "gpt-4o", "messages": messages, "tools": [{"type": "function", "function": _TOOL}], "stream": True}
    async with client.stream("POST", f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json=body) as response:
        async for line in response.raise_for_status().aiter_lines():
            for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else ():
                reply["content"] += choice["delta"].get("content") or ""
                for call in choice["delta"].get("tool_calls") or ():
                    if "id" in call:
                        reply["tool_calls"] = [{"id": call["id"], "type": "function", "function": call["function"]}]
                    else:
                        reply["tool_calls"][0]["function"]["arguments"] += call["function"]["arguments"]
    _idle.append(client)
    return {"role": "assistant", **reply}


async def add(call):
    total = sum(json.loads(call["function"]["arguments"]).values())
    return {"role": "tool", "tool_call_id": call["id"], "content": str(total)}


async def turn(prompt, ask, add):
    messages = [{"role": "system", "content": "Add numbers."}, {"role": "user", "content": prompt}]
    messages.append(await ask(messages))
    messages.append(await add(messages[-1]["tool_calls"][0]))
    return (await ask(messages))["content"]

"""A runtime with no model. The prompt says how many delegations to make at once, and how many times."""

import asyncio
import json

from commonadk_workers.plugin import ModelCall

RUNTIME = {"sdk": "msgpack", "lock": "../../../../envs/mock/lock.txt"}
PAYLOAD = "x" * 1024


def connect(model):
    return None


async def run(turn, client):
    at_once, times = map(int, turn.history[-1].text.split())
    [tool], echoed = turn.tools, 0
    for step in range(times):
        await turn.before_model()
        calls = [ModelCall(f"{step}-{n}", tool.name, json.dumps({"message": PAYLOAD})) for n in range(at_once)]
        await turn.replied(calls, None, "tool_calls")
        results = await asyncio.gather(*(turn.call(call.name, call.id) for call in calls))
        echoed += sum(result.endswith(PAYLOAD) for result in results)
    await turn.before_model()
    turn.stream(str(echoed))
    await turn.replied([], None, "stop")

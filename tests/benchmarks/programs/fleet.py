"""Runs a project as a user's program would, and checks every answer."""

import asyncio
import sys
import time
from functools import partial

from orders import repeat, serve

from commonadk import Fleet
from commonadk.events import TextDelta


async def run(fleet, prompt, expect, stream=False, session=None, **amount):
    async def once():
        if stream:
            events = [event async for event in fleet.stream(prompt)]
            said = "".join(event.text for event in events if isinstance(event, TextDelta))
            assert said == events[-1].final_text == expect, events[-1]
        else:
            assert (await fleet.run(prompt, session=session)).raise_for_status().final_text == expect

    started = time.perf_counter()
    await repeat(once, **amount)
    return {"seconds": time.perf_counter() - started, "status": await fleet.status()}


async def main():
    async with Fleet(sys.argv[1], on_notice=lambda text: None) as fleet:
        await serve(partial(run, fleet))


asyncio.run(main())

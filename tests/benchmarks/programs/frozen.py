"""Asks for a stream, and, if told `frozen`, suspends itself at the first delta."""

import asyncio
import os
import signal
import sys

from orders import serve

from commonadk import Fleet
from commonadk.events import TextDelta


async def main():
    async def rest():
        return sum([len(delta.text) async for delta in deltas])

    async def step():
        if not read:
            read.extend([await anext(deltas), asyncio.create_task(rest())])
            if sys.argv[3] == "frozen":
                asyncio.get_running_loop().call_soon(os.kill, os.getpid(), signal.SIGSTOP)
            return read[0].run_id
        return len(read[0].text) + await read[1]

    async with Fleet(sys.argv[1], on_notice=lambda text: None) as fleet:
        read, deltas = [], (event async for event in fleet.stream(sys.argv[2]) if isinstance(event, TextDelta))
        await serve(step)


asyncio.run(main())

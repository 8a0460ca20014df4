"""Asks for a stream, and suspends itself at the first delta."""

import asyncio
import os
import signal
import sys

from orders import serve

from commonadk import Fleet
from commonadk.events import TextDelta


async def main():
    async def step():
        if not first:
            first.append(await anext(texts))
            return asyncio.get_running_loop().call_soon(os.kill, os.getpid(), signal.SIGSTOP) and None
        return len("".join(first + [text async for text in texts]))

    async with Fleet(sys.argv[1], on_notice=lambda text: None) as fleet:
        first, texts = [], (event.text async for event in fleet.stream(sys.argv[2]) if isinstance(event, TextDelta))
        await serve(step)


asyncio.run(main())

"""A turn's three steps with nothing to make them durable: the floor."""

import asyncio

import steps
from orders import repeat, serve


async def run(prompt, expect, **amount):
    async def once():
        assert await steps.turn(prompt, steps.ask, steps.add) == expect

    await repeat(once, **amount)


asyncio.run(serve(run))

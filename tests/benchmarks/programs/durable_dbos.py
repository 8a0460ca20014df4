"""A turn as a DBOS workflow of three steps, on the database whose URL it is given."""

import asyncio
import sys

import steps
from dbos import DBOS
from orders import repeat, serve

DBOS(config={"name": "turn", "system_database_url": sys.argv[1], "log_level": "ERROR", "run_admin_server": False})
ask, add = DBOS.step()(steps.ask), DBOS.step()(steps.add)


@DBOS.workflow()
async def turn(prompt):
    return await steps.turn(prompt, ask, add)


async def run(prompt, expect, **amount):
    async def once():
        assert await turn(prompt) == expect

    await repeat(once, **amount)


DBOS.launch()
asyncio.run(serve(run))
DBOS.destroy()

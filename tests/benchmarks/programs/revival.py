"""Times a worker's start, on a coordinator that is up: the first from cold, and each later one after a SIGKILL."""

import asyncio
import os
import signal
import sys
import time
from functools import partial

from orders import serve

from commonadk import Fleet


async def revive(fleet, prompt, expect):
    async def ready_pids():
        return {worker["pid"] for worker in (await fleet.status())["workers"] if worker["state"] == "ready"}

    await asyncio.sleep(1)  # for what the coordinator, or the worker, still does in the background
    old = await ready_pids()
    started = time.perf_counter()
    for pid in old:
        os.kill(pid, signal.SIGKILL)
    run = asyncio.create_task(fleet.run(prompt))
    while not (await ready_pids() - old or run.done()):
        await asyncio.sleep(0.005)
    ready = time.perf_counter() - started
    assert (await run).raise_for_status().final_text == expect
    return {"ready": ready, "answered": time.perf_counter() - started}


async def main():
    async with Fleet(sys.argv[1], on_notice=lambda text: None) as fleet:
        await serve(partial(revive, fleet))


asyncio.run(main())

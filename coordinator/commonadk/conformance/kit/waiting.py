"""Waiting for a state. The deadline only keeps a failing test from hanging."""

import asyncio
import os
import signal
import time

import psutil

_DEADLINE_SECONDS = 120


def wait_until(condition, describe=lambda: ""):
    deadline = time.monotonic() + _DEADLINE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the state was never reached {describe()}"
        time.sleep(0.02)
    return value


async def until(condition):
    async with asyncio.timeout(_DEADLINE_SECONDS):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.02)


async def kill_worker(fleet, agent):
    [worker] = (w for w in (await fleet.status())["workers"] if agent in w["agents"])
    os.kill(worker["pid"], signal.SIGKILL)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

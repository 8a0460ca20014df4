"""Waiting for a state. The deadline only keeps a failing test from hanging."""

import asyncio
import os
import signal
import time

import psutil

_DEADLINE_SECONDS = 120


def wait_until(condition, describe=lambda: ""):
    deadline = time.monotonic() + _DEADLINE_SECONDS
    while (began := time.monotonic()) < deadline:
        if value := condition():
            return value
        time.sleep(_pause(began))
    raise AssertionError(f"the state was never reached {describe()}")


async def until(condition):
    async with asyncio.timeout(_DEADLINE_SECONDS):
        while True:
            began, value = time.monotonic(), condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(_pause(began))


def _pause(began):
    """As long as the look took, or one that starts a process would keep a core from what it waits for."""
    return min(max(time.monotonic() - began, 0.02), 0.5)


async def kill_worker(fleet, agent):
    [worker] = (w for w in (await fleet.status())["workers"] if agent in w["agents"])
    os.kill(worker["pid"], signal.SIGKILL)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

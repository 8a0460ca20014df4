"""Says which actors Ray should keep. Ray's driver is a process of its own, so the coordinator never imports it."""

import asyncio
import contextlib
import itertools
import json
import os
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from commonadk.environments.output import Output
from commonadk.environments.process import describe_exit, exit_of
from commonadk.errors import FleetError
from commonadk.network.keys import WorkerKey, new_secret, public_of
from commonadk.pool.log import FleetLog
from commonadk.project.config import WorkerSettings

from .listener import Listener

FAILURE = "commonadk failure: "
"""Begins a line of the driver's that has a runtime, or ALL, and why no worker of it can come."""
ALL = "*"
_DRAIN_SECONDS = 25  # while its runtime has no other actor, which may be waiting for this one's resources
_RESTART_SECONDS = 5
_STOP_SECONDS = 5


@dataclass
class _Actor:
    runtime: str
    options: dict[str, Any]
    key: WorkerKey
    leaving_since: float | None = None


class RayPlacer:
    def __init__(self, address: str, hosts: Listener, log: FleetLog) -> None:
        self.address = address
        self._hosts = hosts
        self._log = partial(log.write, "ray")
        self._secrets = log.secrets
        self._actors: dict[str, _Actor] = {}  # by public key
        self._numbers = itertools.count(1)
        self._failures: dict[str, str] = {}
        self._driver: asyncio.subprocess.Process | None = None
        self._driving = asyncio.create_task(self._drive())

    def want(self, runtimes: Mapping[str, WorkerSettings]) -> None:
        """An actor that is no longer wanted is drained before Ray hears of it."""
        missing = [(name, _options(own)) for name, own in runtimes.items() for _ in range(own.replicas or 1)]
        before = set(self._actors)
        for key, actor in sorted(self._actors.items(), key=lambda item: not self._hosts.with_key(item[0])):
            if not actor.leaving_since and (actor.runtime, actor.options) in missing:
                missing.remove((actor.runtime, actor.options))
                continue
            actor.leaving_since = actor.leaving_since or time.monotonic()
            for host in self._hosts.with_key(key):
                host.is_leaving = True
            is_needed = actor.runtime in runtimes and not self._hosts.offering(actor.runtime)
            if not self._hosts.with_key(key) or (is_needed and time.monotonic() - actor.leaving_since > _DRAIN_SECONDS):
                del self._actors[key], self._hosts.guests[key]
        for runtime, options in missing:
            own = WorkerKey(name=f"ray-{next(self._numbers)}", secret=new_secret(), coordinator=self._hosts.public)
            self._failures.pop(runtime, None)
            self._secrets.add([own.secret])
            self._actors[key := public_of(own.secret)] = _Actor(runtime, options, own)
            self._hosts.guests[key] = own.name
        if before != set(self._actors):
            self._order()

    def waiting_for(self, runtime: str) -> str:
        if failure := self._failures.get(ALL) or self._failures.get(runtime):
            raise FleetError(failure)
        return f"{runtime}: waiting for Ray to place a worker; `ray status` shows what it lacks"

    async def close(self) -> None:
        driver = self._driver
        self._driving.cancel()
        if driver and driver.stdin:
            driver.stdin.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(driver.wait(), _STOP_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                driver.kill()

    async def _drive(self) -> None:
        while True:
            self._driver = driver = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__package__}.ray_driver", self.address, self._hosts.address),
                stdin=asyncio.subprocess.PIPE,  # orders, and its lifeline
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                env={"RAY_USAGE_STATS_ENABLED": "0", **os.environ},
            )
            assert driver.stdout
            self._failures.clear()
            self._order()
            status = await exit_of(driver, Output(driver.stdout, self._hear))
            self._driver = None
            self._log(f"its driver {describe_exit(status)}")
            await asyncio.sleep(_RESTART_SECONDS)

    def _order(self) -> None:
        if self._driver and self._driver.stdin:
            actors = {a.key.name: [a.runtime, a.options, a.key.model_dump_json()] for a in self._actors.values()}
            self._driver.stdin.write(json.dumps(actors).encode() + b"\n")

    def _hear(self, line: str) -> None:
        if line.startswith(FAILURE):
            runtime, _, line = line.removeprefix(FAILURE).partition(" ")
            self._failures[runtime] = self._secrets.mask(line)
        self._log(line)


def _options(own: WorkerSettings) -> dict[str, Any]:
    memory = round(own.memory_gb * 2**30) or None
    return {"num_cpus": own.cpus, "num_gpus": own.gpus, "memory": memory, "resources": own.resources}

"""The coordinator's own CPU for a run of two model calls and a tool, 64 at once on `mock`: beside one local worker"""

import contextlib
import os
from functools import partial

import psutil

from commonadk.conformance.kit.waiting import wait_until
from support.commands import commonadk, fleet_up, started, status_of

from . import crews
from .figures import Row, interleaved
from .processes import Program, scripted

_RUNS = 640
_FLEETS = {"one": (1, 0), "4 replicas": (4, 0), "4 hosts, over TCP with CURVE": (0, 4)}


def measure(folder, _runtimes, rounds):
    with scripted(folder, crews.script()) as variables, contextlib.ExitStack() as stack:
        works = [_fleet(stack, folder / str(n), variables, *size) for n, size in enumerate(_FLEETS.values())]
        one, *others = interleaved(rounds, *works)
    for name, taken in zip([*_FLEETS][1:], others, strict=True):
        yield Row(name, "ms", taken, one)


def _fleet(stack, folder, variables, replicas, hosts):
    root = crews.write_adder(folder, "mock", workers={"mock": {"replicas": replicas}})
    up = fleet_up(root, "--listen", "tcp://127.0.0.1:0", env=os.environ | variables)
    coordinator = stack.enter_context(up)["coordinator"]
    commonadk("keys", "add", root, "host", "--out", key := folder / "host.key")
    for _ in range(hosts):
        flags = "--connect", coordinator["listen"], "--runtime", "mock", "--key", key
        host = stack.enter_context(started("worker", *flags))
        stack.callback(host.wait)
        stack.callback(host.terminate)
    wait_until(lambda: [each["state"] for each in status_of(root)["workers"]] == ["ready"] * (replicas + hosts))
    client = stack.enter_context(Program("fleet", root, variables=variables))
    return partial(_each, client, psutil.Process(coordinator["pid"]))


def _each(client, coordinator):
    before = sum(coordinator.cpu_times()[:2])
    client.ask(prompt=crews.PROMPT, expect=crews.ANSWER, count=_RUNS, at_once=64)
    return (sum(coordinator.cpu_times()[:2]) - before) / _RUNS * 1e3

"""`commonadk up`, `status`, `logs` and `down`."""

import asyncio
import json
import signal
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..errors import FleetError, require_extra
from ..fleet.client import Fleet
from ..fleet.launcher import Launch, stop_fleet
from ..fleet.log import follow
from ..fleet.state import State
from ..network.addresses import join_address, resolved, split_address
from ..project.location import find_root
from . import FAILED
from .output import err, out, table


def up(options: Namespace) -> int:
    return asyncio.run(_up(find_root(options.dir), options))


async def _up(root: Path, options: Namespace) -> int:
    state = State(root)
    script = options.scripted and str(Path(options.scripted).expanduser().absolute())
    log_start = state.log.stat().st_size if state.log.exists() else 0
    defaults = {"target": options.target, "scripted": script, "pins": options.pin, "locked": options.locked}
    if options.ray:
        require_extra("ray", "--ray", "ray")
    defaults |= {"listen": options.listen and join_address(*split_address(options.listen)), "ray": options.ray}
    launch = Launch(root, "shared", defaults)
    try:
        if await launch.address() is None:
            await _join(root, defaults)
            return 0
        await _prepare(root)
        if options.detach:
            launch.detach()
            return 0
        return await _watch(launch, state.log, log_start)
    finally:
        await launch.stop()


async def _prepare(root: Path) -> None:
    async with Fleet(root) as fleet:
        await fleet._prepare()
        out(_describe(await fleet.status()))


async def _join(root: Path, defaults: dict[str, Any]) -> None:
    coordinator = (await _status(root))["coordinator"] or {}
    if (listen := defaults["listen"]) and (bound := coordinator.get("listen")):
        host, port = split_address(resolved(listen))
        defaults = defaults | {"listen": join_address(host, port or split_address(bound)[1])}
    for name, wanted in defaults.items():
        if wanted and wanted != coordinator.get(name):
            flag = {"pins": f"--pin {' --pin '.join(defaults['pins'])}", "locked": "--locked"}.get(name)
            raise FleetError(
                f"the fleet is already up, without {flag or f'--{name} {wanted}'}; `commonadk down` ends it"
            )
    err("commonadk: the fleet is already up")
    await _prepare(root)


async def _watch(launch: Launch, log: Path, start: int) -> int:
    err("commonadk: the fleet is up; Ctrl-C stops it")
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, launch.process.terminate)
    printing = asyncio.create_task(_print_log(log, start))
    while launch.process.poll() is None:
        await asyncio.sleep(0.1)
    printing.cancel()
    if launch.process.returncode:
        raise FleetError(f"the coordinator died with status {launch.process.returncode}")
    return 0


def status(options: Namespace) -> int:
    current = asyncio.run(_status(find_root(options.dir)))
    out(json.dumps(current) if options.json else _describe(current))
    return 0 if current["coordinator"] else FAILED


async def _status(root: Path) -> dict[str, Any]:
    if not State(root).running():
        return {"coordinator": None, "workers": [], "hosts": []}
    async with Fleet(root) as fleet:
        return await fleet.status()


def _describe(current: dict[str, Any]) -> str:
    if not (coordinator := current["coordinator"]):
        return "No fleet is up."
    rows = [["RUNTIME", "VERSION", "PID", "STATE", *["HOST"] * bool(coordinator["listen"]), "AGENTS"]]
    for worker in current["workers"]:
        cells = [str(worker[name] or "-") for name in ("runtime", "sdk_version", "pid", "state")]
        rows.append([*cells, *[worker["host"] or "(here)"] * bool(coordinator["listen"]), ", ".join(worker["agents"])])
    scripted = f", playing {coordinator['scripted']}" if coordinator["scripted"] else ""
    queued = f", {coordinator['queued']} of them queued" if coordinator["queued"] else ""
    listening = f", listening on {coordinator['listen']}" if coordinator["listen"] else ""
    heading = f"Coordinator: pid {coordinator['pid']}, {coordinator['runs']} running{queued}{listening}{scripted}"
    hosts = [[host["name"], host["machine"], host["address"], ", ".join(host["runtimes"])] for host in current["hosts"]]
    joined = f"\n\n{table([['HOST', 'MACHINE', 'ADDRESS', 'RUNTIMES'], *hosts])}" if hosts else ""
    problems = "".join(f"\n{w['host']}: {w['problem']}" for w in current["workers"] if w["host"] and w["problem"])
    return f"{heading}\n{table(rows)}{joined}{problems}"


def logs(options: Namespace) -> int:
    log = State(find_root(options.dir)).log
    if options.follow:
        asyncio.run(_print_log(log, 0))
    elif log.exists():
        sys.stdout.buffer.write(log.read_bytes())
    else:
        err("commonadk: this project has no log yet")
    return 0


async def _print_log(log: Path, start: int) -> None:
    async for data in follow(log, start):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def down(options: Namespace) -> int:
    out("The fleet is down." if asyncio.run(stop_fleet(find_root(options.dir))) else "No fleet is up.")
    return 0

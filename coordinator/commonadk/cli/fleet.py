"""`commonadk up`, `status`, `logs` and `down`."""

import asyncio
import contextlib
import json
import signal
import sys
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Option

from commonadk.client.connection import Connection
from commonadk.client.fleet import Fleet, script_address
from commonadk.client.launcher import Launcher, stop_fleet
from commonadk.errors import FleetError, require_extra
from commonadk.network.addresses import join_address, resolved, split_address
from commonadk.pool.log import FOLLOW_SECONDS, follow
from commonadk.project.location import find_root
from commonadk.project.state_folder import StateFolder
from commonadk.terminal import print_notice
from commonadk_protocol import codec
from commonadk_protocol.replies import FleetStatus

from . import FAILED
from .options import (
    Folder,
    Json,
    Locked,
    Pins,
    Scripted,
    Target,
)
from .output import err, out, table

HandOver = Annotated[
    float,
    Option(
        "--drain",
        metavar="SECONDS",
        min=0,
        help="With a shared journal: how long detached and served runs have to end, or to pass to other coordinators.",
    ),
]


def up(
    folder: Folder,
    detach: Annotated[bool, Option("-d", "--detach", help="Return once all workers are ready.")] = False,
    listen: Annotated[
        str | None,
        Option("--listen", metavar="ADDRESS", help="Let machines with a key join, as on tcp://0.0.0.0:7700."),
    ] = None,
    ray: Annotated[
        str | None, Option("--ray", metavar="ADDRESS", help="Have this Ray cluster place every worker.")
    ] = None,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    scripted: Scripted = None,
    drain: HandOver = 25,
) -> int:
    """Start the fleet, so that runs begin at once.

    It builds what is missing, starts every worker, and shows the log until Ctrl-C.
    A second `up` only catches up with edits.

    Examples:
      commonadk up common -d
      commonadk up common --listen tcp://0.0.0.0:7700
    """
    root = find_root(folder)
    if ray:
        require_extra("ray", "--ray", "ray")
    defaults = {"target": target, "scripted": script_address(scripted), "pins": pins or [], "locked": locked}
    return asyncio.run(
        _up(root, defaults | {"listen": listen and join_address(*split_address(listen)), "ray": ray}, detach, drain)
    )


async def _up(root: Path, defaults: dict[str, Any], detach: bool, drain: float) -> int:
    state = StateFolder(root)
    log_start = state.log.stat().st_size if state.log.exists() else 0
    launch = Launcher(root, "shared", defaults)
    try:
        if await launch.address() is None:
            await _join(root, defaults)
            return 0
        await _prepare(root)
        if detach:
            launch.detach()
            return 0
        return await _watch(root, launch, log_start, drain)
    finally:
        await launch.stop()


async def _prepare(root: Path) -> None:
    async with Fleet(root) as fleet:
        await fleet.prepare()
        out(_describe(await fleet.status()))


async def _join(root: Path, defaults: dict[str, Any]) -> None:
    coordinator: Mapping[str, Any] = current["coordinator"] if (current := await status_of(root)) else {}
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


async def _watch(root: Path, launch: Launcher, log_start: int, drain: float) -> int:
    print_notice("the fleet is up; Ctrl-C stops it")
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, (stopping := asyncio.Event()).set)
    printing = asyncio.create_task(_print_log(StateFolder(root).log, log_start, sys.stdout))
    while launch.process.poll() is None:
        if stopping.is_set():
            stopping.clear()
            await _drain(root, drain)
            launch.process.terminate()
        await asyncio.sleep(0.1)
    printing.cancel()
    if launch.process.returncode:
        raise FleetError(f"the coordinator died with status {launch.process.returncode}")
    return 0


def status(folder: Folder, as_json: Json = False) -> int:
    """Show the coordinator and its workers. It exits 1 if no fleet is up.

    Examples:
      commonadk status common
    """
    if current := asyncio.run(status_of(find_root(folder))):
        out(json.dumps(current) if as_json else _describe(current))
        return 0
    out(json.dumps({"coordinator": None, "workers": [], "hosts": []}) if as_json else "No fleet is up.")
    return FAILED


async def status_of(root: Path) -> FleetStatus | None:
    if not StateFolder(root).running():
        return None
    async with Fleet(root) as fleet:
        return await fleet.status()


def _describe(current: FleetStatus) -> str:
    coordinator = current["coordinator"]
    rows = [["RUNTIME", "VERSION", "PID", "STATE", *["HOST"] * bool(coordinator["listen"]), "AGENTS"]]
    for worker in current["workers"]:
        cells = [worker["runtime"], worker["sdk_version"] or "-", str(worker["pid"] or "-"), worker["state"]]
        rows.append([*cells, *[worker["host"] or "(here)"] * bool(coordinator["listen"]), ", ".join(worker["agents"])])
    scripted = f", playing {coordinator['scripted']}" if coordinator["scripted"] else ""
    queued = f", {coordinator['queued']} of them queued" if coordinator["queued"] else ""
    listening = f", listening on {coordinator['listen']}" if coordinator["listen"] else ""
    heading = f"Coordinator: pid {coordinator['pid']}, {coordinator['runs']} running{queued}{listening}{scripted}"
    hosts = [[host["name"], host["machine"], host["address"], ", ".join(host["runtimes"])] for host in current["hosts"]]
    joined = f"\n\n{table([['HOST', 'MACHINE', 'ADDRESS', 'RUNTIMES'], *hosts])}" if hosts else ""
    problems = "".join(f"\n{w['host']}: {w['problem']}" for w in current["workers"] if w["host"] and w["problem"])
    if coordinator["journal"]:
        heading += f"\nJournal: {coordinator['journal']}" + ", which does not answer" * (
            not coordinator["journal_is_reachable"]
        )
    return f"{heading}\n{table(rows)}{joined}{problems}"


def logs(
    folder: Folder, keep_going: Annotated[bool, Option("-f", "--follow", help="Keep printing what is added.")] = False
) -> None:
    """Show the fleet's log, with all that tools print.

    Examples:
      commonadk logs common -f
    """
    log = StateFolder(find_root(folder)).log
    if keep_going:
        asyncio.run(_print_log(log, 0, sys.stdout))
    elif log.exists():
        sys.stdout.buffer.write(log.read_bytes())
    else:
        err("commonadk: this project has no log yet")


async def with_log(root: Path, to: TextIO, work: Awaitable[None]) -> None:
    """Print what is added to the fleet's log meanwhile."""
    log = StateFolder(root).log
    printing = asyncio.create_task(_print_log(log, log.stat().st_size if log.exists() else 0, to))
    try:
        await work
    finally:
        await asyncio.sleep(2 * FOLLOW_SECONDS)
        printing.cancel()


async def _print_log(log: Path, start: int, to: TextIO) -> None:
    async for data in follow(log, start):
        to.buffer.write(data)
        to.buffer.flush()


async def _drain(root: Path, seconds: float) -> None:
    if (record := StateFolder(root).running()) and record.journal and record.protocol == codec.VERSION:
        with contextlib.suppress(FleetError, TimeoutError):  # it is stopped all the same
            connection = Connection(record.address, print_notice)
            try:
                await asyncio.wait_for(connection.call("drain", seconds=seconds), seconds + 1)
            finally:
                await connection.close()


def down(folder: Folder, drain: HandOver = 25) -> None:
    """Stop the fleet. Its runs are kept, and can be resumed.

    Examples:
      commonadk down common
    """
    asyncio.run(_drain(root := find_root(folder), drain))
    out("The fleet is down." if asyncio.run(stop_fleet(root)) else "No fleet is up.")

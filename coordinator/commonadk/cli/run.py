"""`commonadk run`."""

import asyncio
import json
import sys
from argparse import Namespace
from typing import Any

from ..errors import CommonADKError, InvalidRequest
from ..fleet.client import print_notice
from ..fleet.launcher import Launch
from ..fleet.state import State
from ..project.location import find_root
from ..runs.result import RunResult
from .follow import fleet_of, follow, report
from .output import out


def run(options: Namespace) -> int:
    prompt = sys.stdin.read() if options.prompt == "-" else options.prompt
    chosen = {name: getattr(options, name) for name in ("agent", "model", "session", "timeout")}
    if not options.detach:
        return follow(options, lambda fleet, deltas: fleet._start(prompt, deltas=deltas, **chosen))
    if options.stream or options.trace:
        raise InvalidRequest("--detach leaves nothing to stream or trace; `commonadk runs resume` takes those flags")
    with report(options):
        run_id = asyncio.run(_detach(options, prompt, chosen))
        out(json.dumps(RunResult(run_id=run_id, status="running").to_dict()) if options.json else run_id)
    return 0


async def _detach(options: Namespace, prompt: str, chosen: dict[str, Any]) -> str:
    root = find_root(options.dir)
    launch = None if State(root).running() else Launch(root, "shared")
    try:
        is_new = launch and await launch.address()
        async with fleet_of(options) as fleet:
            try:
                return await fleet.start(prompt, **chosen)
            except CommonADKError:
                is_new = is_new and (await fleet.status())["coordinator"]["runs"]  # another command may have joined
                raise
            finally:
                if launch and is_new:
                    launch.detach()
                    print_notice("started a fleet, which stays up until `commonadk down`")
    finally:
        if launch:
            await launch.stop()

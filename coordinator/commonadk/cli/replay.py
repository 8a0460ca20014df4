"""`commonadk replay`."""

import asyncio
import json
from typing import Annotated

from typer import Argument, Option

from commonadk.project.files.report import shown
from commonadk.recordings.file import write_recording
from commonadk.recordings.replay import Replay, replays

from . import FAILED
from .options import Folder, Json, Locked, Pins, Target
from .output import err, out


def replay(
    folder: Folder,
    files: Annotated[list[str], Argument(metavar="FILE...", help="Recordings, or folders of them.")],
    update: Annotated[bool, Option("--update", help="Accept the differences, and write them into the files.")] = False,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    as_json: Json = False,
) -> int:
    """Run the real SDKs on recordings, and show what has changed.

    It needs no provider and no key, and runs no tool. It exits 1 if a model is sent something else, other tools are
    called, or the answer is another.

    Examples:
      commonadk replay common recordings
      commonadk replay common recordings/refund.yaml --pin openai-agents==0.27.0
      commonadk replay common recordings --update
    """

    def settle(found: Replay) -> bool:
        """Show one, and return whether it counts as passed."""
        if not as_json:
            out(str(found))
        if update and found.obstacle and not found.is_same:
            fix = "if that is right, run the prompt again and export that"
            err(f"commonadk: {shown(found.path)} was not updated, as {found.obstacle}; {fix}")
        elif update and found.differences:
            write_recording(found.new, found.path)
            err(f"commonadk: updated {shown(found.path)}")
        return found.is_same or (update and not found.obstacle)

    async def each() -> list[tuple[bool, dict[str, object]]]:
        return [(settle(found), found.to_dict()) async for found in replays(folder, files, target, pins or (), locked)]

    results = asyncio.run(each())
    if as_json:
        out(json.dumps([described for _, described in results]))
    return 0 if all(has_passed for has_passed, _ in results) else FAILED

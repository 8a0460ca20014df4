"""`commonadk run`."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from commonadk.client.fleet import Fleet
from commonadk.client.launcher import Launcher
from commonadk.client.options import PromptOptions, attachments
from commonadk.engine.state.result import RunResult
from commonadk.errors import CommonADKError, InvalidRequest
from commonadk.project.location import find_root
from commonadk.project.state_folder import StateFolder
from commonadk.terminal import print_notice

from .follow import Follower
from .options import (
    Agent,
    Attach,
    Display,
    Folder,
    Json,
    Locked,
    Model,
    Pins,
    Prompt,
    Quiet,
    Save,
    Scripted,
    Session,
    Stream,
    Target,
    Timeout,
    TraceFile,
    User,
    Values,
    fleet_of,
    pairs_of,
    text_of,
)
from .output import out


def run(
    folder: Folder,
    prompt: Prompt,
    agent: Agent = None,
    session: Session = None,
    timeout: Timeout = None,
    user: User = None,
    context: Values = None,
    attach: Attach = None,
    detach: Annotated[
        bool,
        Option(
            "-d", "--detach", help="Print the run's id, and leave the run to the fleet, which is started if none is up."
        ),
    ] = False,
    model: Model = None,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    scripted: Scripted = None,
    as_json: Json = False,
    quiet: Quiet = False,
    stream: Stream = False,
    trace: TraceFile = None,
    save: Save = None,
) -> int:
    """Run the crew on a prompt, and print its answer.

    It uses the project's running fleet, or starts the workers that this run can reach.

    Examples:
      commonadk run common "Where is order A124?"
      commonadk run common "And A125?" --session customer-7 --json
      commonadk run common "Settle this." --user dana --context region=north --attach claim.pdf
      commonadk run common "Hello" --target strands --scripted script.yaml
    """
    prompt, fleet = text_of(prompt), fleet_of(folder, target, pins, locked, scripted)
    follower = Follower(folder, fleet, Display(as_json, quiet, stream, trace, save))
    options = PromptOptions(agent=agent, model=model, session=session, timeout=timeout, user=user)
    with follower.reporting():
        options |= {"context": pairs_of("--context", context), "attach": attachments(attach or ())}
    if not detach:
        return follower.follow(partial(fleet.open_run, prompt, **options))
    if stream or trace or save:
        cause = "--detach leaves nothing to stream, trace or save"
        raise InvalidRequest(f"{cause}; `commonadk runs resume` and `runs show` take those flags")
    with follower.reporting():
        start = partial(fleet.start, prompt, **options)
        run_id = asyncio.run(_detach(find_root(folder), fleet, start))
    out(json.dumps(RunResult(run_id=run_id, status="running").to_dict()) if as_json else run_id)
    return 0


async def _detach(root: Path, fleet: Fleet, start: Callable[[], Awaitable[str]]) -> str:
    launcher = None if StateFolder(root).running() else Launcher(root, "shared")
    try:
        stays_up = bool(launcher and await launcher.address())
        async with fleet:
            try:
                return await start()
            except CommonADKError:
                stays_up = stays_up and (await fleet.status())["coordinator"]["runs"] > 0  # another command has joined
                raise
            finally:
                if launcher and stays_up:
                    launcher.detach()
                    print_notice("started a fleet, which stays up until `commonadk down`")
    finally:
        if launcher:
            await launcher.stop()

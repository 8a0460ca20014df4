"""Takes a run to its end with stand-ins, and with decisions that were made beforehand."""

import contextlib
from collections.abc import Callable
from typing import Any

from commonadk.client.fleet import Fleet
from commonadk.client.handle import RunHandle
from commonadk.client.options import RunOptions
from commonadk.client.runs import chosen, decision
from commonadk.client.stand_ins import StandIns
from commonadk.engine.state.result import RunResult
from commonadk.errors import FleetError, InvalidRequest
from commonadk_protocol.events import RunError

from .recording import Decision

Decide = Callable[[list[dict[str, Any]]], tuple[dict[str, Any], Decision] | None]
"""Takes the calls that wait, as `runs show` has them, and gives one with its decision."""


async def drive(
    fleet: Fleet,
    prompt: str,
    options: RunOptions,
    stand_ins: StandIns,
    decide: Decide,
    *,
    output_schema: Any = None,
    resumes: int = 0,
) -> RunResult:
    """Raises if the run cannot start, or if a decision does not fit. A failed run is resumed `resumes` times."""
    result = await _follow(
        fleet.open_run(prompt, output_schema=output_schema, stand_ins=stand_ins, **options), stand_ins
    )
    run_id = result.run_id or ""
    try:
        while True:
            if result.status == "waiting" and (decided := await _decided(fleet, result, decide)):
                result = await _follow(fleet.reopen_run(run_id, decided, stand_ins=stand_ins), stand_ins)
            elif result.status == "failed" and (resumes := resumes - 1) >= 0:
                result = await _follow(fleet.reopen_run(run_id, retry=True, stand_ins=stand_ins), stand_ins)
            else:
                return result
    except InvalidRequest:
        with contextlib.suppress(InvalidRequest):  # it has ended
            await fleet.runs.cancel(run_id)
        raise


async def _follow(handle: RunHandle, stand_ins: StandIns) -> RunResult:
    async for event in handle.events():
        stand_ins.saw(event)
    if isinstance(end := handle.outcome.trace.final_event(), RunError) and end.error_type == "Interrupted":
        raise FleetError(end.message.partition("\nThe run is kept")[0])
    return handle.outcome


async def _decided(fleet: Fleet, result: RunResult, decide: Decide) -> dict[str, Any] | None:
    run = await fleet.runs.show(result.run_id or "")
    if not (found := decide([call for call in run["calls"] if call["state"] == "waiting"])):
        return None
    call, given = found
    request = chosen(given.verb, run, call["request"])
    removed = [] if given.arguments is None else [name for name in call["arguments"] if name not in given.arguments]
    return decision(given.verb, request, given.text, given.arguments) | {"removed": removed}

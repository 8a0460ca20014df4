"""Runs a function apart from any SDK, with its `Context`. A worker does that, and so does a caller that has tools."""

import time
from collections.abc import Iterable
from typing import Any

from commonadk_protocol.context import Context, as_json, current_context
from commonadk_protocol.conversation import RAN_BUT
from commonadk_protocol.events import ms_since
from commonadk_protocol.files import File, made_files
from commonadk_protocol.messages import CallContext

from .execution import Executor, Outcome
from .functions import Check, Runnable


async def run_with_context(
    executor: Executor,
    function: Runnable,
    arguments: str,
    timeout: float,
    given: CallContext | None,
    files: Iterable[File],
    only_check: bool,
) -> dict[str, Any]:
    """Returns the fields of the message that reports the call. It needs a task of its own."""
    started, state, ran_but = time.perf_counter(), None, RAN_BUT.format(function.name)
    current_context.set(context := given.opened(files) if given else None)
    made_files.set({})
    outcome = await executor.run(Check(function) if only_check else function, arguments, timeout)
    if given and context and not only_check and (not outcome.failed or outcome.text.startswith(ran_but)):
        try:
            state = changed_state(given, context)
        except ValueError as error:
            outcome = Outcome(f"{ran_but} its changes are not kept: {error}", failed=True)
    return {**outcome.fields, "state": state, "duration_ms": ms_since(started)}


def changed_state(given: CallContext, context: Context) -> str | None:
    """The state as JSON, if the user's code has changed it. Raises ValueError."""
    now = as_json("the state", context.state) if hasattr(context, "state") else None
    return None if now == given.state else now

"""Reaches remote agents. The A2A SDK is imported only when a run first needs it."""

import asyncio
import contextlib
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from ..runs.crew import Remote
from ..runs.workers import RemoteFailed, RemoteReply

if TYPE_CHECKING:
    from .a2a_client import Exchange

_CANCEL_SECONDS = 3


class A2ARemotes:
    async def exchange(
        self,
        remote: Remote,
        text: str | None,
        answers: str,
        task: str | None,
        on_task: Callable[[str], None],
        trace: str | None,
    ) -> RemoteReply:
        exchange = await _open(remote, task, on_task, trace)
        try:
            async with asyncio.timeout(remote.timeout):
                return await exchange.follow(text, answers)
        except TimeoutError:
            cause = f"{remote.url} gave no answer within {remote.timeout:g} s, which its `timeout:` sets"
            failure = RemoteFailed(cause + (f"; at last, {exchange.fault}" if exchange.fault else ""), "Timeout")
        except RemoteFailed as error:
            failure = error
        raise failure.with_unknown_outcome() if exchange.may_have_acted and not failure.is_over else failure

    async def cancel(self, remote: Remote, task: str) -> None:
        exchange = await _open(remote, task, lambda task: None, None)
        with contextlib.suppress(RemoteFailed, TimeoutError):
            await asyncio.wait_for(exchange.cancel(), _CANCEL_SECONDS)


async def _open(remote: Remote, task: str | None, on_task: Callable[[str], None], trace: str | None) -> "Exchange":
    await asyncio.to_thread(import_module, ".a2a_client", __package__)  # other runs go on meanwhile
    from .a2a_client import Exchange

    return Exchange(remote, task, on_task, trace)

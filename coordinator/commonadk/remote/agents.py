"""Reaches remote agents. The A2A SDK is imported only when a run first needs it."""

import asyncio
import contextlib
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from commonadk.engine.crew.crew import Remote
from commonadk.engine.services import RemoteFailed, RemoteReply
from commonadk.errors import InvalidRequest
from commonadk_protocol.files import File

_CANCEL_SECONDS = 3

if TYPE_CHECKING:
    from .exchange import RemoteExchange


class A2ARemotes:
    async def exchange(
        self,
        remote: Remote,
        text: str | None,
        files: list[File],
        answers: str,
        task: str | None,
        on_task: Callable[[str], None],
        trace: str | None,
    ) -> RemoteReply:
        exchange = await _open(remote, task, on_task, trace)
        try:
            async with asyncio.timeout(remote.timeout):
                return await exchange.follow(text, files, answers)
        except TimeoutError:
            cause = f"{remote.url} gave no answer within {remote.timeout:g} s, which its `timeout:` sets"
            failure = RemoteFailed(cause + (f"; at last, {exchange.fault}" if exchange.fault else ""), "Timeout")
        except RemoteFailed as error:
            failure = error
        except InvalidRequest as error:
            failure = RemoteFailed(f"its answer has a file that cannot be kept: {error}")
        raise failure.with_unknown_outcome() if exchange.may_have_acted and not failure.is_over else failure

    async def cancel(self, remote: Remote, task: str) -> None:
        exchange = await _open(remote, task, lambda task: None, None)
        with contextlib.suppress(RemoteFailed, TimeoutError):
            await asyncio.wait_for(exchange.cancel(), _CANCEL_SECONDS)


async def _open(
    remote: Remote, task: str | None, on_task: Callable[[str], None], trace: str | None
) -> "RemoteExchange":
    await asyncio.to_thread(import_module, ".exchange", __package__)  # a slow import must not block other runs
    from .exchange import RemoteExchange

    return RemoteExchange(remote, task, on_task, trace)

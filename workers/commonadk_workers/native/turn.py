"""One turn of a whole island: builds it, has the SDK's own runner run it, and reports."""

import asyncio
import importlib
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from commonadk_protocol import messages as m

from ..scope import Scope
from ..tools.execution import Executor
from ..tools.functions import Function
from .graph import assemble


class IslandTurn(Scope):
    """The graph's Host. `tell` and `warn` may be called from any thread."""

    def __init__(
        self,
        start: m.StartIsland,
        functions: Mapping[str, Mapping[str, Function]],
        executor: Executor,
        send: Callable[[BaseModel], None],
    ) -> None:
        super().__init__(start.turn, send)
        self.agent = start.agent
        self.executor = executor
        self._start = start
        self._functions = functions
        self._requests = itertools.count()

    async def run(self) -> None:
        # In threads, since importing a provider and making its clients can take seconds.
        builder = await asyncio.to_thread(importlib.import_module, self._start.builder)
        native = await asyncio.to_thread(builder.build, assemble(self._start.island, self._functions, self))
        self.tell(m.Answered, text=await builder.run(native, self._start.prompt))

    async def ask(self, agent: str, tool: str | None, arguments: str) -> str | None:
        """From any loop."""

        async def ask() -> str | None:
            call = next(self._requests)
            question = m.Ask(turn=self._number, call=call, agent=agent, tool=tool, arguments=arguments)
            return await self._await_answer(call, question)

        return await asyncio.wrap_future(self.submit(ask()))

    def tell(self, message: Callable[..., m.TurnMessage], **fields: Any) -> None:
        self._loop.call_soon_threadsafe(self._report, message(turn=self._number, **fields))

    def warn(self, text: str) -> None:
        self.tell(m.Warned, text=text)

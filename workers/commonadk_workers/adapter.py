"""Loads a runtime's adapter and keeps its model clients.

An adapter is a module of `runtimes/` with two functions:

    def connect(model: Model) -> Client                  # may block and import; the result is reused
    async def run(turn: Turn, client: Client) -> object  # drives the SDK's agent loop, and returns its answer

`IMPORTED_LATE` may list modules that its SDK imports only during a first turn, which every fork would do again.
"""

import asyncio
import contextlib
import importlib
import os
from collections import OrderedDict
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic_core import to_json

from commonadk_protocol.messages import Assign

from .boot import load_by_path
from .turn import Turn, current_turn

_MAX_CLIENTS = 256
_IMPORTED_LATE = ("anyio._backends._asyncio",)


def import_sdk(module: str, plugin: str | None = None) -> ModuleType:
    """Some SDKs load whichever .env they find on import, which would undo the withholding of variables."""
    os.environ["PYTHON_DOTENV_DISABLED"] = "1"
    try:
        if plugin:
            load_by_path(Path(plugin))
        return importlib.import_module(module)
    finally:
        os.environ.pop("PYTHON_DOTENV_DISABLED", None)


class Adapter:
    _loaded: "Adapter | None" = None  # a worker may inherit it from its parent

    def __init__(self, assignment: Assign) -> None:
        self._module = import_sdk(assignment.adapter, assignment.plugin)
        for late in *_IMPORTED_LATE, *getattr(self._module, "IMPORTED_LATE", ()):
            with contextlib.suppress(ImportError):  # another version may lack it
                import_sdk(late)
        self.sdk_version = assignment.distribution and version(assignment.distribution)
        self._clients: OrderedDict[str, Any] = OrderedDict()
        self._connecting = asyncio.Lock()

    @classmethod
    def of(cls, assignment: Assign) -> "Adapter":
        adapter = cls._loaded = cls._loaded or cls(assignment)
        for model in assignment.models[:_MAX_CLIENTS]:
            if (key := model.model_dump_json()) not in adapter._clients:
                with contextlib.suppress(Exception):  # the first turn that needs it will report it
                    adapter._clients[key] = adapter._module.connect(model)
        return adapter

    async def run(self, turn: Turn) -> None:
        current_turn.set(turn)
        key = turn.model.model_dump_json()
        if key not in self._clients:
            async with self._connecting:
                if key not in self._clients:
                    self._clients[key] = await asyncio.to_thread(self._module.connect, turn.model)
                if len(self._clients) > _MAX_CLIENTS:
                    self._clients.popitem(last=False)
        self._clients.move_to_end(key)
        answer = await self._module.run(turn, self._clients[key])
        turn.conclude(answer if isinstance(answer, str | None) else to_json(answer, fallback=str).decode())

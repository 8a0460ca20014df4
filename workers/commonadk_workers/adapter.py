"""Loads a runtime's adapter, and keeps what it has made. `sdks/__init__.py` says what an adapter is."""

import asyncio
import contextlib
import importlib
import inspect
import os
import sys
from collections import OrderedDict
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from commonadk_protocol import messages as m

from .agent import Agent, Code, Gatekeeper, GraphTurn, assemble
from .gateway import intercept, routes
from .process.boot import load_by_path
from .tools.functions import Function, Runnable

T = TypeVar("T")

_MAX_KEPT = 256
_IMPORTED_LATE = ("anyio._backends._asyncio",)
_OF_OPENAI = ("openai.resources.chat", "openai.resources.responses")


def import_sdk(module: str, plugin: str | None = None) -> ModuleType:
    """Some SDKs load whichever .env they find on import, which would undo the withholding of variables."""
    intercept.install()
    os.environ["PYTHON_DOTENV_DISABLED"] = "1"
    try:
        if plugin:
            load_by_path(Path(plugin))
        return importlib.import_module(module)
    finally:
        os.environ.pop("PYTHON_DOTENV_DISABLED", None)


class Adapter:
    """An adapter's module, with the model objects and the agents that it has built."""

    _loaded: "Adapter | None" = None  # a worker may inherit it from its fork server

    def __init__(self, module: ModuleType) -> None:
        self.sdk_version: str | None = None
        self.module = module
        self._clients: OrderedDict[str, Any] = OrderedDict()
        self._graphs: OrderedDict[str, tuple[Agent, Any]] = OrderedDict()
        self._connecting = asyncio.Lock()

    @classmethod
    def of(cls, assignment: m.Assign) -> "Adapter":
        if not (adapter := cls._loaded):
            adapter = cls._loaded = cls(import_sdk(assignment.adapter, assignment.plugin))
            adapter.sdk_version = assignment.distribution and version(assignment.distribution)
        for model in map(routes.register, assignment.models[:_MAX_KEPT]):
            if model.route not in adapter._clients:
                with contextlib.suppress(Exception):  # the first turn that needs it will report it
                    adapter._clients[model.route] = adapter.module.connect(model)
        of_openai = _OF_OPENAI if any(model.format.startswith("openai") for model in assignment.models) else ()
        for late in (
            *_IMPORTED_LATE,
            *of_openai * ("openai" in sys.modules),
            *getattr(adapter.module, "IMPORTED_LATE", ()),
        ):
            with contextlib.suppress(ImportError):  # another version may lack it
                import_sdk(late)
        return adapter

    def function(self, name: str, given: Any) -> Runnable:
        """Wrap a function of a tools.py, or an SDK's own tool object. Raises TypeError for anything else."""
        if found := getattr(self.module, "tool_object", lambda _: None)(given):
            found.name = name
            return found  # type: ignore[no-any-return]
        advice = f"if a decorator hides the signature of {name}(), remove it, or have it use functools.wraps"
        if not (inspect.isfunction(inner := inspect.unwrap(given)) or inspect.ismethod(inner)):
            kind = f"{type(given).__name__}, and no function, method or tool of this SDK"
            raise TypeError(f"the tool {name} is of type {kind}; {advice}")
        if not inspect.getdoc(given):
            raise TypeError(f"{name}() needs a docstring, which tells the model what the tool does; {advice}")
        return Function(name, given)

    def build(self, graph: m.Graph, code: Mapping[str, Code], owner: Gatekeeper) -> tuple[Any, list[str]]:
        """The SDK's own object for `project.build()`, and any warnings."""
        agents = assemble(graph, code, owner).reachable()
        for agent in agents:
            agent.client = self.module.connect(agent.model)
        return self.module.build(agents[0]), [warning for agent in agents for warning in agent.warnings]

    async def run(self, turn: GraphTurn, graph: m.Graph, code: Mapping[str, Code]) -> None:
        key = graph.model_dump_json()
        root, native = self._graphs.get(key) or (assemble(graph, code), None)
        turn.begin(root)
        agents = root.reachable()
        if key not in self._graphs:
            for agent in agents:
                agent.client = await self._client(agent.model)
        is_configured = any(agent.is_configured for agent in agents)
        if native is None:
            build = getattr(self.module, "build", lambda agent: agent.client)
            # The user's code may block, and a large graph takes a while.
            native = await asyncio.to_thread(build, root) if is_configured or agents[1:] else build(root)
        is_shared = getattr(self.module, "SHARED", False) and not is_configured
        _keep(self._graphs, key, (root, native if is_shared else None))
        for warning in (warning for agent in agents for warning in agent.warnings):
            turn.tell(m.Warned, text=warning)
        await turn.conclude(self._run_sdk(turn, native))

    async def _run_sdk(self, turn: GraphTurn, native: Any) -> Any:
        try:
            return await self.module.run(turn, native)
        except SystemExit as error:  # CrewAI's way to say that a conversation is too long. It would stop the event loop
            raise RuntimeError(f"the SDK exited: {error}") from error

    async def _client(self, model: m.Model) -> Any:
        if model.route not in self._clients:
            async with self._connecting:
                if model.route not in self._clients:
                    return _keep(self._clients, model.route, await asyncio.to_thread(self.module.connect, model))
        return _keep(self._clients, model.route, self._clients[model.route])


def _keep(kept: OrderedDict[str, T], key: str, value: T) -> T:
    kept[key] = value
    kept.move_to_end(key)
    if len(kept) > _MAX_KEPT:
        kept.popitem(last=False)
    return value

"""An existing agent's code: importing it, and getting the object for one turn."""

import asyncio
import contextlib
import inspect
import os
import sys
import threading
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from commonadk_protocol.context import Context
from commonadk_protocol.messages import Entrypoint, Need
from commonadk_workers.failures import BadOptions, Unsupported, brief, last_place, root_cause
from commonadk_workers.tools.imports import ProjectImporter

from .acts import Watch, unwatched

T = TypeVar("T")

_MAX_THREADS = 16_384  # sync code holds a thread while it waits for a delegate

IN_USE = "a delegation has come back to it, and its module's objects are in use; have a function make them"


class App:
    """An existing agent's imported code, with the thread and the event loop that run it."""

    def __init__(self, entry: Entrypoint, sdk: ModuleType, importer: ProjectImporter) -> None:
        self.entry, self.sdk = entry, sdk
        self.paths = [*map(Path, entry.paths)]
        self.no_gate: str | None = None
        """Why the gate cannot see the agent's tool calls, or None if it can."""
        # The agent's code may block its event loop, so it cannot use the worker's. All turns share this loop, as the
        # agent's clients expect.
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
        self._alone = asyncio.Lock()
        self._importer = importer
        self._thread = threading.Thread(target=self._serve, name="existing agent", daemon=True)
        self.watch = Watch(self.paths, getattr(sdk, "HOUSEKEEPING", ()), self._loop)

    def load(self) -> None:
        """Import the agent's code as a script would be run: in the main thread, with no event loop running."""
        try:
            self.sdk.install_gate()
        except (ImportError, AttributeError) as error:
            self.no_gate = f"this version of its SDK is too old for the gate ({brief(error)})"
        os.chdir(self.entry.home)
        self._importer.put_first(self.paths)
        self.watch.begin()
        self._given = self._imported(self.entry.reference)
        self._make_context = self.entry.context and self._imported(self.entry.context)
        if not (self.sdk.accepts(self._given) or callable(self._given)):
            raise self._not_an_agent(self._given)
        self._thread.start()
        if self.entry.named:
            asyncio.run_coroutine_threadsafe(self._check_names(), self._loop).result()
        self.watch.loaded(getattr(self.sdk, "data_folder", lambda: None)())

    @property
    def is_on_its_loop(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def needs(self) -> list[Need]:
        """What an agent that is a plain function takes beside its input."""
        return list(getattr(self.sdk, "needs", lambda _: ())(self._given))

    @property
    def has_factory(self) -> bool:
        return not self.sdk.accepts(self._given)

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the agent's event loop, and await it from the worker's loop."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    @contextlib.asynccontextmanager
    async def agent(self, is_nested: bool = False) -> AsyncIterator[Any]:
        """The agent object for one turn.

        A factory is called for each turn, so its side effects do not count as acts.
        """
        async with contextlib.AsyncExitStack() as stack:
            if self.sdk.accepts(made := self._given):
                if not getattr(self.sdk, "is_shareable", bool)(made):
                    if is_nested:
                        raise Unsupported(IN_USE)
                    await stack.enter_async_context(self._alone)
            else:
                with unwatched():
                    made = await self._built(stack)
            try:
                yield made
            finally:
                with unwatched():
                    await stack.aclose()

    async def context(self, ours: Context) -> Any:
        """The SDK's own context object, if the agent has `context:`."""
        if not (make := self._make_context):
            return None
        with unwatched():
            made = make(ours) if _required(make) else make()
            return await made if inspect.isawaitable(made) else made

    def explain(self, error: BaseException) -> str:
        """Describe an error that was raised while the agent's code was loading."""
        place = last_place(error, self.paths) or self.entry.reference
        error = cause if isinstance(cause := root_cause(error), Unsupported) else error  # a client may have wrapped it
        kind = "" if isinstance(error, BadOptions | Unsupported) else f"{type(error).__name__}: "
        said = f"{place}: {kind}{brief(error)}"
        if not isinstance(error, ModuleNotFoundError):
            return said
        if f"{self.entry.reference.partition(':')[0]}.".startswith(f"{error.name}."):
            return f"{said}; it was looked for in {', '.join(self.entry.paths)}. `requires.project` names its folder"
        fix = "add its package to that project's dependencies, or to `requires.packages` in agent-config.yaml"
        return f"{said} in the environment {sys.prefix}; {fix}"

    def _imported(self, reference: str) -> Any:
        module, _, name = reference.partition(":")
        found = self._importer.load_module(module, Path(self.entry.home))
        if not hasattr(found, name.partition(".")[0]):
            known = [each for each, value in vars(found).items() if self.sdk.accepts(value)]
            raise BadOptions(f"{module} has no `{name}`{_hint(name, known or list(vars(found)))}")
        return reduce(getattr, name.split("."), found)

    async def _built(self, stack: contextlib.AsyncExitStack) -> Any:
        build = getattr(self.sdk, "build", None)
        if not build and (missing := _required(self._given)):
            raise BadOptions(f"{self.entry.reference} needs `{missing[0]}`; name a factory that takes no arguments")
        made = await (asyncio.to_thread(build, self._given) if build else asyncio.to_thread(self._given))
        if inspect.isawaitable(made):
            made = await made
        if not self.sdk.accepts(made) and isinstance(made, contextlib.AbstractAsyncContextManager):
            made = await stack.enter_async_context(made)
        elif not self.sdk.accepts(made) and isinstance(made, contextlib.AbstractContextManager):
            made = stack.enter_context(made)
        if not self.sdk.accepts(made):
            raise self._not_an_agent(made)
        return made

    async def _check_names(self) -> None:
        """Check the tools named under `approval:` and `idempotent:`. A wrong name would let a tool run unapproved."""
        if self.no_gate:
            raise BadOptions(f"`approval:` and `idempotent:` cannot name its tools, as {self.no_gate}")
        async with self.agent() as agent:
            tools = await self.sdk.tools(agent)
        for name in self.entry.named:
            if name not in tools:
                raise BadOptions(
                    f"`{name}` under `approval:` or `idempotent:` is none of its tools{_hint(name, tools)}"
                )
            if not tools[name]:
                raise BadOptions(f"`{name}` does not run in the worker as a function does, so it cannot be held")

    def _not_an_agent(self, found: Any) -> BadOptions:
        kind = f"{type(found).__module__}.{type(found).__qualname__}"
        return BadOptions(f"{self.entry.reference} gives a {kind}, which is no agent of this `runtime:`")

    def _serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # from a task, which fails with it too
                self._loop.run_forever()


def _required(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _hint(name: str, known: Any) -> str:
    if close := get_close_matches(name, list(known), n=1):
        return f"; did you mean `{close[0]}`?"
    public = sorted(each for each in known if not each.startswith("_"))
    return f"; it has {', '.join(public[:20])}" if public else ""

"""Runs, in a client's own process, the tools and output types that exist only there."""

import asyncio
import contextvars
import json
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any

import pydantic

from commonadk.errors import InvalidRequest
from commonadk.project.in_memory import PackedProject, pack
from commonadk.project.project import Project
from commonadk.project.schemas.output_schema import schema_of
from commonadk_protocol import replies
from commonadk_protocol.arguments import any_typed_dict
from commonadk_protocol.files import File
from commonadk_protocol.messages import CallContext
from commonadk_workers.tools.execution import Executor
from commonadk_workers.tools.functions import Function
from commonadk_workers.tools.with_context import run_with_context

_MAX_PROBLEMS = 5

executor = cache(Executor)


def pack_project(project: Project) -> PackedProject:
    try:
        return pack(project, Function)
    except TypeError as error:
        raise InvalidRequest(str(error)) from None


class CallerCode:
    """The tools and output types of one run that exist only in the caller's process.

    Make it where the run is asked for: tools get that place's event loop and context variables. A caller that
    blocks passes `on_this_loop=False`, and its async tools get a loop of their own.
    """

    def __init__(self, packed: PackedProject, output_schema: Any = None, on_this_loop: bool = True) -> None:
        self.fields: dict[str, Any] = {"project": packed.json}
        """To add to the request."""
        self.needs_this_process = bool(packed.functions)
        self._functions = packed.functions
        types = dict(packed.types)
        if output_schema is not None:
            try:
                self.fields["output_schema"] = json.dumps(schema_of(output_schema))
            except ValueError as error:
                raise InvalidRequest(f"output_schema {error}") from None
            types[None] = None if isinstance(output_schema, dict) else output_schema
        with any_typed_dict():
            self._types = {agent: kind and pydantic.TypeAdapter(kind) for agent, kind in types.items()}
        self.fields["types"] = [agent for agent, kind in self._types.items() if kind]
        self._loop = asyncio.get_running_loop() if on_this_loop else None
        self._context = contextvars.copy_context()
        self._running: dict[int, Future[Any]] = {}

    def read(self, agent: str | None, text: str) -> Any:
        """The output of a run that this agent answered."""
        kind = self._types.get(None if None in self._types else agent)
        return kind.validate_json(text) if kind else json.loads(text)

    def receive(self, message: replies.Callback, reply: Callable[..., None]) -> None:
        """Called on the connection's event loop, where `reply` is called too."""
        number, here = message.call, asyncio.get_running_loop()
        if isinstance(message, replies.StopCall):
            if running := self._running.pop(number, None):
                running.cancel()
            return

        def send(done: Future[dict[str, Any]]) -> None:
            if self._running.pop(number, None):
                failed = {"result": "Error: the caller's event loop has stopped", "failed": True, "timed_out": True}
                reply(call=number, **failed if done.cancelled() else done.result())

        work = self._call(message) if isinstance(message, replies.CallTool) else self._check(message)
        started = self._running[number] = self._context.copy().run(
            asyncio.run_coroutine_threadsafe, work, self._loop or here
        )
        started.add_done_callback(lambda done: here.is_closed() or here.call_soon_threadsafe(send, done))

    def stop(self) -> None:
        while self._running:
            self._running.popitem()[1].cancel()

    async def _call(self, message: replies.CallTool) -> dict[str, Any]:
        given = message.context and CallContext(**message.context)
        files = (File.restored(**fields) for fields in message.files)
        call = message.arguments, message.tool_timeout, given or None, files, message.only_check
        function = self._functions[message.agent, message.tool]
        return await run_with_context(executor(own_loop=self._loop is None), function, *call)

    async def _check(self, message: replies.CheckOutput) -> dict[str, Any]:
        try:
            self._types[message.agent].validate_json(message.text)
        except pydantic.ValidationError as invalid:
            problems = (
                f"{'.'.join(['$', *map(str, e['loc'])])}: {e['msg']:.300}" for e in invalid.errors()[:_MAX_PROBLEMS]
            )
            return {"result": "; ".join(problems), "failed": True}
        except Exception as error:  # of a validator, which met a value that its author did not expect
            return {"result": f"{type(error).__name__}: {error!s:.300}", "failed": True}
        return {"result": ""}

"""AG-UI's one route."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import pydantic
from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from commonadk_protocol import events

from ...errors import CommonADKError, InvalidRequest
from ...fleet.client import Fleet, print_notice
from ...fleet.handle import RunHandle
from ...project.placement import Placement
from ...project.project import Project
from ...runs.crew import Crew
from ...runs.progress import Progress
from ...runs.requests import pending
from ..backend import Backend
from .conversation import start_of
from .interrupts import decisions_of, run_of
from .translator import Translator

AG_UI_PATH = "/ag-ui"

Leg = Callable[[Fleet], RunHandle]
"""Starts a run or makes one decision, after which it goes as far as it can."""


class Endpoint:
    def __init__(self, project: Project, backend: Backend) -> None:
        self._agents = Crew(Placement(project), {}).reachable(project.entry, only="handoff")  # who can face a user
        self._backend = backend

    async def respond(self, request: Request) -> Response:
        try:
            given = ui.RunAgentInput.model_validate_json(await request.body())
        except ClientDisconnect:
            return Response(status_code=400)
        except pydantic.ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"])) or "the body"
            return JSONResponse({"error": f"not a RunAgentInput: {where:.200}: {first['msg']:.300}"}, 422)
        return EventSourceResponse(self._encoded(given, request.headers.get("traceparent")), sep="\n")

    async def _encoded(self, given: ui.RunAgentInput, traceparent: str | None) -> AsyncGenerator[bytes]:
        encode = EventEncoder().encode
        async with aclosing(self._events(given, traceparent)) as stream:
            async for event in stream:
                yield encode(event).encode()

    async def _events(self, given: ui.RunAgentInput, traceparent: str | None) -> AsyncGenerator[ui.BaseEvent]:
        yield ui.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id, protocol_version=ui.PROTOCOL_VERSION)
        translator = Translator(given, None)
        try:
            so_far, legs = await self._plan(given, traceparent)
            translator = Translator(given, so_far)
            for leg in legs:
                async with aclosing(self._backend.events(leg(await self._backend.fleet()))) as run:
                    async for last in run:
                        for event in translator.translate(last):
                            yield event
                if not isinstance(last, events.RunWaiting):
                    break
            if isinstance(last, events.RunWaiting):
                ending = translator.pause(last.requests)
            elif isinstance(last, events.RunError):
                ending = translator.fail(last.message, last.error_type)
            else:
                assert isinstance(last, events.RunFinished)
                done = await self._read(last.run_id, given)
                ending = translator.finish(last.final_text or "", done.threads[0].agent, done.is_structured)
        except CommonADKError as error:
            if not isinstance(error, InvalidRequest):
                print_notice(str(error))
            ending = translator.fail(error, type(error).__name__)
        for event in ending:
            yield event

    async def _plan(self, given: ui.RunAgentInput, traceparent: str | None) -> tuple[Progress | None, list[Leg]]:
        def deciding(decided: dict[str, object] | None) -> Leg:
            return lambda fleet: fleet._resume(so_far.run_id, decided, deltas=True)

        if given.resume:
            so_far = await self._read(run_of(given.resume), given)
            return so_far, [*map(deciding, decisions_of(given.resume, so_far))] or [deciding(None)]
        if not given.thread_id.strip():
            raise InvalidRequest("`threadId` is empty")
        if waiting := await asyncio.to_thread(self._backend.archive.waiting_in, given.thread_id):
            requests = pending((await self._read(waiting, given)).uses)
            names = ", ".join(f"{waiting}:{request['id']}" for request in requests)
            raise InvalidRequest(f"this thread waits for a person; `resume` must answer {names}")
        fields = start_of(given, self._agents)
        return None, [lambda fleet: fleet._start(**fields, traceparent=traceparent, deltas=True)]

    async def _read(self, run_id: str, given: ui.RunAgentInput) -> Progress:
        stored = await self._backend.read(run_id)
        if not (stored and stored.progress.start.session == given.thread_id):
            raise InvalidRequest(f"this thread has no run {run_id!r:.100}")
        return stored.progress

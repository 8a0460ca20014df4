"""AG-UI's one route."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import pydantic
from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from commonadk.errors import AlreadyStarted, CommonADKError, InvalidRequest
from commonadk.serve.backend import Backend
from commonadk.serve.users.rates import Rates
from commonadk.terminal import print_notice
from commonadk_protocol import events

from .intent import Intent
from .translator import Translator

AG_UI_PATH = "/ag-ui"
MAX_UNREAD_BYTES = 32 * 2**20


class Endpoint:
    def __init__(self, backend: Backend, rates: Rates) -> None:
        self._backend = backend
        self._rates = rates

    async def respond(self, request: Request) -> Response:
        try:
            given = ui.RunAgentInput.model_validate_json(await request.body())
        except ClientDisconnect:
            return Response(status_code=400)
        except pydantic.ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"])) or "the body"
            return JSONResponse({"error": f"not a RunAgentInput: {where:.200}: {first['msg']:.300}"}, 422)
        return EventSourceResponse(self._encoded(given, Intent(self._backend, self._rates, given, request)), sep="\n")

    async def _encoded(self, given: ui.RunAgentInput, intent: Intent) -> AsyncGenerator[bytes]:
        """Yield the encoded events. The run does not wait for the client, so a client that stalls is cut off."""
        encode, unread, size = EventEncoder().encode, asyncio.Queue[bytes](), 0

        async def fill() -> None:
            nonlocal size
            has_ended = False
            async with aclosing(self._events(given, intent)) as stream:
                async for event in stream:
                    if size > MAX_UNREAD_BYTES and not has_ended:
                        break
                    has_ended |= isinstance(event, ui.CustomEvent)  # files come last, and may be large
                    unread.put_nowait(data := encode(event).encode())
                    size += len(data)
                    await asyncio.sleep(0)
                else:
                    return
            while not unread.empty():
                unread.get_nowait()
            cause = (
                f"{MAX_UNREAD_BYTES >> 20} MiB of events were left unread; send the request again to carry the run on"
            )
            unread.put_nowait(encode(ui.RunErrorEvent(message=cause, code="Interrupted")).encode())

        filling = asyncio.create_task(fill())
        filling.add_done_callback(lambda _: unread.put_nowait(b""))
        try:
            while data := await unread.get():
                size -= len(data)
                yield data
            await filling
        finally:
            filling.cancel()

    async def _events(self, given: ui.RunAgentInput, intent: Intent) -> AsyncGenerator[ui.BaseEvent]:
        yield ui.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id, protocol_version=ui.PROTOCOL_VERSION)
        while True:
            with suppress(AlreadyStarted):  # a concurrent duplicate started the run: plan again
                async with aclosing(self._follow(given, intent)) as stream:
                    async for event in stream:
                        yield event
                return

    async def _follow(self, given: ui.RunAgentInput, intent: Intent) -> AsyncGenerator[ui.BaseEvent]:
        translator = Translator(given, None)
        try:
            legs, so_far, is_repeat = await intent.plan()
            translator = Translator(given, so_far)
            for event in translator.catch_up(so_far, given) if so_far and is_repeat else ():
                yield event
            for leg in legs:
                async with aclosing(self._backend.events(leg(await self._backend.fleet()), is_attended=True)) as run:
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
                _, done = await intent.read(last.run_id)
                files = await asyncio.to_thread(self._backend.archive.artifacts, done)
                ending = translator.finish(last.final_text or "", done.threads[0].agent, done.is_structured, files)
        except AlreadyStarted:
            raise
        except CommonADKError as error:
            if not isinstance(error, InvalidRequest):
                print_notice(str(error))
            ending = translator.fail(error, type(error).__name__)
        for event in ending:
            yield event

"""What the console's forms and links do. Each raises a CommonADKError, or returns what the page is to say."""

import asyncio
import base64
import contextlib
import time
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from commonadk.client.runs import decision
from commonadk.engine.people import requests
from commonadk.errors import AlreadyStarted, InvalidRequest
from commonadk.recordings.export import export
from commonadk.recordings.file import text_of
from commonadk.serve.backend import Backend, key_of, options_of
from commonadk.serve.live import LiveRuns
from commonadk.serve.refusal import Refused
from commonadk.serve.users.rates import Rates
from commonadk.serve.users.user import User
from commonadk_protocol.clients import Decision
from commonadk_protocol.files import File

from . import forms
from .views.runs import own_heading

_GRANTED = {"approval": "Approved.", "review": "Accepted.", "question": "Answered."}
_REFUSED = {"approval": "Denied.", "review": "Sent back.", "question": "Declined."}
_SIGNED = "the console"
_RESUME_SECONDS, _POLL_SECONDS = 10, 0.05

_Id = Annotated[str, Field(max_length=200)]


class _Upload(BaseModel):
    name: str
    type: str = ""
    data: str


class _Message(BaseModel):
    id: Annotated[_Id, Field(min_length=1)]
    """The browser makes it, so that a message that is sent again starts no second run."""
    session: Annotated[str, Field(max_length=1_024)] = ""
    text: str = ""
    files: list[_Upload] = []


class _Verdict(BaseModel):
    request: _Id
    verb: Literal["approve", "deny", "answer"]
    reason: str = ""
    fields: dict[str, list[str]] = {}


class Actions:
    def __init__(self, backend: Backend, live: LiveRuns, rates: Rates) -> None:
        self._backend = backend
        self._archive = backend.archive
        self._live = live
        self._rates = rates

    async def send(self, request: Request) -> Response:
        user, message = request.state.user, _Message.model_validate_json(await request.body())
        given, files = message.session or message.id, await asyncio.to_thread(_files_of, message)
        options = options_of(user, given, request.headers, {"values": self._backend.values})
        key = key_of(session := user.session_for(given), message.id, message.text, files)
        if not await asyncio.to_thread(self._archive.started_with, key):
            if not (message.text.strip() or files):
                raise InvalidRequest("write a message, or attach a file")
            unfinished = await asyncio.to_thread(self._archive.unfinished_in, session)
            if unfinished.keys() - {await asyncio.to_thread(self._archive.started_with, key)}:  # as by a second copy
                raise InvalidRequest("this chat's last message has no answer yet; wait for that, or stop it")
            await self._rates.count_run(user)
            options |= {"message_id": message.id, "key": key, "attach": files}
            with contextlib.suppress(AlreadyStarted):
                await self._live.start((await self._backend.fleet()).open_run(message.text, **options))
        return JSONResponse({"session": given})

    async def decide(self, request: Request) -> Response:
        user, run_id = request.state.user, request.path_params["run_id"]
        verdict = _Verdict.model_validate_json(await request.body())
        asked: dict[str, Any] = {}

        async def decided() -> dict[str, Any]:
            asked.update(await self._open_request(user, run_id, verdict))
            return {**await asyncio.to_thread(_decision, asked, verdict), **user.signature(_SIGNED)}

        await self._live.decide(run_id, decided)
        return JSONResponse({"say": (_REFUSED if verdict.verb == "deny" else _GRANTED)[asked["kind"]]})

    async def cancel(self, request: Request) -> Response:
        await asyncio.to_thread(self._archive.cancel, await self._own(request))
        return JSONResponse({"say": "The run is stopped."})

    async def resume(self, request: Request) -> Response:
        """It answers once the run has moved, or has been refused."""
        before = await asyncio.to_thread(self._archive.progress, run_id := await self._own(request))
        live, deadline = await self._live.resume(run_id, retry=True), time.monotonic() + _RESUME_SECONDS
        while not live.is_over and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            if (await asyncio.to_thread(self._archive.progress, run_id))[1:] != before[1:]:
                break
        if live.problem:
            raise live.problem
        return JSONResponse({"say": "The run goes on."})

    async def recording(self, request: Request) -> Response:
        def written() -> bytes:
            if not all(
                request.state.user.owns(self._archive.heading(each)) for each in self._archive.conversation(run_id)
            ):
                raise Refused(403, "a recording has the earlier runs of its session, and some of those are not yours")
            return text_of(export(self._archive, root, run_id)).encode()

        run_id, root = await self._own(request), (await self._backend.project()).root
        return _download(f"run-{run_id[:12]}.yaml", await asyncio.to_thread(written))

    async def file(self, request: Request) -> Response:
        stored, wanted = await self._backend.read(await self._own(request)), [request.path_params["file_id"]]
        for file in await asyncio.to_thread(self._archive.files, stored.run_state, wanted) if stored else ():
            return _download(file.name, file.data)
        raise Refused(404, "this conversation has no such file")

    async def _own(self, request: Request) -> str:
        await asyncio.to_thread(own_heading, self._archive, request.state.user, run_id := request.path_params["run_id"])
        return str(run_id)

    async def _open_request(self, user: User, run_id: str, verdict: _Verdict) -> dict[str, Any]:
        signed: dict[str, Any] = user.signature(_SIGNED)
        stored = await self._backend.read(run_id)
        known = [use for use in stored.run_state.uses if user.may_decide(stored.heading, use)] if stored else []
        if not (stored and verdict.request in map(requests.request_id, known)):
            raise Refused(404, "there is no such request")
        intended = Decision(request=verdict.request, approved=verdict.verb != "deny", **signed)
        return requests.request_of(requests.subject(stored.run_state, intended))


def _decision(asked: dict[str, Any], verdict: _Verdict) -> dict[str, Any]:
    if verdict.verb != "deny" and (verdict.verb == "answer") != (asked["kind"] == "question"):
        raise InvalidRequest("a question takes an answer, and any other request an approval")
    given = forms.answer_in(asked, verdict.fields) if verdict.verb == "answer" else verdict.reason.strip()
    changes = forms.changes_in(asked, verdict.fields) if verdict.verb == "approve" else None
    return decision(verdict.verb, asked, given, changes)


def _files_of(message: _Message) -> list[File]:
    try:
        return [File(base64.b64decode(each.data, validate=True), each.name, each.type) for each in message.files]
    except ValueError as error:
        raise InvalidRequest(f"a file cannot be sent: {error}") from None


def _download(name: str, data: bytes) -> Response:
    """Never of its own type, so that no browser runs what a tool or a user has written."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(data, headers={"Content-Disposition": disposition}, media_type="application/octet-stream")

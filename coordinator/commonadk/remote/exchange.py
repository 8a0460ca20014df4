"""One exchange with an A2A agent, through the protocol's own client."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import httpx
from a2a import types as a2a
from a2a.client import A2ACardResolver, AgentCardResolutionError, Client, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.helpers import new_text_message
from a2a.types import TaskState
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.errors import A2AError, InternalError, InvalidParamsError

from commonadk.engine.crew.crew import Remote
from commonadk.engine.services import RemoteFailed, RemoteReply
from commonadk_protocol.files import File

from .parts import files_of, part_of, text_of

MAX_RESPONSE_BYTES = 32 * 2**20

_AT_REST = TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES
_PASSING = (A2AClientError, InternalError)  # transient: if there is a task, polling it is retried
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_CONNECT_SECONDS = 10
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1")
_TLS = httpx.create_ssl_context()


class RemoteExchange:
    def __init__(self, remote: Remote, task: str | None, on_task: Callable[[str], None], trace: str | None) -> None:
        self.fault: str | None = None
        """Why the latest request failed, if it did."""
        self.may_have_acted = task is not None
        self._remote = remote
        self._task = a2a.Task(id=task)
        self._on_task = on_task
        self._trace = trace

    async def follow(self, text: str | None, files: list[File], answers: str) -> RemoteReply:
        async with self._connected(polling=not self._task.id) as client:
            if text is not None and (reply := await self._send(client, text, files, answers)):
                return reply
            pause = _FIRST_PAUSE
            while self._task.status.state not in _AT_REST:
                await asyncio.sleep(pause)
                pause = min(1.5 * pause, _LONGEST_PAUSE)
                try:
                    self._task, self.fault = await client.get_task(a2a.GetTaskRequest(id=self._task.id)), None
                except _PASSING as error:
                    self.fault = self._describe(error)
        return _reply_of(self._task)

    async def cancel(self) -> None:
        async with self._connected() as client:
            await client.cancel_task(a2a.CancelTaskRequest(id=self._task.id))

    async def _send(self, client: Client, text: str, files: list[File], answers: str) -> RemoteReply | None:
        """Send the message. Returns a reply, or None if the outcome is to be read from the task."""
        message, is_answer = new_text_message(text, role=a2a.Role.ROLE_USER), bool(self._task.id)
        message.parts.extend(map(part_of, files))
        if is_answer:
            asked = await client.get_task(a2a.GetTaskRequest(id=self._task.id))
            if asked.status.state not in INTERRUPTED_TASK_STATES:  # somebody else has answered the question
                return None
            # The remote agent has since asked another question.
            if not answers.endswith((now := text_of(asked.status.message.parts)).strip()):
                return RemoteReply(f"Its question has changed, so your answer was not sent.\n\n{now}", is_question=True)
            message.task_id, message.context_id = asked.id, asked.context_id
            if asked.status.message.message_id.startswith(f"{asked.id}-"):  # our own server's form of id
                message.metadata["request"] = asked.status.message.message_id.removeprefix(f"{asked.id}-")
        self.may_have_acted = True
        responses: Any = client.send_message(a2a.SendMessageRequest(message=message))
        try:
            async with aclosing(responses):
                async for response in responses:
                    if response.HasField("message"):
                        return RemoteReply(text_of(response.message.parts), files=files_of(response.message.parts))
                    self._apply(response)
                    if (
                        response.status_update.status.state in _AT_REST
                        or response.task.status.state in TERMINAL_TASK_STATES
                    ):
                        return None
        except InvalidParamsError as error:
            if not is_answer:
                raise
            return RemoteReply(f"{error}\n\n{text_of(asked.status.message.parts)}", is_question=True)
        except _PASSING:
            if not self._task.id:
                raise
            self._task.ClearField("status")
        if not self._task.id:
            raise RemoteFailed(f"{self._remote.url} answered with neither a task nor a message")
        return None

    def _apply(self, response: a2a.StreamResponse) -> None:
        task, known = self._task, self._task.id
        if response.HasField("task"):
            task.CopyFrom(response.task)
        elif response.HasField("status_update"):
            task.id = response.status_update.task_id
            task.status.CopyFrom(response.status_update.status)
        elif response.HasField("artifact_update"):
            update, new = response.artifact_update, response.artifact_update.artifact
            old = next((old for old in reversed(task.artifacts) if old.artifact_id == new.artifact_id), None)
            if old is not None and update.append:
                old.parts.extend(new.parts)
            else:
                (task.artifacts.add() if old is None else old).CopyFrom(new)
        if task.id != known:
            self._on_task(task.id)

    @asynccontextmanager
    async def _connected(self, polling: bool = False) -> AsyncIterator[Client]:
        remote = self._remote
        headers = {"Accept-Encoding": "identity"} | ({"traceparent": self._trace} if self._trace else {})
        if remote.token:
            if not (remote.token.isascii() and remote.token.isprintable()):
                raise RemoteFailed(f"the token in {remote.token_env} has characters that a header cannot hold")
            headers["Authorization"] = f"Bearer {remote.token}"
        try:
            async with httpx.AsyncClient(
                headers=headers,
                verify=_TLS,
                trust_env=not _LOOPBACK.fullmatch(httpx.URL(remote.url).host),  # no proxy for loopback
                timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
                event_hooks={"request": [self._keep_token_home], "response": [_limit]},
            ) as http:
                bindings = ["JSONRPC", "HTTP+JSON"]
                config = ClientConfig(polling=polling, httpx_client=http, supported_protocol_bindings=bindings)
                yield ClientFactory(config).create(await _card_at(http, remote.url))
        except RemoteFailed:
            raise
        except Exception as error:  # whatever a foreign server's reply makes the client raise
            self.may_have_acted &= bool(self._task.id) or not _was_turned_away(error)
            raise RemoteFailed(self._describe(error)) from None

    async def _keep_token_home(self, request: httpx.Request) -> None:
        own, asked = httpx.URL(self._remote.url), request.url
        if self._remote.token and (own.scheme, own.netloc) != (asked.scheme, asked.netloc):
            self.may_have_acted = bool(self._task.id)
            cause = f"the card at {own} leads to {asked}, which is not sent the token"
            raise RemoteFailed(f"{cause}; if you trust it, make that the agent's `url:`")

    def _describe(self, error: Exception) -> str:
        url, cause = self._remote.url, error.__cause__
        if isinstance(cause, httpx.HTTPStatusError):
            said = f"{cause.request.url} answered {cause.response.status_code} {cause.response.reason_phrase}"
            if cause.response.status_code in (401, 403):
                variable = self._remote.token_env
                said += f"; check the token in {variable}" if variable else "; `token_env:` gives it a token"
            return said
        if isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout):
            return f"cannot reach {cause.request.url}: {str(cause) or 'the connection timed out'}"
        if isinstance(cause, httpx.RequestError):
            return f"the connection to {url} broke, so it may or may not have acted: {cause!r:.200}"
        is_refusal = isinstance(error, A2AError) and not isinstance(error, A2AClientError)
        return f"{url} {'refused the request' if is_refusal else 'sent no usable reply'}: {error!s:.500}"


def _was_turned_away(error: Exception) -> bool:
    """Whether the request certainly did nothing. A gateway's 502 or 504 does not say that."""
    cause = error.__cause__
    if isinstance(cause, httpx.HTTPStatusError):
        return cause.response.status_code < 500 or cause.response.status_code == 503
    is_refusal = isinstance(error, A2AError) and not isinstance(error, _PASSING)
    return is_refusal or isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)


async def _card_at(http: httpx.AsyncClient, written: str) -> a2a.AgentCard:
    """Fetch the agent card. The user's URL may be that of the card, of the agent or of its endpoint."""
    url = httpx.URL(written)
    resolver = A2ACardResolver(http, str(url.join("/")))
    if url.path.endswith(".json"):
        return await resolver.get_agent_card(url.raw_path.decode())
    try:
        return await resolver.get_agent_card(url.path.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH)
    except AgentCardResolutionError as error:
        if not (error.status_code and url.path.strip("/")):
            raise
        return await resolver.get_agent_card()


async def _limit(response: httpx.Response) -> None:
    if response.headers.get("content-encoding", "identity") != "identity":
        raise RemoteFailed(f"{response.url} compressed its reply, although it was asked not to")
    response.stream = _Limited(response.stream)


class _Limited(httpx.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            if (size := size + len(data)) > MAX_RESPONSE_BYTES:
                raise RemoteFailed(f"its reply is over the limit of {MAX_RESPONSE_BYTES >> 20} MiB")
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()


def _reply_of(task: a2a.Task) -> RemoteReply:
    state, said = task.status.state, text_of(task.status.message.parts)
    if state == TaskState.TASK_STATE_INPUT_REQUIRED:
        return RemoteReply(said, is_question=True)
    if state != TaskState.TASK_STATE_COMPLETED:
        name = TaskState.Name(state).removeprefix("TASK_STATE_").lower().replace("_", " ")
        cause = f"its task ended as `{name}`" + (f": {said:.2000}" if said else "")
        raise RemoteFailed(cause, is_over=state in TERMINAL_TASK_STATES)
    made = "\n\n".join(filter(None, (text_of(artifact.parts) for artifact in task.artifacts)))
    last = next((message.parts for message in reversed(task.history) if message.role == a2a.Role.ROLE_AGENT), ())
    parts = [part for artifact in task.artifacts for part in artifact.parts] or task.status.message.parts or last
    return RemoteReply(made or said or text_of(last), files=files_of(parts))

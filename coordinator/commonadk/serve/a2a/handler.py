"""A2A's methods. Every task is read from the journal, so none is lost with the server."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncGenerator, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.server.routes import DefaultServerCallContextBuilder
from a2a.types import TaskState
from a2a.utils import errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, TERMINAL_TASK_STATES
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from starlette.requests import Request

from commonadk.errors import CommonADKError, InvalidRequest
from commonadk.journal.archive import StoredRun
from commonadk.journal.summary import summarise
from commonadk.remote.parts import files_of, metadata_of
from commonadk.serve.backend import Backend, key_of, options_of, public
from commonadk.serve.live import LiveRuns
from commonadk.serve.users.rates import Rates
from commonadk.serve.users.user import User
from commonadk.terminal import print_notice

from .messages import decision_of, prompt_of
from .tasks import ANSWER, STATES, Update, answer, ids_of, task_of, updates_of

_POLL_SECONDS = 0.25  # for a run that another process is driving
_MAX_ID_CHARACTERS = 1_024


class Handler(RequestHandler):
    def __init__(self, backend: Backend, live: LiveRuns, rates: Rates) -> None:
        self._backend = backend
        self._live = live
        self._rates = rates

    @validate_request_params
    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        task = await self._task(user := context.state["user"], await self._accept(params, context))
        if not params.configuration.return_immediately:
            async for _ in self._updates(user, task):
                pass
        return apply_history_length(task, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[a2a.Task | Update]:
        task = await self._task(user := context.state["user"], await self._accept(params, context))
        yield apply_history_length(task, params.configuration)
        async for update in self._updates(user, task):
            yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[a2a.Task | Update]:
        if (task := await self._task(user := context.state["user"], params.id)).status.state in TERMINAL_TASK_STATES:
            raise errors.UnsupportedOperationError(f"task {task.id} has ended; GetTask has its result")
        yield task
        async for update in self._updates(user, task):
            yield update

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        validate_history_length(params)
        return apply_history_length(await self._task(context.state["user"], params.id), params)

    @validate_request_params
    async def on_list_tasks(self, params: a2a.ListTasksRequest, context: ServerCallContext) -> a2a.ListTasksResponse:
        validate_history_length(params)
        validate_page_size(size := params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE)
        status = next((name for name, state in STATES.items() if state == params.status), "none")
        since = params.status_timestamp_after.ToNanoseconds() / 1e9
        user = context.state["user"]
        session = user.session_for(params.context_id) if params.context_id else None
        wanted = user.search(True, session=session, status=status if params.status else None, since=since)
        with _as_a2a():
            found, count = await asyncio.to_thread(self._backend.archive.search, wanted, _cursor(params), size + 1)
        last = found[size - 1].heading if len(found) > size else None
        return a2a.ListTasksResponse(
            tasks=[apply_history_length(task_of(stored, user), params) for stored in found[:size]],
            next_page_token=f"{last['updated_at']!r}_{last['run_id']}" if last else "",
            page_size=size,
            total_size=count,
        )

    @validate_request_params
    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        if not (user := context.state["user"]).owns((await self._stored(user, params.id)).heading):
            raise errors.TaskNotCancelableError("only its own user or an admin may cancel a task")
        with _as_a2a(errors.TaskNotCancelableError):
            await asyncio.to_thread(self._backend.archive.cancel, params.id)
        return await self._task(user, params.id)

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("there is no extended card")

    async def _accept(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> str:
        """Returns the task's id, once the journal has the message."""
        message, user = params.message, context.state["user"]
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if message.role != a2a.Role.ROLE_USER:
            raise errors.InvalidParamsError("a client's message has the role ROLE_USER")
        if max(len(message.context_id), len(message.message_id)) > _MAX_ID_CHARACTERS:
            raise errors.InvalidParamsError(f"an id may have at most {_MAX_ID_CHARACTERS} characters")
        with _as_a2a():
            key = _key_of(user, message, message.task_id or message.context_id)
            if run_id := await self._earlier(user, message, key):
                return run_id
            try:
                if not message.task_id:
                    return await self._start(user, message, key, context.state["headers"])
                await self._live.decide(message.task_id, partial(self._decision, user, message, key))
                return message.task_id
            except (InvalidRequest, errors.UnsupportedOperationError):
                if run_id := await self._earlier(user, message, key):  # a concurrent duplicate was just accepted
                    return run_id
                raise

    async def _earlier(self, user: User, message: a2a.Message, key: str) -> str | None:
        """The id of the task that has already received this same message, if any."""
        if message.task_id:
            uses = (await self._stored(user, message.task_id)).run_state.uses
            return message.task_id if any(use.decision_key == key for use in uses) else None
        find = self._backend.archive.started_with
        if (run_id := await asyncio.to_thread(find, key)) or not message.context_id:
            return run_id
        # The message may first have been sent without a `contextId`.
        if not (run_id := await asyncio.to_thread(find, _key_of(user, message, ""))):
            return None
        session = (await self._stored(user, run_id)).run_state.start.session
        return run_id if session == user.session_for(message.context_id) else None

    async def _start(self, user: User, message: a2a.Message, key: str, headers: Mapping[str, str]) -> str:
        if message.context_id:
            unfinished = await asyncio.to_thread(
                self._backend.archive.unfinished_in, user.session_for(message.context_id)
            )
            if waiting := next((run_id for run_id, status in unfinished.items() if status == "waiting"), None):
                raise InvalidRequest(f"task {waiting} of this context waits for input; give its `taskId`, or cancel it")
        options = options_of(user, message.context_id or uuid.uuid4().hex, headers, metadata_of(message))
        options |= {"message_id": message.message_id, "key": key, "attach": files_of(message.parts)}
        await self._rates.count_run(user)
        return await self._live.start((await self._backend.fleet()).open_run(prompt_of(message), **options))

    async def _decision(self, user: User, message: a2a.Message, key: str) -> dict[str, Any]:
        task = task_of(stored := await self._stored(user, message.task_id), user)
        if message.context_id and user.owns(stored.heading) and message.context_id != task.context_id:
            raise InvalidRequest(f"task {task.id} is of another context")
        if (status := stored.run_state.status) != "waiting":
            advice = "a message with its `contextId` and no `taskId` starts the next one"
            raise errors.UnsupportedOperationError(f"task {task.id} waits for no input, as it is {status}; {advice}")
        run = stored.heading | summarise(stored.run_state) | {"requests": user.pending(stored)}
        if not run["requests"]:
            raise InvalidRequest(f"task {task.id} waits for nothing that you may decide")
        return await asyncio.to_thread(decision_of, message, run) | {"key": key} | user.signature("an A2A client")

    async def _updates(self, user: User, task: a2a.Task) -> AsyncGenerator[Update]:
        """Yield updates until the task ends, waits or is interrupted. `task` is updated in place."""
        if task.status.state != TaskState.TASK_STATE_WORKING:
            return
        streamed: list[str] = []
        pause, is_own = 0.0, user.owns((await self._stored(user, task.id)).heading)
        while True:
            if live := self._live.get(task.id):
                async for update in updates_of(live, task):
                    if not is_own:
                        continue
                    if isinstance(update, a2a.TaskArtifactUpdateEvent):
                        streamed = streamed if update.append else []
                        streamed.append(update.artifact.parts[0].text)
                    yield update
            if (stored := await self._stored(user, task.id)).heading["status"] != "running":
                break
            if not self._live.get(task.id):
                await asyncio.sleep(pause)
                if stored.run_state.start.message_id:  # another server has it, and its coordinator's log is followed
                    await self._live.adopt(task.id)
                pause = _POLL_SECONDS
        task.CopyFrom(await self._whole(user, stored))
        ids = ids_of(task)
        for whole in task.artifacts:
            is_sent = bool(streamed) and whole.artifact_id == ANSWER and "".join(streamed) == whole.parts[0].text
            rest = answer(*whole.parts[1:] or [a2a.Part(text="")]) if is_sent else whole
            yield a2a.TaskArtifactUpdateEvent(**ids, artifact=rest, append=is_sent, last_chunk=True)
        yield a2a.TaskStatusUpdateEvent(**ids, status=task.status, metadata=task.metadata or None)

    async def _task(self, user: User, run_id: str) -> a2a.Task:
        stored = await self._stored(user, run_id)
        if stored.heading["status"] == "interrupted" and stored.run_state.start.message_id:
            await self._live.adopt(run_id)
        return await self._whole(user, stored)

    async def _whole(self, user: User, stored: StoredRun) -> a2a.Task:
        """The task with its files, which a list of tasks leaves out."""
        if not (stored.run_state.attachments and user.owns(stored.heading)):
            return task_of(stored, user)
        with _as_a2a():
            return task_of(stored, user, await asyncio.to_thread(self._backend.archive.artifacts, stored.run_state))

    async def _stored(self, user: User, run_id: str) -> StoredRun:
        """Another user's task looks like one that does not exist."""
        with _as_a2a():
            if stored := await self._backend.read_for(user, run_id):
                return stored
        raise errors.TaskNotFoundError(f"there is no task {run_id!r:.100}")


class CallContexts(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        (context := super().build(request)).state["user"] = request.state.user
        return context


def _key_of(user: User, message: a2a.Message, within: str) -> str:
    return key_of(message.message_id, prompt_of(message), within, *filter(None, [user.name]))


def _cursor(params: a2a.ListTasksRequest) -> tuple[float, str] | None:
    time, _, run_id = params.page_token.partition("_")
    try:
        return (float(time), run_id) if params.page_token else None
    except ValueError:
        raise errors.InvalidParamsError("that `pageToken` is not one of this server's") from None


@contextlib.contextmanager
def _as_a2a(refusal: type[errors.A2AError] = errors.InvalidParamsError) -> Iterator[None]:
    try:
        yield
    except InvalidRequest as error:
        raise refusal(public(error)) from None
    except CommonADKError as error:
        print_notice(str(error))
        raise errors.InternalError(public(error)) from None

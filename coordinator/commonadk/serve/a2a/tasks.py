"""Converts a run to an A2A task, and to its updates."""

import contextlib
import json
from collections.abc import AsyncGenerator, Iterable
from typing import Any

from a2a import types as a2a
from a2a.types import Role, TaskState
from google.protobuf.json_format import ParseDict, ParseError

from commonadk.engine.people.request_text import describe
from commonadk.engine.people.requests import request_of
from commonadk.engine.state.own_secrets import secrets_of
from commonadk.engine.state.records import ToolUse
from commonadk.engine.state.trace import Trace
from commonadk.journal.archive import StoredRun
from commonadk.remote.parts import part_of
from commonadk.serve.backend import public
from commonadk.serve.live import LiveRun
from commonadk.serve.users.user import User
from commonadk_protocol.events import RunError, RunFinished
from commonadk_protocol.files import File

Update = a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent

ANSWER = "answer"
"""The id of the artifact that has a task's answer. Each file is another."""

STATES = {
    "running": TaskState.TASK_STATE_WORKING,
    "waiting": TaskState.TASK_STATE_INPUT_REQUIRED,
    "finished": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}


def task_of(stored: StoredRun, user: User, files: Iterable[File] = ()) -> a2a.Task:
    """As far as this user may see it."""
    heading, run_state = stored
    secrets = secrets_of([run_state])
    session = user.owns(heading) and heading["session"]
    task = a2a.Task(id=run_state.run_id, context_id=user.session_as_given(session) if session else run_state.run_id)
    task.status.state = STATES[run_state.status]
    task.status.timestamp.FromNanoseconds(round(heading["updated_at"] * 1e9))

    def message(key: str, role: Role, *parts: a2a.Part) -> a2a.Message:
        return a2a.Message(**ids_of(task), message_id=f"{task.id}-{key}", role=role, parts=parts)

    if Trace(run_state.events).is_scripted:
        task.metadata["scripted"] = True
    is_only = sum(use.request is not None for use in run_state.uses) == 1
    prompt = secrets.mask(run_state.start.prompt) if user.owns(heading) else run_state.start.prompt  # as in the inbox
    task.history.append(message("prompt", Role.ROLE_USER, a2a.Part(text=prompt)))
    task.history[0].message_id = run_state.start.message_id or task.history[0].message_id
    for use in sorted((use for use in user.asked_of(stored) if use.decision), key=lambda use: use.decided_at or 0):
        request = request_of(use)
        asked, replied = (a2a.Part(text=secrets.mask(text)) for text in (_asking(request, is_only), _reply(use)))
        task.history.append(message(request["id"], Role.ROLE_AGENT, asked))
        task.history.append(message(f"{request['id']}-reply", Role.ROLE_USER, replied))

    match run_state.events[-1] if run_state.events and user.owns(heading) else None:
        case RunFinished(final_text=text):
            text = secrets.mask_answer(text or "", run_state.is_structured)
            data = _data(json.loads(text)) if run_state.is_structured else []
            task.artifacts.append(answer(a2a.Part(text=text), *data))
        case RunError(message=cause):
            task.status.message.CopyFrom(message("error", Role.ROLE_AGENT, a2a.Part(text=public(cause))))
        case _ if run_state.status == "waiting" and (requests := user.pending(stored)):
            first = requests[0]
            parts = a2a.Part(text=_asking(first, is_only)), *_data({"requests": requests})
            task.status.message.CopyFrom(message(first["id"], Role.ROLE_AGENT, *parts))
        case _ if heading["status"] == "interrupted":
            said = a2a.Part(text="The run was interrupted, and is kept to be carried on.")
            task.status.message.CopyFrom(message("interrupted", Role.ROLE_AGENT, said))
    task.artifacts.extend(a2a.Artifact(artifact_id=file.id, name=file.name, parts=[part_of(file)]) for file in files)
    return task


async def updates_of(live: LiveRun, task: a2a.Task) -> AsyncGenerator[Update, None]:
    """Each reply replaces the last, since only its end shows whether it is the answer."""
    ids = ids_of(task)
    agent, pieces, sent = None, None, 0
    while True:
        changed, is_over = live.changed, live.is_over
        if agent != live.agent:
            working = a2a.TaskStatus(state=TaskState.TASK_STATE_WORKING)
            yield a2a.TaskStatusUpdateEvent(**ids, status=working, metadata={"agent": (agent := live.agent)})
        if pieces is not live.pieces:
            pieces, sent = live.pieces, 0
        if new := pieces[sent:]:
            yield a2a.TaskArtifactUpdateEvent(**ids, artifact=answer(a2a.Part(text="".join(new))), append=sent > 0)
            sent += len(new)
        if is_over:
            return
        await changed.wait()


def ids_of(task: a2a.Task) -> dict[str, Any]:
    return {"task_id": task.id, "context_id": task.context_id}


def answer(*parts: a2a.Part) -> a2a.Artifact:
    return a2a.Artifact(artifact_id=ANSWER, name=ANSWER, parts=parts)


def _asking(request: dict[str, Any], is_only: bool) -> str:
    if request["kind"] == "question":
        return describe(request) + f"\n\nBegin your reply with `{request['id']}`." * (not is_only)
    name = "" if is_only else f" {request['id']}"
    return f"{describe(request)}\n\nReply `approve{name}`, or `deny{name}` with any reason after it."


def _reply(use: ToolUse) -> str:
    return {"approved": "approve", "denied": "deny"}.get(use.decision or "", use.result)


def _data(value: Any) -> list[a2a.Part]:
    """The value as a data part, or no part if protobuf cannot hold it. A text part beside it says the same."""
    with contextlib.suppress(ParseError, ValueError, OverflowError):
        part = a2a.Part(media_type="application/json")
        ParseDict(value, part.data, max_recursion_depth=24)  # protobuf reads 100 levels, and each of JSON's takes 3
        return [part]
    return []

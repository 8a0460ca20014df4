"""A remote agent's turn. No message is sent twice: after an interruption, its task is found again or given up."""

import asyncio
import json
import time
from urllib.parse import urlsplit

from commonadk_protocol import events
from commonadk_protocol.conversation import parse_arguments

from .calls import Calls
from .crew import Crew, Member
from .endings import blame
from .output import asking_for
from .progress import Progress
from .questions import ASK_USER
from .records import Thread
from .stage import Stage, turn_numbers
from .transcript import as_prompt
from .workers import RemoteFailed, RemoteReply, Remotes


async def ask_remote(stage: Stage, thread: Thread, calls: Calls) -> None:
    """One exchange, which adds an answer to the thread, or a question for a person."""
    member, progress = stage.crew.member(thread.agent), stage.progress
    assert stage.remotes and member.remote
    try:
        reply = await _exchange(stage, stage.remotes, thread, member)
    except RemoteFailed as failure:
        if thread.task and not failure.is_over:
            await stage.remotes.cancel(member.remote, thread.task)
        progress.change(thread, sent=thread.sent if failure.is_unknown else None, task=None)
        raise blame(member, str(failure), failure.error_type) from None
    if reply.is_question:
        question = json.dumps({"question": reply.text.strip() or f"{member.name} needs more input."})
        calls.record(progress.say(thread, "assistant", ""), ASK_USER.name, question)
    else:
        progress.say(thread, "assistant", reply.text)
        progress.change(thread, sent=None, task=None)


async def cancel_leftovers(crew: Crew, progress: Progress, remotes: Remotes) -> None:
    """For a run that has ended."""
    open_threads = [thread for thread in progress.threads if thread.task and thread.agent in crew.project.agents]
    tasks = [(crew.member(thread.agent).remote, thread.task) for thread in open_threads]
    await asyncio.gather(*(remotes.cancel(remote, task) for remote, task in tasks if remote and task))


async def _exchange(stage: Stage, remotes: Remotes, thread: Thread, member: Member) -> RemoteReply:
    assert member.remote
    progress, recorder, text = stage.progress, stage.recorder, _next_message(stage, thread)
    stage.budget.model_call(tuple(thread.path))
    progress.change(thread, sent=len(progress.uses_of(thread)))
    await progress.store.saved(synced=True)
    started, trace = time.perf_counter(), recorder.traceparent(thread.number)
    answers = parse_arguments(progress.uses_of(thread)[-1].arguments)["question"] if text and thread.task else ""
    took: float | None = None  # which marks a failure
    try:
        reply = await remotes.exchange(
            member.remote, text, answers, thread.task, lambda task: progress.change(thread, task=task), trace
        )
        took = events.ms_since(started)
        recorder.delta(thread, member.name, next(turn_numbers), "" if reply.is_question else reply.text)
        return reply
    finally:
        where = {"thread": thread.number, "worker": f"{member.runtime.name}[{urlsplit(member.remote.url).netloc}]"}
        recorder.emit(events.LLMCall, agent_name=member.name, model=member.model.label, duration_ms=took, **where)


def _next_message(stage: Stage, thread: Thread) -> str | None:
    """None if it has been sent."""
    uses = stage.progress.uses_of(thread)
    if thread.sent is None:
        said = stage.recorder.mask(as_prompt(stage.progress.history(thread)))
        return asking_for(stage.output_schema(thread), said)
    if thread.task is None:
        cause = "the run was interrupted while its message was on the way, so it may or may not have acted"
        raise RemoteFailed(f"{cause}; the message is not sent again", "UnknownOutcome").with_unknown_outcome()
    if thread.sent == len(uses):
        return None
    if uses[-1].failed:
        raise RemoteFailed(f"it asked a question, and {uses[-1].result.removeprefix('Error: ')}")
    return uses[-1].result

"""A remote agent's turn. No message is sent twice: after an interruption, its task is found again or given up."""

import asyncio
import json
import time
from urllib.parse import urlsplit

from commonadk.engine.context import RunContext, turn_numbers
from commonadk.engine.crew.crew import Crew, Member
from commonadk.engine.people.questions import ASK_USER
from commonadk.engine.services import RemoteFailed, RemoteReply, Remotes
from commonadk.engine.state import files
from commonadk.engine.state.records import Thread
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.engine.state.transcript import as_prompt
from commonadk_protocol import events
from commonadk_protocol.conversation import parse_arguments

from . import stand_ins
from .calls import Calls
from .failures import blame
from .structured_output import asking_for

_STAND_IN = "stand-in"  # the task of a question that no remote agent has really asked


async def ask_remote(context: RunContext, thread: Thread, calls: Calls) -> None:
    """One exchange, which adds an answer to the thread, or a question for a person."""
    member, run_state = context.crew.member(thread.agent), context.run_state
    assert context.remotes and member.remote
    try:
        reply = await _exchange(context, context.remotes, thread, member)
    except RemoteFailed as failure:
        if thread.task and thread.task != _STAND_IN and not failure.is_over:
            await context.remotes.cancel(member.remote, thread.task)
        run_state.change(thread, sent=thread.sent if failure.is_unknown else None, task=None)
        raise blame(member, str(failure), failure.error_type) from None
    if reply.is_question:
        question = json.dumps({"question": reply.text.strip() or f"{member.name} needs more input."})
        calls.record(run_state.say(thread, "assistant", ""), ASK_USER.name, question)
    else:
        run_state.attach(reply.files, is_made=True)
        run_state.say(thread, "assistant", reply.text)
        run_state.change(thread, sent=None, task=None)


async def cancel_leftovers(crew: Crew, run_state: RunState, remotes: Remotes) -> None:
    """Cancel the remote tasks of a run that has ended."""
    open_threads = [each for each in run_state.threads if each.task != _STAND_IN and each.agent in crew.project.agents]
    tasks = [(crew.member(thread.agent).remote, thread.task) for thread in open_threads]
    await asyncio.gather(*(remotes.cancel(remote, task) for remote, task in tasks if remote and task))


async def _exchange(context: RunContext, remotes: Remotes, thread: Thread, member: Member) -> RemoteReply:
    assert member.remote
    run_state, recorder, text = context.run_state, context.recorder, _next_message(context, thread)
    linked = [each.file for each in await files.linked_in(run_state, text)]
    context.budget.model_call(tuple(thread.path))
    run_state.change(thread, sent=len(run_state.uses_of(thread)))
    await run_state.store.saved(synced=True)
    started, trace = time.perf_counter(), recorder.traceparent(thread.number)
    answers = parse_arguments(run_state.uses_of(thread)[-1].arguments)["question"] if text and thread.task else ""
    took: float | None = None  # it stays None if the exchange fails
    asked = TrafficEntry(kind="answer", agent=member.name, thread=thread.number, request=json.dumps(text))
    try:
        if (given := await stand_ins.for_answer(context, thread, asked.request)) and given.failed:
            failure = RemoteFailed(given.text, "NoStandIn", is_over=True)
            raise failure.with_unknown_outcome() if given.unknown else failure
        if given:
            reply = RemoteReply(given.text, given.is_question, tuple(each.file for each in given.files))
            run_state.change(thread, task=_STAND_IN if given.is_question else None)
        else:
            reply = await remotes.exchange(
                member.remote,
                text,
                linked,
                answers,
                thread.task,
                lambda task: run_state.change(thread, task=task),
                trace,
            )
        context.traffic.add(asked, {"text": reply.text, "is_question": reply.is_question, "has_acted": True})
        took = events.ms_since(started)
        recorder.delta(thread, member.name, next(turn_numbers), "" if reply.is_question else reply.text)
        return reply
    except RemoteFailed as error:
        context.traffic.add(asked, {"text": str(error), "failed": True, "has_acted": error.is_unknown})
        raise
    finally:
        where = {"thread": thread.number, "worker": f"{member.runtime.name}[{urlsplit(member.remote.url).netloc}]"}
        recorder.emit(events.LLMCall, agent_name=member.name, model=member.model.label, duration_ms=took, **where)


def _next_message(context: RunContext, thread: Thread) -> str | None:
    """What to send the remote agent next, or None if that has been sent already."""
    uses = context.run_state.uses_of(thread)
    if thread.sent is None:
        said = context.recorder.mask(as_prompt(context.run_state.history(thread)))
        return asking_for(context.output_schema(thread), said)
    if thread.task is None:
        cause = "the run was interrupted while its message was on the way, so it may or may not have acted"
        raise RemoteFailed(f"{cause}; the message is not sent again", "UnknownOutcome").with_unknown_outcome()
    if thread.sent == len(uses):
        return None
    if uses[-1].failed:
        raise RemoteFailed(f"it asked a question, and {uses[-1].result.removeprefix('Error: ')}")
    return uses[-1].result

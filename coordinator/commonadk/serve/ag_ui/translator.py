"""Translates a run's events into AG-UI's. Each start gets its end, even if a crash lost or repeated events."""

import base64
import json
import uuid
from collections.abc import Iterator
from typing import Any

from ag_ui import core as ui

from commonadk.engine.state import shared
from commonadk.engine.state.own_secrets import secrets_of
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.trace import Trace
from commonadk.reporting.outline import Outline, OutlineNode
from commonadk.serve.backend import public
from commonadk_protocol import events
from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.files import File

from .interrupts import interrupt_of

Out = Iterator[ui.BaseEvent]
Speaker = tuple[int, str | None]
"""A thread and an agent."""


class Translator:
    """Shows a turn as a step and a delegation as a subagent. Clients before 1.0 see only the delegating call."""

    def __init__(self, given: ui.RunAgentInput, so_far: RunState | None) -> None:
        self._ids: dict[str, Any] = {"thread_id": given.thread_id, "run_id": given.run_id}
        self._has_subagents = given.protocol_version is not None
        self._run_id = so_far.run_id if so_far else ""
        self._outline = Outline(so_far.events if so_far else ())
        self._announced = {use.number: use.thread for use in so_far.uses} if so_far else {}
        self._subagents: dict[int, OutlineNode] = {}  # the delegation, by thread
        self._steps: dict[Speaker, None] = {}
        self._texts: dict[Speaker, str] = {}  # the id of the open message
        self._replies: dict[Speaker, str] = {}  # the id of the message that calls belong to
        self._said: list[str] = []  # the text of the latest message to the user
        self._is_scripted = Trace(so_far.events if so_far else []).is_scripted

    def catch_up(self, so_far: RunState, given: ui.RunAgentInput) -> Out:
        """Yield the calls and results that a client's conversation lacks because it lost the stream."""
        replies = [message for message in given.messages if isinstance(message, ui.AssistantMessage)]
        has_call = {call.id for reply in replies for call in reply.tool_calls or ()}
        has_result = {message.tool_call_id for message in given.messages if isinstance(message, ui.ToolMessage)}
        self._said = [reply.content or "" for reply in replies[-1:] if given.messages[-1] is reply]
        reopened = (
            {number for number, _ in so_far.stops[-1].open_calls} if so_far.status == "failed" and so_far.stops else ()
        )
        shown = secrets_of([so_far]).mask_within
        for use in (use for use in so_far.uses if not use.thread and use.reply is not None):
            call_id, parent = self._call_id(use.number), f"{self._run_id}-reply-{use.reply}"
            if call_id not in has_call:
                yield from _call(call_id, use.tool, shown(parse_arguments(use.as_asked)), parent)
            if call_id not in has_result and not use.is_open and use.number not in reopened:
                yield _result(call_id, shown(use.result))
        if shared.has_changed(so_far):
            yield ui.StateSnapshotEvent(snapshot=shown(shared.state_of(so_far)))

    def translate(self, event: events.Event) -> Out:
        self._run_id = event.run_id
        self._outline.add(event)
        self._is_scripted |= isinstance(event, events.LLMCall) and bool(event.scripted)
        if event.thread and not self._has_subagents:
            return
        speaker = event.thread, getattr(event, "agent_name", None)
        match event:
            case events.AgentStarted():
                yield from self._enter(speaker)
            case events.TextDelta():
                yield from self._enter(speaker)
                yield from self._write(speaker, event.text)
            case events.LLMCall():
                yield from self._end_text(speaker)
            case events.ToolRequested():
                yield from self._announce(speaker, event, self._call_id(event.call))
                self._announced[event.call] = event.thread
            case events.ToolCall():
                yield from self._result(speaker, event)
            case events.StateUpdated():
                yield ui.StateSnapshotEvent(snapshot=event.state)
            case events.AgentFinished():
                yield from self._leave(speaker)

    def finish(self, text: str, agent: str, is_structured: bool, files: list[File]) -> Out:
        yield from self._close()
        if text and text != "".join(self._said):
            yield from self._write((0, agent), text)
            yield from self._end_text((0, agent))
        for file in files:
            source = {"type": "data", "value": base64.b64encode(file.data).decode(), "mimeType": file.media_type}
            yield ui.CustomEvent(name="artifact", value={"id": file.id, "name": file.name, "source": source})
        result = json.loads(text) if is_structured else text
        yield ui.RunFinishedEvent(**self._ending, result=result, outcome=ui.RunFinishedSuccessOutcome())

    def pause(self, requests: list[dict[str, Any]]) -> Out:
        interrupts = []
        for request in requests:
            thread = self._announced.get(call := int(request["id"][1:]) - 1, 0)
            where = {"tool_call_id": self._call_id(call)} if self._has_subagents or not thread else {}
            if thread and self._has_subagents:
                yield from self._open_subagent(thread)
                where |= self._of(thread)
            interrupts.append(interrupt_of(self._run_id, request, **where))
        yield from self._close(interrupts)
        yield ui.RunFinishedEvent(**self._ending, outcome=ui.RunFinishedInterruptOutcome(interrupts=interrupts))

    def fail(self, cause: Exception | str, code: str) -> Out:
        yield from self._close()
        yield ui.RunErrorEvent(message=public(cause), code=code)

    @property
    def _ending(self) -> dict[str, Any]:
        return self._ids | ({"metadata": {"scripted": True}} if self._is_scripted else {})

    def _enter(self, speaker: Speaker) -> Out:
        thread, agent = speaker
        if speaker not in self._steps:
            yield from self._open_subagent(thread)
            self._steps[speaker] = None
            yield ui.StepStartedEvent(step_name=str(agent), **self._of(thread))

    def _leave(self, speaker: Speaker) -> Out:
        yield from self._end_text(speaker)
        if speaker in self._steps:
            del self._steps[speaker]
            yield ui.StepFinishedEvent(step_name=str(speaker[1]), **self._of(speaker[0]))

    def _open_subagent(self, thread: int) -> Out:
        if thread and thread not in self._subagents:
            agent = self._outline.speakers.get(thread, self._outline.run)
            call = agent.parent or self._outline.run
            yield from self._open_subagent(call.thread if call.thread < thread else 0)
            self._subagents[thread] = call
            yield ui.SubagentStartedEvent(
                **self._of(thread),
                name=agent.name,
                parent_subagent_run_id=self._of(call.thread).get("subagent_run_id"),
                parent_tool_call_id=None if call.call is None else self._call_id(call.call),
            )

    def _close_subagent(self, thread: int, error: str | None = None, outcome: Any = None) -> Out:
        for speaker in [speaker for speaker in self._steps if speaker[0] == thread]:
            yield from self._leave(speaker)
        if error:
            yield ui.SubagentErrorEvent(**self._of(thread), message=public(error))
        else:
            yield ui.SubagentFinishedEvent(**self._of(thread), outcome=outcome)
        del self._subagents[thread]

    def _close(self, interrupts: list[ui.Interrupt] | None = None) -> Out:
        for thread in [*reversed(self._subagents)]:
            own = [each.id for each in interrupts or () if each.subagent_run_id == self._of(thread)["subagent_run_id"]]
            outcome = ui.SubagentFinishedSuspendedOutcome(interrupt_ids=own or None)
            yield from self._close_subagent(thread, None if interrupts else "the run ended first", outcome)
        for speaker in [*reversed(self._steps)]:
            yield from self._leave(speaker)

    def _write(self, speaker: Speaker, text: str) -> Out:
        thread, agent = speaker
        if speaker not in self._texts:
            self._texts[speaker] = self._replies[speaker] = message = uuid.uuid4().hex
            self._said = self._said if thread else []
            yield ui.TextMessageStartEvent(message_id=message, role="assistant", name=agent, **self._of(thread))
        if not thread:
            self._said.append(text)
        yield ui.TextMessageContentEvent(message_id=self._texts[speaker], delta=_sendable(text), **self._of(thread))

    def _end_text(self, speaker: Speaker) -> Out:
        if message := self._texts.pop(speaker, None):
            yield ui.TextMessageEndEvent(message_id=message, **self._of(speaker[0]))

    def _announce(self, speaker: Speaker, event: events.ToolRequested | events.ToolCall, call_id: str) -> Out:
        if event.call in self._announced:
            return
        yield from self._enter(speaker)
        yield from self._end_text(speaker)
        parent = self._replies.setdefault(speaker, uuid.uuid4().hex)
        yield from _call(call_id, event.tool_name, event.arguments, parent, **self._of(event.thread))

    def _result(self, speaker: Speaker, event: events.ToolCall) -> Out:
        call_id = uuid.uuid4().hex if event.call is None else self._call_id(event.call)
        yield from self._enter(speaker)
        yield from self._announce(speaker, event, call_id)
        self._replies.pop(speaker, None)
        for thread in [thread for thread, call in self._subagents.items() if call.end is event]:
            yield from self._close_subagent(thread, event.error)
        yield _result(call_id, event.result or "", **self._of(event.thread))

    def _call_id(self, call: int) -> str:
        return f"{self._run_id}-call-{call}"

    def _of(self, thread: int) -> dict[str, Any]:
        return {"subagent_run_id": f"{self._run_id}-delegate-{thread}"} if thread else {}


def _call(call_id: str, tool: str, arguments: Any, parent: str, **of: Any) -> Out:
    yield ui.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=tool, parent_message_id=parent, **of)
    yield ui.ToolCallArgsEvent(tool_call_id=call_id, delta=json.dumps(arguments or {}, ensure_ascii=False), **of)
    yield ui.ToolCallEndEvent(tool_call_id=call_id, **of)


def _result(call_id: str, text: str, **of: Any) -> ui.BaseEvent:
    return ui.ToolCallResultEvent(
        message_id=f"{call_id}-result", tool_call_id=call_id, content=_sendable(text), role="tool", **of
    )


def _sendable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()

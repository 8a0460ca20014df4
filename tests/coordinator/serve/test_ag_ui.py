"""`commonadk serve`, over AG-UI. Every stream is held to the protocol's types and to its order."""

import base64
import json
import os
import signal
import uuid

import httpx
import pytest
from ag_ui import core as ui
from pydantic import TypeAdapter

from commonadk.conformance.kit.projects import write_project, write_script
from commonadk.conformance.kit.waiting import wait_until
from support.apps import existing
from support.commands import json_of, status_of
from support.serving import served

pytestmark = pytest.mark.xdist_group("ag-ui")

EVENT = TypeAdapter(ui.Event)
PAIRS = {
    "TEXT_MESSAGE": ("message_id", "START", ["END"]),
    "TOOL_CALL": ("tool_call_id", "START", ["END"]),
    "STEP": ("step_name", "STARTED", ["FINISHED"]),
    "SUBAGENT": ("subagent_run_id", "STARTED", ["FINISHED", "ERROR"]),
}


def stream(server, prompt=None, thread=None, earlier=(), headers=None, **more):
    messages = [*earlier, *([{"role": "user", "content": prompt}] if prompt is not None else [])]
    body = {"threadId": thread or uuid.uuid4().hex, "runId": "r", "protocolVersion": "1.0", **more}
    body["messages"] = [{"id": str(number), **message} for number, message in enumerate(messages)]
    with httpx.stream("POST", f"{server.url}/ag-ui", json=body, headers=headers, timeout=None) as reply:
        assert reply.headers["content-type"].startswith("text/event-stream")
        for line in reply.iter_lines():
            if line.startswith("data:"):
                event = EVENT.validate_json(line[5:])
                assert not event.model_extra and None not in json.loads(line[5:]).values()
                yield event


def checked(events):
    first, *middle, last = events = list(events)
    assert first.type == "RUN_STARTED" and last.type in ("RUN_FINISHED", "RUN_ERROR")
    opened = set()
    for event in (event for event in middle if event.type not in ("STATE_SNAPSHOT", "CUSTOM")):
        [family] = (name for name in PAIRS if event.type.startswith(name))
        field, opening, closings = PAIRS[family]
        within, stage = event.subagent_run_id, event.type.value.removeprefix(f"{family}_")
        key = family, getattr(event, field), within
        assert stage == "RESULT" or (key in opened) != (stage == opening), event
        assert family == "SUBAGENT" or within is None or ("SUBAGENT", within, within) in opened, event
        opened = opened | {key} if stage == opening else opened - {key} if stage in closings else opened
    assert not opened
    return events


def run(*arguments, **more):
    return checked(stream(*arguments, **more))


def of(events, kind, *names):
    found = [tuple(getattr(event, name) for name in names) for event in events if event.type == kind]
    return found if len(names) > 1 else [value for (value,) in found]


def texts(events):
    starts = of(events, "TEXT_MESSAGE_START", "message_id", "name")
    pieces = of(events, "TEXT_MESSAGE_CONTENT", "message_id", "delta")
    return [(name, "".join(delta for owner, delta in pieces if owner == message)) for message, name in starts]


def resume(server, paused, *payloads, thread=None):
    interrupts = paused[-1].outcome.interrupts
    entries = [
        {"interruptId": each.id, "status": "cancelled" if payload is None else "resolved", "payload": payload}
        for each, payload in zip(interrupts, payloads, strict=False)
    ]
    return run(server, thread=thread or paused[0].thread_id, resume=entries)


def test_text_calls_and_steps(server, ledger):
    events = run(server, "pay")
    assert texts(events) == [("a", "One moment."), ("a", "paid rent")]
    [(call, name, parent)] = of(events, "TOOL_CALL_START", "tool_call_id", "tool_call_name", "parent_message_id")
    assert (name, parent) == ("pay", of(events, "TEXT_MESSAGE_START", "message_id")[0])
    assert of(events, "TOOL_CALL_ARGS", "delta") == ['{"what": "rent"}']
    assert of(events, "TOOL_CALL_RESULT", "tool_call_id", "content") == [(call, "paid rent")]
    assert (events[-1].result, events[-1].run_id) == ("paid rent", "r")
    assert of(run(server, "move"), "STEP_STARTED", "step_name") == ["a", "c"]
    assert run(server, "shape")[-1].result == {"cm": 3}


def test_the_clients_messages_are_the_conversation(tmp_path, scripted_model, monkeypatch):
    write_project(tmp_path, {"b": {"model": "openai/b"}})
    scripted_model.play({"b": ["Again."]})
    calls = [{"id": name, "function": {"name": "look up", "arguments": "{"}} for name in ("one", "two")]
    earlier = [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": "Welcome!"},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "name": "b", "toolCalls": calls},
        {"role": "assistant", "name": "a", "content": "A delegate's words.", "subagentRunId": "s"},
        {"role": "tool", "toolCallId": "one", "content": "CODE-4711"},
    ]
    with served(tmp_path, env=os.environ | {"OPENAI_BASE_URL": f"{scripted_model.url}/v1"}) as server:
        events = run(server, "More?", earlier=earlier, context=[{"description": "page", "value": "basket"}])
    assert texts(events) == [("b", "Again.")]
    sent = json.dumps(scripted_model.requests[-1].body)
    assert all(part in sent for part in ("Be brief.", "Welcome!", "CODE-4711", "no result", "page: basket"))
    assert "delegate's" not in sent


def test_the_review_of_a_background_task_is_an_interrupt(server):
    paused = run(server, "draft")
    assert "A draft." in paused[-1].outcome.interrupts[0].message
    assert resume(server, paused, {"approved": True})[-1].result == "A draft."


def test_approvals_are_interrupts(server, ledger):
    paused = run(server, "twice")
    interrupts = paused[-1].outcome.interrupts
    assert [each.tool_call_id for each in interrupts] == of(paused, "TOOL_CALL_START", "tool_call_id")
    yes, no = {"approved": True}, {"approved": False, "reason": "enough"}
    refused = {
        "must also answer": resume(server, paused, yes),
        "true or false": resume(server, paused, yes, {"approved": "no"}),
        "must be an object": resume(server, paused, yes, yes | {"editedArgs": "c"}),
        "`arguments` is not": resume(server, paused, yes, yes | {"arguments": {"what": "c"}}),
        "has no run": resume(server, paused, yes, yes, thread="another"),
        interrupts[1].id: run(server, "hello", paused[0].thread_id),
    }
    assert [cause for cause, events in refused.items() if cause not in events[-1].message] == ledger.lines == []
    events = resume(server, paused, yes, no)
    wired, denied = of(events, "TOOL_CALL_RESULT", "content")
    assert wired == "wired a" and denied.endswith("enough") and not of(events, "TOOL_CALL_START", "tool_call_id")
    assert texts(events) == texts(resume(server, paused, yes, no)) == [("a", "Both.")]
    assert "already denied" in resume(server, paused, yes, yes)[-1].message
    assert ledger.lines == ["wire a"]


def test_questions_are_interrupts(server):
    paused = run(server, "colour")
    [asked] = paused[-1].outcome.interrupts
    assert (asked.reason, asked.message, asked.response_schema["enum"]) == ("input_required", "Which?", ["red", "blue"])
    assert "must be one of" in resume(server, paused, "green")[-1].message
    assert "declined" in resume(server, paused, None)[-1].result
    assert resume(server, run(server, "size"), {"cm": 4})[-1].result == "4 cm"


def test_a_delegate_is_a_subagent_that_can_be_suspended(server, ledger):
    paused = run(server, "below")
    started = dict(of(paused, "SUBAGENT_STARTED", "subagent_run_id", "parent_tool_call_id"))
    assert list(started.values()) == of(paused, "TOOL_CALL_START", "tool_call_id")[:2]
    [asked] = paused[-1].outcome.interrupts
    outcomes = dict(of(paused, "SUBAGENT_FINISHED", "subagent_run_id", "outcome"))
    assert outcomes[asked.subagent_run_id].interrupt_ids == [asked.id]
    events = resume(server, paused, {"approved": True})
    assert of(events, "SUBAGENT_STARTED", "subagent_run_id", "name") == [(asked.subagent_run_id, "b")]
    assert texts(events) == [("b", "wired rent"), ("a", "Seen to.")]


def test_a_client_from_before_subagents_sees_only_the_calls(server, ledger):
    events = run(server, "below", protocolVersion=None)
    assert not any(getattr(event, "subagent_run_id", None) for event in events)
    assert of(events, "TOOL_CALL_START", "tool_call_name") == ["delegate_to_b"] * 2


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("burst", "agent a"),
        (" ", "is empty"),
        (None, "must be the user's"),
        ([{"type": "image", "source": {"type": "url", "value": "file:///etc/passwd"}}], "fetches no file"),
        ([{"type": "image", "source": {"type": "data", "value": "?", "mimeType": "image/png"}}], "cannot be read"),
    ],
)
def test_failures_end_the_stream(server, prompt, cause):
    assert cause in run(server, prompt)[-1].message


def drop(server, crew, ledger, thread):
    events = stream(server, "ship", thread)
    next(event for event in events if getattr(event, "tool_call_name", None) == "watch")
    wait_until(lambda: "watch ship" in ledger.lines)
    events.close()
    wait_until(lambda: json_of("runs", "list", crew)[0]["status"] == "interrupted")


def test_a_request_that_is_sent_again_carries_its_run_on(server, crew, ledger):
    drop(server, crew, ledger, thread := uuid.uuid4().hex)
    count = len(json_of("runs", "list", crew))
    for _ in range(2):
        events = run(server, "ship", thread)
        assert of(events, "TOOL_CALL_START", "tool_call_name") == ["pay", "watch"]
        assert of(events, "TOOL_CALL_RESULT", "content") == ["paid goods", "watched ship"]
        assert (texts(events), events[-1].metadata) == ([("a", "paid goods, watched ship")], {"scripted": True})
    call = of(events, "TOOL_CALL_START", "tool_call_id")[0]
    partial = [
        {"role": "user", "content": "ship"},
        {"role": "assistant", "toolCalls": [{"id": call, "function": {"name": "pay", "arguments": "{}"}}]},
        {"role": "tool", "toolCallId": call, "content": "paid goods"},
    ]
    assert of(run(server, None, thread, partial), "TOOL_CALL_START", "tool_call_name") == ["watch"]
    assert ledger.lines == ["pay goods", "watch ship", "watch ship"]
    assert len(json_of("runs", "list", crew)) == count


PAID = {"id": "c", "function": {"name": "pay", "arguments": '{"what": "goods"}'}}
EARLIER_PAYMENT = [
    {"role": "user", "content": "Last month's."},
    {"role": "assistant", "toolCalls": [PAID]},
    {"role": "tool", "toolCallId": "c", "content": "paid goods"},
    {"role": "assistant", "content": "Paid."},
]


@pytest.mark.parametrize("is_closed", [True, False], ids=["dropped", "half open"])
@pytest.mark.parametrize(("word", "earlier"), [("ship", []), ("ship", EARLIER_PAYMENT), ("sublet", [])])
def test_a_new_message_cancels_the_unfinished_run_and_repeats_nothing(server, crew, ledger, word, earlier, is_closed):
    events = stream(server, word, thread := uuid.uuid4().hex, earlier)
    next(events)
    wait_until(lambda: f"watch {word}" in ledger.lines)
    if is_closed:
        events.close()
    again = run(server, f"Do {word} it.", thread, [*earlier, {"role": "user", "content": word}])
    events.close()
    assert any(text.startswith("This call did not run") for text in of(again, "TOOL_CALL_RESULT", "content"))
    assert [each["status"] for each in json_of("runs", "list", crew)[:2]] == ["finished", "cancelled"]
    assert sum(line.startswith("pay") for line in ledger.lines) == 1


@pytest.mark.parametrize(("got", "times"), [([], 1), ([{"role": "assistant", "content": "paid rent"}], 2)])
def test_a_call_is_new_only_if_the_client_got_the_answer_to_the_last(server, ledger, got, times):
    run(server, "pay", thread := uuid.uuid4().hex)
    run(server, "Do pay.", thread, [{"role": "user", "content": "pay"}, *got])
    assert ledger.lines == ["pay rent"] * times


def test_an_answer_that_had_no_effects_can_be_written_anew(server, crew):
    thread, count = uuid.uuid4().hex, len(json_of("runs", "list", crew))
    assert run(server, "hello", thread)[-1].result == run(server, "hello", thread)[-1].result
    assert len(json_of("runs", "list", crew)) == count + 2


def test_a_reader_that_has_stalled_is_cut_off_and_its_run_kept(tmp_path):
    code = 'def dump() -> str:\n    "Dump."\n    return "x" * 1_000_000'
    write_project(tmp_path, {"a": {}, "b": {"code": code}}, [("a", "delegate", "b")])
    steps = {
        "a": [{"call": {"delegate_to_b": {"message": "Go."}}, "repeat": True}],
        "b": [{"call": ["dump"] * 5}, "Ok."],
    }
    with served(tmp_path, "--scripted", write_script(tmp_path / "script.yaml", steps)) as server:
        next(events := stream(server, "Go."))
        wait_until(lambda: [each["status"] for each in json_of("runs", "list", tmp_path)] == ["interrupted"])
        assert "32 MiB of events were left unread" in [*events][-1].message


def test_a_stream_goes_on_through_the_death_of_the_coordinator(server, crew, ledger):
    def killing(events):
        for event in events:
            yield event
            if getattr(event, "tool_call_name", None) == "hold":
                wait_until(lambda: "hold on" in ledger.lines)
                os.kill(status_of(crew)["coordinator"]["pid"], signal.SIGKILL)

    assert checked(killing(stream(server, "hold")))[-1].result == "Over."
    assert ledger.lines == ["pay first", "hold on"]


def test_the_speaker_comes_from_the_journal_and_not_from_the_history(server):
    earlier, thread = [{"role": "assistant", "name": "c", "content": "Me."}], uuid.uuid4().hex
    assert of(run(server, "move", thread, earlier), "STEP_STARTED", "step_name") == ["a", "c"]
    assert of(run(server, "hello", thread, [earlier[0] | {"name": "a"}]), "STEP_STARTED", "step_name") == ["c"]


def test_a_key_is_masked_in_the_stream_and_in_the_result(tmp_path):
    script = write_script(tmp_path / "script.yaml", {"a": [f"It is {os.environ['OPENAI_API_KEY']}."]})
    with served(write_project(tmp_path, {"a": {}}), "--scripted", script) as server:
        events = run(server, "Go.")
    assert (texts(events), events[-1].result) == ([("a", "It is [secret].")], "It is [secret].")


def test_an_existing_agent_streams_and_keeps_its_state_in_a_clients_thread(tmp_path, scripted_model):
    code = 'def code() -> str:\n    "Tell."\n    return "CODE-4711"'
    write_project(tmp_path, {"a": existing("langgraph", code, ["code"], "Help.")})
    scripted_model.play({"gpt-4o": [{"when": "More", "say": "Again."}, {"call": "code"}, "It is here."]})
    with served(tmp_path, env=os.environ | {"OPENAI_BASE_URL": f"{scripted_model.url}/v1"}) as server:
        events = run(server, "Go.", "t")
        earlier = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "It is here."}]
        assert texts(run(server, "More?", "t", earlier)) == [("a", "Again.")]
    assert texts(events) == [("a", "It is here.")]
    assert of(events, "STEP_STARTED", "step_name") == ["a", "a/model", "a/tools", "a/model"]
    assert [call.result for call in scripted_model.requests[-1].calls] == ["CODE-4711"]


def test_state_a_user_values_and_files(server):
    def asking(data):
        source = {"type": "data", "value": base64.b64encode(data).decode(), "mimeType": "application/pdf"}
        return [
            {"type": "text", "text": "stamp"},
            {"type": "document", "source": source, "metadata": {"filename": "a.pdf"}},
        ]

    context = {"headers": {"CommonADK-User": "dana"}, "forwardedProps": {"user": "forged", "values": {"limit": 5}}}
    earlier = [{"role": "user", "content": asking(b"old")}, {"role": "assistant", "content": "Seen."}]
    events = run(server, asking(b"new"), earlier=earlier, state={"stamps": 4, "theme": "dark"}, **context)
    assert of(events, "STATE_SNAPSHOT", "snapshot") == [{"stamps": count, "theme": "dark"} for count in (4, 5)]
    [(name, made)] = of(events, "CUSTOM", "name", "value")
    assert (name, made["name"], made["source"]["mimeType"]) == ("artifact", "stamp.txt", "text/plain")
    assert (
        base64.b64decode(made["source"]["value"]) == b"['dana', {'limit': 5}, [('a.pdf', b'old'), ('a.pdf', b'new')]]"
    )
    again = run(server, "stamp", events[0].thread_id, state={"theme": "light"}, **context)
    assert of(again, "STATE_SNAPSHOT", "snapshot")[-1] == {"stamps": 6, "theme": "light"}
    assert run(server, "stamp", state=[1])[-1].message == "`state` must be an object"


def test_an_approval_can_replace_arguments_once(server, ledger):
    paused = run(server, "wire")
    assert "editedArgs" in paused[-1].outcome.interrupts[0].response_schema["properties"]
    assert "what: Field required" in resume(server, paused, {"approved": True, "editedArgs": {}})[-1].message
    edit = {"approved": True, "editedArgs": {"what": "a tenth"}}
    assert all(resume(server, paused, edit)[-1].result.startswith("wired a tenth\n") for _ in range(2))
    assert "with other arguments" in resume(server, paused, {"approved": True})[-1].message
    assert ledger.lines.count("wire a tenth") == 1

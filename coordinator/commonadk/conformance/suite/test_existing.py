"""Agents that were written on the SDK, and are given to `entrypoint:` as they are. `apps/` has each SDK's."""

import ast
import asyncio
import json
import os
import re
from pathlib import Path

import pytest

from commonadk import File, Fleet, ValidationError
from commonadk.client.launcher import Launcher
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.models import MODELS, PNG
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.replays import new_session, recorded, replayed, step_of
from commonadk.conformance.kit.requests import texts
from commonadk.conformance.kit.traces import events_of, tokens, tool_calls, transfers
from commonadk.conformance.kit.waiting import kill_worker, until
from commonadk.conformance.runner import PINS_VARIABLE
from commonadk.errors import InvalidRequest
from commonadk.events import AgentFinished, AgentStarted, LLMCall, TextDelta, ToolCall
from commonadk_protocol.conversation import EDITED

from .conftest import _loop, _opened
from .crew import ORDER_SCHEMA, RUNTIME
from .outcomes import Lacking, checks

pytestmark = checks("existing")

_APPS = Path(__file__).with_name("apps")
_APP = _APPS / f"{RUNTIME.existing.module.removesuffix('_agents') if RUNTIME.existing else ''}.py"
_BODY = ast.parse(_APP.read_text()).body if _APP.is_file() else []
NAMES = {getattr(node, "name", None): None for node in _BODY}
NAMES |= {
    node.targets[0].id: node.value for node in _BODY if isinstance(node, ast.Assign) and hasattr(node.targets[0], "id")
}
USAGE = {"usage": {"input": 10, "output": 5}}
STALL = {"say": "Never.", "delay": 3600}
PROVIDER = {"claude": "anthropic", "google-adk": "gemini"}.get(RUNTIME.name, "openai")
AGENTS = {
    "clerk": {"approval": ["wire"], "idempotent": ["watch"]},
    "made": {
        "entrypoint": "make_cashier",
        "approval": [{"tool": "refund", "when": "amount > 100"}],
        "model": [MODELS[PROVIDER], f"{MODELS[PROVIDER]}-backup"],
    },
    "typed": {"entrypoint": "clerk", "output_schema": ORDER_SCHEMA},
    "source": {"entrypoint": "clerk"},
    "team": {"approval": ["wire"]},
    "pauser": {},
    "asker": {},
    "mailer": {},
    "remailer": {"entrypoint": "mailer", "repeatable": True},
    "keeper": {"approval": ["wire"]} | ({"context": "keeper_app:make_context"} if "make_context" in NAMES else {}),
    "guarded": {},
    "misnamed": {"entrypoint": "clerk", "approval": ["wyre"]},
    "hosted": {"approval": [ast.literal_eval(NAMES["HOSTED"])] if "HOSTED" in NAMES else []},
}
PURPOSES = {
    "team": "it has no inner agents",
    "pauser": "the suite has no app of it that asks for approval itself",
    "asker": "the suite has no app of it that asks a question",
    "keeper": "the suite has no app of it whose tools keep state",
    "guarded": "its SDK has no guardrails",
    "hosted": "it has no tool that the gate cannot hold",
    "mailer": "it has no code outside its tools",
}


def _app_with_only(entrypoint):
    """The app without the other agents that it can spare. Every worker would build them, which can take seconds."""
    used = {n.id for top in _BODY for n in ast.walk(top) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    spared = [NAMES[name] for name in AGENTS.keys() & NAMES.keys() - used - {entrypoint}]
    return "\n".join(ast.unparse(node) for node in _BODY if not (isinstance(node, ast.Assign) and node.value in spared))


@pytest.fixture(scope="module")
def project(crew, tmp_path_factory):
    folder = tmp_path_factory.mktemp("existing")
    write(folder / "theirs/effects.py", (_APPS / "effects.py").read_text())
    write(folder / "theirs/ledger_tools.py", CLERK["code"])
    agents = {"far": CLERK | {"runtime": "mock"}}
    for name, given in AGENTS.items():
        if (entrypoint := given.get("entrypoint", name)) in NAMES:
            write(folder / f"theirs/{entrypoint}_app.py", _app_with_only(entrypoint))
            own = {"entrypoint": f"{entrypoint}_app:{entrypoint}", "requires": {"project": "../../theirs"}}
            agents[name] = given | own | {"runtime": RUNTIME.name}
    edges = [("far", kind, "clerk") for kind in ("delegate", "handoff") if _BODY]
    edges += [("source", kind, "far") for kind in ("delegate", "handoff") if _BODY and RUNTIME.existing.takes_tools]
    root = write_project(folder / "common", agents, edges, limits={"retry_for": 30})
    launch = Launcher(root, "shared", {})
    try:
        _loop.run(launch.address())
        yield root
    finally:
        _loop.run(launch.stop())


@pytest.fixture
def fleet(project, model):
    yield from _opened(Fleet(project, scripted=model, pins=json.loads(os.environ[PINS_VARIABLE]) * bool(_BODY)))


def needs(name="clerk"):
    if name not in NAMES:
        raise Lacking(PURPOSES[name] if _BODY else "it takes no `entrypoint:`")


def to_worker():
    return ast.literal_eval(NAMES["TO_WORKER"])


async def answer(running):
    return (await running).raise_for_status().final_text


async def killed_in_a_model_call(fleet, model, agent, before, after, who=None, **options):
    """The script has the steps `before`, then stalls. Once the worker is killed it goes on with `after`."""
    others = {f"{agent}/boss": to_worker()} if who else {}
    model.play({who or agent: [*before, STALL]} | others | ({agent: [*before, STALL]} if who else {}))
    running = asyncio.create_task(fleet.run("Go.", agent=agent, **options))
    await until(lambda: running.done() or (len(model.requests) > len(before) + bool(who) and model.in_flight))
    assert not running.done(), running.result().error
    model.play({who or agent: [*before, *after]} | others | ({agent: [*before, *after]} if who else {}))
    await kill_worker(fleet, agent)
    return await running


@pytest.mark.parametrize("agent", ["clerk", "made"])
async def test_an_existing_agent_runs_its_tools_and_is_counted(fleet, model, ledger, agent):
    needs()
    model.play({agent: [call("pay fee", "pay tax") | USAGE, {"say": "I ${pay}."} | USAGE]})
    result = (await fleet.run("Pay them.", agent=agent)).raise_for_status()
    assert (result.final_text, sorted(ledger.lines), tokens(result.totals)) == (
        "I paid tax.",
        ["pay fee", "pay tax"],
        (20, 10),
    )
    assert sorted(tool_calls(result)) == [("pay", "paid fee"), ("pay", "paid tax")]
    assert sorted(event.arguments["what"] for event in events_of(result, ToolCall)) == ["fee", "tax"]
    assert all(
        event.model.partition("/")[0] in ("openai", "anthropic", "gemini") for event in events_of(result, LLMCall)
    )
    assert "You are a clerk" in model.requests[0].instructions
    assert "Pay them." in model.requests[0].prompt


async def test_an_existing_agents_text_is_streamed(fleet, model):
    needs()
    model.play({"clerk": ["One two three."]})
    with model.paused():
        events = fleet.stream("Go.", agent="clerk")
        first = await anext(event async for event in events if isinstance(event, TextDelta))
    rest = [event.text async for event in events if isinstance(event, TextDelta)]
    assert first.text + "".join(rest) == "One two three."
    if not model.requests[0].stream:
        raise Lacking("its text comes whole, unless the agent itself streams")
    assert rest


async def test_an_existing_agents_guarded_text_is_not_streamed(fleet, model):
    needs("guarded")
    model.play({"guarded": [{"say": "It is 4711.", "repeat": True}]})
    events = [event async for event in fleet.stream("Go.", agent="guarded")]
    assert model.requests
    assert not re.search(r"(?<![\w.])4711\b", str(events))


async def test_a_tool_that_raises_is_its_sdks_to_deal_with(fleet, model):
    needs()
    model.play({"clerk": [call("fail luck"), "Sorry."]})
    result = await fleet.run("Go.", agent="clerk")
    assert result.final_text == "Sorry." or "no luck" in result.error
    assert {name for name, _ in tool_calls(result)} == {"fail"}


async def test_a_session_keeps_an_existing_agents_conversation(fleet, model):
    needs()
    model.play({"clerk": [{"when": "Who", "say": "Ada."}, "Noted, friend."]})
    await answer(fleet.run("I am Ada.", agent="clerk", session="a"))
    await kill_worker(fleet, "clerk")
    assert await answer(fleet.run("Who am I?", agent="clerk", session="a")) == "Ada."
    said = "\n".join(texts(model.requests[-1].body))
    assert (said.count("I am Ada."), said.count("Noted, friend.")) == (1, 1)
    await answer(fleet.run("Who am I?", agent="clerk", session="b"))
    assert "Ada" not in "\n".join(texts(model.requests[-1].body))


@pytest.mark.parametrize("agent", ["clerk", "made"])
async def test_runs_of_an_existing_agent_share_nothing(fleet, model, ledger, agent):
    needs()
    step = {"when": r"(?P<job>job\d)", "delay": 0.05}
    model.play({agent: [step | call("pay ${job}"), step | {"say": "${pay}"}]})
    answers = await asyncio.gather(*(answer(fleet.run(f"Do job{n}.", agent=agent)) for n in range(4)))
    assert answers == [f"paid job{n}" for n in range(4)]
    assert [len(set(re.findall(r"job\d", request.data.decode()))) for request in model.requests] == [1] * 8


async def test_a_session_keeps_the_sdks_own_state_also_across_a_wait(fleet, model, ledger):
    needs("keeper")
    one, two = {"when": "(?s)One(?!.*Two)"}, {"when": "Two"}
    steps = [one | call("note a"), one | {"say": "Done."}, two | call("note b"), two | call("wire x")]
    model.play({"keeper": [*steps, two | {"call": "recall"}, two | {"say": "${recall}"}]})
    await answer(fleet.run("One.", agent="keeper", session="k"))
    waiting = await fleet.run("Two.", agent="keeper", session="k")
    await kill_worker(fleet, "keeper")
    assert await answer(fleet.runs.approve(waiting.run_id)) == "a,b"
    model.play({"keeper": [call("note c"), {"call": "recall"}, "${recall}"]})
    assert await answer(fleet.run("Three.", agent="keeper", session="other")) == "c"


async def test_inner_agents_show_in_the_events(fleet, model, ledger):
    needs("team")
    model.play({"team/boss": to_worker(), "team": [call("pay fee"), "${pay}"]})
    result = (await fleet.run("Go.", agent="team")).raise_for_status()
    assert (result.final_text, ledger.lines) == ("paid fee", ["pay fee"])
    started, finished = (
        [event.agent_name for event in events_of(result, kind)] for kind in (AgentStarted, AgentFinished)
    )
    assert started[:2] == ["team", "team/boss"]
    assert sorted(started) == sorted(finished)
    [paying] = (event for event in events_of(result, ToolCall) if event.tool_name == "pay")
    assert paying.agent_name.startswith("team/worker")


async def test_an_existing_agent_is_the_destination_of_either_edge(fleet, model, ledger):
    needs()
    far = [call(delegate("clerk", "Pay the fee.")), {"call": "transfer_to_clerk"}]
    model.play({"far": far, "clerk": [{"when": "Begin", "say": "All done."}, call("pay fee"), "${pay}"]})
    result = (await fleet.run("Begin.", agent="far")).raise_for_status()
    assert (result.agent, result.final_text, ledger.lines) == ("clerk", "All done.", ["pay fee"])
    assert "paid fee" in model.requests[-1].prompt


async def test_an_existing_agent_is_the_source_of_either_edge(fleet, model, ledger):
    needs()
    if not RUNTIME.existing.takes_tools:
        raise Lacking("no tool can be added to it, so its code calls `commonadk.delegate`")
    far = [{"when": "Wire", **call("wire rent")}, {"when": "Wire", "say": "${wire}"}, "Over and out."]
    model.play({"source": [call("pay fee", delegate("far", "Wire it.")), {"call": "transfer_to_far"}], "far": far})
    waiting = await fleet.run("Go.", agent="source")
    assert ledger.lines == ["pay fee"], waiting.error
    result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.agent, result.final_text, ledger.lines) == ("far", "Over and out.", ["pay fee", "wire rent"])
    assert transfers(result) == [("source", "delegate", "far"), ("source", "handoff", "far")]
    assert [request.agent.partition("/")[0] for request in model.requests] == ["source", "far", "far", "source", "far"]
    assert "wired rent" in str(model.requests[3].body)


@pytest.mark.parametrize("agent", ["clerk", "pauser"])
async def test_a_call_waits_for_a_person_and_goes_on_in_another_process(fleet, model, ledger, agent):
    needs(agent)
    model.play({agent: [call("pay fee") | USAGE, call("wire rent") | USAGE, {"say": "${pay}, ${wire}"} | USAGE]})
    waiting = await fleet.run("Go.", agent=agent)
    assert [(each["kind"], each["tool"], each["arguments"]) for each in waiting.requests] == [
        ("approval", "wire", {"what": "rent"})
    ], waiting.error
    assert ledger.lines == ["pay fee"]
    await kill_worker(fleet, agent)
    result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.final_text, ledger.lines) == ("paid fee, wired rent", ["pay fee", "wire rent"])
    assert (len(model.requests), tokens(result.totals)) == (3, (30, 15))
    assert tool_calls(result) == [("pay", "paid fee"), ("wire", "wired rent")]


@pytest.mark.parametrize("agent", ["clerk", "pauser"])
async def test_of_two_calls_that_wait_one_is_denied(fleet, model, ledger, agent):
    needs(agent)
    model.play({agent: [call("wire rent", "wire tax"), "Done."]})
    result = await fleet.run("Go.", agent=agent)
    while result.requests:
        request = result.requests[0]
        decide = fleet.runs.approve if request["arguments"] == {"what": "tax"} else fleet.runs.deny
        result = await decide(result.run_id, request=request["id"])
    assert (result.raise_for_status().final_text, ledger.lines, len(model.requests)) == ("Done.", ["wire tax"], 2)
    assert re.search("(?i)denied|rejected", str(model.requests[1].calls[0].result))


async def test_a_policy_an_edit_and_files_outlast_a_replay(fleet, model, ledger):
    needs()
    small, large, last = {"order": "a"}, {"order": "b", "amount": 500}, {"order": "c", "amount": 101}
    model.play(
        {"made": [call({"refund": small}), {"call": "receipt"}, *(call({"refund": r}) for r in (large, last)), "Done."]}
    )
    waiting = await fleet.run("Go.", agent="made", attach=File(PNG, "photo.png"))
    assert [each["arguments"] for each in waiting.requests] == [large], waiting.error
    with pytest.raises(InvalidRequest, match="amount"):
        await fleet.runs.approve(waiting.run_id, arguments={"amount": "some"})
    waiting = await fleet.runs.approve(waiting.run_id, arguments={"amount": 50})
    assert [each["arguments"] for each in waiting.requests] == [last], waiting.error
    result = (await fleet.runs.approve(waiting.run_id, request=waiting.requests[0]["id"])).raise_for_status()
    assert ledger.lines == ["refund a 20", "receipt", "refund b 50", "refund c 101"]
    told = "refunded 50" + EDITED.format('{"order": "b", "amount": 50}')
    assert [request.calls[2].result for request in model.requests[3:]] == [told] * 2
    assert [file.name for file in result.artifacts] == ["receipt.pdf"]
    shown = [[file.data for file in request.files] for request in model.requests]
    assert shown == [[PNG]] * 2 + [[PNG, result.artifacts[0].data]] * 3


async def test_a_call_that_the_sdk_holds_runs_as_a_person_has_edited_it(fleet, model, ledger):
    needs("pauser")
    model.play({"pauser": [call("wire rent"), "Done."]})
    waiting = await fleet.run("Go.", agent="pauser")
    result = (await fleet.runs.approve(waiting.run_id, arguments={"what": "tax"})).raise_for_status()
    assert (result.final_text, ledger.lines) == ("Done.", ["wire tax"])
    assert model.requests[-1].calls[0].result == "wired tax" + EDITED.format('{"what": "tax"}')


async def test_tools_have_the_runs_user_and_values_also_on_a_backup_model(fleet, model, ledger):
    needs()
    first = MODELS[PROVIDER].partition("/")[2]
    down, backup = {"error": 503, "model": first}, {"model": f"{first}-backup"}
    model.play({"made": [{"call": "whoami"}, down, backup | {"say": "Done."}]})
    values = {"tier": 3, "token": "hush-hush", "user_id": "eve", "session_id": "hers", "thread_id": "hers"}
    assert await answer(fleet.run("One.", agent="made", user="ada", session="c", context=values)) == "Done."
    assert model.requests[-1].model == backup["model"]
    assert not any(b"hush-hush" in request.data for request in model.requests)
    two = {"when": "Two"}
    model.play({"made": [two | {"call": "whoami"}, two | {"say": "Done."}]})
    await answer(fleet.run("Two.", agent="made", user="ada", session="c"))
    seen = [re.sub(r" call -\d+$", " call", line) for line in ledger.lines]
    assert seen == ["sdk ada c 3", "ours ada c 3 call", "sdk ada c None", "ours ada c None call"]


async def test_an_inner_agents_call_waits_for_a_person(fleet, model, ledger):
    needs("team")
    model.play({"team/boss": to_worker(), "team": [call("pay fee"), call("wire rent"), "${pay}, ${wire}"]})
    waiting = await fleet.run("Go.", agent="team")
    assert (waiting.status, ledger.lines) == ("waiting", ["pay fee"]), waiting.error
    assert await answer(fleet.runs.approve(waiting.run_id)) == "paid fee, wired rent"
    assert (ledger.lines, len(model.requests)) == (["pay fee", "wire rent"], 3 + len(to_worker()))


async def test_the_sdks_own_question_is_a_request(fleet, model):
    needs("asker")
    model.play({"asker": [{"when": "Teal", "say": "Teal it is.", "repeat": True}, "Which colour?"]})
    result = await fleet.run("Go.", agent="asker")
    assert [each["kind"] for each in result.requests] == ["question"], result.error
    assert "Which colour?" in result.requests[0]["question"]
    await kill_worker(fleet, "asker")
    result = await fleet.runs.answer(result.run_id, "Teal")
    if result.requests:  # it asks until the person has nothing to add
        result = await fleet.runs.deny(result.run_id, request=result.requests[0]["id"])
    assert (result.raise_for_status().final_text, len(model.requests)) == ("Teal it is.", 2)


async def test_a_name_that_cannot_be_held_is_an_error_before_anything_runs(fleet, model):
    needs()
    model.play({})
    for agent, cause in {"misnamed": "`wyre` .* did you mean `wire`", "hosted": "cannot be held"}.items():
        if AGENTS[agent]["approval"]:
            with pytest.raises(ValidationError, match=cause):
                await fleet.run("Go.", agent=agent)
    assert model.requests == []


async def test_an_existing_agent_goes_on_after_a_kill_and_repeats_nothing(fleet, model, ledger):
    needs()
    result = await killed_in_a_model_call(
        fleet, model, "clerk", [call("pay fee"), call("pay fee", "pay tax")], ["${pay}"]
    )
    assert (result.raise_for_status().final_text, sorted(ledger.lines)) == (
        "paid tax",
        ["pay fee", "pay fee", "pay tax"],
    )
    assert [seen.result for seen in model.requests[0].calls] == ["paid fee", "paid fee", "paid tax"]
    assert len(model.requests) == 1


async def test_an_inner_agent_goes_on_after_a_kill(fleet, model, ledger):
    needs("team")
    result = await killed_in_a_model_call(fleet, model, "team", [call("pay fee")], ["${pay}"], who="team/worker")
    assert (result.raise_for_status().final_text, ledger.lines) == ("paid fee", ["pay fee"])
    assert len(model.requests) == len(to_worker())


@pytest.mark.parametrize("tool", ["hold", "watch"])
async def test_a_tool_that_a_kill_cuts_short_runs_again_only_if_idempotent(fleet, model, ledger, tool):
    needs()
    model.play({"clerk": [call(f"{tool} x"), f"${{{tool}}}"]})
    running = asyncio.create_task(fleet.run("Go.", agent="clerk"))
    await until(lambda: ledger.lines or running.done())
    await kill_worker(fleet, "clerk")
    said = await answer(running)
    assert "the outcome of hold is unknown" in said if tool == "hold" else said == "watched x"
    assert ledger.lines == (["hold x"] if tool == "hold" else ["watch x"] * 2)


async def test_other_code_that_has_acted_is_not_run_again(fleet, model, ledger):
    needs("mailer")
    result = await killed_in_a_model_call(fleet, model, "mailer", [], ["Done."])
    assert ledger.lines == ["mail"]
    assert result.final_text == "Done." or re.search(
        r"outcome is unknown: it wrote to \S+ at \S+ledger_tools.py", result.error
    )


async def test_other_code_runs_again_if_the_agent_is_repeatable(fleet, model, ledger):
    needs("mailer")
    result = await killed_in_a_model_call(fleet, model, "remailer", [call("pay fee")], ["${pay}"])
    assert (result.raise_for_status().final_text, ledger.lines.count("pay fee")) == ("paid fee", 1)


async def test_an_existing_agent_outlasts_its_providers_fault(fleet, model, ledger):
    needs()
    model.play({"clerk": [call("pay fee"), {"error": 503}]})
    running = asyncio.create_task(fleet.run("Go.", agent="clerk"))
    await until(lambda: len(model.requests) > 4 or running.done())  # more than a client's own retries
    model.play({"clerk": [call("pay fee"), "${pay}"]})
    assert (await answer(running), ledger.lines) == ("paid fee", ["pay fee"])


async def test_an_existing_agent_fails_with_its_providers_refusal_or_a_cut_answer(fleet, model):
    needs()
    model.play(
        {
            "clerk": [
                {"when": "One", "error": 401, "say": "Who?", "repeat": True},
                {"say": "Half", "finish": "length", "repeat": True},
            ]
        }
    )
    assert "answered 401: Who?" in (await fleet.run("One.", agent="clerk")).error
    cut = await fleet.run("Two.", agent="clerk")
    assert "ran out of tokens" in cut.error
    model.play({"clerk": ["Whole."]})
    assert (await fleet.runs.resume(cut.run_id)).raise_for_status().final_text == "Whole."


async def test_an_output_schema_applies_to_an_existing_agent(fleet, model):
    needs()
    model.play({"typed": [{"when": "One", "say": 'Here: {"code": "A1"}'}, "No JSON."]})
    assert (await fleet.run("One.", agent="typed")).raise_for_status().output == {"code": "A1"}
    assert "does not fit `output_schema`" in (await fleet.run("Two.", agent="typed")).error
    assert len(model.requests) == 2


async def test_cancelling_an_existing_agent_hangs_up_on_its_model(fleet, model):
    needs()
    model.play({"clerk": ["One two."]})
    with model.paused():
        events = fleet.stream("Go.", agent="clerk")
        await anext(event async for event in events if isinstance(event, TextDelta))
        await events.aclose()
        await until(lambda: not model.in_flight)
    assert await answer(fleet.run("Go.", agent="clerk")) == "One two."


async def test_an_existing_agents_conversation_replays_with_no_tool(project, fleet, model, ledger, tmp_path):
    needs()
    model.play({"clerk": [call("pay a", "pay b"), call("wire c"), "Done: ${pay}"]})
    session = new_session()
    for prompt in "Go.", "Again.":
        waiting = await fleet.run(prompt, agent="clerk", session=session)
        result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    recording, effects, requests = recorded(fleet, project, result, tmp_path), ledger.lines, len(model.requests)
    assert await replayed(fleet, project, recording) == ""
    assert (ledger.lines, len(model.requests)) == (effects, requests)


async def test_in_a_replay_the_sdk_itself_words_what_a_tool_has_returned_or_raised(project, fleet, model, tmp_path):
    """So a version that words them otherwise shows as a difference."""
    needs()
    model.play({"clerk": [call("pay fee"), call("fail luck"), "Sorry."]})
    recording = recorded(fleet, project, await fleet.run("Go.", agent="clerk"), tmp_path)
    assert await replayed(fleet, project, recording) == ""
    for tool in "pay", "fail":
        kept = step_of(recording, tool).sdk
        own = "body" if "body" in kept else "error" if tool == "fail" else "result"
        assert own == "body" or (tool == "pay" and "paid fee" in json.dumps(kept[own])) or "no luck" in kept[own]
        kept[own] = json.loads(json.dumps(kept[own]).replace("paid fee", "paid tax").replace("no luck", "no joy"))
    found, shows_errors = (
        await replayed(fleet, project, recording),
        "no luck" in recording.model_dump_json(include={"turns": {0: {"error"}}}) + model.requests[-1].data.decode(),
    )
    assert ("paid tax" in found, "no joy" in found) == (True, shows_errors)


@pytest.mark.parametrize("agent", ["team", "keeper", "pauser", "asker"])
async def test_an_existing_agents_inner_agents_state_and_pauses_replay(project, fleet, model, ledger, tmp_path, agent):
    needs(agent)
    steps = {"keeper": [call("note a"), call({"recall": {}}), "${recall}"], "asker": ["Which?", "That one."]}
    steps = steps.get(agent, [call("pay a", "wire b"), "Done."])
    model.play({agent: steps} | ({"team/boss": to_worker()} if agent == "team" else {}))
    result = await fleet.run("Go.", agent=agent)
    if result.status == "waiting":
        result = await (
            fleet.runs.answer(result.run_id, "Blue.") if agent == "asker" else fleet.runs.approve(result.run_id)
        )
    if result.requests:  # it asks until the person has nothing to add
        result = await fleet.runs.deny(result.run_id, request=result.requests[0]["id"])
    recording, effects = recorded(fleet, project, result.raise_for_status(), tmp_path), ledger.lines
    assert await replayed(fleet, project, recording) == ""
    assert ledger.lines == effects


async def test_a_replay_stops_other_code_before_it_acts(project, fleet, model, ledger, tmp_path):
    needs("mailer")
    model.play({"mailer": ["Sent."]})
    recording = recorded(fleet, project, (await fleet.run("Go.", agent="mailer")).raise_for_status(), tmp_path)
    assert "a replay has no effects" in await replayed(fleet, project, recording)
    assert ledger.lines == ["mail"]

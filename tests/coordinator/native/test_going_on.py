"""An island waits for people and outlives its worker. Its SDK is run again, and given what it had got."""

import pytest

import commonadk
from commonadk.conformance.kit.ledger import call, delegate, question
from commonadk.conformance.kit.models import PNG
from commonadk.conformance.kit.traces import events_of, tool_calls, transfers
from commonadk.events import AgentFinished

TO_CLERK = call(delegate("clerk"))
HEARD = "Heard: ${delegate_to_clerk}"


def asked(script):
    return [request.agent for request in script.requests]


async def test_a_delegates_call_waits_for_approval_and_nothing_is_done_twice(wired, script, ledger):
    script.play(
        {
            "chief": [call("pay tax"), TO_CLERK, HEARD],
            "clerk": [call("pay fee"), call("wire rent", "pay tip"), "${pay}, ${wire}"],
        }
    )
    waiting = await wired.run("Go.", agent="chief")
    assert [(request["agent"], request["tool"]) for request in waiting.requests] == [("clerk", "wire")]
    assert "wire rent" not in ledger.lines
    result = (await wired.runs.approve(waiting.run_id)).raise_for_status()
    assert "Heard: paid tip, wired rent" in result.final_text
    assert sorted(ledger.lines) == ["pay fee", "pay tax", "pay tip", "wire rent"]
    assert asked(script) == ["chief", "chief", "clerk", "clerk", "clerk", "chief"]
    assert transfers(result) == [("chief", "delegate", "clerk")]
    assert not [notice for notice in wired.notices if "not wired" in notice]


async def test_after_a_wait_the_model_is_sent_what_it_would_have_been(wired, script, ledger):
    async def last_request(tool):
        script.play({"chief": [TO_CLERK, call(f"{tool} rent"), "Done."], "clerk": [call("pay fee"), "Paid."]})
        if (result := await wired.run("Go.", agent="chief")).requests:
            result = await wired.runs.approve(result.run_id)
        result.raise_for_status()
        delegation, _ = (request := script.requests[-1]).calls
        return request.instructions, request.tools, delegation.name, delegation.result.split()[0]

    assert await last_request("wire") == await last_request("pay")


async def test_a_question_and_a_denial_after_a_handoff(wired, script, ledger):
    cashier = [call("pay fee"), call(question("Which?")), call("wire rent"), "${ask_user}; ${wire}"]
    script.play({"chief": [{"call": "transfer_to_cashier"}, "${delegate_to_cashier}"], "cashier": cashier})
    waiting = await wired.run("Go.", agent="chief")
    waiting = await wired.runs.answer(waiting.run_id, "Blue")
    result = (await wired.runs.deny(waiting.run_id, request=waiting.requests[0]["id"])).raise_for_status()
    assert "Blue; Error: the user denied" in result.final_text
    assert (ledger.lines, len(transfers(result)), asked(script).count("cashier")) == (["pay fee"], 1, 4)


async def test_a_killed_worker_repeats_no_call_and_no_reply(wired, script, ledger):
    clerk = [call("pay fee"), call({"peek": {"what": "x", "deaths": 1}}), call("burn fuse"), "${peek}; ${burn}"]
    script.play({"chief": [TO_CLERK, HEARD], "clerk": clerk})
    result = (await wired.run("Go.", agent="chief")).raise_for_status()
    assert "Heard: saw x #2; Error: the outcome of burn is unknown" in result.final_text
    assert ledger.lines == ["pay fee", "peek x", "peek x", "burn fuse"]
    assert asked(script) == ["chief", *["clerk"] * 4, "chief"]


async def test_two_delegations_to_one_agent_keep_their_own_calls_and_answers(wired, script, ledger):
    clerk = [{"when": r"Send (?P<what>\w+)"} | call("wire ${what}"), "${wire}"]
    both = call(delegate("clerk", "Send a"), delegate("clerk", "Send ab"))
    script.play({"chief": [both, "Done."], "clerk": clerk})
    result = await wired.run("Go.", agent="chief")
    while result.requests:
        result = await wired.runs.approve(result.run_id, request=result.requests[-1]["id"])
    assert (result.final_text, sorted(ledger.lines), len(script.requests)) == ("Done.", ["wire a", "wire ab"], 6)
    assert [each.result.split("\n")[0] for each in script.requests[-1].calls] == ["wired a", "wired ab"]
    answers = [event for event in events_of(result, AgentFinished) if event.agent_name == "clerk"]
    assert len({event.thread for event in answers}) == 2


async def test_a_call_beside_a_crossing_handoff_is_decided_first(wired, script, ledger):
    script.play({"teller": [call("wire rent", {"transfer_to_far": {}})], "far": ["${wire}"]})
    waiting = await wired.run("Go.", agent="teller")
    result = (await wired.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.final_text, ledger.lines) == ("wired rent", ["wire rent"])


async def test_a_failed_delegate_tells_its_caller_what_it_had_done(wired, script, ledger):
    script.play({"chief": [TO_CLERK, "Done."], "clerk": [call("pay fee"), {"error": 400, "say": "Not today."}]})
    result = (await wired.run("Go.", agent="chief")).raise_for_status()
    assert all(text in script.heard_by("chief") for text in ("Not today.", "clerk called pay"))
    assert (ledger.lines, asked(script)) == (["pay fee"], ["chief", "clerk", "clerk", "chief"])
    assert [name for name, _ in tool_calls(result)] == ["pay", "delegate_to_clerk"]


async def test_a_call_within_which_the_reply_was_cut_does_not_run(wired, script, ledger):
    script.play({"chief": [TO_CLERK, "Done."], "clerk": [call("pay fee", finish="length"), "${pay}"]})
    (await wired.run("Go.", agent="chief")).raise_for_status()
    assert ledger.lines == []


@pytest.mark.parametrize("sdk", ["openai"], indirect=True)
class TestOnOneSdk:
    async def test_a_providers_fault_within_a_delegate_is_waited_out(self, wired, script, ledger):
        good = {"chief": [TO_CLERK, HEARD], "clerk": [call("pay fee"), "${pay}"]}
        script.play(good | {"clerk": [call("pay fee"), {"error": 503}]})

        def recover(notice):
            assert "503" in notice
            script.play(good)

        async with commonadk.Fleet(wired._root, on_notice=recover) as fleet:
            result = (await fleet.run("Go.", agent="chief")).raise_for_status()
        assert (result.final_text, ledger.lines, asked(script)) == ("Heard: paid fee", ["pay fee"], ["clerk", "chief"])

    @pytest.mark.parametrize("edit", ["instructions", "wiring"])
    async def test_after_an_edit_it_goes_on_from_its_history(self, wired, native_crew, script, ledger, edit):
        script.play({"chief": [TO_CLERK, HEARD], "clerk": [call("pay fee"), call("wire rent"), "${pay}, ${wire}"]})
        waiting, project = await wired.run("Go.", agent="chief"), commonadk.load(native_crew)
        if edit == "wiring":
            project.config.wiring = "brokered"
        else:
            project.agents["clerk"].instructions = "Be brief."
        async with commonadk.Fleet(project) as fleet:
            result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
        assert (result.final_text, ledger.lines) == ("Heard: paid fee, wired rent", ["pay fee", "wire rent"])
        assert asked(script) == ["chief", "clerk", "clerk", "clerk", "chief"]

    async def test_a_reply_that_holds_a_secret_is_not_asked_for_again(self, wired, native_crew, script, ledger):
        secret = "dummy-litellm-key"
        script.play({"chief": [TO_CLERK, "Done."], "clerk": [call(f"pay {secret}", say=secret), call("wire x"), "Ok."]})
        waiting = await wired.run("Go.", agent="chief")
        (await wired.runs.approve(waiting.run_id)).raise_for_status()
        assert (ledger.lines, len(script.requests)) == ([f"pay {secret}", "wire x"], 5)
        assert not [
            path for path in native_crew.glob(".commonadk/*") if path.is_file() and secret.encode() in path.read_bytes()
        ]

    async def test_a_call_that_times_out_is_not_made_again(self, wired, native_crew, script, ledger):
        script.play({"chief": [TO_CLERK, HEARD], "clerk": [call("hold on"), call("hold on"), "${hold}"]})
        (project := commonadk.load(native_crew)).config.limits.tool_timeout = 0.2
        async with commonadk.Fleet(project) as fleet:
            result = (await fleet.run("Go.", agent="chief")).raise_for_status()
        assert "the outcome of hold is unknown" in script.model.requests_of("clerk")[1].calls[0].result
        assert (ledger.lines, "is unknown" in result.final_text) == (["hold on"], True)


async def test_an_islands_delegate_has_its_context_and_an_edit_and_files_pass_its_edge(wired, script):
    spender = [call({"spend": {"amount": 1}}), call({"spend": {"amount": 500}}), {"call": "draw"}, "${spend}"]
    script.play({"patron": [call(delegate("spender")), "Heard: ${delegate_to_spender}"], "spender": spender})
    waiting = await wired.run("Go.", agent="patron", user="dana")
    assert not [notice for notice in wired.notices if "not wired" in notice]
    result = (await wired.runs.approve(waiting.run_id, arguments={"amount": 200})).raise_for_status()
    assert "Heard: dana has spent 201" in result.final_text
    assert [len(request.files) for request in script.requests] == [0, 0, 0, 0, 2, 2]
    script.play({"patron": [call(delegate("spender")), "Heard."], "spender": ["Seen."]})
    await wired.run("Go.", agent="patron", attach=commonadk.File(PNG, "scan.png"))
    assert [len(request.files) for request in script.requests] == [1, 1, 1]
    wired.notices[:] = [notice for notice in wired.notices if not notice.endswith("as the run has files")]

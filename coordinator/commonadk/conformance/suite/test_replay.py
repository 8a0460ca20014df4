"""A recorded run plays again with no provider and no tool. test_existing.py has this for existing agents."""

from commonadk import File
from commonadk.conformance.kit.ledger import call, delegate
from commonadk.conformance.kit.models import PNG
from commonadk.conformance.kit.replays import new_session, recorded, replayed, step_of

from .crew import ADJUSTMENTS, RUNTIME, SAMPLE_TOOLS
from .outcomes import Lacking, checks

pytestmark = checks("replay")


async def test_a_conversation_replays_as_it_went_and_another_result_shows(crew, fleet, model, ledger, tmp_path):
    paying = call("pay a", "pay b", delegate("far-clerk"), think="Hm.", say="Wait.")
    model.play({"clerk": [paying, call("wire d"), "Done: ${pay}"], "far-clerk": [call("pay c"), "Paid."]})
    session = new_session()
    for prompt in "Go.", "Again.":
        waiting = await fleet.run(prompt, agent="clerk", session=session)
        result = (await fleet.runs.approve(waiting.run_id, arguments={"what": "e"})).raise_for_status()
    recording, effects, requests = recorded(fleet, crew, result, tmp_path), ledger.lines, len(model.requests)
    assert await replayed(fleet, crew, recording) == ""
    step_of(recording, "pay").result, recording.turns[1:] = "refused", []
    assert "refused" in await replayed(fleet, crew, recording)
    assert (ledger.lines, len(model.requests)) == (effects, requests)


async def test_each_providers_replies_replay_with_their_reasoning_and_files(crew, route, tmp_path):
    route.play(
        {"call": ["draw", {"spend": {"amount": 1}}], "think": "Hm."}, {"call": {"spend": {"amount": 2}}}, "${spend}"
    )
    result = (await route.run(role="spender", user="dana", attach=File(PNG, "scan.png"))).raise_for_status()
    recording, _ = recorded(route.fleet, crew, result, tmp_path), route.play()
    assert await replayed(route.fleet, crew, recording) == ""
    assert not route.requests


@checks("guardrails")
async def test_a_result_that_a_guardrail_has_changed_is_recorded_as_changed(crew, fleet, model, ledger, tmp_path):
    if "redact_results" not in ADJUSTMENTS:
        raise Lacking("no way is known to change a result" if RUNTIME.distribution else "it has no SDK")
    model.play({"redact_results": [call("pay fee"), "${pay}"]})
    result = (await fleet.run("Go.", agent="redact_results")).raise_for_status()
    recording = recorded(fleet, crew, result, tmp_path)
    assert step_of(recording, "pay").result == "paid ***"
    assert await replayed(fleet, crew, recording) == ""


@checks("sdk-tools")
async def test_an_sdks_own_tool_object_does_not_run_in_a_replay(crew, fleet, model, ledger, tmp_path):
    if not SAMPLE_TOOLS:
        raise Lacking("its SDK has no tool objects")
    model.play({"equipped": [call("stamp a"), "${stamp}"]})
    result = (await fleet.run("Go.", agent="equipped")).raise_for_status()
    assert await replayed(fleet, crew, recorded(fleet, crew, result, tmp_path)) == ""
    assert ledger.lines == ["stamp a"]

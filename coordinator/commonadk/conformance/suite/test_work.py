"""The tools that the coordinator provides. To a runtime they are schemas, and turns that begin again."""

from commonadk.conformance.kit.ledger import call, delegate

from .outcomes import checks

pytestmark = checks("long-work")

STEPS = [{"step": "Write", "status": "in_progress"}]


async def test_builtins_skills_and_helpers(route):
    calls = [{"plan": {"steps": STEPS}}, {"load_skill": {"skill": "verse"}}]
    calls += [{"spawn": {"task": "Read.", "tools": ["read_file"]}}]
    write = {"write_file": {"path": "a.txt", "content": "é\n"}}
    route.play(
        {"when": "Go", **call(write)},
        {"when": "Go", **call(*calls)},
        {"when": "Go", "say": "${plan.0.status}; ${load_skill}; ${spawn}"},
        {"when": "Read", **call({"read_file": {"path": "a.txt"}})},
        {"when": "Read", "say": "<${read_file}>"},
    )
    assert (await route.run(role="builder")).raise_for_status().final_text == "in_progress; Rhyme.; <é\n>"
    assert "- verse: Writes poems." in route.requests[0].instructions


async def test_a_background_result_reaches_an_agent_that_has_answered(fleet, model, ledger):
    builder = [call(delegate("far-clerk")), "Early.", "${wait_for_tasks.t1.result}"]
    model.play({"builder": builder, "far-clerk": [call("hold on"), "${hold}"]})
    async for event in fleet.stream("Go.", agent="builder"):
        if event.kind == "tool_requested" and event.tool_name == "wait_for_tasks":
            ledger.let_go()
    assert event.final_text == "held on"


async def test_a_summary_stands_for_older_turns(fleet, model):
    model.play({"forgetter": ["Fine."], "forgetter/summary": ["In short."]})
    for word in "old " * 70, "new " * 70:
        (await fleet.run(word.strip(), agent="forgetter", session="forgotten")).raise_for_status()
    sent = " ".join(message.text for message in model.requests[-1].messages)
    assert "In short." in sent and "new new" in sent and "old old" not in sent

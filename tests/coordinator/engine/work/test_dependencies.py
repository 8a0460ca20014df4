"""`after` and `review`."""

import pytest

from commonadk import Fleet, RunFailed, ValidationError, load, loop_thread
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import transfers
from commonadk.runners import RunSession, get_runner, warm
from support.commands import commonadk

pytestmark = pytest.mark.xdist_group("dependencies")

EDGES = [
    ("lead", "delegate", "needs"),
    ("lead", "delegate", "design", {"after": ["needs"]}),
    ("lead", "delegate", "cost", {"after": ["design"]}),
    ("lead", "delegate", "draft", {"review": True}),
    ("lead", "delegate", "press", {"after": ["draft"]}),
    ("lead", "delegate", "audit", {"after": ["needs"], "review": True}),
    ("cost", "delegate", "needs"),
]
AGENTS = {name: {} for name in ("lead", "design", "cost", "draft", "press", "audit")} | {"needs": CLERK}
WORKERS = {name: [{"when": r"\A(?P<task>.*)", "say": f"{name} of ${{task}}"}] for name in [*AGENTS][1:]}


@pytest.fixture(scope="module")
def project(folder):
    return write_project(folder / "common", AGENTS, EDGES)


def play(model, *steps, **others):
    """A step is "AGENT TASK", or a list of those for one reply."""
    replies = ([step] if isinstance(step, str) else step for step in steps)
    lead = [call(*(delegate(*each.split()) for each in reply)) for reply in replies]
    model.play({"lead": [*lead, "Done."], **WORKERS, **others})


async def test_a_call_is_refused_until_what_it_needs_has_finished_and_then_gets_that(fleet, model, told):
    play(model, "design early", "needs shop", "design late")
    result = (await fleet.run("Go.")).raise_for_status()
    assert told("lead") == [
        "Error: design cannot start yet, as needs has not run in this session",
        "needs of shop",
        "design of late",
    ]
    assert [to for _, _, to in transfers(result)] == ["needs", "design"]
    assert model.requests_of("design")[0].prompt == "late\n\n=== The result of needs ===\nneeds of shop"
    assert "results of needs" in model.requests[0].tools["delegate_to_design"]["description"]


async def test_work_that_is_going_or_has_failed_does_not_count(fleet, model, told):
    play(model, "needs a", ["needs b", "design b"], "design c", needs=[{"when": r"\Aa", "say": "A."}, {"error": 400}])
    await fleet.run("Go.")
    assert told("lead")[2].startswith("Error: design cannot start yet, as needs ")
    assert told("lead")[3] == "Error: design cannot start yet, as needs did not finish"
    assert not model.requests_of("design")


async def test_running_again_makes_all_that_was_built_on_it_stale(fleet, model, told):
    play(model, "needs a", "design a", "cost a", "needs b", "cost b", "design b", "cost c")
    await fleet.run("Go.")
    assert told("lead")[3:] == [
        "needs of b\n\nStale, and to be run again: design, cost.",
        "Error: cost cannot start yet, as design is stale, since needs was run again after it began",
        "design of b\n\nStale, and to be run again: cost.",
        "cost of c",
    ]
    assert "=== Your own earlier result ===\ndesign of a" in model.requests_of("design")[-1].prompt


async def test_results_last_for_their_session_and_no_other(fleet, model, told):
    play(model, "needs kept")
    await fleet.run("Go.", session="one")
    play(model, "design next")
    await fleet.run("Go on.", session="one")
    assert model.requests_of("design")[0].prompt.endswith("needs of kept")
    for session in "two", None:
        await fleet.run("Go.", session=session)
        assert told("lead") == ["Error: design cannot start yet, as needs has not run in this session"]


async def test_a_run_that_fails_still_leaves_its_session_stale(fleet, model, told):
    play(model, "needs a", "design a")
    await fleet.run("Go.", session="failing")
    model.play({"lead": [call(delegate("needs", "b")), {"error": 400}], **WORKERS})
    assert (await fleet.run("Again.", session="failing")).status == "failed"
    play(model, "cost a")
    await fleet.run("Go on.", session="failing")
    assert "design is stale" in told("lead")[-1]


async def test_a_review_rejects_with_comments_and_then_accepts(fleet, model, told):
    play(model, "draft one", "press one", "draft two", "press two")
    waiting = await fleet.run("Go.")
    assert [{**request, "id": ""} for request in waiting.requests] == [
        {"id": "", "kind": "review", "agent": "draft", "result": "draft of one"}
    ]
    waiting = await fleet.runs.deny(waiting.run_id, reason="Too long.")
    assert waiting.requests[0]["result"] == "draft of two"
    assert model.requests_of("draft")[1].prompt.endswith("rejected the result of draft. Reason: Too long.")
    assert not model.requests_of("press")
    (await fleet.runs.approve(waiting.run_id, request=waiting.requests[0]["id"])).raise_for_status()
    assert told("lead") == [
        "Error: the user rejected the result of draft. Reason: Too long.",
        "Error: press cannot start yet, as draft was rejected in its review",
        "draft of two",
        "press of two",
    ]
    assert len(model.requests_of("draft")) == 2


async def test_a_second_call_at_once_is_refused_before_it_costs_anything(fleet, model, told):
    play(model, ["needs a", "needs b"], "design c")
    await fleet.run("Go.")
    assert told("lead")[0] == "needs of a"
    assert told("lead")[1].startswith("Error: needs is still at work, and has one result at a time")
    assert len(model.requests_of("needs")) == 1


async def test_a_question_from_a_dependent_replaces_nothing(fleet, model, told):
    play(model, "needs a", "design a", "cost a", "design b", cost=[call(delegate("needs", "euros?")), "Costed."])
    await fleet.run("Go.")
    assert told("lead")[2] == "Costed."
    assert "=== The result of needs ===\nneeds of a" in model.requests_of("design")[-1].prompt


async def test_a_result_that_goes_stale_before_its_review_is_withheld(fleet, model, told):
    play(model, "needs a", ["audit a", "needs b"])
    assert (await fleet.run("Go.")).status == "finished"
    assert told("lead")[1] == (
        "Error: audit went stale before its review, so its result is withheld\n\nStale, and to be run again: audit."
    )


async def test_a_new_run_that_fails_says_what_it_has_made_stale(fleet, model, told):
    play(model, "needs a", "design a", "needs b", needs=[{"when": r"\Aa", "say": "A."}, {"error": 400}])
    await fleet.run("Go.")
    assert told("lead")[-1].endswith("Stale, and to be run again: design.")


async def test_work_done_while_another_run_of_the_session_waits_goes_stale(model, told, tmp_path, monkeypatch):
    edges = [("lead", "delegate", "draft", {"review": True}), ("lead", "delegate", "press", {"after": ["draft"]})]
    edges += [("lead", "delegate", "cost", {"after": ["press"]})]
    agents = {name: {"model": f"openai/{name}"} for name in ("lead", "draft", "press", "cost")}
    root, session = write_project(tmp_path, agents, edges), RunSession()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")

    async def turn(*steps):
        play(model, *steps)
        try:
            await get_runner("mock").run(load(root), "lead", "Go.", session=session)
        except RunFailed as waiting:
            return waiting.run_id

    async with Fleet(root) as fleet:
        await fleet.runs.approve(await turn("draft one"))
        second = await turn("draft two")
        await turn("press one")
        play(model, "draft two")
        await fleet.runs.approve(second)
        await turn("cost one")
    await loop_thread.call(warm.close_all())
    assert "press is stale, since draft was run again" in told("lead")[-1]


@pytest.mark.parametrize(
    ("edges", "said"),
    [
        ([("b", {"after": ["c"]}), ("c", {"after": ["b"]})], "`after` has a cycle, .*: (b after c after b|c after b)"),
        ([("b", {"after": ["b"]})], "`after` has a cycle, .*: b after b"),
        ([("b", {"after": ["cc"]}), ("c", {})], r"interactions.yaml:\d+: .*`cc`, to which no delegate edge leads"),
        ([("b", {"after": ["a"]})], "`a`, to which no delegate edge leads"),
        ([("b", {"review": True}), ("b", {})], "listed twice, with other settings"),
        ([("b", {"type": "handoff", "background": True})], "`background` is for a delegate edge"),
    ],
)
def test_edges_that_cannot_work_fail_validation(tmp_path, edges, said):
    write_project(tmp_path, {"a": {}, "b": {}, "c": {}}, [("a", "delegate", *edge) for edge in edges])
    with pytest.raises(ValidationError, match=said):
        load(tmp_path)


def test_a_result_that_only_its_dependents_can_ask_for_fails_validation(tmp_path):
    edges = [("a", "delegate", "b", {"after": ["c"]}), ("b", "delegate", "c")]
    with pytest.raises(ValidationError, match="`c`, to which only agents that come after it can delegate"):
        load(write_project(tmp_path, {"a": {}, "b": {}, "c": {}}, edges))


GATED = [("a", "delegate", "first"), ("a", "delegate", "b", {"after": ["first"], "review": True})]
FOUR = {name: {} for name in ("a", "b", "c", "first")}


@pytest.mark.parametrize(
    ("edge", "lacks"),
    [
        (("a", "handoff", "b"), r"`after: \[first\]` and `review: true`"),
        (("c", "delegate", "b", {"background": True}), r"`after: \[first\]` and `review: true`"),
        (("c", "delegate", "b", {"after": None, "review": True}), r"`after: \[first\]`"),
        (("c", "delegate", "b", {"after": ["first"]}), "`review: true`"),
    ],
)
def test_an_edge_past_a_gate_fails_validation(tmp_path, edge, lacks):
    with pytest.raises(
        ValidationError, match=rf"interactions.yaml:\d+: this edge lets . reach b without the {lacks} of"
    ):
        load(write_project(tmp_path, FOUR, [*GATED, edge]))


@pytest.mark.parametrize(
    "edges",
    [
        [("a", "handoff", "b", {"after": []})],
        [("c", "delegate", "b", {"after": ["first"], "review": False})],
        [("a", "delegate", "c", {"after": ["b"]}), ("c", "delegate", "b")],
    ],
    ids=["opted out", "no review", "a question from downstream"],
)
def test_an_edge_may_say_that_it_passes_a_gate(tmp_path, edges):
    assert len(load(write_project(tmp_path, FOUR, GATED + edges)).graph.edges) == 2 + len(edges)


async def test_a_question_is_no_way_round_a_gate(tmp_path, model, told):
    edges = [("a", "delegate", "c", {"after": ["b"]}), ("c", "delegate", "b"), ("a", "handoff", "c", {"after": []})]
    model.play({"a": [{"call": "transfer_to_c"}], "c": [call(delegate("b")), "Done."]})
    (project := load(write_project(tmp_path, FOUR, GATED + edges))).config.name = "changed in memory"
    async with Fleet(project, scripted=model) as fleet:
        await fleet.run("Go.")
    assert told("c")[-1] == "Error: b takes questions only about a result, and it has not run in this session"


def test_render_draws_it(tmp_path):
    commonadk("render", write_project(tmp_path, AGENTS, EDGES))
    drawn = (tmp_path / "interaction-layer.md").read_text()
    assert "design == needed by ==> cost" in drawn
    assert "lead -- delegate, review --> draft" in drawn

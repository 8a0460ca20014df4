"""`after` and `review`."""

import pytest

from commonadk import ValidationError, load
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import transfers
from support.commands import commonadk

pytestmark = pytest.mark.xdist_group("dependencies")

EDGES = [
    ("lead", "delegate", "needs"),
    ("lead", "delegate", "design", {"after": ["needs"]}),
    ("lead", "delegate", "cost", {"after": ["design"]}),
    ("lead", "delegate", "draft", {"review": True}),
    ("lead", "delegate", "press", {"after": ["draft"]}),
]
AGENTS = {name: {} for name in ("lead", "design", "cost", "draft", "press")} | {"needs": CLERK}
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
    (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert told("lead") == [
        "Error: the user rejected the result of draft. Reason: Too long.",
        "Error: press cannot start yet, as draft was rejected in its review",
        "draft of two",
        "press of two",
    ]
    assert len(model.requests_of("draft")) == 2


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


def test_render_draws_it(tmp_path):
    commonadk("render", write_project(tmp_path, AGENTS, EDGES))
    drawn = (tmp_path / "interaction-layer.md").read_text()
    assert "design == needed by ==> cost" in drawn
    assert "lead -- delegate, review --> draft" in drawn

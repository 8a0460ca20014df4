"""Agents with `steps:`."""

import json

import pytest

from commonadk import File
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.traces import events_of
from commonadk.events import AgentStarted

pytestmark = pytest.mark.xdist_group("flows")

TOOLS = '''
import os, signal, threading
from commonadk import Context

_both = threading.Barrier(2)

def pay(ctx: Context) -> str:
    """Pay."""
    with open(os.environ["LEDGER"], "a") as ledger:
        print("paid", file=ledger)
    ctx.state["paid"] = True
    return "paid"

def wire() -> str:
    """Wire."""
    return "wired"

def meet() -> str:
    """Wait for another call."""
    _both.wait(20)
    return "met"

def die() -> None:
    """Kill the worker."""
    os.kill(os.getpid(), signal.SIGKILL)
'''
FUNCTION = """
import os
from commonadk import Context, File

def notify(to: str, times: int = 1) -> None:
    with open(os.environ["LEDGER"], "a") as ledger:
        print(*[to] * times, file=ledger)

def ratio(text: str) -> dict:
    return {"score": float("nan"), "most": float("inf")}

def total(ctx: Context, amounts: list[int], label: str = "") -> dict:
    ctx.state["total"] = sum(amounts)
    return {"sum": sum(amounts), "for": ctx.user, "bill": File(label.encode() + ctx.files[0].data, "bill.txt")}
"""
VERDICT = {"type": "object", "properties": {"ok": {"type": "boolean"}, "why": {"type": "string"}}}


@pytest.fixture(scope="module")
def project(folder):
    member = {"code": TOOLS, "approval": ["wire"], "requires": {"env": [{"name": "LEDGER"}]}}
    agents = {
        "flow": {"steps": ["a"], "skill": ""},
        "inner": {"steps": ["b", "risk-check"], "skill": ""},
        **dict.fromkeys(("a", "b", "risk-check", "desk"), member),
        "judge": {"output_schema": VERDICT},
        "total": {"runtime": "python", "entrypoint": "app:total", "files": {"app.py": FUNCTION}},
    }
    agents["notify"] = agents["total"] | {"entrypoint": "app:notify", "requires": member["requires"]}
    agents["ratio"] = agents["total"] | {"entrypoint": "app:ratio"}
    edges = [("desk", "delegate", "flow"), ("desk", "handoff", "flow")]
    return write_project(folder / "common", agents, edges, limits={"retry_for": 0})


@pytest.fixture
def run(project, fleet, model, folder):
    (folder / "ledger").write_text("")

    async def run(steps, replies=None, config=None, **options):
        write(project / "flow/agent-config.yaml", {"name": "flow", "steps": steps, **(config or {})})
        model.play({name: [f"from {name}"] for name in ("a", "b", "risk-check")} | (replies or {}))
        return await fleet.run("Go.", **options)

    return run


def order(result):
    return [event.agent_name for event in events_of(result, AgentStarted)][1:]


def payments(folder):
    return len((folder / "ledger").read_text().split())


async def test_each_step_gets_the_prompt_and_the_results_so_far(run, model):
    result = await run(["a", "inner", {"run": "a", "as": "last"}])
    assert (order(result), result.final_text, result.agent) == (
        ["a", "inner", "b", "risk-check", "a"],
        "from a",
        "flow",
    )
    first, last = (request.prompt for request in model.requests_of("a"))
    assert first == "Go."
    assert last == "Go.\n\n=== The result of a ===\nfrom a\n\n=== The result of inner ===\nfrom risk-check"


async def test_branches_run_at_the_same_time_and_see_only_their_own_results(run, model):
    meeting = [{"call": "meet"}, "${meet}"]
    result = await run([{"parallel": [["a", "risk-check"], {"run": "a", "as": "b"}]}], {"a": meeting})
    assert result.output == {"a": "met", "risk_check": "from risk-check", "b": "met"}
    assert model.requests_of("risk-check")[0].prompt == "Go.\n\n=== The result of a ===\nmet"


async def test_a_condition_reads_results_and_the_context(run):
    steps = [
        "risk-check",
        {"run": "a", "if": "risk_check.score > 0.8"},
        {"run": "b", "if": "risk_check.score > values.bar and a == null and user == 'dana'"},
    ]
    result = await run(steps, {"risk-check": ['```json\n{"score": 0.5}\n```']}, user="dana", context={"bar": 0.1})
    assert order(result) == ["risk-check", "b"]


async def test_a_number_that_json_lacks_is_text_and_decides_nothing(run):
    assert (await run(["ratio"])).output == {"score": "NaN", "most": "Infinity"}
    assert "cannot be evaluated" in (await run(["ratio", {"run": "a", "if": "ratio.score > 0.8"}])).error


async def test_a_loop_goes_on_until_its_condition_holds(run, model):
    loop = {"loop": [{"run": "a", "input": "${prompt} ${judge.why}"}, "judge"], "until": "judge.ok", "max": 3}
    judge = [{"when": "Shorter", "say": '{"ok": true}'}, '{"ok": false, "why": "Shorter."}']
    result = await run([loop], {"a": ["Draft for ${prompt}"], "judge": judge}, {"output": "a"})
    assert (order(result), result.final_text) == (["a", "judge"] * 2, "Draft for Go. Shorter.")


async def test_a_loop_that_reaches_max_fails_unless_it_says_otherwise(run, project, fleet):
    loop, replies = {"loop": "judge", "until": "judge.ok", "max": 2}, {"judge": ['{"ok": false}']}
    result = await run([loop, "a"], replies)
    assert result.error.startswith("agent flow (flow): `judge.ok` is still false after the loop's `max` of 2")
    write(project / "flow/agent-config.yaml", {"name": "flow", "steps": [loop | {"max": 3, "on_max": "continue"}, "a"]})
    assert order(await fleet.runs.resume(result.run_id)) == ["judge"] * 3 + ["a"]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (
            {"run": "b", "if": "a.score > 1"},
            "`a.score > 1`, in its `if`, cannot be evaluated: `a` is text, and has no `score`",
        ),
        ({"run": "b", "if": "a"}, "text is neither true nor false"),
        ({"run": "b", "input": "${values.missing}"}, "`values` is an object, and has no `missing`"),
        ({"run": "b", "input": "${user}"}, "the `input` of b is empty"),
    ],
)
async def test_an_expression_without_a_value_fails_the_flow(run, step, cause):
    result = await run(["a", step])
    assert (cause in result.error, order(result)) == (True, ["a"]), result.error


async def test_a_plain_function_gets_arguments_a_context_and_files(run, model, tmp_path):
    steps = [
        "a",
        {"run": "total", "input": {"amounts": "${a.amounts}", "label": "${prompt}"}},
        {"run": "b", "if": "state.total == total.sum"},
    ]
    result = await run(steps, {"a": ['{"amounts": [2, 3]}']}, user="dana", attach=write(tmp_path / "a.txt", "!"))
    [bill] = result.artifacts
    assert bill.data.startswith(b"Go.\n\n[a.txt](attachment:") and bill.data.endswith(b"!")
    assert json.dumps({"sum": 5, "for": "dana", "bill": bill}, separators=",:") in model.requests_of("b")[0].prompt


async def test_a_wait_in_one_branch_lets_the_other_finish_and_decides_nothing_twice(run, fleet, model, folder):
    replies = {"a": [{"call": "wire"}, "${wire}"], "b": [{"call": "pay"}, "${pay}"]}
    steps = [{"parallel": [{"run": "a", "if": "not state.get('paid')"}, "b"]}]
    waiting = await run(steps, replies)
    assert (waiting.status, payments(folder), len(model.requests_of("b"))) == ("waiting", 1, 2)
    assert (await fleet.runs.approve(waiting.run_id)).output == {"a": "wired", "b": "paid"}
    assert (payments(folder), len(model.requests_of("b"))) == (1, 2)


async def test_a_failed_step_fails_the_flow_and_resuming_goes_on_within_it(run, fleet, model, folder):
    replies = {"a": [{"call": "pay"}, "A."], "b": [{"call": "pay"}, {"error": 500}]}
    result = await run(["a", "inner"], replies)
    assert (result.status, order(result)) == ("failed", ["a", "inner", "b"])
    assert result.error.startswith("agent b (mock): openai/gpt-4o answered 500")
    model.play({"b": [{"call": "pay"}, "B."], "risk-check": ["Done."]})
    assert ((await fleet.runs.resume(result.run_id)).final_text, payments(folder)) == ("Done.", 2)


async def test_asking_again_after_a_failure_does_not_pay_again(run, folder, told):
    paying = [{"call": "pay"}, "A."]
    assert (await run(["a", "b"], {"a": paying, "b": [{"error": 500}]}, session="again")).status == "failed"
    assert (await run(["a", "b"], {"a": paying}, session="again")).status == "finished"
    assert payments(folder) == 1
    assert told("a")[0].startswith("This call did not run")


async def test_a_caller_that_retries_a_failed_flow_does_not_pay_again(run, folder, told):
    desk = [*({"call": {"delegate_to_flow": {"message": text}}} for text in ("First.", "Second.")), "Done."]
    replies = {"desk": desk, "a": [{"call": "pay"}, "A."], "b": [{"when": "First", "error": 500}, "B."]}
    await run(["a", "b"], replies, agent="desk")
    failure, answer = told("desk")
    assert ("a called pay({}): paid" in failure, answer, payments(folder)) == (True, "B.", 1)


async def test_a_flow_that_is_handed_the_conversation_gives_it_to_its_steps_and_then_back(run, fleet, model):
    desk = [{"when": "Thanks", "say": "Welcome."}, {"say": "One moment.", "call": "transfer_to_flow"}]
    result = await run(["a"], {"desk": desk}, agent="desk", session="handed")
    assert (await fleet.run("Thanks.", session="handed")).final_text == "Welcome."
    assert (result.final_text, result.agent) == ("from a", "flow")
    assert "User: Go.\nAssistant: One moment." in model.requests_of("a")[0].prompt


async def test_the_loss_of_a_worker_repeats_no_step(run, model, folder):
    result = await run(["a", "b", "risk-check"], {"a": [{"call": "pay"}, "A."], "b": [{"call": "die"}, "B."]})
    assert (order(result), payments(folder), len(model.requests_of("a"))) == (["a", "b", "risk-check"], 1, 2)


async def test_an_answer_that_does_not_fit_runs_nothing_again(run):
    result = await run(["a"], config={"output_schema": VERDICT})
    assert ("does not fit `output_schema` after 1 try" in result.error, order(result)) == (True, ["a"])


def notifying(to, **more):
    return {"run": "notify", "input": {"to": to, **more}}


def rewrite(project, *steps):
    write(project / "flow/agent-config.yaml", {"name": "flow", "steps": list(steps)})


async def test_a_function_that_has_acted_does_not_act_again_unasked(run, fleet, folder):
    failing, ledger = {"b": [{"error": 500}]}, folder / "ledger"
    for _ in range(2):
        assert (await run([notifying("dana"), "b"], failing, session="acted")).status == "failed"
    assert ledger.read_text() == "dana\n"
    waiting = await run([notifying("sam"), "b"], session="acted")
    assert "notify has acted in an earlier attempt" in waiting.requests[0]["reason"]
    assert (await fleet.runs.approve(waiting.run_id)).status == "finished"
    assert (await run([notifying("sam"), "b"], session="acted")).status == "finished"
    assert ledger.read_text().split() == ["dana", "sam", "sam"]


async def test_a_caller_is_told_that_a_failed_flows_function_has_acted(run, fleet, folder, told):
    desk = [*({"call": {"delegate_to_flow": {"message": text}}} for text in ("First.", "Second.")), "Done."]
    waiting = await run([notifying("${prompt}"), "b"], {"desk": desk, "b": [{"error": 500}]}, agent="desk")
    await fleet.runs.deny(waiting.run_id)
    first, second = told("desk")
    assert 'stays done:\n- flow called step({"name": "notify", "round": 1})' in first
    assert ("denied running notify again" in second, payments(folder)) == (True, 1)


async def test_an_edit_before_resuming_repeats_no_step_and_skips_none(run, fleet, project, folder):
    result = await run([notifying("dana"), {"run": "total", "input": {"amount": [1]}}], attach=File(b"!", "a.txt"))
    assert "amount: Extra inputs are not permitted" in result.error
    mended = {"run": "total", "input": {"amounts": ["1"], "label": "${prompt}"}}
    rewrite(project, notifying("lee"), notifying("Dana"), mended)
    assert "a step `notify` that has run was changed" in (await fleet.runs.resume(result.run_id)).error
    rewrite(project, notifying("lee", times="2"), notifying("dana"), mended, {"run": "a", "if": "notify != null"})
    assert (await fleet.runs.resume(result.run_id)).raise_for_status().output["sum"] == 1
    assert (folder / "ledger").read_text() == "dana\nlee lee\n"


async def test_a_condition_that_is_put_right_counts_on_resuming(run, fleet, project):
    result = await run([{"loop": "a", "until": "a == 'form a'", "max": 2}])
    rewrite(project, {"loop": "a", "until": "a == 'from a'", "max": 2})
    resumed = await fleet.runs.resume(result.run_id)
    assert (resumed.final_text, order(resumed)) == ("from a", ["a", "a"])

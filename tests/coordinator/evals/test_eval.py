"""`commonadk eval`, and `commonadk.evaluate`."""

import asyncio
import json
import textwrap
from xml.etree import ElementTree

import pytest

import commonadk
from commonadk import Fleet, ValidationError
from commonadk.conformance.kit.ledger import CLERK, call, delegate, question
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.errors import InvalidRequest
from support.commands import commonadk as command
from support.commands import json_of
from support.stranger import a_stranger

pytestmark = [pytest.mark.shared_fleet, pytest.mark.xdist_group("eval")]

USAGE = {"usage": {"input": 1_000, "output": 100}}
SHOP = {
    "a": [
        call("peek x", delegate("b")) | USAGE,
        call("pay fee", "pay tax") | USAGE,
        {"say": '{"paid": [19.9, "tax"], "ok": true}'} | USAGE,
    ],
    "b": [{"say": "Fine."} | USAGE],
}
PASSING = [
    {
        "equals": '{"paid": [19.9, "tax"], "ok": true}\n',
        "contains": ["19.9", "tax"],
        "not_contains": "fee",
        "matches": r"\d+\.9",
    },
    {"output": {"paid": [19.9, "tax"]}},
    {"tools": ["peek", {"pay": {"what": "tax"}}], "agents": ["a", "b"]},
    {"tools": {"exactly": ["peek", "pay", "pay"], "any_order": ["pay", {"pay": {"what": "fee"}}], "never": "wire"}},
    {"tools": {"exactly": ["peek", "delegate_to_b", "pay", "pay"]}},
    {"max_cost_usd": 0.014, "max_seconds": 100, "function": lambda outcome: outcome.calls[-1].result == "paid tax"},
]
FAILING = [
    ({"status": "waiting"}, "status: it finished, and was expected to be waiting"),
    ({"equals": "19.9"}, 'equals: expected "19.9", but the answer is'),
    ({"contains": "fee"}, 'contains: expected "fee"'),
    ({"not_contains": "tax"}, 'which has "tax"'),
    ({"matches": "^paid"}, "matches: expected /^paid/"),
    ({"output": {"ok": 1}}, "expected output.ok to be 1, but it is true"),
    ({"output": {"due": 0}}, "output has no `due`"),
    ({"tools": ["pay", "peek"]}, 'expected in this order pay, peek, but the run had peek(what="x"), pay(what="fee")'),
    ({"tools": []}, "expected exactly none"),
    ({"tools": {"any_order": ["peek", "peek"]}}, "expected in any order peek, peek"),
    ({"tools": {"never": [{"pay": {"what": "tax"}}]}}, 'expected never pay(what="tax")'),
    ({"function": lambda outcome: pytest.fail("No.")}, "No."),
    ({"agents": {"exactly": "a"}}, "expected exactly a, but the run had a, b"),
    ({"max_cost_usd": 0.013}, "it cost $0.014"),
    ({"max_seconds": 0.001}, "which is over 0.001 s"),
    ({"function": lambda outcome: "Too curt."}, "Too curt."),
    ({"function": lambda outcome: 0}, "it returned 0"),
    ({"function": lambda outcome: outcome.nothing}, "it raised AttributeError"),
]


@pytest.fixture
def evaluate(root, ledger, scripted_model):
    write_project(
        root, {"a": CLERK, "b": {}}, [("a", "delegate", "b")], prices={"openai/gpt-4o": {"input": 2.5, "output": 10}}
    )

    def run(script, cases, **settings):
        scripted_model.play(script)
        return commonadk.evaluate(root, cases, scripted=scripted_model, **settings)

    return run


def test_each_check_passes_and_fails_and_cases_that_make_the_same_call_run_it_once(evaluate, ledger):
    expects = [*PASSING, *(expect for expect, _ in FAILING)]
    found = evaluate(SHOP, [{"name": str(n), "prompt": "Go.", "expect": expect} for n, expect in enumerate(expects)])
    assert [case.problems for case in found.cases[: len(PASSING)]] == [[]] * len(PASSING)
    for case, (_, said) in zip(found.cases[len(PASSING) :], FAILING, strict=True):
        [problem] = case.problems
        assert said in problem
    assert (ledger.lines.count("pay fee"), ledger.lines.count("peek x")) == (1, len(expects))
    with pytest.raises(AssertionError, match=f"^{len(PASSING)} of {len(expects)} cases passed"):
        found.raise_for_failures()


def test_cases_run_at_once(evaluate, ledger):
    script = {"a": [call("hold on") | {"when": "Hold"}, call({"pay": {"what": "x\ngo"}}) | {"when": "Free"}, "Done."]}
    assert evaluate(script, [{"prompt": "Hold."}, {"prompt": "Free."}], timeout=30).passed


@pytest.mark.parametrize(("real_tools", "payments"), [(False, 2), (True, 8)])
def test_repeats_give_a_pass_rate_and_have_no_second_effect(evaluate, ledger, real_tools, payments):
    script = {"a": [call("pay fee", "peek x"), call("pay fee"), "${pay}, ${peek}"]}
    cases = [{"prompt": "Go.", "expect": {"contains": "paid fee", "matches": "#[123]"}}]
    [case] = evaluate(script, cases, repeat=4, min_pass_rate=0.75, concurrency=1, real_tools=real_tools).cases
    assert (case.pass_rate, case.passed, ledger.lines.count("pay fee")) == (0.75, True, payments)


def test_a_repeat_with_other_arguments_runs_nothing_and_says_so(evaluate, ledger):
    script = {"a": [call("peek x"), call({"pay": {"what": "${peek}"}}), "${pay}"]}
    found = evaluate(script, [{"prompt": "Go."}], repeat=2)
    assert [line for line in ledger.lines if line.startswith("pay")] == ["pay saw x #1"]
    assert "note: pay got the result of another try's call, which had other arguments" in found.details


def test_another_users_call_is_another_effect(evaluate, ledger):
    evaluate({"a": [call("pay fee"), "Done."]}, [{"name": user, "prompt": "Go.", "user": user} for user in "xy"])
    assert ledger.lines == ["pay fee"] * 2


def test_a_case_shares_no_call_of_another_agent_nor_one_that_follows_other_effects(evaluate, root, ledger):
    write_project(root, {"a": CLERK, "b": CLERK})
    script = {"a": [call("pay first") | {"when": "Two"}, call("pay fee"), "Done."], "b": [call("pay fee"), "Done."]}
    evaluate(script, [{"prompt": "One."}, {"prompt": "Two."}, {"prompt": "Three.", "agent": "b"}])
    assert sorted(ledger.lines) == ["pay fee"] * 3 + ["pay first"]


def test_an_idempotent_tool_has_the_same_key_in_each_try(evaluate, root):
    code = 'from commonadk import Context\ndef key(ctx: Context) -> str:\n    "Tell."\n    return ctx.call_id'
    write_project(root, {"a": {"code": code, "idempotent": ["key"]}})
    [case] = evaluate({"a": [{"call": "key"}, {"call": "key"}, "Done."]}, [{"prompt": "Go."}], repeat=3).cases
    [keys] = {tuple(made.result for made in each.outcomes[0].calls) for each in case.tries}
    assert len({*keys}) == 2


def test_a_file_that_a_command_wrote_is_read_in_each_try(evaluate, root):
    write_project(root, {"a": {"builtins": ["workspace", "execute"]}})
    steps = [call({"execute": {"command": "echo tea > a.txt"}}), call({"read_file": {"path": "a.txt"}}), "${read_file}"]
    evaluate(
        {"a": steps}, [{"prompt": "Go.", "decisions": "approve", "expect": {"contains": "tea"}}], repeat=2
    ).raise_for_failures()


def test_a_check_sees_a_secret_that_the_report_masks_and_a_decision_must_be_asked_for(evaluate):
    cases = [{"prompt": "Go.", "decisions": "deny", "expect": {"not_contains": "dummy-openai"}}]
    [case] = evaluate({"a": ["It is dummy-openai-key."]}, cases).cases
    assert case.tries[0].problems == [
        'not_contains: the answer is "It is [secret].", which has "dummy-openai"',
        "decisions: no person was asked for the last 1 of them",
    ]


def test_a_report_masks_a_credential_of_the_context_and_its_checks_do_not(evaluate):
    token = "x9Qz41Lm7Tb3"
    script = {"a": [call(f"peek {token}"), call(f"wire {token}") | {"when": "Wire"}, "${peek}"]}
    expect = {"equals": "?", "tools": {"in_order": (calls := [{"peek": {"what": token}}]), "never": calls}}
    cases = [{"prompt": word, "context": {"api_token": token}, "expect": expect} for word in ("Go", "Wire")]
    found = evaluate(script, cases)
    assert [check.problem is None for check in found.cases[0].tries[0].checks] == [True, False, True, False]
    assert found.details.count("[secret]") == 4 and token not in json.dumps(found.to_dict())


def test_values_are_taken_as_they_were_typed(tmp_path):
    text = "cases:\n- {prompt: 1, decisions: [answer: no, answer: 19.90, answer: [1]], "
    text += "context: {z: 01234, n: 7, t: 12:30}}"
    [case] = commonadk.read_cases(write(tmp_path / "cases.yaml", text))
    assert [each.answer for each in case.decisions] == ["no", "19.90", [1]]
    assert (case.prompt, case.context) == ("1", {"z": "01234", "n": 7, "t": "12:30"})


def test_canned_results_keep_tools_from_running(evaluate, ledger):
    canned = [
        {"tool": "pay", "arguments": {"what": "a"}, "result": {"id": 7}},
        {"tool": "pay", "arguments": {"what": "b"}, "error": "declined"},
    ]
    [case] = evaluate({"a": [call("pay a", "pay b", "pay c"), "Done."]}, [{"prompt": "Go.", "canned": canned}]).cases
    results = ['{"id": 7}', "Error: declined", "Error: pay did not run, as no canned result fits its arguments"]
    assert ([made.result for made in case.tries[0].outcomes[0].calls], ledger.lines) == (results, [])


async def test_a_conversation_has_its_decisions_and_a_run_that_is_left_waiting_is_cancelled(evaluate, root, ledger):
    script = {
        "a": [
            call("wire a", "wire b", question("Colour?")) | {"when": "First"},
            call("wire c") | {"when": "Second"},
            "${ask_user}",
        ]
    }
    first = {
        "prompt": "First.",
        "decisions": [{"approve": {"what": "z"}}, "deny", {"answer": "Blue"}],
        "expect": {"equals": "Blue"},
    }
    [case] = evaluate(script, [{"turns": [first, {"prompt": "Second."}, {"prompt": "Third."}]}]).cases
    assert case.tries[0].problems == [
        'turn 2, status: it waits for a person, at wire(what="c"); `decisions:` says what they answer'
    ]
    runs = await Fleet(root).runs.list()
    assert ([run["status"] for run in runs], runs[0]["session"], ledger.lines) == (
        ["cancelled", "finished"],
        runs[1]["session"],
        ["wire z"],
    )


async def test_a_remote_agent_and_a_function_that_acts_have_no_second_effect(root, ledger, scripted_model):
    app = 'import os\ndef charge(what):\n    open(os.environ["LEDGER"], "a").write("charge\\n")\n    return "charged"'
    function = {"runtime": "python", "entrypoint": "app:charge", "files": {"app.py": app}}
    async with a_stranger() as stranger:
        write_project(
            root, {"flow": {"steps": ["charge", {"run": "far", "input": "${charge}"}], "skill": ""}, "charge": function}
        )
        write(root / "far/agent-config.yaml", {"name": "far", "runtime": "a2a", "url": stranger.url})
        cases = [{"prompt": "Go.", "expect": {"equals": "heard charged"}}]
        (await asyncio.to_thread(commonadk.evaluate, root, cases, repeat=3)).raise_for_failures()
    assert (ledger.lines, stranger.heard) == (["charge"], ["charged"])


@pytest.mark.own_fleet
def test_the_command_judges_reports_records_and_plays_its_recordings(root, ledger, tmp_path):
    write_project(root, {"a": CLERK})
    verdicts = [
        {"when": f"Criterion: It is {word}", "say": json.dumps({"reason": "<b>So\x1b</b>", "passed": word == "kind"})}
        for word in ("kind", "long")
    ]
    script = write_script(tmp_path / "script.yaml", {"a": [call("pay fee"), "It is 19.90."], "eval-judge": verdicts})
    write(tmp_path / "checks.py", "def is_short(outcome):\n    assert len(outcome.answer) < 20")
    cases = """
        cases:
          - name: 2026
            prompt: Pay.
            expect: {contains: 19.90, judge: It is kind., function: "checks:is_short"}
          - prompt: <i>Again</i>
            expect: {judge: It is long.}
    """
    write(tmp_path / "cases.yaml", textwrap.dedent(cases))
    reports = "--junit", "out/r.xml", "--html", "out/r.html"
    lines = command(
        "eval", root, "cases.yaml", "--scripted", script, "--record", "rec", *reports, status=1
    ).stdout.splitlines()
    assert [line.split()[:3] for line in lines[1:3]] == [["2026", "passed", "1/1"], ["<i>Again</i>", "FAILED", "0/1"]]
    assert ("judge: not true that 'It is long.': <b>So\\x1b</b>" in lines[5], lines[-1]) == (
        True,
        "1 of 2 cases passed.",
    )
    [suite] = ElementTree.parse(tmp_path / "out/r.xml").getroot()
    assert (suite.get("tests"), suite.get("failures"), suite[1][0].tag) == ("2", "1", "failure")
    page = (tmp_path / "out/r.html").read_text()
    assert ("&lt;i&gt;Again" in page, "<i>" in page, "<b>So" in page) == (True, False, False)

    found = json_of("eval", root, "cases.yaml", "--recordings", "rec", status=1)
    assert ([case["passed"] for case in found["cases"]], ledger.lines) == ([True, False], ["pay fee"])
    write(root / "a/skill.md", "Changed.")
    assert (
        "recording: the run differs from it"
        in command("eval", root, "cases.yaml", "--recordings", "rec", "--only", "2026", status=1).stdout
    )


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("{prompt: Go., expect: {contain: x}}", "cases.yaml:2: unknown key `contain`; did you mean `contains`?"),
        ("{prompt: Go., expect: {tools: {never: [wyre]}}}", "no agent has the tool `wyre`; did you mean `wire`?"),
        ("{prompt: Go., expect: {agents: [c]}}", "there is no agent `c`"),
        ("{prompt: Go., expect: {matches: '('}}", "regular expression"),
        ("{prompt: Go., expect: {function: 'none:f'}}", "there is no file"),
        ("{prompt: Go., canned: {pai: x}}", "no agent has the tool `pai`; did you mean `pay`?"),
        ("{prompt: Go., canned: {delegate_to_b: x}}", "cannot be canned"),
        ("{prompt: Go., attach: none.pdf}", "cannot attach"),
        ("{prompt: Go., turns: [{prompt: Go.}]}", "has `prompt` within each turn"),
        ("{prompt: Go., expect: {tools: {never: [pay: {wat: 1}]}}}", "pay has no argument `wat`; did you mean `what`?"),
        ("prompt: Go.\n  expect:\n    equals: #1234", "`equals` has no value"),
        ("{name: x}", "a case needs a `prompt`"),
        ("{prompt: Go.}\n- {prompt: Go.}", "cases.yaml:3: two cases are named `Go.`"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_anything_runs(evaluate, tmp_path, scripted_model, case, said):
    with pytest.raises(ValidationError) as raised:
        evaluate({}, write(tmp_path / "cases.yaml", f"cases:\n- {case}"))
    assert (said in str(raised.value), scripted_model.requests) == (True, [])


def test_a_name_that_matches_no_case_is_refused(evaluate):
    with pytest.raises(InvalidRequest, match="no case has `refnd` in its name; did you mean `refund`"):
        evaluate({}, [{"name": "refund", "prompt": "Go."}], only="refnd")

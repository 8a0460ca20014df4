"""Expressions, and what validation says of flows, `when:` and backup models."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commonadk import AgentSpec, Fleet, ValidationError, load, render_mermaid
from commonadk.conformance.kit.projects import write, write_project
from commonadk.engine.crew.crew import Crew
from commonadk.project.approval import must_ask
from commonadk.project.expressions import Expression, Unevaluable, expressions_in, filled
from commonadk.project.placement.placement import Placement

WORDS = "== in not and for if else 'a' {} len get"
NAMES = {"n": 5, "word": "No", "none": None, "order": {"items": [{"price": 2}, {"price": 3}], "get": 1, "a-b": True}}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 < n <= 5 and not (n == 4 or none != null)", True),
        ("sum(item.price for item in order.items) * 2", 10),
        ("order.items[-1].price + order.get", 4),
        ("order['a-b'] == true and order.get('absent', {}).get('x', 7) == 7", True),
        ("word.lower() in ['yes', 'no']", True),
        ("len(word)\xa0>\n1", True),
        ("'big' if n > 9 else word[:1]", "N"),
    ],
)
def test_values(text, value):
    assert Expression(text).value(NAMES) == value


@pytest.mark.parametrize(
    "text",
    [
        *("word", "not word", "word or true", "any([word])", "n == '5'", "n in ['5']", "n != true", "word > 1"),
        *("none > 1", "none.x", "order.absent", "absent", "n / 0", "float('nan') > 1", "int(word) > 1", "n.lower()"),
        *("word.__class__", "order.keys", "'%(a)s' % order", "'x' * 999999999"),
    ],
)
def test_a_doubt_is_never_a_quiet_false(text):
    with pytest.raises(Unevaluable) as error:
        Expression(text).holds(NAMES)
    assert "No" not in str(error.value).split(), "a value may be a secret"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a && b", "write `and`, `or` and `not`"),
        ("a & b", "write `and` and `or`"),
        ("a = 1", "compare with `==`"),
        ("a > 1,000", "write a number without one"),
        ("${a} > 1", "without braces"),
        ("a == \u201cx\u201d", "straight quotes"),
        ("__import__('os')", "unknown function `__import__`"),
        ("a.format(b)", "unknown method `format`"),
        ("9 ** 9 ** 9", "Pow"),
        ("(lambda: 1)()", "no function"),
        ("a) or (b", "is no expression"),
        ("", "is no expression"),
        ("-" * 99 + "1", "nested"),
        ("1" * 2_001, "2,000 characters at most"),
    ],
)
def test_a_slip_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        Expression(text)


@given(st.lists(st.sampled_from([*NAMES, *".[](),+-*%/<0", *re.findall(r"\S+", WORDS)]), max_size=8))
def test_any_text_is_refused_or_evaluated_or_unevaluable(words):
    try:
        parsed = Expression(" ".join(words))
    except ValueError:
        return
    try:
        assert parsed.holds(NAMES) in (True, False)
    except Unevaluable as error:
        assert str(error)


def test_a_template_keeps_a_lone_value_whole_and_fills_in_once():
    names = NAMES | {"word": "${n}"}
    template = {"all": "${order.items}", "text": ["${word} ${order.get('}', n)}${none} $${n}"]}
    assert filled(template, lambda each: each.value(names)) == {"all": NAMES["order"]["items"], "text": ["${n} 5 ${n}"]}
    with pytest.raises(ValueError, match="not closed"):
        list(expressions_in("${n"))


def test_a_models_argument_never_passes_for_the_context():
    context, forged = {"user": "dana"}, {"user": "admin", "context": {"user": "admin"}}
    with pytest.raises(Unevaluable, match="both an argument and a part of the context"):
        must_ask("user != 'admin'", forged, context)
    assert must_ask("context.user != arguments.user", forged, context)


CODE = """
from commonadk import Context

def refund(amount: int, user: str, ctx: "Context") -> str:
    "Pay."
"""
VERDICT = {"properties": {"ok": {"type": "boolean"}}}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("steps: [a, jugde]", "2: unknown agent `jugde`; did you mean `judge`?"),
        ("steps:\n- a\n- {run: judge, if: b.ok}", "4: `b` is no step's result"),
        ("steps: [{run: a, if: judge.ok}, judge]", "`judge` has not run by then"),
        ("steps: [{parallel: [judge, {run: a, input: '${judge}'}]}]", "`judge` has not run by then"),
        ("steps: [judge, {run: a, if: judge.okay}]", "the `output_schema` of judge has no `okay`; did you mean `ok`?"),
        ("steps: [{parallel: [a, a]}]", "two branches have a result `a`"),
        ("steps: [{run: a, as: state}]", "`state` means something else"),
        ("steps: [{loop: [judge], until: judge.ok}]", "a loop needs `max`"),
        ("steps: [{loop: [judge], max: 2}]", "a loop needs `until`"),
        ("steps: [{run: a, until: a.ok}]", "go with `loop`"),
        ("steps: [{run: a, parallel: [judge]}]", "exactly one of"),
        ("steps: [{paralel: [a, judge]}]", "unknown key `paralel`; did you mean `parallel`?"),
        ("steps:\n- run: a\n  if:", "`if` is empty"),
        ("steps: [{run: a, input: '${prompt'}]", "not closed"),
        ("steps: []", "`steps` is empty"),
        ("steps: [x]", "runs itself: x -> x"),
        ("steps: [a]\nmodel: openai/gpt-4o", "3: a flow takes no `model`"),
        ("steps: [a]\noutput: b", "3: `b` is no step's result"),
        ("tools: [refund]\napproval: [{tool: refund, when: amout > 1}]", "did you mean `amount`?"),
        ("tools: [refund]\napproval: [{tool: refund, when: ctx.user == 'a'}]", "`ctx` is no parameter of refund"),
        ("tools: [refund]\napproval: [{tool: refund, when: user == 'a'}]", "write `arguments.user` or `context.user`"),
        ("tools: [refund]\napproval: [{tool: refnd, when: amount > 1}]", "did you mean `refund`?"),
        ("tools: [refund]\napproval: [{tool: refund, if: amount > 1}]", "unknown key `if`"),
        ("tools: [refund]\napproval: [{tool: refund, when: amount => 1}]", "is no expression"),
        ("model: [openai/gpt-4o, fast]", "the model `fast` is neither"),
        ("model: []", "must be a model's name, or a list"),
        ("runtime: claude\nmodel: [anthropic/claude-sonnet-4-5, openai/gpt-4o]", "claude cannot use `openai/gpt-4o`"),
    ],
)
def test_validation_names_the_line_and_the_cause(root, text, said):
    write_project(root, {"x": {"code": CODE, "skill": ""}, "a": {}, "judge": {"output_schema": VERDICT}})
    write(root / "x/agent-config.yaml", f"name: x\n{text}\n")
    with pytest.raises(ValidationError) as refusal:
        load(root)
    [error] = refusal.value.errors
    assert error.startswith("common/x/agent-config.yaml:") and said in error, error


def test_a_flow_in_code_is_checked_and_drawn_too(root):
    project = load(write_project(root, {"a": {}, "b": {}}, [("a", "handoff", "b")]))
    project.agents["b"] = AgentSpec(name="b", steps=[{"run": "a", "if": 'user == "<b>"'}, "c"])
    with pytest.raises(ValidationError, match="agent b: unknown agent `c`"):
        Fleet(project)
    drawn = render_mermaid(project.graph, project.flows)
    assert '{"user == #34;#60;b#62;#34;"}' in drawn and "a -. handoff .-> b" in drawn


def test_a_class_of_the_users_own_may_be_named_context(root):
    code = 'class Context(dict): pass\ndef note(c: Context) -> None:\n    "Note."'
    project = load(write_project(root, {"a": {"code": code, "approval": [{"tool": "note", "when": "c.topic == 'x'"}]}}))
    assert [*Crew(Placement(project, "mock"), {}).needs_a_run("a")] == []


def test_no_native_object_stands_in_for_a_flow_or_a_context(root):
    project = load(write_project(root, {"a": {"code": CODE}, "b": {"steps": ["a"], "skill": ""}}))
    crew = Crew(Placement(project, "mock"), {})
    assert [*crew.needs_a_run("b")] == [("b", "steps"), ("a", "Context")]

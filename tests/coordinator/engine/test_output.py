"""Structured output: how a schema is written, and how an answer is held to it."""

import datetime
import json

import pydantic
import pytest

import commonadk
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.engine.turns.structured_output import json_in
from support.commands import json_of

SCHEMA = {"type": "object", "properties": {"total": {"type": ["number", "null"]}}, "required": ["total"]}


class Invoice(pydantic.BaseModel):
    total: int
    due: datetime.date = datetime.date(2030, 1, 1)

    @pydantic.field_validator("total")
    @classmethod
    def _is_even(cls, total):
        if total % 2:
            raise ValueError("must be even")
        return total


def test_the_output_is_in_the_json_and_in_the_journal(root, tmp_path):
    write_project(root, {"a": {}, "b": {"output_schema": SCHEMA}}, [("a", "handoff", "b")], wiring="native")
    script = write_script(tmp_path / "s.yaml", {"a": [{"call": "transfer_to_b"}], "b": ["{}", '{"total": 1e30}']})
    result = json_of("run", root, "Go.", "--scripted", script)
    assert (result["output"], result["final_text"]) == ({"total": 1e30}, '{"total": 1e30}')
    for command in "show", "resume":
        assert json_of("runs", command, root, result["run_id"])["output"] == {"total": 1e30}


async def test_a_type_is_checked_with_its_own_validators_also_after_a_pause(root, scripted_model, ledger):
    write_project(root, {"a": CLERK | {"output_schema": {"type": "string"}}})
    scripted_model.play({"a": [call("wire rent"), '{"total": 3}', '{"total": 4, "due": "2031-02-03"}']})
    async with commonadk.Fleet(root, scripted=scripted_model) as fleet:
        *_, streamed = [event async for event in fleet.stream("Go.", output_schema=Invoice)]
        assert (await fleet.runs.approve(streamed.run_id)).output.total == 4
        waiting = await fleet.run("Go.", output_schema=Invoice)
        result = await fleet.runs.approve(waiting.run_id)
        assert result.output == Invoice(total=4, due=datetime.date(2031, 2, 3))
        assert json.dumps(result.to_dict()["output"]) == result.final_text
        assert "$.total: Value error, must be even" in scripted_model.requests[-1].messages[-1].text

        scripted_model.play({"a": ['["1", 2]']})
        assert (await fleet.run("Go.", output_schema=list[int])).output == [1, 2]
        assert (await fleet.run("Go.", output_schema={"type": "array"})).output == ["1", 2]
        with pytest.raises(commonadk.CommonADKError, match="output_schema must be a JSON Schema, or a type"):
            await fleet.run("Go.", output_schema=commonadk.Fleet)


async def test_a_delegate_that_never_fits_is_an_error_for_its_caller(root, scripted_model):
    agents = {"a": {}, "b": {"output_schema": SCHEMA}}
    write_project(root, agents, [("a", "delegate", "b")], limits={"max_output_retries": 0})
    scripted_model.play({"a": [{"call": delegate("b")}, "${delegate_to_b}"], "b": ["[]"]})
    async with commonadk.Fleet(root, scripted=scripted_model) as fleet:
        result = await fleet.run("Go.")
    cause = "its answer does not fit `output_schema` after 1 try: $: [] is not of type 'object'"
    assert result.final_text == f"Error: agent b (mock): {cause}"


@pytest.mark.parametrize(
    "answer",
    ['\n {"a": "```"} ', '```json\n{"a": "```"}\n```', 'So:\r\n```\r\n{"a": "```"}\r\n```\r\nDone.'],
)
def test_json_is_found_as_models_write_it(answer):
    assert json_in(answer, {}) == '{"a": "```"}'


DRAFT, FINAL = '{"n": 41}', '{"n": 42}'


@pytest.mark.parametrize(
    "answer",
    [
        f"<think>\n```json\n{DRAFT}\n```\n</think>\n{FINAL}",
        f"<think>{DRAFT}, no.</think>\n```json\n{FINAL}\n```",
        f"Perhaps {DRAFT}. No.\n</think>\n\n{FINAL}",
        f"<Thinking>{DRAFT}</Thinking> So <think>{DRAFT}</think><answer>{FINAL}</answer>",
        f"<thinking><analysis>Hm.</analysis> Or {DRAFT}.</thinking>{FINAL}",
        f"[THINK]{DRAFT}[/THINK]{FINAL}",
        f'He said "hm. <think>{DRAFT}</think>{FINAL}',
        f"Here it is [1], for {{name}}: {FINAL}. Anything else?",
        f"```json {FINAL}```",
        f"```json\n{FINAL}",
        f"It is {FINAL}:\n```json\n{FINAL}\n```",
        f"```python\nprint({DRAFT})\n```\ngives {FINAL}",
        f'It fits {{"type": "object"}}: {FINAL}',
    ],
)
def test_the_answer_is_told_from_drafts_and_prose(answer):
    assert json_in(answer, {"type": "object"}) == FINAL


def test_a_tag_within_the_answer_is_part_of_it():
    assert json_in('So: {"a": "<think>no</think>"}', {}) == '{"a": "<think>no</think>"}'
    assert json_in(f"So:\n{(pretty := json.dumps({'a': '</think>', 'b': {'c': 1}}, indent=2))}", {}) == pretty


@pytest.mark.parametrize("answer", [f"```json\n{DRAFT}\n```\nNo: {FINAL}", "```\n1\n```\n```\n2\n```"])
def test_an_ambiguous_answer_is_refused(answer):
    with pytest.raises(ValueError, match="several JSON values that differ"):
        json_in(answer, {})


@pytest.mark.parametrize(
    "answer",
    ["", "NaN", "1e999", "[" * 9999, "See [1].", f"<think>{DRAFT}", f'{{"all": [{DRAFT}, ', f'{DRAFT} No: {{"n": 42'],
)
def test_what_is_not_one_json_value_is_refused(answer):
    with pytest.raises(ValueError, match="not valid JSON"):
        json_in(answer, {})


def schema_in(root, written, **files):
    write_project(root, {"a": {"files": files}})
    write(root / "a/agent-config.yaml", f"name: a\noutput_schema: {written}\n")
    return commonadk.load(root).agents["a"].config.output_schema


@pytest.mark.parametrize(
    "written", ["s.json", "s.yaml", "{type: object, required: [total], properties: {total: {type: [number, null]}}}"]
)
def test_a_schema_may_be_inline_or_a_file(root, written):
    files = {"s.json": "\ufeff" + json.dumps(SCHEMA, indent="\t"), "s.yaml": json.dumps(SCHEMA)}
    assert schema_in(root, written, **files) == SCHEMA


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("{name: string, age: integer}", "allows any answer"),
        ("{type: str}", "is not a valid JSON Schema at $.type"),
        ("{type: object, requried: [a]}", "did you mean `required`?"),
        ("{type: string, format: datetime}", "did you mean `date-time`?"),
        ("{type: string, enum: [yes, no]}", "put each in quotes"),
        ("{type: object, properties: {on: {type: string}}}", "put it in quotes"),
        ("{const: 2030-01-01}", "put it in quotes"),
        ("{$ref: '#/$defs/gone'}", "refers to #/$defs/gone, which it does not have"),
        ("{$ref: '#'}", "leads in circles"),
        ("{$ref: 'http://127.0.0.1:9/s.json'}", "may refer only to its own parts"),
        ("Invoice", "'Invoice' is neither"),
        ("[a, b]", "must be a JSON Schema"),
        ("bad.json", "bad.json:2: invalid JSON"),
    ],
)
def test_a_slip_in_a_schema_is_an_error(root, written, said):
    with pytest.raises(commonadk.ValidationError) as raised:
        schema_in(root, written, **{"bad.json": '{\n"type": "object",}'})
    [error] = raised.value.errors
    assert said in error

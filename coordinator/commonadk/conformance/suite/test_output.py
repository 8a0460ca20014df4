"""Structured output, and tools that live in the caller's process."""

import json
import os

import commonadk
from commonadk.conformance.kit.ledger import delegate
from commonadk.conformance.kit.models import MODELS
from commonadk.conformance.kit.requests import offered

from .crew import ORDER_SCHEMA
from .outcomes import checks

pytestmark = checks("structured-output")


async def test_an_answer_that_does_not_fit_is_tried_again(route):
    result = await route.answer({"call": "secret_code"}, '{"code": 7}', '{"code": "${secret_code}"}', role="typist")
    assert result.output == {"code": "CODE-4711"}
    assert json.dumps(ORDER_SCHEMA) in route.requests[0].instructions
    assert "$.code: 7 is not of type 'string'" in route.requests[2].messages[-1].text
    assert route.requests[2].model == MODELS[route.provider].partition("/")[2]


async def test_retries_are_bounded(fleet, model):
    model.play({"typist": ["No.", "", "Never.", '{"code": "too late"}']})
    result = await fleet.run("Go.", agent="typist")
    assert (result.status, result.output, len(model.requests)) == ("failed", None, 3)
    assert "does not fit `output_schema` after 3 tries" in result.error


async def test_a_delegate_returns_its_output_to_its_caller(fleet, model):
    fenced = 'Here it is:\n```json\n{"code": "A1"}\n```'
    model.play({"far-lead": [{"call": delegate("typist")}, "${delegate_to_typist}"], "typist": [fenced]})
    result = await fleet.run("Go.", agent="far-lead")
    assert (result.final_text, result.output) == ('{"code": "A1"}', None)


@checks("caller-tools")
async def test_a_closure_runs_in_the_callers_process(crew, model):
    seen = []

    def note(words: list[str]) -> int:
        """Note some words."""
        seen.extend(words)
        return os.getpid()

    project = commonadk.load(crew)
    project.agents["bare"].tools = [commonadk.ToolSpec.from_function(note)]
    model.play({"bare": [{"call": {"note": {"words": ["a", "b"]}}}, "${note}"]})
    async with commonadk.Fleet(project, scripted=model) as fleet:
        result = (await fleet.run("Go.", agent="bare")).raise_for_status()
    assert (result.final_text, seen) == (str(os.getpid()), ["a", "b"])
    assert offered(model.requests[0], "note")["parameters"]["required"] == ["words"]

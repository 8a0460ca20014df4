"""Context, files and backup models. None has code in an adapter, so these show that the SDK is not in their way."""

import pytest

from commonadk import File, Fleet
from commonadk.conformance.kit.clouds import is_rightly_signed
from commonadk.conformance.kit.models import PDF, PNG
from commonadk.conformance.kit.requests import offered
from commonadk.conformance.kit.traces import events_of
from commonadk.events import ModelSwitched

from .crew import BACKUP_MODEL, USUAL_MODEL
from .outcomes import checks
from .test_clouds import CLOUDS, each_cloud

pytestmark = checks("files")

ATTACHED = [File(PNG, "scan.png"), File(PDF, "claim.pdf")]
DRAWING = [{"call": ["draw", {"spend": {"amount": 1}}]}, "Drawn."]


def check_files(result, requests):
    sent = [(file.media_type, file.data) for file in (*ATTACHED, *result.raise_for_status().artifacts)]
    assert [file.name for file in result.artifacts] == ["chart.png", "report.pdf"]
    assert [request.files for request in requests] == [sent[:2], sent]


async def test_a_model_is_shown_the_files_of_a_prompt_and_of_a_result(route):
    route.play(*DRAWING)
    check_files(await route.run(role="spender", attach=ATTACHED), route.requests)


@each_cloud
async def test_a_cloud_is_shown_files(crew, model, cloud):
    label = CLOUDS[cloud][0]
    model.play({label.partition("/")[2]: DRAWING})
    async with Fleet(crew) as fleet:
        check_files(await fleet.run("Go.", agent="spender", model=label, attach=ATTACHED), model.requests)
    assert cloud != "bedrock" or all(map(is_rightly_signed, model.requests))


async def test_a_file_that_cannot_be_shown_fails_only_where_the_user_has_sent_it(fleet, model):
    model.play({"spender": [{"call": "draw"}, {"say": "${draw}", "text_only": True}]})
    assert "cannot be shown all.zip" in (await fleet.run("Go.", agent="spender", attach=File(b"PK", "all.zip"))).error
    assert not model.requests
    result = (await fleet.run("Go.", agent="spender")).raise_for_status()
    assert "(You cannot see chart.png.)" in result.final_text


@checks("context")
async def test_a_context_is_hidden_its_state_is_shared_and_an_edited_call_runs_as_edited(fleet, model):
    calls = [{"spend": {"amount": amount}} for amount in (1, "2", 500)]
    model.play({"spender": [{"call": calls[:2]}, {"call": calls[2]}, "${spend}"]})
    waiting = await fleet.run("Go.", agent="spender", user="dana")
    assert [request["arguments"] for request in waiting.requests] == [{"amount": 500}]
    result = (await fleet.runs.approve(waiting.run_id, arguments={"amount": 200})).raise_for_status()
    assert result.final_text.startswith("dana has spent 203\n\n(A person changed the arguments")
    assert [*offered(model.requests[0], "spend")["parameters"]["properties"]] == ["amount"]


@checks("backup-models")
@pytest.mark.parametrize(
    "fault",
    [{"error": 429}, {"error": 400, "say": "prompt is too long: context_length_exceeded"}],
    ids=["429", "overflow"],
)
async def test_a_turn_goes_on_with_its_backup(crew, model, fault):
    first, backup = (label.partition("/")[2] for label in (USUAL_MODEL, BACKUP_MODEL))
    spending = {"call": {"spend": {"amount": 1}}, "think": "Hm."}
    model.play({first: [spending, fault], backup: [spending, "${spend}"]})
    async with Fleet(crew) as fleet:
        result = (await fleet.run("Go.", agent="backed", user="dana", attach=ATTACHED)).raise_for_status()
    assert result.final_text == "dana has spent 1"
    assert [(request.model, len(request.files)) for request in model.requests] == [(first, 2), (first, 2), (backup, 2)]
    assert [(event.from_model, event.to_model) for event in events_of(result, ModelSwitched)] == [
        (USUAL_MODEL, BACKUP_MODEL)
    ]

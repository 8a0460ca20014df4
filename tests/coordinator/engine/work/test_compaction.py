"""`compaction:`. The scripted model refuses any request in which a call lacks its result."""

import hashlib

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write_project

pytestmark = pytest.mark.xdist_group("compaction")

FILLER = "x" * 300
SUMMARY = {"a/summary": ["In short."]}


@pytest.fixture(scope="module")
def project(folder):
    small = {"after_tokens": 250, "keep_tokens": 100, "model": "openai/gpt-4o-mini"}
    return write_project(folder / "common", {"a": CLERK}, compaction=small)


async def talk(fleet, session, *numbers):
    return [(await fleet.run(f"Message {n}. {FILLER}", session=session)).raise_for_status() for n in numbers]


async def test_older_turns_are_summarised_once_and_every_one_is_seen(fleet, model):
    model.play({"a": ["Fine."], **SUMMARY})
    await talk(fleet, "long", *range(8))
    summaries, latest = model.requests_of("a/summary"), model.requests_of("a")[-1]
    assert {request.model for request in summaries} == {"gpt-4o-mini"}
    assert 1 < len(summaries) < 4 and "In short." in summaries[1].prompt
    sent = "\n".join(message.text for message in latest.messages)
    assert sent.startswith("The earlier part of this conversation has been replaced by this summary:\n\nIn short.")
    everything = "".join([*(request.prompt for request in summaries), sent])
    assert [everything.count(f"Message {n}.") for n in range(8)] == [1] * 8
    assert max(sum(len(m.text) for m in request.messages) for request in model.requests_of("a")) < 1_100


async def test_within_a_turn_calls_keep_their_results_and_the_journal_keeps_all(fleet, model, ledger):
    def paying(number):
        return call(f"pay {number}{FILLER}", f"pay {number}b")

    model.play({"a": [paying(0), {**paying(1), "repeat": True}], **SUMMARY})
    async for event in fleet.stream("Pay them all."):
        if len(model.requests_of("a/summary")) >= 2:
            run_id = event.run_id
            break
    cut = next(request for request in model.requests_of("a") if "In short." in request.messages[0].text)
    assert "Pay them all." in cut.prompt
    assert [each.result for each in cut.calls] == [f"paid 1{FILLER}", "paid 1b"]
    assert f"paid 0{FILLER}" in model.requests_of("a/summary")[0].prompt
    assert (await fleet.runs.show(run_id))["calls"][0]["result"] == f"paid 0{FILLER}"


async def test_a_summary_that_fails_loses_nothing(fleet, model):
    model.play({"a": ["Fine."], "a/summary": [{"error": 400}]})
    await talk(fleet, "unlucky", *range(4))
    assert model.requests_of("a/summary")
    assert len(model.requests_of("a")[-1].messages) == 7


async def test_without_the_setting_the_session_is_whole_again(fleet, model, project):
    model.play({"a": ["Fine."], **SUMMARY})
    *_, last = await talk(fleet, "whole", *range(4))
    assert last.totals["llm_calls"]["count"] == 2
    before = (config := project / "config.yaml").read_text()
    try:
        config.write_text(before.partition("compaction:")[0])
        await talk(fleet, "whole", 4)
    finally:
        config.write_text(before)
    assert [message.text[:9] for message in model.requests[-1].messages[::2]] == [f"Message {n}" for n in range(5)]


async def test_a_result_that_is_too_long_comes_in_parts(tmp_path, model):
    code = 'def dump() -> str:\n    "Dump."\n    return "".join(f"row {n}; " for n in range(80_000))'
    whole = "".join(f"row {n}; " for n in range(80_000))
    read = {"id": hashlib.sha256(whole.encode()).hexdigest()[:10]}
    reads = [{"read_long_result": read | more} for more in ({"start": 16_000}, {"find": "row 79999"}, {"id": "no"})]
    model.play({"a": [{"call": "dump"}, {"call": reads}, "Done."]})
    async with Fleet(
        write_project(tmp_path, {"a": {"code": code}}, compaction={"after_tokens": 20_000}), scripted=model
    ) as own:
        run = await own.runs.show((await own.run("Go.")).raise_for_status().run_id)
    first, second, found, missing = (seen.result for seen in model.requests[-1].calls)
    assert first.startswith(whole[:16_000]) and f'read_long_result(id="{read["id"]}", start=16000)' in first
    assert second.startswith(whole[16_000:32_000]) and found.endswith("row 79999; ") and "no result has" in missing
    assert [[*request.tools] for request in model.requests[:2]] == [["dump"], ["dump", "read_long_result"]]
    assert max(len(str(request.body)) for request in model.requests) < 80_000
    assert run["calls"][0]["result"] == whole

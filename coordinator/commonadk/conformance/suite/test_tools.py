"""Tools mean the same on every SDK and provider."""

import asyncio
import json

import pytest

from commonadk.conformance.kit import crew_tools
from commonadk.conformance.kit.models import TRICKY
from commonadk.conformance.kit.requests import offered
from commonadk.conformance.kit.traces import events_of, tool_calls
from commonadk.events import ToolCall
from commonadk_workers.tools.functions import Function

from .crew import RUNTIME, runs_calls_serially
from .outcomes import Lacking, OwnWay, checks

pytestmark = checks("tools")


async def results_of(route, *calls):
    """What the model is told after one reply with these calls."""
    await route.answer({"call": list(calls)}, "Done.")
    assert len(route.requests) == 2
    return [call.result for call in route.requests[1].calls]


async def test_descriptions_and_schemas_are_offered_as_they_are(route):
    await route.answer("Done.")
    [request] = route.requests
    for name in "add", "secret_code", "echo", "latest", "save", "Paint_It":
        function, seen = Function(name, getattr(crew_tools, name)), offered(request, name)
        assert function.description in seen["description"]
        assert seen["parameters"] == function.parameters


async def test_defaults_apply(route):
    assert await results_of(route, {"latest": {}}, {"latest": {"tag": None, "major": 2}}) == ["0 None", "2 None"]


async def test_arguments_arrive_as_the_declared_types(route):
    paint = {"colour": "red", "at": {"x": 1.5, "y": 2}, "config": "c", "run_manager": "r", "title": "t"}
    results = await results_of(route, {"save": {"user": {"name": "Ada"}, "extra": {"k": "v"}}}, {"Paint_It": paint})
    assert results == ["User(name='Ada', age=0) {'k': 'v'}", '{"x":2.0,"y":1.5}']


async def test_arguments_and_results_are_unaltered(route):
    texts = [f" {TRICKY}\n", "", '{"price": 1.10, "result": null}', "007", "[1,  2]", "null"]
    assert await results_of(route, *({"echo": {"text": text.replace("${", "$${")}} for text in texts)) == texts
    assert [call.arguments for call in route.requests[1].calls] == [{"text": text} for text in texts]


async def test_numbers_beyond_64_bits_survive(route):
    result = await route.answer({"call": {"add": {"a": 2**70, "b": 1}}}, "${add}")
    assert result.final_text == str(2**70 + 1)
    assert events_of(result, ToolCall)[0].arguments == {"a": 2**70, "b": 1}


async def test_a_large_result_reaches_the_model_whole(route):
    assert await results_of(route, {"repeat": {"text": "0123456789", "times": 100_000}}) == ["0123456789" * 100_000]


async def test_text_that_comes_with_calls_stays_in_the_conversation(route):
    result = await route.answer({"say": "Let me add.", "call": {"add": {"a": 1, "b": 2}}}, "Three.")
    assert result.final_text == "Three."
    said = [message.text for message in route.requests[1].messages]
    if RUNTIME.name == "crewai" and said == ["Go.", ""]:
        raise OwnWay("within a turn, it does not send back the text that came with calls")
    assert said == ["Go.", "Let me add."]


async def test_the_calls_of_one_reply_run_at_once(route, request):
    if await runs_calls_serially(route.fleet):
        assert await results_of(route, *({"add": {"a": n, "b": 0}} for n in range(12))) == list(map(str, range(12)))
        raise Lacking("it runs a reply's calls one at a time")
    size = 8 if RUNTIME.name == "crewai" else 12
    assert await results_of(route, *[{"meet": {"place": request.node.nodeid, "size": size}}] * size) == ["met"] * size
    if size < 12:
        raise OwnWay(f"it runs at most {size} calls at once")


async def test_no_sdk_has_a_say_in_how_long_a_turn_is(route):
    result = await route.answer(*[{"call": {"add": {"a": 1, "b": 1}}}] * 27, "Done.")
    assert (result.final_text, len(route.requests)) == ("Done.", 28)
    assert tool_calls(result) == [("add", "2")] * 27


async def test_a_failure_is_a_result_and_spares_its_neighbours(route):
    failing = ({"fail": {"how": how}} for how in ("raise", "exit", "cancel"))
    results = await results_of(route, *failing, {"add": {"a": "three"}}, {"add": {"a": 3, "b": 4}})
    assert results[:3] == ["Error: ValueError: out of stock", "Error: SystemExit: 3", "Error: CancelledError"]
    assert results[3].startswith("Error: invalid arguments for add: a: Input should be a valid integer")
    assert results[3].endswith("b: Field required")
    assert results[4] == "7"


async def test_an_unknown_tool_is_a_result(route):
    results = await results_of(route, {"ad": {"a": 1}}, {"add": {"a": 3, "b": 4}})
    assert results == ["Error: there is no tool `ad`; did you mean `add`?", "7"]


async def test_a_name_that_no_provider_allows_is_not_sent_back(route):
    result = await route.answer({"call": {"functions.add two": {}}}, "Done.")
    assert "there is no tool `functions.add two`" in tool_calls(result)[0][1]


@pytest.mark.parametrize("arguments", ['{"a": 3, "b": 4', "[3, 4]"])
async def test_malformed_arguments_are_a_result(route, arguments):
    if route.format == "gemini":
        arguments = json.dumps({"a": 3})  # in this format they are an object, and cannot be malformed
    broken, sound = await results_of(route, {"add": arguments}, {"secret_code": {}})
    assert broken.startswith(("Error: the arguments of add are not a valid JSON object", "Error: invalid arguments"))
    assert sound == "CODE-4711"


@pytest.mark.parametrize("arguments", ["null", ""])
async def test_null_or_empty_arguments_mean_none(route, arguments):
    if RUNTIME.name in ("strands", "crewai") and (route.format, arguments) == ("anthropic", "null"):
        route.play({"call": {"secret_code": arguments}}, "Done.")
        result = await route.run()
        assert ("no usable reply" in result.error, tool_calls(result)) == (True, [])
        raise OwnWay("Anthropic's stream helper cannot read `null` as a call's arguments, so the reply is a failure")
    assert await results_of(route, {"secret_code": arguments}) == ["CODE-4711"]


async def test_sync_tools_block_no_other_turn(fleet, model):
    agent, size = "solo", 10 if RUNTIME.name == "claude" else 40  # there, each turn is a process
    model.play({agent: [{"call": {"meet": {"place": "turns", "size": size}}}, "${prompt} ${meet}"]})
    results = await asyncio.gather(*(fleet.run(f"Run {number}", agent=agent) for number in range(size)))
    assert [result.final_text for result in results] == [f"Run {number} met" for number in range(size)]

"""Every model call counts, and goes out in a form that its provider takes."""

import pytest

import commonadk
from commonadk import Fleet, ScriptedModel
from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.requests import sampling
from commonadk.conformance.kit.traces import events_of, tokens
from commonadk.events import LLMCall, TextDelta

from .crew import PROVIDERS, RUNTIME
from .outcomes import Lacking, checks

pytestmark = checks("usage")

USAGE = {"usage": {"input": 10, "output": 5}}


async def test_the_calls_of_a_tools_own_client_count_and_are_no_part_of_the_answer(route):
    own = {route.name: [{"call": {"consult": {"url": route.model.url, "times": 2}}} | USAGE, {"say": "Done."} | USAGE]}
    route.model.play(own | {"gpt-4o-mini": [{"say": "Aside.", "usage": {"input": 1_000, "output": 100}}]})
    events = [event async for event in route.stream()]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Done."
    assert (events[-1].total_prompt_tokens, events[-1].total_completion_tokens) == (2_020, 210)
    asides = [(e.agent_name, e.cost_usd) for e in events if isinstance(e, LLMCall) and e.model.endswith("/gpt-4o-mini")]
    assert [agent for agent, _ in asides] == ["solo", "solo"]


async def test_a_script_gets_the_calls_of_a_tools_own_client(fleet, model):
    with ScriptedModel({"gpt-4o-mini": ["Billed."]}) as provider:
        model.play({"solo": [{"call": {"consult": {"url": provider.url}}}, "${consult}"], "gpt-4o-mini": ["Free."]})
        assert (await fleet.run("Go.", agent="solo")).raise_for_status().final_text == "Free."
    assert provider.requests == []


async def test_the_limit_stops_a_tool_that_keeps_asking(crew, model):
    project = commonadk.load(crew)
    project.config.limits.max_model_calls = 4
    model.play({"solo": [{"call": {"consult": {"url": model.url, "times": 9}}}], "gpt-4o-mini": ["Again."]})
    async with Fleet(project, scripted=model) as fleet:
        result = await fleet.run("Go.", agent="solo")
    assert "`max_model_calls`" in result.error
    assert len(model.requests) == len(events_of(result, LLMCall)) == 4


@checks("errors")
@pytest.mark.parametrize("allowed", [False, True])
async def test_a_reply_cut_by_max_tokens_is_an_answer_only_if_allowed(route, allowed):
    route.play({"say": "The first half", "finish": "length", "usage": {"input": 10, "output": 3}})
    result = await route.run(role="lenient" if allowed else "solo")
    assert (result.final_text, tokens(result.totals)) == ("The first half" if allowed else None, (10, 3))
    assert allowed or "`allow_truncated: true`" in result.error
    assert len(route.requests) == 1


@checks("errors")
async def test_a_call_cut_by_max_tokens_never_runs(route, ledger):
    route.play(call("pay fee", "pay rent", finish="length"), "Done.")
    (await route.run(role="teller")).raise_for_status()
    assert ledger.lines == ["pay fee"]
    assert "reached `max_tokens` within this call of pay" in route.requests[1].calls[1].result


@checks("tools")
async def test_a_tuple_is_a_parameter_that_providers_take(route):
    assert (await route.answer({"call": {"locate": {"at": [1.5, 2]}}}, "${locate}")).final_text == "(1.5, 2.0)"


@checks("reasoning-models")
@pytest.mark.parametrize("name", ["gpt-5.6", "gpt-5-codex", "o3"] * ("openai" in PROVIDERS))
async def test_a_reasoning_model_gets_the_api_and_the_parameters_that_it_takes(crew, model, name, capsys):
    model.play({name: [{"think": "Hm.", "call": "secret_code"}, "${secret_code}"]})
    async with Fleet(crew) as fleet:
        if name != "o3" and not RUNTIME.has_responses:
            with pytest.raises(commonadk.CommonADKError, match="needs OpenAI's Responses API"):
                await fleet.run("Go.", agent="tuned", model=f"openai/{name}")
            raise Lacking("no model that needs the Responses API")
        result = await fleet.run("Go.", agent="tuned", model=f"openai/{name}")
    assert result.raise_for_status().final_text == "CODE-4711"
    assert sampling(model.requests[0])["max_tokens"] == 321
    assert "takes no `temperature`" in capsys.readouterr().err


@checks("compatible")
@pytest.mark.parametrize(
    "name", ["local/gpt-5", "local/deepseek-v4", "groq-cloud/qwen", "local/mistral-large"] * ("compatible" in PROVIDERS)
)
async def test_a_session_suits_a_provider_that_has_rules_of_its_own(crew, model, name):
    steps = [{"think": "Hm.", "call": "secret_code"}, ""]
    async with Fleet(crew) as fleet:
        for prompt, last in ("One.", ""), ("Two.", "Done."):
            model.play({name.partition("/")[2]: [{"when": prompt} | steps[0], {"when": prompt, "say": last}]})
            result = await fleet.run(prompt, agent="tuned", model=name, session=name)
            assert result.raise_for_status().final_text == last


@checks("compatible")
@pytest.mark.parametrize("name", ["local/any"] * ("compatible" in PROVIDERS))
async def test_thinking_within_the_text_is_neither_streamed_nor_the_answer(crew, model, name):
    model.play({"any": ["<think>Let me see.</think>\n\nIt is so."]})
    async with Fleet(crew) as fleet:
        events = [event async for event in fleet.stream("Go.", agent="solo", model=name)]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "It is so."
    assert events[-1].final_text == "It is so."

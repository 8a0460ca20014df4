"""Providers, keys, parameters, usage and provider errors."""

import asyncio
import json
import re

import pytest

import commonadk
from commonadk import Fleet
from commonadk.conformance.kit.models import MODELS, PARAMS
from commonadk.conformance.kit.requests import sampling
from commonadk.conformance.kit.traces import events_of, tokens
from commonadk.events import LLMCall
from commonadk.scripted.formats.gemini import SIGNATURE

from .crew import RUNTIME, USUAL_MODEL
from .outcomes import Lacking, checks

pytestmark = checks("errors")

PROVIDER_LACKS = {"openai": {"top_k"}, "anthropic": {"presence_penalty", "frequency_penalty", "seed"}}
SETTINGS = {
    "anthropic": {"thinking": {"type": "enabled", "budget_tokens": 2048}, "cache_control": {"type": "ephemeral"}},
    "gemini": {"thinking_config": {"thinking_budget": 2048}},
    "openai-responses": {"reasoning": {"effort": "low"}, "prompt_cache_key": "key-2048"},
}


@checks(None)
async def test_the_provider_gets_its_format_its_key_and_no_other(route):
    result = await route.answer("Done.")
    [request] = route.requests
    assert request.format == route.format
    own = "local" if route.provider == "compatible" else route.provider
    assert re.findall(r"dummy-(\w+)-key", json.dumps(request.headers)) == [own]
    assert not any("commonadk" in name for name in request.headers)
    assert request.body.get("store") is not True
    assert events_of(result, LLMCall)[0].model == MODELS[route.provider]


@checks("parameters")
async def test_each_parameter_is_sent_or_warned_about(route, capsys):
    await route.answer("Done.", role="tuned")
    warned = capsys.readouterr().err
    assert sampling(route.requests[0]) == {name: PARAMS[name] for name in PARAMS if f"no `{name}`" not in warned}
    assert sampling(route.requests[0]).keys() >= {"temperature", "max_tokens", "top_p"}
    if lost := PARAMS.keys() - sampling(route.requests[0]).keys() - PROVIDER_LACKS.get(route.provider, set()):
        raise Lacking(f"{route.provider}/ models get no {', '.join(sorted(lost))}")


@checks("provider-settings")
async def test_a_targets_parameters_reach_the_provider(route, crew):
    project = commonadk.load(crew)
    settings = SETTINGS.get(route.format, {"user": "user-2048"})
    given = {"extra_body": settings} if route.provider == "litellm" else settings  # there they are LiteLLM's arguments
    project.agents["bare"].config.targets = {RUNTIME.name: {"model_params": given}}
    route.play("Done.")
    async with Fleet(project) as fleet:
        (await fleet.run("Go.", agent="bare", model=MODELS[route.provider])).raise_for_status()
    body = route.requests[0].body
    if route.format == "gemini":
        assert list(body["generationConfig"]["thinkingConfig"].values()) == [2048]
    else:
        assert {name: body.get(name) for name in settings} == settings


@checks("parameters")
async def test_no_parameter_is_made_up(route):
    await route.answer("Done.")
    assert sampling(route.requests[0]) == ({"max_tokens": 16_384} if route.format == "anthropic" else {})


@checks("parameters")
async def test_a_targets_model_replaces_the_agents(crew, model):
    name = USUAL_MODEL.partition("/")[2] + "-other"
    model.play({name: ["Done."]})
    async with Fleet(crew) as fleet:
        result = await fleet.run("Go.", agent="overridden")
    assert result.final_text == "Done."
    assert model.requests[0].model == name


@checks("usage")
async def test_usage_is_exact_under_concurrent_runs(route):
    steps = []
    for number in range(1, 9):
        when = {"when": f"^Run {number}$"}
        steps.append(when | {"call": "secret_code", "usage": {"input": 100 * number, "output": number}})
        steps.append(when | {"say": "Some words here.", "usage": {"input": 10, "output": 5}})
    route.play(*steps)
    results = await asyncio.gather(*(route.run(f"Run {number}") for number in range(1, 9)))
    assert [tokens(result.totals) for result in results] == [(100 * n + 10, n + 5) for n in range(1, 9)]
    assert all(result.totals["llm_calls"]["usage_complete"] for result in results)


@checks("usage")
async def test_cost_counts_cached_tokens(route):
    result = await route.answer({"say": "Done.", "usage": {"input": 10_000, "cached": 4_000, "output": 1_000}})
    # Input, cached and output, in dollars a million: gpt-4o 2.5, 1.25, 10; Sonnet 3, 0.3, 15; Gemini 2, 0.2, 12.
    expected = {"openai": 0.03, "anthropic": 0.0342, "gemini": 0.0248, "compatible": 0.01, "litellm": None}
    assert tokens(result.totals) == (10_000, 1_000)
    assert result.totals["llm_calls"]["cost_usd"] == expected[route.provider]


@checks("usage")
async def test_usage_that_is_not_reported_is_null(route):
    result = await route.answer({"say": "Some words here.", "usage": None})
    assert tokens(result.totals) == (None, None)
    assert result.trace.final_event().usage_complete is False


async def test_a_refused_key_fails_at_once_in_a_few_lines(route):
    route.play({"error": 401, "say": "The key dummy-local-key is wrong."})
    result = await route.run()
    assert result.status == "failed"
    assert result.error.startswith(f"agent solo ({RUNTIME.name}): {MODELS[route.provider]} answered 401")
    assert "The key [secret] is wrong." in result.error
    assert len(result.error.splitlines()) <= 2
    assert len(route.requests) == 1


@pytest.mark.parametrize("status", [429, 500])
async def test_a_passing_fault_is_left_to_the_coordinator(route, status):
    route.play({"error": status})
    result = await route.run()
    assert f"answered {status}" in result.error
    assert len(route.requests) == 1


async def test_a_reply_that_breaks_off_is_no_answer(route):
    route.play({"say": "The first half", "finish": "broken"})
    result = await route.run()
    assert (result.status, result.final_text) == ("failed", None)
    assert "broke off" in result.error
    assert result.totals["llm_calls"]["usage_complete"] is False


async def test_a_blocked_reply_is_a_failure(route):
    route.play({"finish": "blocked"})
    result = await route.run()
    assert result.status == "failed"
    assert "blocked" in result.error
    assert len(route.requests) == 1


async def test_a_model_that_thinks_until_it_runs_out_is_a_failure(route):
    route.play({"think": "Hm.", "finish": "length"})
    assert "ran out of tokens" in (await route.run()).error


@checks("thinking")
async def test_thinking_goes_back_to_the_provider_and_not_into_the_answer(route):
    result = await route.answer({"think": "Pondering.", "call": "secret_code"}, {"think": "More.", "say": "Done."})
    assert result.final_text == "Done."
    assert [message.text for message in route.requests[1].messages] == ["Go.", ""]
    sent = json.dumps(route.requests[1].body)
    assert sent.count(SIGNATURE if route.provider == "gemini" else "Pondering.") == 1


@checks("tools")
async def test_a_server_may_give_every_call_the_same_id(route, monkeypatch):
    if route.provider in ("compatible", "litellm"):  # the providers themselves never do
        monkeypatch.setattr("commonadk.scripted.script._new_id", lambda: "0")
    twice = {"call": [{"echo": {"text": "a"}}, {"echo": {"text": "b"}}]}
    await route.answer(twice, twice, "Done.")
    assert [call.result for call in route.requests[2].calls] == ["a", "b", "a", "b"]

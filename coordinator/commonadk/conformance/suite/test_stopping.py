"""Cancellation and timeouts."""

import asyncio

import pytest

from commonadk import Fleet, ScriptedModel
from commonadk.conformance.kit.waiting import until
from commonadk.events import TextDelta

from .outcomes import checks

pytestmark = checks("cancellation")


async def is_idle(fleet):
    status = await fleet.status()
    return not status["coordinator"]["runs"] and not any(worker["turns"] for worker in status["workers"])


async def test_cancelling_a_run_stops_the_tool_of_its_delegate(fleet, model, tmp_path):
    lead, helper = "lead", "helper"
    model.play(
        {
            lead: [{"call": {f"delegate_to_{helper}": {"message": "Wait."}}}, "Too late."],
            helper: [{"call": {"linger": {"folder": str(tmp_path)}}}, "Too late."],
        }
    )
    running = asyncio.create_task(fleet.run("Go.", agent=lead))
    await until((tmp_path / "started").exists)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await until((tmp_path / "stopped").exists)
    await until(lambda: is_idle(fleet))
    assert len(model.requests) == 2


async def test_leaving_a_stream_hangs_up_on_the_model(route):
    route.play("One two three.")
    with route.model.paused():
        events = route.stream()
        await anext(event async for event in events if isinstance(event, TextDelta))
        assert route.model.in_flight
        await events.aclose()
        await until(lambda: not route.model.in_flight)


async def test_a_timeout_ends_a_model_call(crew):
    """A worker may send a call just before it hears of the timeout. With a model of its own, no other check gets it."""
    with ScriptedModel({"solo": [{"say": "Too late.", "delay": 3600}]}) as model:
        async with Fleet(crew, scripted=model) as fleet:
            seconds = 0.5
            while not model.requests:  # the time may be up before the SDK has made its call
                result = await fleet.run("Go.", agent="solo", timeout=seconds)
                assert result.status == "failed"
                assert f"timed out after {seconds:g} s at solo" in result.error
                seconds *= 2
            await until(lambda: not model.in_flight)

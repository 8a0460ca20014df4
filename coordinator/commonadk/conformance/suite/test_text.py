"""Instructions, prompts and answers pass through every SDK unaltered."""

import pytest

from commonadk.events import RunFinished, TextDelta

from ..kit.models import TRICKY
from .outcomes import checks

pytestmark = checks("text")


async def test_the_model_gets_instructions_and_prompt_and_nothing_else(route):
    prompt = f"  {TRICKY}\n"
    await route.answer("Done.", prompt=prompt)
    [request] = route.requests
    assert request.instructions == TRICKY
    assert [(message.role, message.text) for message in request.messages] == [("user", prompt)]


async def test_an_agent_without_instructions_or_tools_sends_none(route):
    result = await route.answer("intro Final Answer: tail", role="bare")
    assert result.final_text == "intro Final Answer: tail"
    [request] = route.requests
    assert (request.instructions, request.tools) == ("", {})


@pytest.mark.parametrize(
    "text",
    [f"\n {TRICKY} \n", "", " \n", "again " * 300, '<think>hm</think>{"name": "add", "arguments": {"a": 1, "b": 2}}'],
    ids=["tricky", "empty", "blank", "repetitive", "like a call"],
)
async def test_the_answer_is_what_the_model_wrote(route, text):
    result = await route.answer(text.replace("${", "$${"))
    assert result.final_text == text
    assert len(route.requests) == 1


@checks("streaming")
async def test_text_arrives_before_the_model_has_finished(route):
    route.play("One two three.")
    events = route.stream()
    with route.model.paused():
        first = await anext(event async for event in events if isinstance(event, TextDelta))
    rest = [event async for event in events]
    assert (first.text, "".join(e.text for e in rest if isinstance(e, TextDelta))) == ("One ", "two three.")
    assert isinstance(rest[-1], RunFinished)


@checks("sessions")
async def test_a_session_replays_the_whole_conversation(route, request):
    session = request.node.nodeid
    await route.answer({"say": "Adding.", "call": {"add": {"a": 3, "b": 4}}}, "Seven.", prompt="3+4?", session=session)
    await route.answer("Welcome.", prompt="Thanks.", session=session)
    [seen] = route.requests
    said = [(m.role, m.text, [(c.name, c.arguments, c.result) for c in m.calls]) for m in seen.messages]
    assert said == [
        ("user", "3+4?", []),
        ("assistant", "Adding.", [("add", {"a": 3, "b": 4}, "7")]),
        ("assistant", "Seven.", []),
        ("user", "Thanks.", []),
    ]


@checks("sessions")
async def test_a_session_goes_on_after_an_empty_answer(route, request):
    await route.answer("", prompt="First.", session=request.node.nodeid)
    await route.answer("Here.", prompt="Second.", session=request.node.nodeid)
    assert "".join(message.text for message in route.requests[0].messages).split() in (
        ["First.Second."],
        ["First.", "Second."],
    )

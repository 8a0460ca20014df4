"""Instructions, prompts and answers pass through every SDK whole."""

import pytest

from commonadk.conformance.kit import crew_tools
from commonadk.conformance.kit.models import TRICKY
from commonadk.conformance.kit.requests import texts
from commonadk.conformance.kit.traces import tool_calls
from commonadk.events import RunFinished, TextDelta
from commonadk.scripted.native_tools import loosely

from .crew import RUNTIME
from .outcomes import OwnWay, checks

pytestmark = checks("text")


async def test_the_model_gets_instructions_and_prompt_whole(route):
    await route.answer("Done.", prompt=f"  {TRICKY}\n")
    [request] = route.requests
    assert TRICKY in request.instructions
    assert [(message.role, message.text.strip()) for message in request.messages] == [("user", TRICKY)]
    assert sum(text.count(TRICKY) for text in texts(request.body)) == 2


async def test_an_agent_needs_no_instructions_or_tools(route):
    result = await route.answer("intro Final Answer: tail", role="bare")
    assert (result.final_text, len(route.requests)) == ("intro Final Answer: tail", 1)


@checks("verbatim")
async def test_what_the_sdk_adds(route):
    prompt = f"  {TRICKY}\n"
    await route.answer({"call": "secret_code"}, "Done.", prompt=prompt)
    request = route.requests[1]
    sent, ours = texts(request.body), {name for name in vars(crew_tools) if name in request.tools}
    ways = {
        "adds to the instructions": request.instructions != TRICKY,
        "frames the prompt": prompt not in sent or len(request.messages) != 2,
        "frames results": "CODE-4711" not in sent,
        "renames tools": "Paint_It" not in ours,
        "adds tools": {*map(loosely, request.tools)} - {*map(loosely, vars(crew_tools))},
    }
    assert request.calls[0].result == "CODE-4711"
    if own := [way for way, applies in ways.items() if applies]:
        raise OwnWay(f"it {', '.join(own)}")


@pytest.mark.parametrize(
    "text",
    [f"\n {TRICKY} \n", "", " \n", "again " * 300, '{"name": "add", "arguments": {"a": 1, "b": 2}}'],
    ids=["tricky", "empty", "blank", "repetitive", "like a call"],
)
async def test_the_answer_is_what_the_model_wrote(route, text):
    result = await route.answer(text.replace("${", "$${"), "It is ${add}.")
    if RUNTIME.name == "google-adk" and '"add"' in text and result.final_text != text:
        assert (result.final_text, tool_calls(result)) == ("It is 3.", [("add", "3")])
        raise OwnWay("through LiteLLM, it takes an answer in the form of a call for a call")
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
    said = [(m.role, m.text, [(loosely(c.name), c.arguments, c.result) for c in m.calls]) for m in seen.messages]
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

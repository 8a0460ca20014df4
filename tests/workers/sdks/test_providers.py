"""Providers and compatible servers as they really behave, read by every SDK."""

import json

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tokens, tool_calls
from commonadk.environments.runtimes import RUNTIMES
from support.replies import Replaying, Reply, anthropic, chat, document, gemini

CODE = 'def echo(text: str) -> str:\n    """Echo."""\n    return text\n'
MODELS = {"compatible": "own/m", "anthropic": "anthropic/claude-sonnet-4-5", "gemini": "gemini/gemini-2.5-pro"}
FORMATS = {"compatible": "openai-chat", "anthropic": "anthropic", "gemini": "gemini"}


def pytest_generate_tests(metafunc):
    """Each test runs on the runtimes that speak its provider's own format. Deep Agents' models are LangGraph's."""
    provider = next((name for name in FORMATS if name in metafunc.function.__name__), "compatible")
    names = [n for n, r in RUNTIMES.items() if r.formats.get(provider) == FORMATS[provider] and n != "deepagents"]
    chosen = [pytest.param(name, marks=pytest.mark.xdist_group("providers")) for name in names]
    metafunc.parametrize("ask", chosen, indirect=True)


@pytest.fixture(scope="module")
def server():
    with Replaying() as server:
        yield server


@pytest.fixture(scope="module")
async def fleet(server, tmp_path_factory):
    agents = {name: {"code": CODE, "runtime": name, "model": MODELS["anthropic"]} for name in RUNTIMES}
    providers, prices = (
        {"own": {"base_url": f"{server.url}/v1"}},
        {"own/m": {"input": 1, "output": 2, "cache_write": 5}},
    )
    root = write_project(
        tmp_path_factory.mktemp("providers"), agents, providers=providers, prices=prices, limits={"retry_for": 0}
    )
    # httpx makes its proxies even where none applies.
    private = {"OPENAI_ORG_ID": "org-private", "OPENAI_PROJECT_ID": "private", "ALL_PROXY": "socks5://127.0.0.1:9"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (server.variables | private).items():
            patch.setenv(name, value)
        async with Fleet(root) as fleet:
            yield fleet


@pytest.fixture
def ask(server, fleet, request):
    provider = next((name for name in MODELS if name in request.function.__name__), "compatible")

    async def ask(*replies):
        server.play(*replies)
        return await fleet.run("Go.", agent=request.param, model=MODELS[provider])

    return ask


def piece(name=None, arguments=None, **more):
    return {
        "tool_calls": [{"index": 0, "type": "function", "function": {"name": name, "arguments": arguments}, **more}]
    }


@pytest.mark.parametrize(
    ("pieces", "texts"),
    [
        ([piece("echo", {"text": "a"}, id="1")], ["a"]),
        ([piece("echo", '{"text":'), piece("echo", ' "a"}')], ["a"]),
        ([piece(id="1"), piece("echo", '{"text": "a"}', id="1")], ["a"]),
        ([piece("echo", '{"text": "a"}'), piece("echo", '{"text": "b"}')], ["a", "b"]),
        ([piece("echo", '{"text": "a"}', id="1"), piece("echo", '{"text": "b"}', id="2")], ["a", "b"]),
    ],
    ids=["arguments as an object", "name repeated", "name late", "one index and no ids", "one index"],
)
async def test_calls(ask, pieces, texts):
    result = await ask(chat(*pieces))
    assert (result.final_text, sorted(tool_calls(result))) == ("Done.", [("echo", text) for text in texts])


async def test_content_as_parts(ask):
    parts = [{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Yes."}]
    assert (await ask(chat({"content": parts}))).final_text == "Yes."


async def test_signed_thinking_goes_back_whole(ask, server):
    hidden = {"type": "redacted_thinking", "data": "x"}
    pieces = [{"thinking": "Let "}, {"thinking": "me."}, {"thinking": "", "signature": "s"}, hidden, {"thinking": "?"}]
    await ask(chat(*({"thinking_blocks": [block]} for block in pieces), piece("echo", '{"text": "a"}', id="1")))
    [reply] = (message for message in server.requests[-1]["messages"] if message["role"] == "assistant")
    assert reply["thinking_blocks"] == [{"type": "thinking", "thinking": "Let me.", "signature": "s"}, hidden]


async def test_an_emoji_split_over_two_chunks(ask):
    assert (await ask(chat({"content": "a\ud83d"}, {"content": "\ude00b"}))).final_text == "a😀b"


async def test_a_server_that_does_not_chat(ask):
    def whole(message):
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        return document({"choices": [{"message": message}], "usage": usage})

    calls = [{"id": text, "function": {"name": "echo", "arguments": json.dumps({"text": text})}} for text in "ab"]
    result = await ask(whole({"tool_calls": calls}), whole({"content": "Whole."}))
    assert (result.final_text, tokens(result.totals)) == ("Whole.", (20, 10))
    assert sorted(tool_calls(result)) == [("echo", "a"), ("echo", "b")]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (chat({"content": "The refund is $7"}, finish=None), "the reply of own/m broke off"),
        (chat({"content": "The refund is $7"}, finish="error"), "own/m broke off its reply (error)"),
        (chat(finish=None), "own/m sent no usable reply: the stream ended before the reply did"),
        (Reply("<h1>Log in</h1>", "text/html"), "expected a chat completion, got <h1>Log in</h1>"),
        (document({"error": "Unexpected endpoint"}), "Unexpected endpoint"),
    ],
    ids=["cut off", "error", "nothing", "a page", "an error with status 200"],
)
async def test_what_is_no_reply_is_no_answer(ask, reply, cause):
    result = await ask(reply)
    assert result.status == "failed"
    assert cause in result.error


async def test_nothing_of_the_openai_account_is_sent(ask, server):
    await ask()
    assert "private" not in str(server.headers)
    assert server.headers["Authorization"] == "Bearer not-needed"


async def test_reasoning_details_go_back_joined(ask, server):
    thought = {"type": "reasoning.text", "index": 0, "format": "google-gemini-v1"}
    signed = {"type": "reasoning.encrypted", "index": 1, "data": "signed"}
    details = [thought | {"text": "Let "}, thought | {"text": "me."}, signed]
    await ask(chat(*({"reasoning_details": [each]} for each in details), piece("echo", '{"text": "a"}', id="1")))
    [reply] = (message for message in server.requests[1]["messages"] if message["role"] == "assistant")
    assert reply["reasoning_details"] == [thought | {"text": "Let me."}, signed]


async def test_cache_writes_have_their_own_price(ask):
    usage = {"prompt_tokens": 1_000, "completion_tokens": 10, "total_tokens": 1_010}
    result = await ask(chat({"content": "Hi."}, usage=usage | {"prompt_tokens_details": {"cache_write_tokens": 600}}))
    assert result.totals["llm_calls"]["cost_usd"] == (400 * 1 + 600 * 5 + 10 * 2) / 1e6


@pytest.mark.parametrize("reason", ["MALFORMED_RESPONSE", "OTHER", "MALFORMED_FUNCTION_CALL"])
@pytest.mark.slow
async def test_only_a_good_ending_of_gemini_is_an_answer(ask, reason):
    result = await ask(gemini({"text": "The refund is"}, finish=reason))
    assert result.status == "failed"
    assert f"({reason})" in result.error


async def test_what_the_tools_of_gemini_read_is_input(ask):
    usage = {"promptTokenCount": 10, "toolUsePromptTokenCount": 500, "candidatesTokenCount": 5, "totalTokenCount": 535}
    assert tokens((await ask(gemini({"text": "Hi."}, usage=usage))).totals) == (510, 25)


@pytest.mark.parametrize("reason", ["tool_use", "pause_turn"])
@pytest.mark.slow
async def test_a_reply_that_anthropic_has_not_finished_is_no_answer(ask, reason):
    result = await ask(anthropic({"type": "text", "text": "Let me look."}, finish=reason))
    assert f"({reason})" in result.error if result.error else result.final_text.endswith("Done.")


async def test_an_overload_within_a_stream_of_anthropic_is_a_passing_fault(ask):
    overload = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    assert "answered 529: Overloaded" in (await ask(anthropic(then=[overload]))).error


async def test_compaction_by_anthropic_passes_and_is_counted(ask):
    own = {"input_tokens": 20, "output_tokens": 2}
    usage = own | {
        "iterations": [{"type": "compaction", "input_tokens": 900, "output_tokens": 50}, {"type": "message"} | own]
    }
    blocks = {"type": "compaction", "content": "In short."}, {"type": "text", "text": "Hi."}
    result = await ask(anthropic(*blocks, usage=usage))
    assert (result.error, result.final_text, tokens(result.totals)) == (None, "Hi.", (920, 52))

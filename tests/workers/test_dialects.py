"""Compatible servers as they really behave. Every runtime reads them with the same code."""

import http.server
import json
import threading

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tokens, tool_calls

pytestmark = pytest.mark.xdist_group("dialects")

CODE = 'def echo(text: str) -> str:\n    """Echo."""\n    return text\n'


class Server(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.headers = self.headers
        kind, body = self.server.replies.pop(0)
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture(scope="module")
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module", params=["autogen", "mock"])
async def ask(server, tmp_path_factory, request):
    providers = {"own": {"base_url": f"http://127.0.0.1:{server.server_port}/v1"}}
    root = write_project(
        tmp_path_factory.mktemp("dialects"),
        {"a": {"code": CODE, "model": "own/m"}},
        providers=providers,
        targets=[request.param],
        limits={"retry_for": 0},
    )
    (root / ".env").write_text("OPENAI_ORG_ID=org-private\nOPENAI_PROJECT_ID=proj-private\n")
    async with Fleet(root) as fleet:

        async def ask(*replies):
            server.replies = [*replies, stream({"content": "Done."})]
            return await fleet.run("Go.")

        yield ask


def stream(*deltas, finish="stop"):
    choices = [{"delta": delta} for delta in deltas] + ([{"delta": {}, "finish_reason": finish}] if finish else [])
    return "text/event-stream", "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)


def piece(name=None, arguments=None, **more):
    return {"tool_calls": [{"index": 0, "function": {"name": name, "arguments": arguments}, **more}]}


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
    result = await ask(stream(*pieces))
    assert (result.final_text, sorted(tool_calls(result))) == ("Done.", [("echo", text) for text in texts])


async def test_content_as_parts(ask):
    parts = [{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Yes."}]
    assert (await ask(stream({"content": parts}))).final_text == "Yes."


async def test_signed_thinking_goes_back_whole(ask, server):
    hidden = {"type": "redacted_thinking", "data": "x"}
    pieces = [{"thinking": "Let "}, {"thinking": "me."}, {"thinking": "", "signature": "s"}, hidden, {"thinking": "?"}]
    await ask(stream(*({"thinking_blocks": [block]} for block in pieces), piece("echo", '{"text": "a"}', id="1")))
    [reply] = (message for message in server.request["messages"] if message["role"] == "assistant")
    assert reply["thinking_blocks"] == [{"type": "thinking", "thinking": "Let me.", "signature": "s"}, hidden]


async def test_an_emoji_split_over_two_chunks(ask):
    assert (await ask(stream({"content": "a\ud83d"}, {"content": "\ude00b"}))).final_text == "a😀b"


async def test_a_server_that_does_not_stream(ask):
    def whole(message):
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        return "application/json", json.dumps({"choices": [{"message": message}], "usage": usage})

    calls = [{"id": text, "function": {"name": "echo", "arguments": json.dumps({"text": text})}} for text in "ab"]
    result = await ask(whole({"tool_calls": calls}), whole({"content": "Whole."}))
    assert (result.final_text, tokens(result.totals)) == ("Whole.", (20, 10))
    assert sorted(tool_calls(result)) == [("echo", "a"), ("echo", "b")]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (stream({"content": "The refund is $7"}, finish=None), "the reply of own/m broke off"),
        (stream({"content": "The refund is $7"}, finish="error"), "own/m broke off its reply (error)"),
        (stream(finish=None), "own/m sent no usable reply: the stream ended before the reply did"),
        (("text/html", "<h1>Log in</h1>"), "expected a chat completion, got <h1>Log in</h1>"),
        (("application/json", '{"error": "Unexpected endpoint"}'), "Unexpected endpoint"),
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

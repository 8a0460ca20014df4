"""The gateway by itself: what it sees of each HTTP library and wire format, and what it leaves alone."""

import asyncio
import contextlib
import itertools
import json
import urllib.request

import aiohttp
import httpx
import pytest
import requests
import urllib3
from hypothesis import given
from hypothesis import strategies as st

from commonadk import ScriptedModel
from commonadk.conformance.kit.waiting import until
from commonadk.engine.turns.failures import _is_worth_retrying
from commonadk_protocol.messages import Model, Played
from commonadk_workers.gateway import intercept, routes
from commonadk_workers.gateway.exchange import begin, current_observer
from commonadk_workers.gateway.streams import DONE, ServerSentEvents
from commonadk_workers.providers import lanes
from support.machine import NOWHERE
from support.replies import Replaying, document

HI = [{"role": "user", "content": "Hi."}]
TOOL = {"name": "add", "description": "Adds."}
REQUESTS = {
    "chat": ("/v1/chat/completions", {"messages": HI, "stream_options": {"include_usage": True}}),
    "responses": ("/v1/responses", {"input": HI}),
    "anthropic": ("/v1/messages", {"messages": HI, "max_tokens": 9}),
    "gemini": ("/v1beta/models/m:generateContent", {"contents": [{"parts": [{"text": "Hi."}]}]}),
}


class Observer(list):
    """The model calls that have ended."""

    ended = list.append
    permits = 0

    script = None
    is_offline = False

    def observer_for(self, is_routed):
        return self

    def admit(self, exchange):
        return True

    async def permit(self, exchange):
        self.permit_blocking(exchange)

    def permit_blocking(self, exchange):
        self.permits += 1

    def __bool__(self):
        return True


@contextlib.contextmanager
def observed():
    intercept.install()
    token = current_observer.set(observer := Observer())
    yield observer
    current_observer.reset(token)


async def by_httpx(url, body):
    with httpx.stream("POST", url, json=body) as response:
        return "\n".join(response.iter_lines())


async def by_async_httpx(url, body):
    async with httpx.AsyncClient() as client:
        return (await client.post(url, json=body)).text


async def by_aiohttp(url, body):
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
        return b"".join([line async for line in response.content]).decode()


async def by_requests(url, body):
    return requests.post(url, json=body).text


async def by_urllib(url, body):
    with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
        return b"".join(response).decode()


each_library = pytest.mark.parametrize("post", [by_httpx, by_async_httpx, by_aiohttp, by_requests, by_urllib])


@pytest.fixture(scope="module")
def model():
    step = {
        "say": "One two.",
        "think": "Hm.",
        "call": {"add": {"a": 1}},
        "usage": {"input": 30, "cached": 8, "output": 7},
    }
    with ScriptedModel({"m": [step]}) as model:
        yield model


@each_library
@pytest.mark.parametrize("wire", REQUESTS)
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_model_call_is_permitted_and_read_and_reaches_its_client(model, post, wire, streamed):
    path, body = REQUESTS[wire]
    path = path.replace(":g", ":streamG") if streamed else path
    with observed() as seen:
        received = await post(model.url + path, body | {"model": "m", "stream": streamed})
    [exchange] = seen
    reply, usage = exchange.reply, exchange.reply.usage
    assert (exchange.failure, exchange.name, seen.permits) == (None, "m", 1)
    assert (reply.text, [(call.name, call.parsed) for call in reply.calls]) == ("One two.", [("add", {"a": 1})])
    assert (usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens) == (30, 8, 7)
    assert "two." in received


@each_library
@pytest.mark.parametrize(
    ("path", "body"),
    [("/survey/responses", {"input": "Yes."}), ("/v1/messages", {"to": "Ada"}), ("/interactions", {"model": "Civic"})],
)
async def test_other_traffic_passes_untouched(post, path, body):
    with Replaying() as server, observed() as seen:
        server.play(document({"ok": 1}))
        assert json.loads(await post(server.url + path, body)) == {"ok": 1}
    assert (server.requests, seen, seen.permits) == ([body], [], 0)


@each_library
async def test_a_call_in_another_format_is_permitted_and_has_no_usage(post):
    with Replaying() as server, observed() as seen:
        server.play(document({"message": {"content": "Hi."}}))
        await post(f"{server.url}/api/chat", {"model": "m", "messages": HI})
    assert [(exchange.failure, exchange.reply.usage) for exchange in seen] == [(None, None)]


@each_library
async def test_a_played_reply_reaches_each_library_and_no_request_is_sent(post):
    body = json.dumps({"choices": [{"message": {"content": "é" * 300_000}, "finish_reason": "stop"}]})
    played = Played(content_type="application/json", body=body.encode())
    with observed() as seen:
        seen.permit_blocking = lambda exchange: setattr(exchange, "played", played)
        assert await post(f"{NOWHERE}/v1/chat/completions", {"model": "m", "messages": HI}) == body
    assert [exchange.reply.text for exchange in seen] == ["é" * 300_000]


def test_urllib3_still_tries_again():
    with observed(), pytest.raises(urllib3.exceptions.MaxRetryError):
        urllib3.PoolManager().request("GET", NOWHERE, retries=2)


def answered(status, body, headers=(), path="/v1/chat/completions", error=None):
    with observed():
        exchange = begin("POST", f"http://model{path}", {}, lambda: json.dumps({"model": "m", "messages": HI}))
    exchange.responded(status, dict(headers))
    exchange.feed(body.encode())
    exchange.end(error)
    return exchange


@pytest.mark.parametrize(
    ("status", "error", "headers", "wait"),
    [
        (429, {"message": "Slow.", "details": [{"retryDelay": "31s"}]}, {}, 31),
        (429, {"message": "Slow."}, {"retry-after": "7"}, 7),
        (503, {"message": "Busy."}, {"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        (400, {"message": "Garbled.", "code": "tool_use_failed"}, {"retry-after": "nan"}, None),
    ],
)
def test_a_passing_fault_is_tried_again_after_the_wait_that_it_asks_for(status, error, headers, wait):
    failure = answered(status, json.dumps({"error": error}), headers).failure
    assert (failure.status, failure.retry_after, _is_worth_retrying(failure)) == (status, wait, True)
    assert failure.message.startswith(error["message"])


STREAM = {"content-type": "text/event-stream"}
PIECE = 'data: {"choices": [{"delta": {"content": "Hi."}%s}]}'


def test_a_whole_reply_counts_however_its_stream_ends():
    whole = PIECE % ', "finish_reason": "stop"'
    assert answered(200, f"{whole}\n\n", STREAM, error=OSError("peer closed")).failure is None
    assert answered(200, whole, STREAM).reply.text == "Hi."


def test_one_that_breaks_before_its_end_does_not():
    failure = answered(200, PIECE % "" + "\n\n", STREAM, error=OSError("peer closed")).failure
    assert (failure.message, failure.mid_reply) == ("peer closed", True)


@pytest.mark.parametrize(
    ("data", "cause"),
    [('{"error": {"message": "Overloaded"}}', "Overloaded"), ('{"error": "No"}', "No"), ("[1]", "cannot be read")],
)
def test_an_error_in_the_stream_is_a_failure(data, cause):
    assert cause in answered(200, f"data: {data}\n\n", STREAM).failure.message


@given(st.sampled_from(["<think>a</b</think>\n", " <think></think>", ""]), st.text("<think> é", min_size=1), st.data())
def test_thinking_is_left_out_wherever_the_text_is_cut(thought, said, data):
    text = thought + (said := f"A{said}")
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, len(text))))), None]
    deltas = [{"delta": {"content": text[a:b]}} for a, b in itertools.pairwise(edges)] + [{"finish_reason": "stop"}]
    body = "".join(f"data: {json.dumps({'choices': [delta]})}\n\n" for delta in deltas)
    assert answered(200, body, STREAM).reply.text == said


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions"])
def test_a_schema_with_any_of_at_its_root_is_sent_as_an_object(model, path):
    schema = {"anyOf": [{"properties": {"id": {"type": "string"}}}, {"$ref": "#/$defs/Named"}]}
    schema["$defs"] = {"Named": {"properties": {"name": {"type": "string"}}}}
    tool = TOOL | {"input_schema": schema} if "messages" in path else {"function": TOOL | {"parameters": schema}}
    body = {"model": "m", "max_tokens": 9, "messages": HI, "tools": [tool]}
    intercept.install()
    assert httpx.post(model.url + path, json=body).status_code == 400
    headers = {routes.HEADER: routes.register(Model(provider="openai", name="m")).route}
    assert httpx.post(model.url + path, json=body, headers=headers).status_code == 200
    assert list(model.requests[-1].tools["add"]["parameters"]["properties"]) == ["id", "name"]


@given(
    st.lists(st.text("a é\u2028\x85😀\n:"), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([None, 1]),
    st.lists(st.integers(0, 200), max_size=12),
)
def test_events_are_the_same_wherever_the_stream_is_cut(texts, newline, indent, cuts):
    lines = [": a comment", ""]
    for text in texts:
        data = json.dumps({"text": text}, ensure_ascii=False, indent=indent)
        lines += ["event: piece", *(f"data: {line}" for line in data.split("\n")), ""]
    body, edges = newline.join([*lines, "data: [DONE]", "", ""]).encode(), [0, *sorted(cuts), None]
    events = ServerSentEvents()
    *read, last = [*(e for a, b in itertools.pairwise(edges) for e in events.feed(body[a:b])), *events.flush()]
    assert ([event["text"] for event in read], last) == (texts, DONE)


async def test_each_pool_stays_small_and_idle_ones_close(monkeypatch):
    monkeypatch.setattr(lanes, "_IDLE_SECONDS", 0)
    made = []

    async def body():
        yield b"ok"

    class Client(httpx.AsyncClient):
        def __init__(self, **settings):
            super().__init__(transport=httpx.MockTransport(self.answer), **settings)
            self.asked = 0
            made.append(self)

        def answer(self, request):
            self.asked += 1
            if request.url.path == "/fails":
                raise httpx.ConnectError("refused")
            return httpx.Response(200, content=body())

    monkeypatch.setattr(lanes, "lasting_loop", asyncio.get_running_loop())
    front = lanes.shared_client(Client)
    for _ in range(20):
        with pytest.raises(httpx.ConnectError):
            await front.get("http://model/fails")
    held = [await front.send(front.build_request("GET", "http://model/"), stream=True) for _ in range(20)]
    assert [client.asked for client in made] == [0, 24, 4, 4, 4, 4]
    assert [await response.aread() for response in held] == [b"ok"] * 20
    await until(lambda: [client.is_closed for client in made] == [False, False, *[True] * 4])
    assert (await front.get("http://model/")).text == "ok"
    assert len(made) == 6

"""What lies under the model clients: reading a stream of events, and sharing out connections."""

import asyncio
import itertools
import json
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commonadk.conformance.kit.waiting import until
from commonadk_workers.failures import BadReply
from commonadk_workers.providers import lanes, sse


def read(*pieces):
    async def arriving():
        for piece in pieces:
            yield await piece() if callable(piece) else piece

    async def collect():
        return [event async for event in sse.events(SimpleNamespace(aiter_bytes=arriving))]

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(collect())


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
    assert [event["text"] for event in read(*(body[a:b] for a, b in itertools.pairwise(edges)))] == texts


async def broken():
    raise httpx.RemoteProtocolError("peer closed connection")


@pytest.mark.parametrize("last", [b"[DONE]", b'{"type": "response.completed"}'])
@pytest.mark.parametrize("then", [broken, lambda: asyncio.Event().wait()], ids=["breaks", "stays open"])
def test_a_whole_reply_counts_however_its_stream_ends(last, then):
    assert read(b'data: {"a": 1}\n\ndata: ' + last + b"\n\n", then)[0] == {"a": 1}


def test_one_that_breaks_before_its_end_does_not():
    with pytest.raises(BadReply, match="peer closed"):
        read(b'data: {"a": 1}\n\n', broken)


def test_a_last_event_needs_no_blank_line():
    assert read(b'data:{"a": {"b": 1}}') == [{"a": {"b": 1}}]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b'{"error": {"message": "Overloaded"}}', "Overloaded"), (b'{"error": "No"}', "No"), (b"[1]", "an object")],
)
def test_an_error_in_the_stream_is_raised(data, cause):
    with pytest.raises(BadReply, match=cause):
        read(b"data: " + data + b"\n\n")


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

    front = lanes.laned(Client)
    for _ in range(20):
        with pytest.raises(httpx.ConnectError):
            await front.get("http://model/fails")
    held = [await front.send(front.build_request("GET", "http://model/"), stream=True) for _ in range(20)]
    assert [client.asked for client in made] == [0, 28, 8, 4]
    assert [await response.aread() for response in held] == [b"ok"] * 20
    await until(lambda: [client.is_closed for client in made] == [False, False, True, True])
    assert (await front.get("http://model/")).text == "ok"
    assert len(made) == 4

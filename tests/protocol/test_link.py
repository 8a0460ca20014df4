import asyncio
import tempfile

import pytest
import zmq

from commonadk.conformance.kit.waiting import until
from commonadk_protocol import codec, link, outbox


class Ends:
    def __init__(self, address):
        self.address = address
        self.heard, self.lost, self._to_close = [], [], []
        self.router = link.Router(address, lambda *m: self.heard.append(m), lambda *m: self.lost.append(m))
        self._context = zmq.Context()

    async def dealer(self, name):
        frames = []
        dealer = link.Dealer(self.address, name, frames.append, lambda: frames.append("lost"))
        self._to_close.append(dealer)
        dealer.send(b"here")
        await until(lambda: (name, [b"here"]) in self.heard)
        return dealer, frames

    async def raw(self, name):
        """A peer that reads only when the test does."""
        socket = self._context.socket(zmq.DEALER)
        socket.set(zmq.ROUTING_ID, name)
        socket.set(zmq.RCVHWM, 1)
        socket.connect(self.address)
        socket.send(b"here")
        await until(lambda: (name, [b"here"]) in self.heard)
        return socket

    def close(self):
        self._context.destroy(linger=0)
        for dealer in self._to_close:
            dealer.close(flush=False)
        if self.router:
            self.router.close()


@pytest.fixture
async def ends():
    with tempfile.TemporaryDirectory() as folder:
        ends = Ends(f"ipc://{folder}/socket")
        yield ends
        ends.close()


async def test_a_flood_arrives_whole_and_in_order_both_ways(ends):
    dealer, frames = await ends.dealer(b"a")
    sent = [b"%d," % number for number in range(20_000)]
    for number, message in enumerate(sent):
        dealer.send(message, may_wait=number % 3 > 0)
        ends.router.send(b"a", message, may_wait=number % 5 > 0)
        if number % 4 == 0:
            await asyncio.sleep(0)
    await until(lambda: frames and frames[-1].endswith(sent[-1]) and ends.heard[-1][1][0].endswith(sent[-1]))
    assert b"".join(frames) == b"".join(frame for _, [frame] in ends.heard[1:]) == b"".join(sent)


async def test_messages_of_one_pass_share_a_frame_and_a_large_one_has_its_own(ends):
    _, frames = await ends.dealer(b"a")
    large = b"x" * 2**17
    for message in b"1", b"2", large, b"3":
        ends.router.send(b"a", message)
    await until(lambda: b"3" in frames)
    assert frames == [b"12", large, b"3"]


async def test_a_message_that_may_wait_goes_with_the_next_one(ends, monkeypatch):
    monkeypatch.setattr(outbox, "HOLD_SECONDS", 3600)
    (_, frames), (_, others) = await ends.dealer(b"a"), await ends.dealer(b"b")
    ends.router.send(b"a", b"1", may_wait=True)
    ends.router.send(b"b", b"apart")
    await until(lambda: others)
    ends.router.send(b"a", b"2")
    assert await until(lambda: frames) == [b"12"]


async def test_a_stalled_peer_delays_nobody_else_and_loses_nothing(ends):
    stalled, (_, frames) = await ends.raw(b"stalled"), await ends.dealer(b"quick")
    sent = [b"%40000d" % number for number in range(1_500)]  # a frame each, and more than ZeroMQ will queue
    for frame in sent:
        ends.router.send(b"stalled", frame)
    ends.router.send(b"quick", b"through")
    await until(lambda: frames)
    received = []

    def read():
        while stalled.poll(10):
            received.append(stalled.recv())
        return len(received) == len(sent)

    await until(read)
    assert (received, ends.lost) == (sent, [])


async def test_a_peer_that_never_reads_is_reported(ends, monkeypatch):
    monkeypatch.setattr(link, "MAX_BACKLOG_BYTES", 2**20)
    stalled = await ends.raw(b"stalled")
    for _ in range(1_500):
        ends.router.send(b"stalled", b"x" * 40_000)
    assert await until(lambda: ends.lost) == [(b"stalled", "left 1 MiB of messages unread")]
    stalled.close(0)


async def test_a_frame_for_an_absent_peer_is_reported(ends):
    ends.router.send(b"nobody", b"hello")
    assert await until(lambda: ends.lost) == [(b"nobody", "disconnected")]


async def test_a_dealer_hears_the_last_words_and_then_the_loss(ends):
    _, frames = await ends.dealer(b"a")
    ends.router.send(b"a", b"goodbye")
    ends.router.close()
    ends.router = None
    await until(lambda: "lost" in frames)
    assert frames == [b"goodbye", "lost"]


async def test_an_oversize_frame_cuts_off_only_its_sender(ends):
    (rude, rude_frames), (polite, _) = await ends.dealer(b"rude"), await ends.dealer(b"polite")
    rude.send(b"x" * (codec.MAX_FRAME_BYTES + 1))
    await until(lambda: "lost" in rude_frames)
    polite.send(b"y" * codec.MAX_FRAME_BYTES)
    await until(lambda: len(ends.heard) == 3)
    assert ends.heard[2][0] == b"polite"

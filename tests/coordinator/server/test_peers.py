"""Peers that are not ours: written from docs/reference/protocol.md with nothing but ZeroMQ and msgpack."""

import io
import os

import msgpack
import pytest
import zmq

from commonadk.conformance.kit.projects import write_project, write_script
from commonadk.project.state_folder import StateFolder
from support.commands import commonadk, fleet_up, status_of

pytestmark = pytest.mark.xdist_group("peers")


@pytest.fixture(scope="module")
def crew(tmp_path_factory):
    root = write_project(tmp_path_factory.mktemp("peers") / "common", {"a": {}})
    with fleet_up(root, "--scripted", write_script(root.parent / "script.yaml", {"a": ["Heard ${prompt}"]})):
        yield root


@pytest.fixture
def connect(crew):
    context = zmq.Context()

    def connect(socket_name):
        socket = context.socket(zmq.DEALER)
        socket.connect(StateFolder(crew).running().address.replace("/clients", f"/{socket_name}"))
        return socket

    yield connect
    context.destroy(linger=0)


def pack(kind, **fields):
    return msgpack.packb({"v": 1, "type": kind, **fields})


def test_a_client_of_a_few_lines(connect):
    socket = connect("clients")
    socket.send(pack("start_run", id=7, prompt="you"))
    messages = []
    while "done" not in [message["type"] for message in messages]:
        messages += msgpack.Unpacker(io.BytesIO(socket.recv()))
    assert [message for message in messages if message["type"] == "event"][-1]["event"]["final_text"] == "Heard you"


@pytest.mark.parametrize("socket_name", ["clients", "workers"])
def test_malformed_messages_are_refused_and_harm_nobody(crew, connect, socket_name):
    before, socket = status_of(crew), connect(socket_name)
    for frames in (
        [b""],
        [b"\xc1"],
        [pack("status", id=1), b"second frame"],
        [msgpack.packb({"v": 2, "type": "status", "id": 1})],
        [pack("start_run", id="x")],
        [pack("ended", turn=1)],
        [pack("hello", pid=os.getpid())],
    ):
        socket.send_multipart(frames)
        assert msgpack.unpackb(socket.recv())["type"] == "refused"
    assert commonadk("run", crew, "still").stdout == "Heard still\n"
    assert status_of(crew) == before

"""Who may join, and what a key allows. The peers here use nothing but ZeroMQ and msgpack."""

import io
import json
import stat

import msgpack
import pytest
import zmq

from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.waiting import is_gone, wait_until
from support.commands import commonadk, json_of, started, status_of

JOIN = {"machine": "test", "runtimes": ["mock"], "variables": [], "edition": 2}


class Peer:
    def __init__(self, context, address, key, identity):
        self.socket, self._unread = context.socket(zmq.DEALER), []
        if key:
            given = json.loads(key.read_text())
            self.socket.curve_secretkey, self.socket.curve_serverkey = (
                given[k].encode() for k in ("secret", "coordinator")
            )
            self.socket.curve_publickey = zmq.curve_public(given["secret"].encode())
        if identity:
            self.socket.routing_id = identity
        self.socket.connect(address)

    def send(self, kind, **fields):
        self.socket.send(pack(kind, **fields))

    def next(self, kind):
        while True:
            while not self._unread:
                self._unread += msgpack.Unpacker(io.BytesIO(self.socket.recv()))
            if (message := self._unread.pop(0))["type"] == kind:
                return message


def pack(kind, **fields):
    return msgpack.packb({"v": 1, "type": kind, **fields})


@pytest.fixture
def peer(cluster):
    context, made = zmq.Context(), []

    def connect(name, identity=None):
        made.append(Peer(context, cluster.address, name and cluster.key(name), identity))
        return made[-1]

    cluster.up()
    yield connect
    context.destroy(linger=0)


def test_the_commands(cluster):
    key = cluster.key("far")
    listing = cluster.root / ".commonadk/keys.json"
    assert {stat.S_IMODE(path.stat().st_mode) for path in (key, listing)} == {0o600}
    assert json.loads(key.read_text())["secret"] not in listing.read_text()
    refused = {("far",): "already a key", ("../x",): "cannot name a key", ("other", "--out", key): "File exists"}
    for arguments, cause in refused.items():
        assert cause in commonadk("keys", "add", cluster.root, *arguments, status=1).stderr
    assert "did you mean `far`" in commonadk("keys", "revoke", cluster.root, "farr", status=1).stderr
    commonadk("keys", "revoke", cluster.root, "far")
    assert [(each["name"], bool(each["revoked_at"])) for each in json_of("keys", "list", cluster.root)] == [
        ("far", True)
    ]
    write(key, key.read_text()[:-20])
    flags = "--connect", "tcp://127.0.0.1:9", "--runtime", "mock"
    assert "is no key file" in commonadk("worker", *flags, "--key", key, status=1).stderr
    assert "commonadk keys add" in commonadk("worker", *flags, status=1).stderr


def test_an_address_that_will_not_do(cluster, tmp_path):
    cluster.up()
    other = write_project(tmp_path / "other", {"a": {}})
    assert "Address already in use" in commonadk("up", other, "-d", "--listen", cluster.address, status=1).stderr
    assert "is no address" in commonadk("up", other, "-d", "--listen", "ipc:///tmp/x", status=1).stderr


def test_a_revoked_key_is_out_at_once_and_both_sides_say_so(cluster):
    cluster.up()
    host, pid = cluster.join("far"), cluster.ready()["far"]["pid"]
    commonadk("keys", "revoke", cluster.root, "far")
    assert (host.wait(), is_gone(pid)) == (1, True) and "the key `far` has been revoked" in host.said()
    again = cluster.start("far")
    assert again.wait() == 1 and "does not allow the key `far`" in again.said()
    assert "refused 127.0.0.1: its key `far` is revoked" in cluster.log


def test_keys_that_are_not_this_coordinators(cluster, peer, tmp_path):
    own = json.loads(cluster.key("far").read_text())
    public, secret = (key.decode() for key in zmq.curve_keypair())
    write(tmp_path / "unlisted.key", json.dumps(own | {"secret": secret}))
    write(tmp_path / "astray.key", json.dumps(own | {"coordinator": public}))
    unlisted, astray = cluster.start("unlisted"), cluster.start("astray")
    wait_until(lambda: peer(None) and "without a key" in cluster.log)  # it may hang up before it has been read
    assert unlisted.wait() == 1 and "not on its list" in unlisted.said()
    wait_until(lambda: "may be for another coordinator" in astray.said(), astray.said)
    for cause in "its key is not listed", "the wrong key for this coordinator":
        wait_until(lambda cause=cause: cause in cluster.log, lambda: cluster.log)
    assert status_of(cluster.root)["hosts"] == []


def test_nobody_joins_while_the_list_cannot_be_read(cluster):
    cluster.up()
    cluster.key("far")
    sound = (listing := cluster.root / ".commonadk/keys.json").read_text()
    write(listing, "{")
    host = cluster.start("far")
    wait_until(lambda: "trying again" in host.said() and "is damaged" in cluster.log)
    assert status_of(cluster.root)["hosts"] == []
    listing.unlink()
    cluster.key("new")
    wait_until(lambda: "until the fleet is restarted" in cluster.log)
    write(listing, sound)
    wait_until(cluster.ready)


def test_a_worker_is_no_client_and_another_version_is_named(cluster, peer):
    (one := peer("far")).send("start_run", id=1, prompt="where PLACE")
    assert "start_run" in one.next("refused")["reason"]
    one.send("join", v=2, **JOIN)
    assert one.next("refused")["reason"] == "the message has protocol version 2; this side speaks 1"
    assert "refused far at 127.0.0.1: the message has protocol version 2" in cluster.log
    one.send("join", **JOIN | {"edition": 1})
    assert "speak edition 1, and this coordinator's 2" in one.next("refused")["reason"]
    assert json_of("runs", "list", cluster.root) == []


def test_a_worker_tells_of_a_coordinator_of_another_version(cluster):
    key = cluster.key("far")
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.curve_secretkey = json.loads((cluster.root / ".commonadk/keys.json").read_text())["secret"].encode()
        socket.curve_server, socket.linger = True, 0
        cluster.address = f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
        host = cluster.start(key.stem)
        socket.send_multipart([socket.recv_multipart()[0], pack("pong", v=2)])
        assert host.wait() == 1 and "protocol version 2; this side speaks 1" in host.said()


def test_a_key_answers_only_for_what_it_was_given(cluster, peer):
    def relay(sender, *frames):
        sender.send("relay", worker=worker, frame=b"".join(frames))
        sender.send("ping", sent=0)
        sender.next("pong")

    owner, other = peer("owner", b"owner"), peer("other")
    owner.send("join", **JOIN)
    worker = owner.next("spawn")["worker"]
    owner.send("started", worker=worker)
    relay(owner, pack("hello", pid=1), pack("ready", sdk_version=None))
    other.send("join", **JOIN | {"runtimes": []})
    with started("run", cluster.root, "Go.") as run:
        turn = msgpack.unpackb(owner.next("relay")["frame"])["turn"]
        for sender, text in (other, "Forged."), (owner, "True."):
            relay(sender, pack("answered", turn=turn, text=text), pack("ended", turn=turn))
        assert run.communicate()[0] == "True.\n"
    owner.socket.close(0)
    wait_until(lambda: "owner disconnected" in cluster.log)
    (heir := peer("other", b"owner")).send("relay", worker=worker, frame=pack("heartbeat"))
    assert heir.next("dropped")

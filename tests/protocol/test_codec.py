import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commonadk_protocol import clients, codec, events
from commonadk_protocol import messages as m
from commonadk_protocol.conversation import parse_arguments

values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


DECODERS = m.decode_from_worker, m.decode_to_worker, clients.decode_from_client
MODEL = m.Model(provider="openai", name="m")
SOUND = (
    m.Replied(turn=1, agent="a", text="é", calls=[m.RequestedCall(call=0, name="t", arguments="{}")], duration_ms=1),
    m.StartTurn(turn=1, agent="a", instructions="", model=MODEL, tools=[m.NO_TOOLS], history=[], tool_timeout=1),
    clients.ResumeRun(id=1, run_id="r", environ={"A": "b"}, decision=clients.Decision(request="r1", approved=True)),
)


def decodes_or_is_refused(frame, decode=m.decode_from_worker):
    try:
        [message] = decode(frame)
        return message.type
    except codec.ProtocolError as error:
        assert len(str(error)) < 500
        return "refused"


@given(st.binary(max_size=256))
def test_random_bytes_are_refused(frame):
    assert [decodes_or_is_refused(frame, decode) for decode in DECODERS] == ["refused"] * 3


@pytest.mark.parametrize(("decode", "message"), list(zip(DECODERS, SOUND, strict=True)), ids=lambda _: "")
@given(start=st.integers(0, 300), length=st.integers(0, 4), noise=st.binary(max_size=10))
def test_a_sound_frame_with_any_bytes_spliced_in_gives_its_message_or_a_refusal(decode, message, start, length, noise):
    frame = m.encode(message)
    assert decode(frame) == [message]
    start %= len(frame)
    assert decodes_or_is_refused(frame[:start] + noise + frame[start + length :], decode) in (message.type, "refused")


@given(
    st.sampled_from(["hello", "delta", "replied", "returned", "ended", "ready"]),
    st.dictionaries(st.sampled_from(["turn", "text", "call", "calls", "usage", "pid", "failure"]), values),
)
def test_any_fields_give_a_message_or_a_refusal(kind, fields):
    assert decodes_or_is_refused(codec.pack({"type": kind, **fields})) in (kind, "refused")


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (b"\x91" * 5000, "whole msgpack values"),
        (b"\x81\x91\x01\x01", "whole msgpack values"),
        (b"\xdd\xff\xff\xff\xff", "whole msgpack values"),
        (m.encode(m.Hello(pid=1)) + m.encode(m.Hello(pid=2))[:-1], "whole msgpack values"),
        (msgpack.packb([1]), "must be a map"),
        (msgpack.packb({"v": 2, "type": "hello", "pid": 1}), "protocol version 2; this side speaks 1"),
        (codec.pack({"type": "hello"}), "hello.pid: Field required"),
        (codec.pack({"type": "start_run", "id": 1, "prompt": "a worker is no client"}), "invalid message"),
    ],
    ids=["deep", "list as key", "huge array", "cut", "no map", "version", "field", "direction"],
)
def test_a_refusal_names_the_cause(frame, reason):
    with pytest.raises(codec.ProtocolError, match=reason):
        m.decode_from_worker(frame)


@given(st.lists(st.builds(m.Delta, turn=st.integers(0, 99), text=st.text(max_size=300)), min_size=1, max_size=9))
def test_a_frame_holds_any_number_of_messages(messages):
    assert m.decode_from_worker(b"".join(map(m.encode, messages))) == messages


def test_unknown_fields_are_ignored():
    assert m.decode_from_worker(codec.pack({"type": "hello", "pid": 7, "later": True})) == [m.Hello(pid=7)]


def test_a_refusal_is_read_in_any_version():
    assert m.decode_to_worker(msgpack.packb({"v": 9, "type": "refused", "reason": "old"}))[0].reason == "old"


def test_an_oversize_message_is_refused_before_it_is_sent():
    with pytest.raises(codec.MessageTooLarge, match="limit of 32 MiB"):
        m.encode(m.Delta(turn=1, text="x" * codec.MAX_FRAME_BYTES))


def test_a_lone_surrogate_travels_as_its_escape():
    assert m.decode_from_worker(m.encode(m.Delta(turn=1, text="a\ud83d")))[0].text == "a\\ud83d"


def test_an_event_keeps_numbers_that_msgpack_cannot_carry():
    event = events.ToolCall(run_id="r", agent_name="a", tool_name="t", arguments={"n": 2**70})
    [message] = codec.unpack(codec.pack({"type": "event", "event": events.to_wire(event)}))
    assert events.from_wire(message["event"]) == event


@pytest.mark.parametrize("text", ["[1]", '"a"', '{"a": NaN}', '{"a": 1', "[" * 5000, '{"a": "\\ud83d"}'])
def test_arguments_must_be_a_json_object(text):
    with pytest.raises(ValueError):
        parse_arguments(text)

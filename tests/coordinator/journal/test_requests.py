"""The requests and replies that the journal keeps."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write_project
from commonadk.journal.contents import pieces
from commonadk.journal.storage import storage_of
from commonadk.reporting.requests import abridged, expanded
from commonadk_workers.gateway.kept import request_of
from support.commands import commonadk, json_of

pytestmark = [pytest.mark.shared_fleet, pytest.mark.xdist_group("requests")]

TEXTS = st.sampled_from(["a", "<as before>", "<<as before>", "<1-1 as before>", "x" * 50])
VALUES = st.recursive(
    TEXTS | st.booleans() | st.integers(0, 1), lambda inner: st.lists(inner, max_size=6), max_leaves=12
)
REQUESTS = st.dictionaries(st.sampled_from("abc"), VALUES)


@pytest.fixture
def connection(tmp_path):
    with storage_of(tmp_path).opened() as opened:
        yield opened


def stored_bytes(connection):
    texts = "SELECT data FROM pieces UNION ALL SELECT short_request FROM traffic"
    return connection.read(f"SELECT coalesce(sum(length(data)), 0) FROM ({texts})")[0][0]


def save(connection, cutter, text):
    top, new = cutter.cut(text)
    pieces.save(connection, {("o", digest): data for digest, data in new.items()})
    return top


def journal_of(fleet):
    return fleet.archive.storage.opened()


async def test_each_request_is_kept_as_it_was_sent_with_its_reply(root, ledger, scripted_model):
    scripted_model.play({"a": [call("pay fee"), {"error": 400, "say": "No \x1b[2J."}]})
    async with Fleet(write_project(root, {"a": CLERK}), scripted=scripted_model) as fleet:
        run_id = (await fleet.run("Go.")).run_id
    first, second = json_of("runs", "show", root, run_id, "--requests")["model_calls"]
    assert [first["request"], second["request"]] == [request.body for request in scripted_model.requests]
    assert first["reply"]["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == '{"what": "fee"}'
    assert (second["status"], second["reply"]["error"]["message"]) == (400, "No \x1b[2J.")
    shown = commonadk("runs", "show", root, run_id, "--requests").stdout
    assert "2. a to openai/gpt-4o, status 400" in shown
    assert (shown.count("You are a."), "tools: <as before>" in shown, "\x1b" in shown) == (1, True, False)
    assert "content: paid fee" in commonadk("runs", "show", root, run_id, "--html").stdout


async def test_a_request_that_got_no_reply_is_kept(root, scripted_model):
    scripted_model.play({"a": ["Hi."]})
    async with Fleet(write_project(root, {"a": {}}), scripted=scripted_model) as fleet:
        await fleet.run("Start the worker.")
        scripted_model.play({"a": [{"delay": 60}]})
        run_id = (await fleet.run("Go.", timeout=1)).run_id
    [kept] = json_of("runs", "show", root, run_id, "--requests")["model_calls"]
    assert (kept["request"]["messages"][-1]["content"], kept["status"]) == ("Go.", None)


async def test_a_project_can_keep_none(root, scripted_model):
    scripted_model.play({"a": ["Hi."]})
    async with Fleet(
        write_project(root, {"a": {"skill": "Mum."}}, keep_requests=False), scripted=scripted_model
    ) as fleet:
        run_id = (await fleet.run("Go.")).run_id
    with journal_of(fleet) as journal:
        assert stored_bytes(journal) == 0
    assert "keep_requests: false" in commonadk("runs", "show", root, run_id, "--requests").stderr
    assert "keep_requests: false" in commonadk("runs", "export", root, run_id, status=1).stderr


@pytest.mark.own_fleet
async def test_no_secret_is_kept_though_a_stream_splits_it(root, scripted_model, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := 'sk-4z9q "x77w" 1k2m9')
    scripted_model.play({"a": [call({"pay": {"what": secret}}, say=f"It is {secret}."), "Done."]})
    code = 'def pay(what: str) -> str:\n    "Pay."\n    return what'
    async with Fleet(write_project(root, {"a": {"code": code}}), scripted=scripted_model) as fleet:
        run_id = (await fleet.run(f"Use {secret}.", context={"session_token": "tok-93b1f7c2d0a4"})).run_id
    exported = commonadk("runs", "export", root, run_id).stdout
    stored = b"".join(path.read_bytes() for path in fleet.state_folder.glob("journal.db*"))
    assert "It is [secret]." in exported
    assert not [
        part
        for part in ("4z9q", "x77w", "1k2m9")
        if part in exported.replace(run_id, "") or f" {part} ".encode() in stored
    ]
    assert (b"sk-4z9q" in stored, "tok-93b1" in exported, "dummy-openai-key" in exported) == (False, False, False)


def test_a_login_within_a_request_is_left_out_and_a_schema_is_not_touched():
    schema = {"properties": {"headers": {"type": "string"}}}
    tools = [{"type": "mcp", "headers": {"X-Key": "k"}, "authorization": "k"}, {"name": "f", "parameters": schema}]
    kept = json.loads(request_of({"tools": tools, "mcp_servers": [{"authorization_token": "k"}], "api_key": "k"}))
    assert ('"k"' in json.dumps(kept), kept["tools"][1]) == (False, tools[1])


async def test_a_session_takes_space_in_step_with_its_length_and_pruning_frees_it(root, scripted_model):
    scripted_model.play({"a": ["Noted."]})
    sizes = []
    async with Fleet(write_project(root, {"a": {}}), scripted=scripted_model) as fleet:
        for turn in range(40):
            last = await fleet.run(" ".join(f"Item {turn}-{n * n}." for n in range(400)), session="long")
            with journal_of(fleet) as journal:
                sizes.append(stored_bytes(journal))
        assert sizes[39] - sizes[29] < 1.3 * (sizes[19] - sizes[9])
        await fleet.runs.prune(keep=1)
        [kept] = json_of("runs", "show", root, last.run_id, "--requests")["model_calls"]
        assert kept["request"] == scripted_model.requests[-1].body
        assert "have been pruned" in commonadk("runs", "export", root, last.run_id, status=1).stderr
        with journal_of(fleet) as journal:
            assert stored_bytes(journal) < 1.1 * len(scripted_model.requests[-1].data)
            await fleet.runs.prune(keep=0)
            assert stored_bytes(journal) == 0


def test_a_clock_at_the_start_and_one_growing_text_take_no_more(connection):
    sizes, lines, cutter = [], [], pieces.Cutter()
    for turn in range(200):
        lines += [f"Observation {turn}: {n**3} of {n * turn}" for n in range(30)]
        save(connection, cutter, json.dumps([f"It is {turn**3} o'clock", "\n".join(lines)]).encode())
        sizes.append(stored_bytes(connection))
    assert sizes[199] - sizes[149] < 1.5 * (sizes[99] - sizes[49])


@given(
    st.lists(
        st.lists(st.sampled_from([b"}," * 300, b"x" * 5_000, b"\\n", b"l"]), max_size=30).map(b"".join), max_size=4
    )
)
def test_a_text_comes_back_whole_after_others_are_deleted(tmp_path_factory, texts):
    with storage_of(tmp_path_factory.getbasetemp()).opened() as connection:
        cutter = pieces.Cutter()
        tops = [save(connection, cutter, text) for text in texts]
        pieces.keep_only(connection, "o", tops[::2])
        assert [*map(pieces.Reader(connection, "o").text, tops[::2])] == texts[::2]


@given(REQUESTS, REQUESTS)
def test_an_abridged_request_expands_to_itself(request_, before):
    assert json.dumps(expanded(abridged(request_, before), before)) == json.dumps(request_)

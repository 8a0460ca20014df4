"""Files: sent with a prompt, returned by tools, taken along edges, stored once and pruned."""

import copy
import sqlite3
from contextlib import closing

import pytest

from commonadk import File
from commonadk.conformance.kit.models import PDF, PNG
from commonadk.conformance.kit.projects import write_project
from commonadk.errors import InvalidRequest
from commonadk_protocol.files import MAX_BYTES
from support.commands import commonadk, json_of

pytestmark = pytest.mark.xdist_group("files")

TOOLS = f'''
from commonadk import Context, File

LOGO = File({PNG!r} + b"logo", "logo.png")

def chart() -> bytes:
    """Draw."""
    return {PNG!r} + b"chart"

def export(rows: int = 1) -> dict:
    """Export."""
    return {{"table": File(b"a,b\\n" * rows, "table.csv"), "others": [File(b"PK", "all.zip"), LOGO]}}

def measure(scan: File) -> str:
    """Measure a file."""
    return f"{{scan.name}} has {{len(scan.data)}} bytes"

def listing(ctx: Context) -> list:
    """List the files."""
    return [file.name for file in ctx.files]

def hoard(count: int) -> list:
    """Make large files."""
    return [File(bytes([number]) * 11 * 2**20, "big.bin") for number in range(count)]
'''
SCAN, CLAIM = File(PNG, "scan.png"), File(PDF, "claim.pdf")


@pytest.fixture(scope="module")
def project(folder):
    agents = {name: {"code": TOOLS} for name in ("clerk", "other")}
    agents |= {"careful": {"code": TOOLS, "approval": ["chart"]}, "flow": {"steps": ["other", "clerk"], "skill": ""}}
    return write_project(folder / "common", agents, [("clerk", "delegate", "other"), ("clerk", "handoff", "other")])


def shown(model, agent):
    return [file.data for file in model.requests_of(agent)[-1].files]


def stored(fleet):
    with closing(sqlite3.connect(fleet.state_folder / "journal.db")) as database:
        return [data for (data,) in database.execute("SELECT data FROM contents")]


@pytest.mark.parametrize(
    ("given", "name", "media_type"),
    [
        ((PNG, "photo.JPG"), "photo.JPG", "image/png"),
        ((PDF,), "file.pdf", "application/pdf"),
        ((b"a", "../../etc/a [1]\n\x1b.csv"), "a _1___.csv", "text/csv"),
        ((b"a", "C:\\Users\\notes.txt", "Text/Plain; charset=utf-8"), "notes.txt", "text/plain"),
        ((b"a", "rows.csv.gz"), "rows.csv.gz", "application/octet-stream"),
        ((b"a", ".."), "file.bin", "application/octet-stream"),
    ],
)
def test_a_file_has_a_plain_name_and_the_type_of_its_bytes(given, name, media_type):
    file = copy.deepcopy(File(*given))
    assert (file.name, file.media_type, file.data) == (name, media_type, given[0])
    assert file == f"[{name}](attachment:{file.id})"


def test_saving_overwrites_no_other_file(tmp_path):
    paths = [File(data, "a.txt").save(tmp_path / "out") for data in (b"1", b"2", b"1")]
    assert [(path.name, path.read_bytes()) for path in paths] == [("a.txt", b"1"), ("a-2.txt", b"2"), ("a.txt", b"1")]


async def test_files_go_along_each_kind_of_edge(fleet, model):
    for call, expected in (
        ("transfer_to_other", [PNG, PDF]),
        ({"delegate_to_other": {"message": "Look."}}, [PNG, PDF]),
        ({"delegate_to_other": {"message": f"Look at {CLAIM}."}}, [PDF]),
    ):
        model.play({"clerk": [{"call": call}, "Done."], "other": ["Seen."]})
        (await fleet.run("Go.", attach=[SCAN, CLAIM])).raise_for_status()
        assert shown(model, "other") == expected


async def test_a_delegates_and_a_steps_files_go_on(fleet, model):
    drawing = [{"call": "chart"}, "Drawn."]
    model.play({"clerk": [{"call": {"delegate_to_other": {"message": "Draw."}}}, "Done."], "other": drawing})
    result = await fleet.run("Go.")
    assert shown(model, "clerk") == [file.data for file in result.artifacts] == [PNG + b"chart"]
    model.play({"clerk": ["Done."], "other": drawing})
    await fleet.run("Go.", agent="flow", attach=CLAIM)
    assert shown(model, "clerk") == [PDF, PNG + b"chart"]


async def test_a_model_sees_what_it_can_of_a_result_and_the_caller_gets_it_all(fleet, model, told):
    model.play({"clerk": [{"call": "export"}, "Done."]})
    result = await fleet.run("Go.")
    assert [file.name for file in result.artifacts] == ["table.csv", "all.zip", "logo.png"]
    assert await fleet.runs.artifacts(result.run_id) == result.artifacts
    assert shown(model, "clerk") == [PNG + b"logo"]
    assert told("clerk")[0].endswith('<file name="table.csv">\na,b\n\n</file>\n\n(You cannot see all.zip.)')


async def test_a_long_export_does_not_fill_the_context(attempt):
    [result] = await attempt("clerk", {"export": {"rows": 30_000}})
    assert "(You cannot see table.csv.)" in result


async def test_a_call_that_waited_shows_its_file_too(fleet, model):
    model.play({"careful": [{"call": "chart"}, "Done."]})
    waiting = await fleet.run("Go.", agent="careful", attach=CLAIM)
    result = await fleet.runs.approve(waiting.run_id)
    assert (shown(model, "careful"), len(result.artifacts)) == ([PDF, PNG + b"chart"], 1)


async def test_a_tool_reads_the_conversations_files(attempt):
    calls = {"measure": {"scan": str(SCAN)}}, {"measure": {"scan": "claim.pdf"}}, {"measure": {"scan": "/etc/passwd"}}
    by_link, by_name, by_path, names = await attempt("clerk", *calls, "listing", attach=[SCAN, CLAIM])
    assert (by_link, by_name) == (f"scan.png has {len(PNG)} bytes", f"claim.pdf has {len(PDF)} bytes")
    assert by_path.startswith("Error: invalid arguments for measure: scan: Value error, give the link of one file")
    assert names == '["scan.png","claim.pdf"]'


async def test_a_link_reaches_the_files_of_its_own_session_alone(fleet, model):
    model.play({"clerk": ["Seen."]})
    await fleet.run("Look.", session="mine", attach=SCAN)
    await fleet.run("And again.", session="mine")
    assert shown(model, "clerk") == [PNG]
    await fleet.run(f"Look at {SCAN}", session="theirs")
    assert shown(model, "clerk") == []
    assert model.requests[-1].prompt.endswith(f"(You cannot see the file {SCAN.id}.)")


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (
            File(b"PK", "all.zip"),
            "gpt-4o cannot be shown all.zip: it is of type application/zip, and that API takes PNG",
        ),
        (File("a".encode("utf-16"), "a.txt"), "gpt-4o cannot be shown a.txt: it is not UTF-8 text"),
    ],
)
async def test_a_prompts_file_that_the_model_cannot_take_fails_the_run_unsent(fleet, model, file, cause):
    for agent in "clerk", "flow":
        model.play({"clerk": ["Seen."], "other": ["Seen."]})
        assert cause in (await fleet.run("Look.", agent=agent, attach=file)).error
        assert not model.requests


async def test_a_provider_that_refuses_a_prompts_file_is_quoted(fleet, model):
    model.play({"clerk": [{"error": 400, "say": "image_url is only supported by certain models."}]})
    result = await fleet.run("Look.", attach=SCAN)
    assert "answered 400: image_url is only supported by certain models. (the request had scan.png," in result.error
    assert len(model.requests) == 1


async def test_a_text_model_goes_on_without_a_tools_picture(fleet, model):
    model.play({"clerk": [{"call": "chart"}, {"say": "${chart}", "text_only": True}]})
    result = await fleet.run("Draw.")
    assert result.final_text == f"{result.artifacts[0]}\n\n(You cannot see file.png.)"
    assert [len(request.files) for request in model.requests] == [0, 1, 0]
    assert result.totals["tool_calls"]["count"] == 1


async def test_sizes_over_the_limit_are_refused(fleet, attempt, tmp_path):
    (tmp_path / "big").write_bytes(bytes(MAX_BYTES + 1))
    (tmp_path / "empty").touch()
    halves = [File(bytes([number]) * (MAX_BYTES // 2 + 1)) for number in range(2)]
    for attach, cause in (
        (tmp_path / "big", "big is over the limit of 20 MiB"),
        ("/dev/zero", "zero is over the limit"),
        (tmp_path / "empty", "it is empty"),
        (tmp_path / "none", "No such file"),
        (tmp_path, "Is a directory"),
        (halves, "20 MiB of them in all"),
    ):
        with pytest.raises(InvalidRequest, match=cause):
            await fleet.run("Look.", attach=attach)
    [result] = await attempt("clerk", {"hoard": {"count": 2}})
    assert result == "Error: hoard ran, but its files are over the limit of 20 MiB for one result"


async def test_a_file_is_stored_once_outside_the_messages_until_its_last_run_is_pruned(fleet, model):
    await fleet.runs.prune(keep=0)
    model.play({"clerk": ["Seen."]})
    largest = PDF + bytes(MAX_BYTES - len(PDF))
    for name in "a.pdf", "b.pdf":
        result = await fleet.run("Look.", session="kept", attach=File(largest, name))
        assert len(result.trace.to_json()) < 5_000
    assert stored(fleet) == shown(model, "clerk") == [largest]
    await fleet.runs.prune(keep=1)
    assert stored(fleet) == [largest]
    await fleet.runs.prune(keep=0)
    assert stored(fleet) == []
    assert (await fleet.run("And now?", session="kept")).status == "finished"
    assert "You cannot see" in model.requests[-1].messages[0].text


async def test_the_commands_attach_and_save(project, fleet, model, tmp_path):
    (scan := tmp_path / "my scan.png").write_bytes(PNG)
    script = tmp_path / "script.yaml"
    script.write_text("agents: {clerk: [{call: chart}, {call: listing}, '${listing}']}")
    result = json_of("run", project, "Go.", "--attach", scan, "--scripted", script, "--save", tmp_path / "one")
    assert (result["final_text"], result["artifacts"][0]["name"]) == ('["my scan.png","file.png"]', "file.png")
    commonadk("runs", "show", project, result["run_id"], "--save", tmp_path / "two")
    assert {(tmp_path / name / "file.png").read_bytes() for name in ("one", "two")} == {PNG + b"chart"}

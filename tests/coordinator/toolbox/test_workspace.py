"""`workspace` and `execute`."""

import socket
import sys
from pathlib import Path

import psutil
import pytest

from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.waiting import wait_until
from commonadk.engine.services import ToolFailed
from commonadk.project.tools.sandbox import Sandbox
from commonadk.toolbox.folder import MAX_FILE_BYTES, MAX_LISTED, Folder
from commonadk.toolbox.sandbox import confined

pytestmark = pytest.mark.xdist_group("workspace")


@pytest.fixture(scope="module")
def project(folder):
    files = {"builtins": ["workspace"]}
    shell = {"builtins": ["execute", "workspace"], "unattended": ["execute"], "requires": {"env": [{"name": "LEDGER"}]}}
    agents = {"writer": files, "reader": files, "shell": shell, "careful": {"builtins": ["execute"]}}
    agents["burner"] = shell | {"code": CLERK["code"]}
    agents["free"] = shell | {"sandbox": False}
    agents["online"] = shell | {"sandbox": {"network": True, "read": [".."]}}
    agents["guarded"] = files | {"approval": ["write_file"]}
    return write_project(folder / "common", agents, [("writer", "delegate", "reader")], limits={"tool_timeout": 5})


def put(path, content="text"):
    return {"write_file": {"path": path, "content": content}}


def get(path):
    return {"read_file": {"path": path}}


def run(command):
    return {"execute": {"command": command}}


async def test_the_crew_shares_one_folder(fleet, model):
    edit = {"edit_file": {"path": "notes/a.md", "old": "one", "new": "thé"}}
    reader = [call(get("/notes/a.md"), {"list_files": {}}), "${read_file}; ${list_files}"]
    writer = [call(put("notes/a.md", "one two")), call(edit), call(delegate("reader")), "${delegate_to_reader}"]
    model.play({"writer": writer, "reader": reader})
    result = await fleet.run("Go.")
    assert result.final_text == "thé two; notes/a.md (8 bytes)"
    assert Path((await fleet.runs.show(result.run_id))["workspace"], "notes/a.md").read_text() == "thé two"


async def test_a_path_that_a_command_has_printed_is_the_same_file(attempt):
    said = await attempt("shell", run('printf "%s/a" "$PWD"'), put("${execute}", "here"), run("cat a"))
    assert said[-1] == "here"


async def test_after_an_interruption_a_command_sees_later_edits(attempt, ledger):
    show = run("cat v")
    said = await attempt("burner", put("v", "red"), show, {"burn": {"what": "x"}}, put("v", "green"), show)
    assert (said[1], said[-1]) == ("red", "green")


async def test_each_session_has_its_own_whatever_its_id(attempt, project):
    sessions = ["a", "A", "../a", ".", "a/b", "é" * 200]
    for session in sessions:
        await attempt("writer", put("mine", session), session=session)
    assert [(await attempt("reader", get("mine"), session=session))[0] for session in sessions] == sessions
    assert len([*project.glob(".commonadk/workspaces/*/mine")]) == len(sessions)
    assert await attempt("reader", get("mine")) == ["Error: mine: No such file or directory"]


async def test_no_path_leads_out(attempt, project):
    link = run(f"ln -s {project} out; ln -s {project}/config.yaml file")
    calls = (
        get("../../../config.yaml"),
        get("out/config.yaml"),
        put("file"),
        put("../x"),
        {"list_files": {"path": "out"}},
    )
    _, *refused, listed = await attempt("shell", link, *calls, {"list_files": {}})
    assert all(each.endswith("lies outside the folder") for each in refused), refused
    assert listed == "(no files)"


async def test_wrong_arguments_are_results(attempt):
    said = await attempt("writer", {"write_file": {"path": "a"}}, get("a\0"), put("/"))
    assert said == [
        "Error: invalid arguments for write_file: content: Field required",
        "Error: 'a\\x00' is no path of a file",
        "Error: / is a folder",
    ]


@pytest.mark.parametrize(("agent", "wanted"), [("careful", run("echo hi > made")), ("guarded", put("made", "hi\n"))])
async def test_execute_needs_approval_by_default_and_the_others_if_listed(fleet, model, agent, wanted):
    model.play({agent: [call(wanted), "Done."]})
    waiting = await fleet.run("Go.", agent=agent)
    assert [{request["tool"]: request["arguments"]} for request in waiting.requests] == [wanted]
    assert (await fleet.runs.show(waiting.run_id))["workspace"] is None
    await fleet.runs.approve(waiting.run_id)
    assert Path((await fleet.runs.show(waiting.run_id))["workspace"], "made").read_text() == "hi\n"


async def test_a_command_gives_its_output_and_gets_only_declared_variables(attempt, ledger):
    failing, variables, flood, reading = await attempt(
        "shell", run("echo out; echo err >&2; exit 3"), run("env"), run("yes | head -c 3000000"), run("cat")
    )
    assert failing == "Error: the command exited with status 3\nout\nerr"
    assert f"LEDGER={ledger.path}" in variables and "API_KEY" not in variables and "SHOP_TOKEN" not in variables
    assert len(flood) < 100_100 and "[2,900,000 bytes are left out here]" in flood
    assert reading == "(no output)"


@pytest.mark.parametrize("agent", ["shell", "free"])
async def test_a_command_ends_with_all_that_it_started(attempt, agent):
    _, timed_out = await attempt(agent, run("sleep 654 &"), run("sleep 654 & echo begun; wait"))
    assert "is unknown, as execute timed out after 5 s" in timed_out and timed_out.endswith("\nbegun")
    wait_until(lambda: ["sleep", "654"] not in (each.info["cmdline"] for each in psutil.process_iter(["cmdline"])))


async def test_a_command_reaches_only_its_workspace_unless_it_is_given_more(attempt, project):
    await attempt("writer", put("private"), session="another")
    paths = ".env", "common/config.yaml", "common/.commonadk/journal.db", "common/.commonadk/workspaces/another/private"
    with socket.create_server(("127.0.0.1", 0)) as listening:
        tries = [f"cat {project.parent / path}" for path in paths]
        connect = f"import socket; socket.create_connection({listening.getsockname()!r})"
        tries += [f"test -w {sys.prefix}/lib", f'python -c "{connect}"', "grep -qa API_KEY /proc/[0-9]*/environ"]
        tries += ['python -c \'open("made", "w")\'']
        command = "".join(f"({each}) > /dev/null 2>&1 && printf y || printf n\n" for each in tries)
        reached = {agent: (await attempt(agent, run(command)))[0] for agent in ("shell", "online", "free")}
    assert reached == {"shell": "nnnnnnny", "online": "nynnnyny", "free": "yyyyyyyy"}


async def test_a_file_tool_waits_for_a_command_that_could_swap_a_link_in(fleet, model, told):
    both = call(run("sleep 0.3; echo late > file"), get("file"))
    model.play({"shell": [both, "Done."]})
    await fleet.run("Go.", agent="shell")
    assert told("shell")[-1] == "late\n"


@pytest.mark.parametrize(
    ("program", "cause"), [(None, "not on PATH"), ("echo No namespaces >&2; exit 1", "No namespaces")]
)
async def test_without_a_sandbox_a_command_is_refused(tmp_path, monkeypatch, program, cause):
    if program:
        write(tmp_path / "bwrap", f"#!/bin/sh\n{program}").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolFailed, match=f"execute is refused.*{cause}.*`sandbox: false`"):
        await confined(Sandbox(), tmp_path, tmp_path, [])


def test_a_long_file_is_read_whole_in_parts(tmp_path):
    (folder := Folder(tmp_path)).write("long", text := "\n".join(f"line {n}" for n in range(30_000)))
    parts, line = [], 1
    while line:
        part, _, rest = folder.read("long", int(line)).partition("\n[The file goes on; read it with from_line=")
        parts, line = [*parts, part], rest.removesuffix(".]")
    assert len(parts) == 4 and "\n".join(parts) == text


def test_an_edit_is_exact_and_keeps_line_ends(tmp_path):
    (file := tmp_path / "a").write_bytes(b"x\r\ny\r\nx\r\n")
    for old, said in ("x", "is in a 2 times"), ("z", "is not in a"):
        with pytest.raises(ToolFailed, match=said):
            Folder(tmp_path).edit("a", old, "q", everywhere=False)
    Folder(tmp_path).edit("a", "x\ny", "1\n2", everywhere=False)
    assert file.read_bytes() == b"1\r\n2\r\nx\r\n"


def test_limits_of_size(tmp_path):
    with pytest.raises(ToolFailed, match="over the limit of 16 MiB"):
        Folder(tmp_path).write("a", "x" * (MAX_FILE_BYTES + 1))
    for number in range(MAX_LISTED + 1):
        (tmp_path / str(number)).write_bytes(b"\xff")
    assert Folder(tmp_path).listing()[MAX_LISTED:] == ["[There are more; list one folder at a time.]"]
    with pytest.raises(ToolFailed, match="0 is not UTF-8 text"):
        Folder(tmp_path).read("0", 1)

"""`mcp:`, against a server made with the official SDK."""

import asyncio
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from commonadk import CommonADKError, File, Fleet, ValidationError, load
from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import is_gone, until
from commonadk.engine.crew.tools import CrewTool, Server
from commonadk.environments.builder import Environment
from commonadk.environments.recipe import Recipe
from commonadk.environments.runtime import MCP
from commonadk.errors import InvalidRequest
from commonadk.toolbox import servers
from support.machine import CHECKOUT

pytestmark = pytest.mark.xdist_group("mcp")

PROGRAM = str(CHECKOUT / "tests/support/mcp_server.py")
TOOLS = ["odd.name/1", "echo", "refuse", "die", "die_once", "hang", "picture", "facts", "large", "count", "count_twice"]
AS_IN_A_README = {"SHOP_TOKEN": "<YOUR_TOKEN>", "BOOK": "${LEDGER}.x", "PORT": 80, "DEBUG": True, "OR": "${NONE:-else}"}
BOTH = pytest.mark.parametrize("agent", ["piped", "far"])


def python():
    return str(Environment(Recipe(MCP)).python)


def piped(**more):
    return {"name": "shop", "command": python(), "args": [PROGRAM], "env": ["LEDGER"], "tools": TOOLS, **more}


class HttpServer:
    """It comes back on the same port."""

    def __init__(self, ledger):
        self._variables, self.port, self._process = {"LEDGER": str(ledger)}, 0, None
        self.start()

    def start(self):
        self.stop()
        with socket.create_server(("127.0.0.1", self.port)) as listening:
            self.port, number = listening.getsockname()[1], listening.fileno()
            self._process = subprocess.Popen([python(), PROGRAM, str(number)], pass_fds=[number], env=self._variables)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()


@pytest.fixture(scope="module")
def server(folder):
    """It borrows the client's environment."""
    yield (server := HttpServer(folder / "ledger"))
    server.stop()


@pytest.fixture(scope="module")
def project(folder, server):
    far = {"name": "shop", "url": f"http://127.0.0.1:{server.port}/mcp", "tools": TOOLS}
    agents = {
        "piped": {"mcp": [piped(env=["LEDGER", "SHOP_TOKEN"])], "idempotent": ["die_once"]},
        "far": {"mcp": [far | {"token_env": "SHOP_TOKEN", "headers_env": {"X-Book": "LEDGER"}}]},
        "pasted": {"mcp": {"mcpServers": {"shop": piped(type="stdio", env=AS_IN_A_README)}}},
        "headed": {"mcp": {"shop": far | {"type": "http", "headers": {"Authorization": "Bearer ${env:SHOP_TOKEN}"}}}},
        "careful": {"mcp": [piped(prefix="shop_")], "approval": ["shop_echo"]},
        "wary": {"mcp": [piped()], "approval": [{"tool": "echo", "when": "len(what) > 3"}]},
        "private": {"mcp": [piped(env={"LEDGER": "{user_folder}/notes"})]},
        "common": {"mcp": [piped(shared=True)]},
        "keyless": {"mcp": [far]},
        "mistaken": {"mcp": [far | {"token_env": "SHOP_TOKEN", "tools": ["ecko"]}]},
        "absent": {"mcp": [piped(command="no-such-program")]},
        "broken": {"mcp": [piped(args=["-c", "raise SystemExit('no database')"])]},
        "unset": {"mcp": [piped(env=["NO_SUCH_TOKEN"])]},
    }
    return write_project(folder / "common", agents)


def use(tool, what=""):
    return {tool: {"what": what}}


@BOTH
async def test_the_allowed_tools_of_every_page_are_offered_and_called(attempt, model, agent):
    echoed, refused, picture, large, unlisted = await attempt(
        agent, use("echo", "café {x}"), use("refuse", "Out of stock."), "picture", "large", "unlisted"
    )
    assert (echoed, refused, picture) == ("café {x}", "Error: Out of stock.", File(bytes(3), None, "image/png"))
    assert model.requests[-1].files == [("image/png", bytes(3))]
    assert large == "Error: large ran, but its result of 5,000,000 bytes is over the limit of 4 MiB"
    assert unlisted.startswith("Error: there is no tool `unlisted`")
    odd, *others = (offered := model.requests[0].tools)
    assert others == TOOLS[1:] and offered[odd]["description"] == "Does odd.name/1."
    assert offered["echo"]["parameters"]["properties"] == {"what": {"type": "string", "description": "Anything."}}
    assert await attempt(agent, use(odd, "reached")) == ["reached"]


async def test_secrets_go_by_name_to_their_server_alone_and_are_not_stored(attempt, project, ledger):
    variables = json.loads((await attempt("piped", "facts"))[0])["variables"]
    assert variables["SHOP_TOKEN"] == "token-of-the-shop" and "OPENAI_API_KEY" not in variables
    assert "SHOP_TOKEN" not in (await attempt("careful", "shop_facts"))[0]
    assert json.loads((await attempt("far", "facts"))[0])["headers"]["x-book"] == str(ledger.path)
    kept = [path.read_bytes() for path in (project / ".commonadk").iterdir() if path.is_file()]
    assert not any(b"token-of-the-shop" in data for data in kept)


async def test_a_tool_of_a_server_can_need_approval(fleet, model):
    model.play({"careful": [call("shop_echo hello"), "${shop_echo}"]})
    waiting = await fleet.run("Go.", agent="careful")
    assert waiting.requests[0]["tool"] == "shop_echo"
    assert (await fleet.runs.approve(waiting.run_id)).final_text == "hello"


async def test_a_server_that_dies_in_a_call_leaves_it_unknown_and_is_started_again(attempt, ledger):
    lost, again, echoed = await attempt("piped", "die", "die", use("echo", "back"))
    assert "the MCP server shop went away" in lost and "unknown" in lost and "unknown" in again
    assert (echoed, ledger.lines) == ("back", ["died"])
    assert await attempt("piped", use("die_once", "second try")) == ["second try"]


async def test_a_server_that_died_while_idle_costs_no_call(attempt):
    os.kill(pid := json.loads((await attempt("piped", "facts"))[0])["pid"], signal.SIGKILL)
    await until(lambda: is_gone(pid))
    assert await attempt("piped", use("echo", "back")) == ["back"]


async def test_an_http_server_that_dies_is_down_and_comes_back(attempt, server, ledger):
    lost, down = await attempt("far", "die", use("echo", "no"))
    assert "unknown" in lost and ledger.lines == ["died"]
    assert down.startswith("Error: the MCP server shop ") and "unknown" not in down
    for _ in range(2):  # the second time, the client has a session that the server has forgotten
        server.start()
        assert await attempt("far", use("echo", "back")) == ["back"]


@BOTH
async def test_a_cancelled_call_is_cancelled_in_the_server(fleet, model, ledger, agent):
    model.play({agent: [{"call": "hang"}]})
    run = asyncio.create_task(fleet.run("Go.", agent=agent))
    await until(lambda: "hanging" in ledger.lines)
    run.cancel()
    await until(lambda: "cancelled" in ledger.lines)


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        ("keyless", "the MCP server shop did not start: it answered 401"),
        ("mistaken", "the MCP server shop has no tool `ecko`; did you mean `echo`?"),
        ("absent", "no-such-program"),
        ("broken", "no database"),
    ],
)
async def test_a_server_that_cannot_be_used_fails_its_agent_with_the_cause(fleet, agent, said):
    assert said in (await fleet.run("Go.", agent=agent)).error


async def test_a_missing_variable_is_named_before_anything_starts(fleet):
    with pytest.raises(CommonADKError, match="NO_SUCH_TOKEN"):
        await fleet.run("Go.", agent="unset")


async def test_a_server_ends_with_a_coordinator_that_is_killed(server, tmp_path, model):
    write_project(tmp_path, {"a": {"mcp": [piped(env=[])]}})
    model.play({"a": [{"call": "facts"}, "${facts.pid}"]})
    async with Fleet(tmp_path, scripted=model) as fleet:
        pid = int((await fleet.run("Go.")).final_text)
        os.kill((await fleet.status())["coordinator"]["pid"], signal.SIGKILL)
        await until(lambda: is_gone(pid))


@pytest.mark.parametrize(
    ("servers", "said"),
    [
        ([{}], "either `command` or `url`"),
        ([{"command": "x", "tools": ["*"]}], "must name each tool"),
        ([{"command": "x", "token_env": "A"}], "`token_env` is for a server that has a `url`"),
        ([{"command": "x", "env": ["A=sk-1"]}], "must be the name of a variable"),
        ([{"command": "x", "env": "A"}], r"as in `\[TOKEN\]`"),
        ([{"command": "x", "env": {"VERSION": 1.10}}], "put the value of VERSION in quotes"),
        ([{"url": "https://example.org", "headers": {"X-Key": "Bearer <KEY>"}}], "still has a placeholder"),
        ([{"url": "https://example.org", "token_env": "ghp_" + "a1B2" * 9}], "must be the name of a variable"),
        ([{"command": "python3 -m shop"}], "its arguments go under `args`"),
        ([{"url": "https://me:pw@example.org"}], "must hold no password"),
        ([{"command": "x"}, {"command": "y", "name": "other"}], "another tool named `t`; give its server a `prefix:`"),
        ([{"command": "x"}, {"command": "y", "prefix": "y"}], "two MCP servers are named `s`"),
    ],
)
def test_a_wrong_server_fails_validation(tmp_path, servers, said):
    with pytest.raises(ValidationError, match=said):
        load(write_project(tmp_path, {"a": {"mcp": [{"name": "s", "tools": ["t"], **each} for each in servers]}}))


async def test_settings_as_a_readme_gives_them(attempt, ledger):
    variables = json.loads(*await attempt("pasted", "facts"))["variables"]
    assert [variables[name] for name in AS_IN_A_README] == [
        "token-of-the-shop",
        f"{ledger.path}.x",
        "80",
        "true",
        "else",
    ]
    assert await attempt("headed", {"echo": {"what": "hi"}}) == ["hi"]


def test_a_secret_among_the_settings_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="seem to hold a secret"):
        load(write_project(tmp_path, {"a": {"mcp": [piped(env={"API_KEY": "sk-4f9a81c2d7"})]}}))


async def test_structured_content_reaches_the_model_once(attempt):
    summed_up, repeated = await attempt("piped", {"count": {"rows": "[40, 2]"}}, {"count_twice": {"rows": [1]}})
    assert (summed_up, repeated) == ('Counted.\n{"rows": [40, 2]}', '{"rows":[1]}')


async def test_a_servers_schema_decides_what_a_condition_and_an_edit_are_given(fleet, model, attempt, told):
    assert await attempt("wary", use("echo", "hi")) == ["hi"]
    model.play({"wary": [{"call": use("echo", [1])}, "Done."]})
    waiting = await fleet.run("Go.", agent="wary")
    assert "is not of type 'string'" in waiting.requests[0]["reason"]
    with pytest.raises(InvalidRequest, match="is not of type 'string'"):
        await fleet.runs.approve(waiting.run_id, arguments={"what": 5})
    await fleet.runs.approve(waiting.run_id, arguments={"what": "edited"})
    assert told("wary")[0].startswith("edited\n\n(A person changed")


async def test_a_server_is_one_users_unless_it_is_shared(attempt):
    async def facts(agent, user, session):
        said = json.loads((await attempt(agent, {"facts": {}}, user=user, session=session))[0])
        return said["pid"], said["variables"]["LEDGER"]

    first, again, other = [await facts("private", *who) for who in (("dana", "d1"), ("dana", "d2"), ("Dana", "d3"))]
    assert first == again and not {*first} & {*other} and Path(first[1]).parent.is_dir()
    assert await facts("common", "dana", "d4") == await facts("common", "eve", "e1")


async def test_the_servers_of_users_who_have_left_are_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(servers, "MAX_IDLE", 1)
    server = Server("shop", tmp_path, (python(), PROGRAM), None, (), ())
    tool, pool = CrewTool("facts", None, server=server, served_as="facts"), servers.Servers(print, tmp_path)

    async def pid_of(user):
        return json.loads((await pool.call(tool, {}, user, print)).text)["pid"]

    try:
        older, newer = await pid_of("dana"), await pid_of("eve")
        pool.tick()
        await until(lambda: is_gone(older))
        assert await pid_of("eve") == newer
    finally:
        await pool.close()

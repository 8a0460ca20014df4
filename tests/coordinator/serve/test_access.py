"""Who may use a server."""

import json
import os
import uuid

import httpx
import pytest
from a2a import types as a2a
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import MessageToDict, ParseDict

from commonadk.conformance.kit.projects import write, write_project
from commonadk.serve.server import MAX_REQUEST_BYTES
from support.browser import browser_page
from support.commands import commonadk, json_of
from support.serving import a2a_client, request, send, served, state

pytestmark = pytest.mark.xdist_group("server access")

CARD = "/.well-known/agent-card.json"
TOKEN = "a-long-dummy-token"
JSON = {"Content-Type": "application/json", "A2A-Version": "1.0"}
RUN = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "pay"}]}


def rpc(message):
    return {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": MessageToDict(message)}


def post_both(server, **headers):
    bodies = {"/a2a": rpc(request("pay")), "/ag-ui": RUN | {"threadId": uuid.uuid4().hex}}
    return {
        httpx.post(server.url + path, json=body, headers=JSON | headers).status_code for path, body in bodies.items()
    }


@pytest.mark.parametrize("host", ["0.0.0.0", "", "127.0.0.1.example.invalid"])
def test_another_address_needs_a_token(crew, host):
    said = commonadk("serve", crew, "--host", host, "--no-token", status=1).stderr
    assert "--no-token is for loopback only" in said


def test_a_token_is_made_printed_and_kept_private(serve, crew, ledger):
    with serve(is_open=False) as server:
        token = [server.process.stdout.readline() for _ in range(2)][1].removeprefix("Token: ").strip()
        assert (post_both(server), ledger.lines) == ({401}, [])
    assert len(token) > 40 and (crew / "common/.commonadk/token.json").stat().st_mode & 0o077 == 0
    with serve(is_open=False) as server:
        assert post_both(server, Authorization=f"Bearer {token}") == {200}
    assert token not in commonadk("logs", crew).stdout


@pytest.mark.parametrize("origin", ["*", "localhost:3000", "https://*.example.com", "http://a:port"])
def test_an_origin_is_one_address(crew, origin):
    assert "takes one address" in commonadk("serve", crew, "--allow-origin", origin, status=1).stderr


async def test_with_a_token_only_the_card_and_the_health_check_are_open(serve, ledger):
    with serve(is_open=False, COMMONADK_TOKEN=f"{TOKEN}\n") as server:
        card = ParseDict(httpx.get(server.url + CARD).json(), a2a.AgentCard(), ignore_unknown_fields=True)
        validate_proto_required_fields(card)
        assert (card.name, card.description, list(card.security_schemes)) == ("crew", "Keeps the books.", ["bearer"])
        assert httpx.get(f"{server.url}/health").json() == {"status": "ok"}
        assert httpx.get(f"{server.url}/other").headers["www-authenticate"] == "Bearer"
        for wrong in "", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN, "Bearer é".encode():
            assert post_both(server, Authorization=wrong) == {401}
        assert ledger.lines == []
        assert post_both(server, Authorization=f"bearer {TOKEN}", Host="crew.example") == {200}
        assert ledger.lines == ["pay rent"] * 2
        assert TOKEN not in server.said


def test_a_token_in_the_projects_dotenv_counts(tmp_path):
    write(tmp_path / ".env", f"\ufeffCOMMONADK_TOKEN={TOKEN}\r\n")
    root = write_project(tmp_path / "common", {"a": {}}, limits={"retry_for": 0})
    with served(root, env=os.environ | {"COMMONADK_TOKEN": ""}, is_open=False) as server:
        assert (post_both(server), post_both(server, Authorization=f"Bearer {TOKEN}")) == ({401}, {200})


def test_requests_that_a_page_could_make_are_refused(server, ledger):
    for headers in {"Origin": "http://other.example"}, {"Origin": "null"}, {"Host": "rebound.example"}, {"Host": "["}:
        assert post_both(server, **headers) == {403}
    assert post_both(server, **{"Content-Type": "text/plain"}) == {415}
    assert ledger.lines == []


async def test_in_a_browser_only_an_allowed_origin_starts_or_approves_a_run(server, serve, crew, ledger):
    attempt = """([url, body, init]) => fetch(url, {method: "POST", body, ...init})
        .then(reply => reply.text(), () => "blocked")"""
    elsewhere = f"http://localhost:{server.port}"
    with serve("--allow-origin", f"{elsewhere.upper()}/") as allowing:
        async with a2a_client(server.url, streaming=False) as client, browser_page() as page:
            waiting = await send(client, "wire")
            before = json_of("runs", "list", crew)
            bodies = {"/a2a": json.dumps(rpc(request("approve", waiting))), "/ag-ui": json.dumps(RUN)}
            await page.goto(f"{elsewhere}/health")
            for path, body in bodies.items():
                for init in {"headers": JSON}, {"mode": "no-cors"}:
                    assert await page.evaluate(attempt, [server.url + path, body, init]) in ("blocked", "")
            assert (json_of("runs", "list", crew), ledger.lines) == (before, [])
            for path, body in bodies.items():
                assert " rent" in await page.evaluate(attempt, [allowing.url + path, body, {"headers": JSON}])
            assert state(await client.get_task(a2a.GetTaskRequest(id=waiting.id))) == "completed"


def test_the_card_names_the_address_that_clients_use(server):
    def address(**headers):
        return httpx.get(server.url + CARD, headers=headers).json()["supportedInterfaces"][0]["url"]

    assert (address(), address(Host="localhost:1")) == (f"{server.url}/a2a", "http://localhost:1/a2a")


@pytest.mark.parametrize("path", ["/a2a", "/ag-ui"])
def test_size_and_nesting_are_limited(server, path):
    def refusal(content):
        reply = httpx.post(server.url + path, content=content, headers=JSON)
        return reply.status_code, reply.text

    big = b" " * (MAX_REQUEST_BYTES + 1)
    assert refusal(big)[0] == 413
    assert "too large" in refusal(iter([big]))[1].lower()
    for wrong in b"[" * 100_000, b"\xff", b"{}", b"":
        status, text = refusal(wrong)
        assert status in (200, 422) and json.loads(text)["error"]


def test_a_public_url_needs_a_token_too(crew):
    assert (
        "loopback only" in commonadk("serve", crew, "--url", "https://crew.example.com", "--no-token", status=1).stderr
    )


def test_a2a_as_other_clients_speak_it(server):
    def post(path, body, **headers):
        return httpx.post(server.url + path, content=json.dumps(body), headers=headers).json()

    assert "COMPLETED" in post("/a2a/", rpc(request("hello")), **JSON)["result"]["task"]["status"]["state"]
    assert post("/a2a", rpc(request("hello")), **{"Content-Type": "text/plain"})["error"]["code"] == -32005
    message = {"kind": "message", "messageId": "old", "role": "user", "parts": [{"kind": "text", "text": "hello"}]}
    old = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    task = post("/a2a", old, **{"Content-Type": "application/json"})["result"]
    assert (task["status"]["state"], task["metadata"]) == ("completed", {"scripted": True})
    card = httpx.get(server.url + CARD)
    assert (card.json()["url"], card.headers["cache-control"]) == (f"{server.url}/a2a", "max-age=300")
    assert httpx.get(server.url + CARD, headers={"If-None-Match": card.headers["etag"]}).status_code == 304

"""Several people on one server."""

import base64
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from commonadk import Fleet, ScriptedModel
from commonadk.conformance.kit.ledger import Ledger, call, question
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import wait_until
from commonadk.errors import InvalidRequest
from commonadk.journal.users import Users
from commonadk.serve.access import CHECK_SECONDS
from support.commands import commonadk, json_of
from support.shared_crew import ADMIN_TOKEN, ROLES, RULES, Person, shared_server, write_shared_crew

pytestmark = pytest.mark.xdist_group("users")

NOT_FOUND, SPEND = -32001, {"usage": {"input": 60, "output": 40}}
TOKEN = "x9Qz41Lm7Tb3"
LIMITED = {
    "hasty": {"requests_per_minute": 3},
    "eager": {"runs_per_minute": 2},
    "wordy": {"tokens_per_day": 250},
    "thrifty": {"cost_usd_per_day": 9},
    "dear": {"cost_usd_per_day": 0.25},
}
TALES = {
    "^visit": [call({"visit": {}}), "Come again."],
    "^ask": [call(question("Which?")), "${ask_user}"],
    "^wire": [call("wire rent"), "${wire}"],
    "^hide": [call({"refund": {"amount": 500, "note": "to DE44-9999-x"}}), "Sent."],
    "^tell": [call({"tell": {}}), "It is ${tell}."],
    "^keep": [call({"tell": {"keep": TOKEN}}), "Kept."],
    "^slow": [call("peek x") | {"say": "One moment."}, {"say": "Private.", "delay": 1.1 * CHECK_SECONDS}],
    "^loop": [call("pay x", repeat=True, **SPEND)],
    **{f"^refund {n}$": [call({"refund": {"amount": n}}), "Private: ${refund}"] for n in (50, 500, 5_000)},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("users")


@pytest.fixture(scope="module")
def model():
    steps = [({"say": s} if isinstance(s, str) else s) | {"when": word} for word, tale in TALES.items() for s in tale]
    with ScriptedModel({"a": steps}) as made:
        yield made


@pytest.fixture(scope="module")
def people(folder, model):
    tokens = write_shared_crew(folder, ROLES | dict.fromkeys(LIMITED, "user"), user_limits={"exceptions": LIMITED})
    with shared_server(folder, model) as server:
        yield SimpleNamespace(**{n: Person(server, t) for n, t in (tokens | {"operator": ADMIN_TOKEN}).items()})


@pytest.fixture
def ledger(folder):
    return Ledger(folder / "ledger")


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_").lower()


def made(task):
    return base64.b64decode(task["artifacts"][1]["parts"][0]["raw"]).decode()


def test_a_token_is_printed_alone_kept_as_a_hash_and_revoked_at_once(people, folder):
    token = commonadk("users", "add", folder, "Zoë Ünal").stdout.removesuffix("\n")
    zoe = Person(people.dana.server, token)
    task = zoe.send("visit")
    assert made(task) == "['Zoë Ünal', 1, []]"
    assert not any(token.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())
    commonadk("users", "revoke", folder, "Zoë Ünal")
    assert zoe.get("/console/user").status_code == 401
    listed = {each["name"]: (each["role"], bool(each["revoked_at"])) for each in json_of("users", "list", folder)}
    assert (listed["Zoë Ünal"], listed["lee"]) == (("user", True), ("approver", False))
    again = Person(zoe.server, Users(Fleet(folder).archive.storage).add("Zoë Ünal", "user"))
    assert state(again.rpc("GetTask", id=task["id"])) == "completed" and zoe.get("/console/user").status_code == 401


def test_a_revoked_user_gets_nothing_more_of_a_request_that_is_open(people, folder, model):
    users = Users(Fleet(folder).archive.storage)
    gone = Person(people.dana.server, users.add("gone", "user"))
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "slow"}]}

    def ask(person):
        bodies = (
            {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message | {"messageId": method}}}
            for method in ("SendMessage", "SendStreamingMessage")
        )
        asked = [threads.submit(lambda body: person.post("/a2a", body).text, body) for body in bodies]
        return [*asked, threads.submit(lambda: json.dumps(person.chat("slow", "slow")))]

    with ThreadPoolExecutor(6) as threads:
        with model.paused():
            cut, whole = ask(gone), ask(people.eve)
            wait_until(lambda: len(model.in_flight) == 6)
            users.revoke("gone")
            users.add("gone", "user")
        assert ["Private." in each.result() for each in (*cut, *whole)] == [False] * 3 + [True] * 3


def test_users_of_a_project_that_has_never_run(root):
    token = commonadk("users", "add", write_project(root, {"a": {}}), "dana", "--role", "approver").stdout.strip()
    users = Users(Fleet(root).archive.storage)
    assert users.with_token(token).role == "approver"
    for name, cause in ("dana", "already"), ("Dana", "only in case"), (" ", "visible"), ("da\u200bna", "visible"):
        with pytest.raises(InvalidRequest, match=cause):
            users.add(name, "user")
    with pytest.raises(InvalidRequest, match="did you mean `dana`"):
        users.revoke("dna")


def test_equal_context_and_message_ids_never_meet(people, model):
    context = uuid.uuid4().hex
    first, other = (each.send("visit", "m1", contextId=context) for each in (people.dana, people.eve))
    assert (made(first), made(other)) == ("['dana', 1, []]", "['eve', 1, []]")
    assert first["contextId"] == other["contextId"] == context
    assert made(people.dana.send("visit", contextId=context)).startswith("['dana', 2")
    assert made(people.eve.send("visit", contextId=f"@dana/{context}")) == "['eve', 1, []]"
    assert people.dana.send("visit", "m2")["id"] != people.eve.send("visit", "m2")["id"]
    assert [task["id"] for task in people.eve.rpc("ListTasks", contextId=context)["tasks"]] == [other["id"]]
    thread = uuid.uuid4().hex
    for person in people.dana, people.eve:
        assert [e["snapshot"] for e in person.chat(thread, "visit") if "snapshot" in e] == [{"visits": 1}]


@pytest.mark.parametrize("name", ["eve", "lee"])
def test_anothers_run_does_not_exist(people, name):
    word, other = uuid.uuid4().hex, getattr(people, name)
    done, asking = people.dana.send(f"visit {word}"), people.dana.send(f"ask {word}")
    for run_id in done["id"], asking["id"]:
        for method in "GetTask", "CancelTask", "SubscribeToTask":
            assert other.rpc(method, id=run_id)["code"] == NOT_FOUND
        assert other.send("blue", taskId=run_id)["code"] == NOT_FOUND
        for path in "recording", f"files/{done['artifacts'][1]['artifactId']}":
            assert other.get(f"/console/runs/{run_id}/{path}").status_code == 404
        for path in "cancel", "resume", "decisions":
            assert other.post(f"/console/runs/{run_id}/{path}", {"request": "r1", "verb": "deny"}).status_code == 404
        assert all("Not found" in other.view(f"runs/{run_id}{end}") for end in ("", "/requests"))
    for thread in asking["contextId"], f"@dana/{asking['contextId']}":
        resume = [{"interruptId": f"{asking['id']}:r1", "status": "resolved", "payload": "blue"}]
        assert "this thread has no run" in other.chat(thread, "ask", resume=resume)[-1]["message"]
    seen = [other.view(path) for path in ("runs", "inbox", "fleet", f"chat?session=@dana/{done['contextId']}")]
    assert word not in json.dumps([seen, other.rpc("ListTasks")]) and other.get("/metrics").status_code == 403
    assert word in people.dana.view("inbox") and word in people.root.view(f"runs?q={word}")
    assert state(people.operator.rpc("CancelTask", id=asking["id"])) == "canceled"


def test_only_the_servers_token_speaks_for_another_and_then_has_their_rights(people):
    assert people.root.get("/console/user", **{"CommonADK-User": "dana"}).status_code == 403
    for name, role in ("lee", "approver"), ("nobody", "user"):
        assert people.operator.get("/console/user", **{"CommonADK-User": name}).json() == {"name": name, "role": role}
    assert people.operator.get("/console/user").json() == {"name": None, "role": "admin"}


def test_an_approval_with_a_role_is_never_the_askers_to_grant(people, ledger, folder):
    task = people.lee.send("refund 500")
    assert task["status"]["message"]["parts"][1]["data"]["requests"][0]["role"] == "approver"
    assert "other than the person who asked" in people.lee.send("approve", taskId=task["id"])["message"]
    verdict = {"request": "r1", "verb": "approve"}
    assert people.lee.post(f"/console/runs/{task['id']}/decisions", verdict).status_code == 409
    assert (people.dana.send("approve", taskId=task["id"])["code"], ledger.lines) == (NOT_FOUND, [])
    assert (
        task["id"] in json.dumps(people.kim.rpc("ListTasks"))
        and "cancel" in people.kim.rpc("CancelTask", id=task["id"])["message"]
    )
    granted = people.kim.send("approve", taskId=task["id"])
    assert (state(granted), ledger.lines) == ("completed", ["refund 500 ''"]) and "Private" not in json.dumps(granted)
    assert "Private" in json.dumps(people.lee.rpc("GetTask", id=task["id"]))
    assert json_of("runs", "show", folder, task["id"])["calls"][0]["decided_by"] == "kim"


def test_the_rule_that_applies_gives_the_role_and_an_edit_cannot_dodge_it(people, ledger):
    def raised(person, task, amount):
        return person.send({"approved": True, "arguments": {"amount": amount}}, taskId=task["id"])

    small, large = people.dana.send("refund 50"), people.dana.send("refund 5000")
    assert "of an approver" in raised(people.dana, small, 101)["message"]
    assert "of an admin" in raised(people.lee, small, 1_001)["message"]
    assert (people.lee.send("approve", taskId=large["id"])["code"], ledger.lines) == (NOT_FOUND, [])
    assert {state(raised(people.dana, small, 60)), state(people.root.send("yes", taskId=large["id"]))} == {"completed"}
    assert ledger.lines == ["refund 60 ''", "refund 5000 ''"]


@pytest.mark.parametrize("secret", ["DE44-9999-x", "agent_name", "final_text"])
def test_no_choice_of_a_secret_hides_a_request_or_breaks_a_view(people, secret):
    task = people.dana.send("hide", metadata={"values": {"api_token": secret}})
    shown = (
        json.dumps(people.lee.rpc("GetTask", id=task["id"])),
        people.lee.view("inbox"),
        people.root.view(f"runs/{task['id']}"),
    )
    assert all("to DE44-9999-x" in each for each in shown)
    people.lee.send("deny", taskId=task["id"])
    assert ("to [secret]" in people.root.view(f"runs/{task['id']}")) == secret.startswith("DE")


@pytest.mark.parametrize("source", ["values", "an earlier run's state"])
def test_a_credential_that_a_tool_returns_is_in_nothing_that_the_server_sends(people, source):
    dana, context, thread = people.dana, uuid.uuid4().hex, uuid.uuid4().hex
    given = {"values": {"api_token": TOKEN}} if source == "values" else {}
    if not given:
        dana.send("keep", contextId=context)
        dana.chat(thread, "keep")
    task = dana.send("tell", contextId=context, metadata=given)
    listed = dana.rpc("ListTasks", contextId=context, includeArtifacts=True)
    shown = [task, dana.rpc("GetTask", id=task["id"]), listed, dana.view(f"runs/{task['id']}")]
    shown += [dana.chat(thread, "tell", forwardedProps=given) for _ in ("first", "again")]
    assert [(TOKEN in each, "[secret]" in each) for each in map(json.dumps, shown)] == [(False, True)] * len(shown)


def test_a_role_holds_for_a_request_that_was_waiting_already(people, folder, ledger):
    task, file = people.dana.send("wire"), folder / "common/a/agent-config.yaml"
    file.write_text((before := file.read_text()).replace("- wire\n", "- {tool: wire, role: approver}\n", 1))
    try:
        assert "of an approver" in people.dana.send("approve", taskId=task["id"])["message"] and not ledger.lines
        assert state(people.lee.send("approve", taskId=task["id"])) == "completed"
    finally:
        file.write_text(before)


def test_over_ag_ui_the_asker_picks_up_what_an_approver_has_granted(people, ledger):
    [interrupt] = people.dana.chat(thread := uuid.uuid4().hex, "refund 500")[-1]["outcome"]["interrupts"]
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]
    assert "of an approver" in people.dana.chat(thread, "refund 500", resume=resume)[-1]["message"]
    people.lee.send("approve", taskId=interrupt["id"].partition(":")[0])
    assert people.dana.chat(thread, "refund 500", resume=resume)[-1]["result"] == "Private: refunded 500"
    assert ledger.lines == ["refund 500 ''"]


def test_of_several_who_decide_at_once_one_does(people, ledger):
    path = f"/console/runs/{people.dana.send('wire')['id']}/decisions"
    with ThreadPoolExecutor() as threads:
        deciders = [people.lee, people.kim, people.root, people.dana] * 2
        replies = [*threads.map(lambda person: person.post(path, {"request": "r1", "verb": "approve"}), deciders)]
    assert sorted(reply.status_code for reply in replies) == [200, *[409] * 7]
    assert all("was already approved by" in reply.text for reply in replies if reply.status_code == 409)
    wait_until(lambda: ledger.lines == ["wire rent"])


def test_rates_are_each_users_own(people):
    *allowed, refused = (people.hasty.get("/console/user") for _ in range(4))
    assert [reply.status_code for reply in (*allowed, refused)] == [200, 200, 200, 429]
    assert 0 < int(refused.headers["retry-after"]) <= 60 and "requests_per_minute" in refused.text
    assert [state(people.eager.send("visit", "once")) for _ in range(3)] == ["completed"] * 3
    assert people.eager.chat("t", "visit")[-1]["type"] == "RUN_FINISHED"
    assert "runs_per_minute" in people.eager.send("visit")["message"]
    assert people.eager.post("/console/messages", {"id": "m", "text": "visit"}).status_code == 429
    assert state(people.dana.send("visit")) == "completed"


@pytest.mark.parametrize(("name", "limit"), [("wordy", "tokens_per_day"), ("dear", "cost_usd_per_day")])
async def test_spending_stops_a_run_midway_and_outlasts_a_prune(people, ledger, folder, name, limit):
    task = (person := getattr(people, name)).send("loop")
    assert state(task) == "failed" and f"{name} has reached `{limit}`" in json.dumps(task["status"])
    assert person.post(f"/console/runs/{task['id']}/resume", {}).status_code == 200
    wait_until(lambda: state(person.rpc("GetTask", id=task["id"])) == "failed")
    assert ledger.lines == ["pay x"] * 3 and "<td>3</td><td>300</td><td>$0.3000</td>" in person.view("fleet")
    await Fleet(folder).runs.prune(keep=0)
    assert limit in person.send("visit")["message"] and limit in person.chat("t", "visit")[-1]["message"]
    assert state(people.dana.send("visit")) == "completed"


async def test_the_role_of_a_call_that_an_sdk_itself_pauses_is_by_its_arguments(root, scripted_model):
    app = """
        from agents import Agent, function_tool

        @function_tool(needs_approval=True)
        def refund(amount: int) -> str:
            return "refunded"

        agent = Agent(name="a", model="gpt-4o", tools=[refund])
    """
    write_project(
        root, {"a": {"entrypoint": "app:agent", "runtime": "openai", "files": {"app.py": app}, "approval": RULES[2:]}}
    )
    scripted_model.play({"a": [call(*({"refund": {"amount": amount}} for amount in (50, 500, "500")))]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        assert [each.get("role") for each in (await fleet.run("Go.")).requests] == [None, "approver", "admin"]


def test_a_limit_on_cost_refuses_a_model_that_has_no_price(people, folder, model):
    file, requests = folder / "common/a/agent-config.yaml", len(model.requests)
    file.write_text((before := file.read_text()).replace("openai/a", "openai/unheard-of"))
    try:
        assert "without a price for openai/unheard-of" in json.dumps(people.thrifty.send("visit")["status"])
        assert len(model.requests) == requests
    finally:
        file.write_text(before)

"""`runtime: a2a`."""

import asyncio
import os
import signal

import pytest

import commonadk
from commonadk import File, Fleet
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.conformance.kit.waiting import until
from commonadk.errors import InvalidRequest, MissingVariables, ValidationError
from commonadk.native.build import crew_to_build
from support.commands import json_of
from support.machine import NOWHERE
from support.serving import served
from support.stranger import a_stranger

pytestmark = pytest.mark.xdist_group("remote")

TOKEN = "a-long-dummy-token"
ASKS = {"a": [call(delegate("far", "${prompt}")), "${delegate_to_far}"]}


def write_crew(root, url, kind="delegate", **settings):
    write_project(root, {"a": {}}, [("a", kind, "far")])
    write(root / "far/agent-config.yaml", {"name": "far", "runtime": "a2a", "url": url, **settings})
    return root


@pytest.fixture
async def stranger():
    async with a_stranger() as made:
        yield made


@pytest.fixture(scope="module")
async def lasting(tmp_path_factory):
    root = write_crew(tmp_path_factory.mktemp("remote") / "common", NOWHERE)
    async with Fleet(root, scripted=write_script(root.parent / "script.yaml", ASKS)) as made:
        yield root, made


@pytest.fixture
def calling(lasting, stranger):
    """The fleet, with these settings for its remote agent."""
    root, fleet = lasting

    def set_up(**settings):
        write_crew(root, **{"url": stranger.url} | settings)
        return fleet

    return set_up


@pytest.mark.parametrize("streaming", [True, False])
async def test_what_it_answers_is_the_delegates_result(calling, stranger, streaming):
    stranger.card.capabilities.streaming, fleet = streaming, calling()
    answers = {"héllo {x}": "heard héllo {x}", "chat": "No task needed.", "data": '{"cm": 3}'}
    assert {prompt: (await fleet.run(prompt)).final_text for prompt in answers} == answers
    assert stranger.heard == list(answers)


@pytest.mark.parametrize("path", ["/", "/rpc", "/.well-known/agent-card.json"])
async def test_any_of_its_addresses_will_do(calling, stranger, path):
    assert (await calling(url=stranger.url + path).run("hi")).final_text == "heard hi"


async def test_a_handoff_sends_the_conversation(root, stranger, scripted_model):
    scripted_model.play({"a": [call({"transfer_to_far": {}}, say="Over to you.")]})
    async with Fleet(write_crew(root, stranger.url, "handoff"), scripted=scripted_model) as fleet:
        result = await fleet.run("Where is A123?")
    assert result.agent == "far" and result.final_text == f"heard {stranger.heard[0]}"
    assert "Where is A123?" in stranger.heard[0] and "Over to you." in stranger.heard[0]


@pytest.mark.parametrize(
    ("prompt", "settings", "cause"),
    [
        ("fail", {}, "its task ended as `failed`: Out of stock."),
        ("raise", {}, "failed"),
        ("flood", {}, "over the limit of 32 MiB"),
        ("hi", {"url": NOWHERE}, f"cannot reach {NOWHERE}"),
        ("hi", {"output_schema": {"type": "object"}}, "does not fit `output_schema` after 1 try"),
    ],
)
async def test_a_failure_is_an_error_result_for_the_caller(calling, stranger, prompt, settings, cause):
    result = await calling(**settings).run(prompt)
    opening = "Error: the outcome of delegate_to_far is unknown" if prompt == "flood" else "Error: agent far"
    assert result.final_text.startswith(opening) and cause in result.final_text
    assert (result.totals["tool_calls"]["errors"], len(stranger.heard) <= 1) == (1, True)


async def test_a_timeout_is_too_and_cancels_its_task(calling, stranger):
    await calling().run("hi")  # so that no import counts
    assert "gave no answer within 2 s" in (await calling(timeout=2).run("slow")).final_text
    assert len(stranger.cancelled) == 1


async def test_cancelling_a_run_cancels_its_task(calling, stranger):
    running = asyncio.create_task((fleet := calling()).run("slow"))
    await until(lambda: stranger.heard)
    await until(lambda: task_is_known(fleet))
    running.cancel()
    await until(lambda: stranger.cancelled)


async def task_is_known(fleet):
    [latest] = await fleet.runs.list(limit=1)
    return any(thread.task for thread in fleet.runs._archive.read(latest["run_id"]).run_state.threads)


async def test_its_question_is_put_to_the_user(calling, stranger):
    waiting = await (fleet := calling()).run("ask")
    assert [(each["agent"], each["question"]) for each in waiting.requests] == [("far", "Which size?")]
    assert (await fleet.runs.answer(waiting.run_id, "large")).final_text == "heard large"
    declined = await fleet.runs.deny((await fleet.run("ask")).run_id)
    assert "declined" in declined.final_text and len(stranger.cancelled) == 1


async def test_after_a_crash_its_task_is_found_again_and_no_message_is_repeated(root, stranger, scripted_model):
    scripted_model.play(ASKS)
    async with Fleet(write_crew(root, stranger.url), scripted=scripted_model) as fleet:
        run_id = await fleet.start("slow")
        await until(lambda: task_is_known(fleet))
        os.kill((await fleet.status())["coordinator"]["pid"], signal.SIGKILL)
    stranger.may_go.set()
    async with Fleet(root, scripted=scripted_model) as fleet:
        assert ((await fleet.runs.resume(run_id)).final_text, stranger.heard) == ("heard slow", ["slow"])


async def test_the_token_goes_only_to_its_own_address(calling, stranger, monkeypatch):
    with pytest.raises(MissingVariables, match="FAR_PASS"):
        await (fleet := calling(token_env="FAR_PASS")).run("hi")
    monkeypatch.setenv("FAR_PASS", TOKEN)
    await fleet.run("hi")
    assert stranger.headers[0]["authorization"] == f"Bearer {TOKEN}"
    async with a_stranger() as other:
        stranger.card.supported_interfaces[0].url = f"{other.url}/rpc"
        assert ("is not sent the token" in (await fleet.run("hi")).final_text, other.heard) == (True, [])


@pytest.mark.slow
async def test_one_fleet_calls_another_and_passes_its_approval_on(calling, tmp_path, ledger, monkeypatch):
    far = write_project(tmp_path / "far", {"clerk": CLERK})
    script = write_script(tmp_path / "script.yaml", {"clerk": [call("wire little"), call("wire rent"), "${wire}"]})
    with served(far, "--scripted", script, env=os.environ | {"COMMONADK_TOKEN": TOKEN}, is_open=False) as server:
        assert "answered 401 Unauthorized; `token_env:`" in (await calling(url=server.url).run("Go.")).final_text
        monkeypatch.setenv("FAR_PASS", TOKEN)
        waiting = await (fleet := calling(url=f"{server.url}/a2a", token_env="FAR_PASS")).run("Go.")
        assert "clerk wants to call wire" in waiting.requests[0]["question"]
        again = await fleet.runs.answer(waiting.run_id, "perhaps")
        assert again.requests[0]["question"].startswith("reply `approve`") and ledger.lines == []
        json_of("runs", "deny", far, json_of("runs", "list", far)[0]["run_id"], status=3)
        changed = await fleet.runs.answer(waiting.run_id, "approve", request=again.requests[0]["id"])
        assert '"rent"' in changed.requests[0]["question"] and ledger.lines == []
        assert (
            await fleet.runs.answer(waiting.run_id, "approve", request=changed.requests[0]["id"])
        ).final_text == "wired rent"


async def test_the_other_commands_know_of_it(root, stranger):
    script = write_script(write_crew(root, stranger.url).parent / "script.yaml", ASKS)
    for agent in "a", "far":
        arguments = "hi", "--agent", agent, "--target", "mock", "--target", "autogen", "--scripted", script
        compared = await asyncio.to_thread(json_of, "compare", root, *arguments)
        assert str(compared).count("heard hi") >= 2
    with pytest.raises(InvalidRequest, match="a remote agent needs a run that can wait"):
        crew_to_build(commonadk.load(root), "openai", "a")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"url": None}, "needs a `url:`"),
        ({"url": "example.com"}, "must start with http"),
        ({"url": "https://me:secret@example.com"}, "must hold no password"),
        ({"token_env": "sk-123"}, "the name of a variable"),
        ({"model": "openai/gpt-4o"}, "takes no `model`"),
        ({"runtime": "mock"}, "`url` is for a remote agent"),
    ],
)
def test_what_is_refused(root, settings, cause):
    with pytest.raises(ValidationError, match=f"far/agent-config.yaml:.*{cause}") as raised:
        commonadk.load(write_crew(root, **{"url": NOWHERE} | settings))
    assert "secret" not in str(raised.value) and "sk-123" not in str(raised.value)


async def test_files_go_there_and_come_back(calling):
    result = await calling().run("Turn it.", attach=File(b"abc", "a.txt"))
    [back] = result.artifacts
    assert (back.name, back.data, back in result.final_text) == ("back-a.txt", b"cba", True)

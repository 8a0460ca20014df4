"""`runtime: python`, and with it what all existing agents share: replay, acts, delegating and the choice of model."""

import asyncio
import sqlite3

import pytest

from commonadk import Fleet, ScriptedModel, ValidationError
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.traces import tokens
from commonadk.conformance.kit.waiting import kill_worker, until
from commonadk.scripted.script import ScriptedReply
from support.commands import commonadk
from support.provider import Provider

pytestmark = [pytest.mark.xdist_group("existing functions"), pytest.mark.shared_fleet]

PRELUDE = """
import json, os, socket, sqlite3, subprocess, time, urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
import commonadk

def ask(text, url="https://api.openai.com/v1"):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}).encode()
    request = urllib.request.Request(url + "/chat/completions", body, {"Authorization": "Bearer its-own-key"})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
STALL = {"say": "Never.", "delay": 3600}


def function(code, **config):
    return {"runtime": "python", "entrypoint": "app:main", "files": {"app.py": PRELUDE + code}, **config}


async def killed_at(fleet, model, step, prompt="Go."):
    """Its worker is killed while it waits for the reply to `step`, which is then "Second."."""
    echo = {"say": "${prompt}!"}
    model.play({"a": [{"when": step, **STALL}, echo]})
    running = asyncio.create_task(fleet.run(prompt))
    await until(lambda: running.done() or any(step in request.prompt for request in model.in_flight))
    model.play({"a": [{"when": step, "say": "Second."}, echo]})
    await kill_worker(fleet, "a")
    return await running


async def test_a_function_gets_the_conversation_and_its_model_calls_are_counted(root, scripted_model):
    write_project(root, {"a": function("def main(text): return ask(text).upper()")})
    scripted_model.play({"a": [{"say": "Hello.", "usage": {"input": 7, "output": 2}}]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        result = await fleet.run("Hi.", session="s")
        await fleet.run("Again.", session="s")
    assert (result.final_text, tokens(result.totals)) == ("HELLO.", (7, 2))
    first, second = scripted_model.requests
    assert (first.prompt, "authorization" in first.headers) == ("Hi.", False)
    assert second.prompt.endswith("User: Hi.\nAssistant: HELLO.\nUser: Again.")


async def test_input_and_output_shape_its_call(root):
    code = "async def main(topic, count): return {'report': {'text': topic * count}}"
    write_project(root, {"a": function(code, input={"topic": "<${prompt}>", "count": 2}, output="report.text")})
    async with Fleet(root) as fleet:
        assert (await fleet.run("${prompt}")).final_text == "<${prompt}><${prompt}>"


async def test_its_exception_names_the_line(root):
    write_project(root, {"a": function("def main(text):\n    return {}[text]")})
    async with Fleet(root) as fleet:
        assert (await fleet.run("Go.")).error.endswith(f"KeyError: 'Go.' ({root}/a/app.py:12)")


async def test_after_a_kill_it_is_given_its_earlier_replies_though_the_clock_has_moved(root, scripted_model):
    code = "def main(text): return ask(f'one {datetime.now()}').split()[0] + ' ' + ask('two')"
    write_project(root, {"a": function(code)})
    async with Fleet(root, scripted=scripted_model) as fleet:
        result = await killed_at(fleet, scripted_model, "two")
    assert (result.final_text, [request.prompt for request in scripted_model.requests]) == ("one Second.", ["two"])


async def test_parallel_calls_get_their_own_replies_in_whatever_order_they_come(root, scripted_model):
    code = """
def main(text):
    order = sorted(range(8), key=lambda n: hash((n, os.getpid())))
    with ThreadPoolExecutor(3) as pool:
        said = dict(zip(order, pool.map(lambda n: ask(f"item{n} {datetime.now()}").split()[0], order)))
    return " ".join(said[n] for n in range(8)) + " " + ask("last")
"""
    write_project(root, {"a": function(code)})
    async with Fleet(root, scripted=scripted_model) as fleet:
        result = await killed_at(fleet, scripted_model, "last")
    assert result.final_text == " ".join(f"item{n}" for n in range(8)) + " Second."
    assert len(scripted_model.requests) == 1


async def test_a_call_that_failed_does_not_get_the_next_ones_reply_or_hide_a_later_error(root, scripted_model):
    code = """
def asked(instructions):
    body = {"model": "m", "messages": [{"role": "system", "content": instructions}, {"role": "user", "content": "Go."}]}
    try:
        reply = urllib.request.urlopen("http://127.0.0.1:9/v1/chat/completions", json.dumps(body).encode())
    except OSError:
        return "none"
    return json.load(reply)["choices"][0]["message"]["content"]

def main(text):
    return {"Go.": f"{asked('Title.')} {asked('Body.')}"}[text] + input("Sure?")
"""
    write_project(root, {"a": function(code)})
    with Provider({"a": ["Text."]}) as model:
        model.fault = lambda request: ScriptedReply(error=400) if "Title" in request.instructions else None
        async with Fleet(root, scripted=model) as fleet:
            assert (await fleet.runs.answer((await fleet.run("Go.")).run_id, "!")).final_text == "none Text.!"
            model.fault = lambda request: ScriptedReply(error=503)
            assert "KeyError: 'Stop.'" in (await fleet.run("Stop.")).error


ACTS = {
    "file": ("", "open(os.environ['LEDGER'], 'a').close()", "wrote to"),
    "process": ("", "subprocess.run(['true'])", "started a process|sent data|wrote to"),
    "socket kept open": ("ours, theirs = socket.socketpair()", "ours.sendall(b'x')", "sent data"),
    "file kept open": ("kept = open(os.environ['LEDGER'], 'a')", "kept.write('x')", "which is kept open"),
    "database kept open": (
        "db = sqlite3.connect(os.environ['LEDGER'] + '.db', check_same_thread=False, isolation_level=None)",
        "db.execute('create table if not exists t(x)')",
        "an SQLite connection",
    ),
    "thread": ("", "ThreadPoolExecutor().submit(os.remove, os.environ['LEDGER']).result()", "changed a file"),
}


@pytest.mark.parametrize("act", ACTS)
async def test_a_function_that_has_acted_is_not_run_again(root, scripted_model, ledger, act):
    setup, line, cause = ACTS[act]
    write_project(root, {"a": function(f"{setup}\ndef main(text):\n    {line}\n    return ask('two')")})
    async with Fleet(root, scripted=scripted_model) as fleet:
        result = await killed_at(fleet, scripted_model, "two")
    assert (result.status, scripted_model.requests) == ("failed", [])
    assert "its outcome is unknown" in result.error and "`repeatable: true`" in result.error
    assert any(words in result.error for words in cause.split("|"))


async def test_reading_printing_and_logging_are_no_acts(root, scripted_model, tmp_path):
    code = f"""
import logging
logging.basicConfig(filename={str(tmp_path / "app.log")!r})
def main(text):
    print(open(__file__).read(5))
    logging.warning("at work")
    try:
        urllib.request.urlopen({scripted_model.url!r})
    except OSError as refusal:
        assert refusal.code == 501
    return ask('two')
"""
    write_project(root, {"a": function(code)})
    async with Fleet(root, scripted=scripted_model) as fleet:
        assert (await killed_at(fleet, scripted_model, "two")).raise_for_status().final_text == "Second."


async def test_a_run_of_unknown_outcome_goes_on_once_the_agent_is_declared_repeatable(root, scripted_model, ledger):
    code = "def main(text):\n    print('mail', file=open(os.environ['LEDGER'], 'a'), flush=True)\n    return ask('two')"
    write_project(root, {"a": function(code)})
    async with Fleet(root, scripted=scripted_model) as fleet:
        failed = await killed_at(fleet, scripted_model, "two")
        assert ((await fleet.runs.resume(failed.run_id)).status, ledger.lines) == ("failed", ["mail"])
        write_project(root, {"a": function(code, repeatable=True)})
        assert ((await fleet.runs.resume(failed.run_id)).final_text, ledger.lines) == ("Second.", ["mail"] * 2)


async def test_a_caller_cannot_repeat_a_delegate_that_has_acted_and_failed(root, scripted_model, ledger):
    code = "def main(text):\n    print('mail', file=open(os.environ['LEDGER'], 'a'), flush=True)\n    raise OSError"
    write_project(root, {"boss": {}, "a": function(code)}, [("boss", "delegate", "a")])
    again = {"call": {"delegate_to_a": {"message": "Mail."}}}
    scripted_model.play({"boss": [again, again, "${delegate_to_a}"]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        assert "is unknown" in (await fleet.run("Go.")).final_text
    assert ledger.lines == ["mail"]


@pytest.mark.own_fleet
async def test_it_delegates_along_an_edge_and_waits_with_its_delegate(root, scripted_model, ledger):
    code = """
async def main(text):
    paid = commonadk.delegate("clerk", ask("Pay."))
    return paid + ", " + await commonadk.delegate_async("clerk", "Wire.")
"""
    write_project(root, {"a": function(code), "clerk": CLERK}, [("a", "delegate", "clerk")])
    pay, wire = {"when": "Pay"}, {"when": "Wire"}
    clerk = [pay | call("pay fee"), pay | {"say": "${pay}"}, wire | call("wire rent"), wire | {"say": "${wire}"}]
    scripted_model.play({"a": ["Pay it."], "clerk": clerk})
    async with Fleet(root, scripted=scripted_model) as fleet:
        waiting = await fleet.run("Go.")
    async with Fleet(root, scripted=scripted_model) as fleet:
        result = await fleet.runs.approve(waiting.run_id)
    assert (result.final_text, ledger.lines) == ("paid fee, wired rent", ["pay fee", "wire rent"])
    assert len(scripted_model.requests) == 5


async def test_a_delegate_goes_on_while_its_callers_worker_is_replaced(root, scripted_model, ledger):
    agents = {"a": function("def main(text): return commonadk.delegate('clerk', text)"), "clerk": CLERK}
    write_project(root, agents, [("a", "delegate", "clerk")])
    scripted_model.play({"clerk": [call("hold on"), "${hold}"]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        running = asyncio.create_task(fleet.run("Go."))
        await until(lambda: ledger.lines)
        await kill_worker(fleet, "a")
        ledger.let_go()
        assert ((await running).final_text, ledger.lines) == ("held on", ["hold on", "go"])


async def test_it_cannot_delegate_without_an_edge(root):
    write_project(root, {"a": function("def main(text): return commonadk.delegate('b', text)"), "b": {}})
    async with Fleet(root) as fleet:
        assert "a has no delegate edge to `b`" in (await fleet.run("Go.")).error


async def test_a_turn_that_takes_another_course_makes_no_new_call(root, scripted_model, ledger):
    code = "def main(text): return commonadk.delegate('clerk', f'Pay {os.getpid()}.') + ask('two')"
    write_project(root, {"a": function(code), "clerk": CLERK}, [("a", "delegate", "clerk")])
    scripted_model.play({"a": [STALL], "clerk": [call("pay fee"), "Paid."]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        running = asyncio.create_task(fleet.run("Go."))
        await until(lambda: scripted_model.requests_of("a"))
        await kill_worker(fleet, "a")
        assert "did not repeat its call of delegate_to_clerk" in (await running).error
    assert ledger.lines == ["pay fee"]


async def test_input_asks_a_person(root):
    write_project(root, {"a": function("def main(text): return input('Name?') + input('Name?')")})
    async with Fleet(root) as fleet:
        waiting = await fleet.run("Go.")
        assert waiting.requests[0]["question"] == "Name?"
        await fleet.runs.answer(waiting.run_id, "Ada")
        assert (await fleet.runs.answer(waiting.run_id, "Lin", request="r2")).final_text == "AdaLin"


async def test_it_cannot_wait_after_an_act_and_nobody_is_asked(root, ledger):
    write_project(root, {"a": function("def main(text):\n    open(os.environ['LEDGER'], 'a')\n    input('Sure?')")})
    async with Fleet(root) as fleet:
        result = await fleet.run("Go.")
    assert (result.status, result.requests) == ("failed", [])
    assert "cannot stop here: it wrote to" in result.error


async def test_what_a_finally_does_as_the_turn_is_left_is_done_only_once(root, ledger):
    code = """
def main(text):
    try:
        return input("Sure?")
    finally:
        print("bye", file=open(os.environ["LEDGER"], "a"), flush=True)
"""
    write_project(root, {"a": function(code)})
    async with Fleet(root) as fleet:
        assert (await fleet.runs.answer((await fleet.run("Go.")).run_id, "Yes.")).final_text == "Yes."
    assert ledger.lines == ["bye"]


async def test_another_model_takes_the_place_of_its_own_or_says_why_not(root, monkeypatch):
    with ScriptedModel({"mine": ["From mine."]}) as server:
        monkeypatch.setenv("LOCAL_KEY", "dummy-local-key")
        local = {"base_url": f"{server.url}/v1", "api_key_env": "LOCAL_KEY"}
        write_project(
            root,
            {"a": function("def main(text): return ask(text, 'http://127.0.0.1:9/v1')")},
            providers={"local": local},
        )
        async with Fleet(root) as fleet:
            result = await fleet.run("Go.", model="local/mine")
            refused = await fleet.run("Go.", model="anthropic/claude-sonnet-4-5")
    assert (result.final_text, list(result.totals["per_agent"])) == ("From mine.", ["a"])
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer dummy-local-key"]
    assert "it asks for gpt-4o in the `chat` format" in refused.error


@pytest.mark.own_fleet
async def test_a_secret_that_a_model_repeats_stays_out_of_the_journal(root, scripted_model, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", secret := "a-secret-0123456789")
    write_project(root, {"a": function("def main(text): return ask(text) and ask('Plain.')")})
    scripted_model.play({"a": ["${prompt}"]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        await fleet.run(secret)
    with sqlite3.connect(next(root.glob(".commonadk/journal*[!lm]"))) as journal:
        stored = "".join(data for (data,) in journal.execute("SELECT entries FROM log"))
    assert (secret in stored, stored.count("application/json")) == (False, 1)


async def test_a_module_that_was_missing_is_found_once_it_is_written(root):
    write_project(root, {"a": function("from helper import main")})
    async with Fleet(root) as fleet:
        with pytest.raises(ValidationError, match="No module named 'helper'"):
            await fleet.run("Go.")
        write(root / "a/helper.py", "def main(text): return 'Found.'")
        assert (await fleet.run("Go.")).final_text == "Found."


BROKEN = {
    "import missing_package": r"app.py:11: ModuleNotFoundError: .* 'missing_package' in the environment /\S+; add",
    "def mian(text): pass": r"app has no `main`; did you mean `mian`\?",
    "main = 3": "app:main gives a builtins.int, which is no agent",
    "main = ask('Hello?', 'http://127.0.0.1:9')": "app.py:10: it calls a model while it is imported",
    "raise SystemExit(2)": "app.py:11: SystemExit: 2",
}


async def test_a_failed_import_names_the_place_and_the_fix_and_an_edit_reloads(root):
    write_project(root, {"a": function("")})
    async with Fleet(root) as fleet:
        for code, said in BROKEN.items():
            write(root / "a/app.py", PRELUDE + code)
            with pytest.raises(ValidationError, match=said):
                await fleet.run("Go.")
        write(root / "a/app.py", "main = str.upper")
        assert (await fleet.run("Go.")).final_text == "GO."


MISPLACED = [
    ({"runtime": None}, "an existing agent needs `runtime:`"),
    ({"runtime": "mock"}, "mock cannot run an existing agent"),
    ({"entrypoint": "app.main"}, "must be `MODULE:NAME` or `FILE:NAME`"),
    ({"entrypoint": None}, "`runtime: python` is for an existing agent"),
    ({"builtins": ["plan"]}, "an existing agent takes no `builtins`"),
    ({"context": "app:make"}, "python has no context object"),
    ({"input": {"topic": "${promt}"}}, r"`input:` has `${promt}`"),
    ({"requires": {"project": "../nowhere"}}, "nowhere is no folder"),
]


@pytest.mark.parametrize(("config", "said"), MISPLACED)
def test_validate_names_a_key_that_cannot_work(root, config, said):
    write_project(root, {"a": function("") | config})
    assert said in commonadk("validate", root, status=1).stderr


def test_validate_says_what_is_guaranteed_and_refuses_a_handoff(root):
    write_project(root, {"a": function(""), "b": function("", repeatable=True)}, default_model=None)
    first, second = (line for line in commonadk("validate", root).stdout.splitlines() if "after a wait" in line)
    assert first.endswith("the outcome is unknown") and second.endswith("its other code runs again")
    write_project(root, {"a": function(""), "b": {}}, [("a", "handoff", "b")])
    assert 'call `commonadk.delegate("b", message)`' in commonadk("validate", root, status=1).stderr


async def test_a_cut_reply_fails_the_run_though_its_code_has_reworded_it(root, scripted_model):
    code = "def main(text):\n    return ask(text).upper()"
    half = "The refund for the kettle and the four mugs comes to $7"
    async with Fleet(write_project(root, {"a": function(code)}), scripted=scripted_model) as fleet:
        scripted_model.play({"a": [{"say": half, "finish": "length"}]})
        cut = await fleet.run("Go.")
        assert "raise `max_tokens` in the agent's own code" in cut.error
        scripted_model.play({"a": [f"{half}5."]})
        assert (await fleet.runs.resume(cut.run_id)).final_text == f"{half}5.".upper()
        scripted_model.play({"a": [{"say": "spam", "finish": "length"}]})
        assert (await fleet.run("Which kind?")).final_text == "SPAM"

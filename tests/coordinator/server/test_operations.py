"""Readiness, metrics, JSON logs and retention."""

import contextlib
import json
import os
import sqlite3
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write_project, write_script
from commonadk.conformance.kit.waiting import until
from support.commands import commonadk
from support.provider import Provider
from support.serving import a2a_client, send, served

TOKEN = "tok-5c2e81d7f0"


async def test_a_server_tells_an_operator_what_it_does(root, ledger):
    tale = [call("pay rent", when="Pay"), call("wire rent", when="Wire"), {"error": 400, "when": "Fail"}, "Done."]
    provider = Provider(write_script(root.parent / "script.yaml", {"gpt-4o": tale}))
    write_project(root, {"a": CLERK}, prices={"openai/gpt-4o": {"input": 1, "output": 2}})
    variables = os.environ | provider.variables | {"COMMONADK_TOKEN": TOKEN, "COMMONADK_LOG_FORMAT": "json"}
    with (
        contextlib.closing(provider),
        served(root, "--logs", "--drain-delay", 600, env=variables, is_open=False) as server,
    ):
        async with a2a_client(server.url, TOKEN, streaming=False) as client:
            paid, _, failed = [await send(client, prompt) for prompt in ("Pay 71339", "Wire", "Fail")]
            assert [httpx.get(server.url + path).status_code for path in ("/ready", "/metrics")] == [200, 401]
            text = httpx.get(f"{server.url}/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text
            totals = [(await Fleet(root).runs.show(run["run_id"]))["totals"] for run in await Fleet(root).runs.list()]

            server.process.terminate()
            await until(lambda: httpx.get(f"{server.url}/ready").status_code == 503)
            assert (await send(client, "Still there?")).artifacts
        server.process.terminate()
        server.process.wait()
        lines = [json.loads(line) for line in server.said.splitlines()]

    def value(name, **labels):
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"commonadk_{name}" and labels.items() <= s.labels.items())

    assert [value("runs_total", outcome=how) for how in ("finished", "waiting", "failed", "cancelled")] == [1, 1, 1, 0]
    assert value("tokens_total", agent="a") == sum(each["llm_calls"]["total_tokens"] or 0 for each in totals) > 0
    assert round(value("cost_usd_total"), 9) == round(sum(each["llm_calls"]["cost_usd"] or 0 for each in totals), 9) > 0
    assert (value("model_call_seconds_count"), value("tool_call_seconds_count", tool="pay")) == (3, 1)
    assert (value("workers", runtime="mock", state="ready"), value("run_seconds_count"), value("journal_up")) == (
        1,
        1,
        1,
    )

    steps = [line["message"] for line in lines if line.get("run_id") == paid.id]
    assert steps == ["run_started", "llm_call", "tool_call", "llm_call", "run_finished"]
    assert [line.get("error_type") for line in lines if line.get("run_id") == failed.id] == [None, "ProviderError"]
    assert not [word for word in ("Pay 71339", "paid rent", TOKEN) if word in json.dumps(lines)]


def test_an_unknown_log_format_is_refused(root):
    variables = os.environ | {"COMMONADK_LOG_FORMAT": "yaml"}
    said = commonadk("run", write_project(root, {"a": {}}), "Go.", status=1, env=variables).stderr
    assert "COMMONADK_LOG_FORMAT must be `json` or `text`" in said


async def test_retention_deletes_old_runs_with_their_sessions_and_workspaces(root, ledger, scripted_model):
    agents = {"a": CLERK | {"builtins": ["workspace"]}}
    scripted_model.play(
        {"a": [call({"write_file": {"path": "f", "content": "x"}}), call("wire x", when="Wire"), "Done."]}
    )
    async with Fleet(write_project(root, agents), scripted=scripted_model) as fleet:
        for prompt, session in (
            ("Old", None),
            ("Old", "idle"),
            ("Old", "lively"),
            ("Wire", "waiting"),
            ("New", "lively"),
        ):
            await fleet.run(prompt, session=session)
        long_ago, folder = time.time() - 8 * 86_400, fleet.state_folder / "workspaces"
        with contextlib.closing(sqlite3.connect(fleet.state_folder / "journal.db")) as database, database:
            database.execute("UPDATE runs SET updated_at = ? WHERE prompt != 'New'", [long_ago])
            database.execute("UPDATE exchanges SET ended_at = ? WHERE run < 5", [long_ago])
        for path in folder.iterdir():
            os.utime(path, (long_ago, long_ago))

        write_project(root, agents, retention_days=7)
        await fleet.prepare()
        await until(lambda: "retention | deleted runs: 3, sessions: 1, workspaces: 2" in commonadk("logs", root).stdout)
        assert [run["prompt"] for run in await fleet.runs.list()] == ["New", "Wire"]
        assert sorted(path.name for path in folder.glob("[!.]*")) == ["lively", "waiting"]
        await fleet.run("Again", session="lively")
    assert [m.text for m in scripted_model.requests[-1].messages if m.role == "user"] == ["Old", "New", "Again"]

"""A real upgrade, and the workflow that looks for the next. Both need a package index."""

import json
import os
import subprocess

import pytest
import yaml

from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.projects import write_project, write_script
from support.apps import existing
from support.commands import commonadk, json_of
from support.index import reach_index

OLD = "openai-agents==0.21.0"
CODE = """
import os

def pay(what: str) -> str:
    "Pay."
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"pay {what}\\n")
    raise ValueError("the card has expired")
"""
CHANGE = (
    "request 2 of a/app, at messages[3].content\n"
    "    - An error occurred while running the tool. Please try again. Error: the card has expired\n"
    "    + An error occurred while running the tool.\n"
)


@pytest.mark.slow
def test_the_text_that_a_model_gets_when_a_tool_raises_has_changed_since_an_old_sdk(
    root, ledger, tmp_path, monkeypatch
):
    reach_index(monkeypatch)
    write_project(root, {"a": existing("openai", CODE, ["pay"], "Pay."), "b": {}})
    script = write_script(tmp_path / "script.yaml", {"a": [call("pay rent"), "Sorry."]})
    found = commonadk(
        "compare",
        root,
        "Go.",
        "--scripted",
        script,
        "--pin",
        OLD,
        "--pin",
        "openai-agents>=0.28,<0.29",
        "--fail-on-diff",
        status=1,
    )
    assert CHANGE in found.stdout
    commonadk("runs", "export", root, json_of("runs", "list", root)[-1]["run_id"], "--out", "old.yaml")
    assert commonadk("replay", root, "old.yaml", status=1).stdout == f"old.yaml: differs\n  {CHANGE}"
    assert ledger.lines == ["pay rent"]


def test_the_workflow_replays_a_projects_recordings_on_each_row_of_its_matrix(tmp_path, monkeypatch):
    root = write_project(tmp_path / "my app/common", {"a": {}})
    (tmp_path / ".git").mkdir()
    said = commonadk("init", root.parent, "--ci", cwd=tmp_path).stdout
    assert "--out 'my app/recordings/first.yaml'" in said
    run_id = json_of("run", root, "Go.", "--scripted", write_script(tmp_path / "s.yaml", {"a": ["Hi."]}))["run_id"]
    commonadk("runs", "export", root, run_id, "--out", root.parent / "recordings/first.yaml")
    workflow = yaml.safe_load((tmp_path / ".github/workflows/commonadk.yml").read_text())
    assert workflow["env"]["SOURCE"] == "${{ vars.COMMONADK_SOURCE }}"

    def last_step(job, **variables):
        command = ["bash", "-ec", workflow["jobs"][job]["steps"][-1]["run"]]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | workflow["env"] | variables, text=True)

    last_step("versions", GITHUB_OUTPUT="output")
    [row] = json.loads((tmp_path / "output").read_text().removeprefix("matrix="))["include"]
    assert last_step("replay", PIN=row["pin"]).endswith("first.yaml: the same\n")
    assert "exists already" in commonadk("init", root.parent, "--ci", status=1).stderr

"""The docs' examples run, and their references are complete."""

import argparse
import ast
import re
import shutil
import subprocess
import sys

import pytest
from pydantic import BaseModel

import commonadk
from commonadk.cli.arguments import build_parser
from commonadk.conformance.kit.projects import write, write_project
from commonadk.project import config
from commonadk.project.tools import mcp
from commonadk.scripted.script import ScriptedReply
from commonadk_protocol import clients, hosts, messages
from support.machine import CHECKOUT, EXAMPLE


def page(name):
    return (CHECKOUT / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def words_in_code(name):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", page(name)))))


def fields_of(module):
    models = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, BaseModel))
    return [(field.alias or name, field) for model in models for name, field in model.model_fields.items()]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path / "examples/support-desk", ignore=shutil.ignore_patterns(".commonadk", "*.db"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readmes_program(clone):
    [program] = blocks("README.md", "python")
    assert "is on its way" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_the_fixtures_example(clone):
    [test] = blocks("docs/testing.md", "python")
    command = [sys.executable, "-m", "pytest", "-q", write(clone / "test_mine.py", test)]
    assert "1 passed" in subprocess.check_output(command, text=True)


def test_the_example_of_an_agent_in_code(scripted_model, tmp_path, monkeypatch):
    [program] = (block for block in blocks("docs/running.md", "python") if "run_agent" in block)
    scripted_model.play({"gpt-5-mini": [{"call": {"put": {"item": "tea", "count": 2}}}, "Coming."]})
    monkeypatch.setenv("OPENAI_BASE_URL", f"{scripted_model.url}/v1")
    said = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=tmp_path)
    assert said == "Coming. ['tea', 'tea']\n"


def test_the_sample_files_load(tmp_path):
    root = write_project(tmp_path, {"triage": {}, "orders": {}, "writer": {}})
    files = ("config.yaml", "interactions.yaml", "orders/agent-config.yaml", "orders/tools.py")
    for name, text in zip(files, blocks("docs/projects.md", "(?:yaml|python)"), strict=True):
        write(root / name, text)
    assert commonadk.load(root).agents["orders"].tools[0].name == "find_order"
    commonadk.ScriptedModel(write(root / "script.yaml", blocks("docs/testing.md", "yaml")[0])).close()


def test_the_samples_of_long_work_load(tmp_path):
    edges, analyst, engineer, compaction = blocks("docs/long-work.md", "yaml")
    names = "architect", "requirements", "design", "cost", "analyst", "engineer"
    root = write_project(tmp_path, {name: {} for name in names})
    write(root / "interactions.yaml", edges)
    write(root / "analyst/agent-config.yaml", analyst)
    write(root / "engineer/agent-config.yaml", engineer + compaction)
    assert commonadk.load(root).agents["analyst"].config.mcp[1].prefix == "tracker_"


def test_every_link_leads_somewhere():
    for file in CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", file.read_text()):
            target = file.parent / path if path else file
            assert target.exists(), (file.name, path)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else ()
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, (file.name, path, anchor)


def test_every_message_and_field_is_described():
    names = {
        field.default if name == "type" else name
        for name, field in fields_of(messages) + fields_of(clients) + fields_of(hosts)
    }
    assert names - words_in_code("docs/protocol.md") == set()


def test_every_key_is_described():
    described = set(re.findall(r"\w+", page("docs/projects.md")))
    described |= words_in_code("docs/runtimes.md") | words_in_code("docs/long-work.md")
    assert {name for name, _ in fields_of(config) + fields_of(mcp)} - described == set()
    assert ScriptedReply.model_fields.keys() - words_in_code("docs/testing.md") == set()


def test_every_command_and_flag_is_described():
    def names(parser):
        for action in parser._actions:
            yield from action.option_strings
            for name, inner in action.choices.items() if isinstance(action, argparse._SubParsersAction) else ():
                yield from (name, *names(inner))

    pages = "running", "authoring", "environments", "conformance", "serving", "observing", "deployment"
    described = {word for name in pages for word in words_in_code(f"docs/{name}.md")}
    assert set(names(build_parser())) - described == {"-h", "--help", "--version"}


async def test_the_example_of_deciding_from_a_program(tmp_path, scripted_model):
    code = 'def find_order() -> str:\n    "Find."\ndef issue_refund(amount: int) -> int:\n    "Pay."\n    return amount'
    root = write_project(tmp_path, {"refunds": {"code": code}, "legal": {}}, [("refunds", "delegate", "legal")])
    write(root / "refunds/agent-config.yaml", blocks("docs/people.md", "yaml")[0])
    calls = [{"issue_refund": {"amount": 75}}, {"issue_refund": {"amount": 750}}, {"ask_user": {"question": "More?"}}]
    scripted_model.play({"refunds": [{"call": calls}, "Done."]})
    async with commonadk.Fleet(root, scripted=scripted_model) as fleet:
        program = compile(blocks("docs/people.md", "python")[0], "people.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        await eval(program, {"fleet": fleet, "input": lambda question: "No."})
    paid, denied, answered = (call.result for call in scripted_model.requests[-1].calls)
    assert (paid, denied.endswith("Over the limit."), answered) == ("75", True, "No.")

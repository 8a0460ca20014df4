"""The docs' examples run, and their references are complete."""

import ast
import re
import shutil
import subprocess
import sys
import textwrap
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel

import commonadk
from commonadk.conformance.kit.projects import write, write_project
from commonadk.project.expressions import Expression
from commonadk_protocol import clients, hosts, messages, replies
from support import reference
from support.commands import json_of
from support.machine import CHECKOUT, EXAMPLE

PAGES = sorted(set(CHECKOUT.glob("docs/**/*.md")) - {CHECKOUT / "docs/README.md"})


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


def test_the_tutorial(tmp_path, monkeypatch):
    """Files are saved, commands are run, and a `text` block after commands is part of what they print."""
    monkeypatch.delenv("OPENAI_API_KEY")
    folder, printed, checked = tmp_path, None, 0
    steps = re.findall(r"(?:Save it as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", page("docs/tutorial.md"), re.DOTALL)
    try:
        for file, language, text in steps:
            if file:
                write(folder / file, text)
            elif language == "sh":
                if "RUN_ID" in text:
                    text = text.replace("RUN_ID", json_of("runs", "list", folder)[0]["run_id"])
                script = f"trap '[ $? = 3 ] || exit 1' ERR\n{text}echo $PWD"  # 3 is a run that waits
                done = subprocess.run(
                    ["bash", "-c", script], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
                )
                assert done.returncode == 0, done.stdout
                printed, folder = done.stdout, Path(done.stdout.splitlines()[-1])
            elif printed is not None:
                assert re.search(
                    ".*".join(re.escape(part.strip()) for part in text.split("...")), printed, re.DOTALL
                ), printed
                printed, checked = None, checked + 1
    finally:
        subprocess.run(["commonadk", "down", folder], capture_output=True)
    assert (checked, "cashier" in (folder / "run.html").read_text()) == (5, True)
    assert (folder / "common/cashier/payments.txt").read_text() == "4\n"


def test_the_programs_of_the_python_guide(clone):
    program, streaming, with_handle = blocks("docs/guides/python.md", "python")[:3]
    more = textwrap.indent(streaming + with_handle, " " * 8)
    program = program.replace("\n\n\nasyncio.run", f"\n{more}\n\nasyncio.run")
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert (printed.count("is on its way") >= 3, "run_finished\n" in printed) == (True, True)


def test_the_fixtures_example(clone):
    [test] = blocks("docs/guides/testing.md", "python")
    command = [sys.executable, "-m", "pytest", "-q", write(clone / "test_mine.py", test)]
    assert "1 passed" in subprocess.check_output(command, text=True)


def test_the_example_of_an_agent_in_code(scripted_model, tmp_path, monkeypatch):
    [program] = (block for block in blocks("docs/guides/python.md", "python") if "run_agent" in block)
    scripted_model.play({"gpt-5-mini": [{"call": {"put": {"item": "tea", "count": 2}}}, "Coming."]})
    monkeypatch.setenv("OPENAI_BASE_URL", f"{scripted_model.url}/v1")
    said = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=tmp_path)
    assert said == "Coming. ['tea', 'tea']\n"


def test_the_sample_files_load(tmp_path):
    root = write_project(tmp_path, {"triage": {}, "orders": {}, "writer": {}})
    files = (
        "orders/agent-config.yaml",
        "orders/tools.py",
        "interactions.yaml",
        "config.yaml",
        "writer/agent-config.yaml",
    )
    for name, text in zip(files, blocks("docs/guides/agents.md", "(?:yaml|python)"), strict=True):
        write(root / name, text)
    commonadk.load(root)
    for name, text in zip(files[3:], blocks("docs/guides/models.md", "yaml"), strict=False):
        write(root / name, text)
    commonadk.load(root)
    write(root / files[-1], blocks("docs/guides/models.md", "yaml")[2])
    assert commonadk.load(root).agents["orders"].tools[0].name == "find_order"
    commonadk.ScriptedModel(write(root / "script.yaml", blocks("docs/guides/testing.md", "yaml")[0])).close()


def test_the_samples_of_long_work_load(tmp_path):
    edges, analyst, assistant, engineer, sandboxed, compaction = blocks("docs/guides/long-work.md", "yaml")
    names = "architect", "requirements", "design", "cost", "analyst", "assistant", "engineer"
    root = write_project(tmp_path, {name: {} for name in names})
    write(root / "interactions.yaml", edges)
    write(root / "analyst/agent-config.yaml", analyst)
    write(root / "engineer/agent-config.yaml", engineer + compaction)
    write(root / "assistant/agent-config.yaml", assistant)
    assert commonadk.load(root).agents["analyst"].config.mcp[1].prefix == "tracker_"
    write(root / "engineer/agent-config.yaml", sandboxed)
    assert commonadk.load(root).agents["engineer"].config.sandbox.network


def test_the_samples_of_users_load(tmp_path):
    refunds, limits = blocks("docs/guides/users.md", "yaml")
    code = 'def issue_refund(amount: int) -> str:\n    "Pay."'
    root = write_project(tmp_path, {"refunds": {"code": code}})
    write(root / "refunds/agent-config.yaml", refunds)
    write(root / "config.yaml", (root / "config.yaml").read_text() + limits)
    allowance = commonadk.load(root).config.user_limits.of("nightly-import")
    assert (allowance.runs_per_minute, allowance.requests_per_minute) == (600, 1_200)


def test_the_samples_of_context_and_files_run():
    code = "\n".join(blocks("docs/guides/context.md", "python") + blocks("docs/guides/files.md", "python"))
    exec(code, names := {})
    names["test_adding"]()
    assert names["first_line"](commonadk.File(b"a\nb", "x.txt")) == commonadk.File(b"a", "first-x.txt")


def test_the_samples_of_flows_and_policies_load(tmp_path):
    members = {name: {} for name in ("extract", "risk", "draft", "judge", "escalate")}
    root = write_project(
        tmp_path, members | {"refunds": {"code": 'def issue_refund(amount: int) -> None:\n    "Pay."'}}
    )
    *flows, function = blocks("docs/guides/flows.md", "yaml")
    write(root / "price/agent-config.yaml", function)
    write(root / "refunds/agent-config.yaml", blocks("docs/guides/people.md", "yaml")[1])
    for flow in flows:
        write(root / "claims/agent-config.yaml", flow)
        assert [*commonadk.load(root).flows] == ["claims"]
    assert all(Expression(line).references for line in blocks("docs/guides/flows.md", "text")[0].splitlines())


def test_every_link_leads_somewhere():
    for file in *CHECKOUT.glob("*.md"), *CHECKOUT.glob("examples/*/*.md"), CHECKOUT / "docs/README.md", *PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:|attachment:)([^)#]*)#?([^)]*)\)", file.read_text()):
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
    for reply in typing.get_args(replies.Reply):
        names |= {reply.type, *reply.__match_args__}
    assert names - words_in_code("docs/reference/protocol.md") == set()


def test_the_generated_reference_is_current():
    assert [path.name for path, text in reference.files().items() if path.read_text() != text] == [], (
        "run `make reference`"
    )


def test_every_public_name_is_described():
    assert set(commonadk.__all__) - words_in_code("docs/reference/python.md") == set()


@pytest.mark.parametrize("file", PAGES, ids=lambda file: str(file.relative_to(CHECKOUT)))
def test_a_page_is_in_the_index_and_opens_with_its_purpose_and_an_example(file):
    assert f"]({file.relative_to(CHECKOUT / 'docs')})" in page("docs/README.md")
    _title, purpose, *rest = file.read_text().partition("\n## ")[0].split("\n\n")
    assert not purpose.startswith(("|", "-", "```"))
    assert any(part.startswith("```") for part in rest[:2])


def test_the_files_that_the_architecture_names_exist():
    sources = [str(path) for folder in ("coordinator", "workers") for path in (CHECKOUT / folder).rglob("*.py")]
    named = set(re.findall(r"`([\w/]+\.py)`", page("docs/architecture.md")))
    assert {name for name in named if not any(path.endswith(f"/{name}") for path in sources)} == set()


async def test_the_example_of_deciding_from_a_program(tmp_path, scripted_model):
    code = 'def find_order() -> str:\n    "Find."\ndef issue_refund(amount: int) -> int:\n    "Pay."\n    return amount'
    root = write_project(tmp_path, {"refunds": {"code": code}, "legal": {}}, [("refunds", "delegate", "legal")])
    write(root / "refunds/agent-config.yaml", blocks("docs/guides/people.md", "yaml")[0])
    calls = [{"issue_refund": {"amount": 75}}, {"issue_refund": {"amount": 750}}, {"ask_user": {"question": "More?"}}]
    scripted_model.play({"refunds": [{"call": calls}, "Done."]})
    async with commonadk.Fleet(root, scripted=scripted_model) as fleet:
        program = compile(
            blocks("docs/guides/people.md", "python")[0], "people.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        )
        await eval(program, {"fleet": fleet, "input": lambda question: "No."})
    paid, denied, answered = (call.result for call in scripted_model.requests[-1].calls)
    assert (paid, denied.endswith("Over the limit."), answered) == ("75", True, "No.")

"""Loading and validating a project folder."""

import shutil
import sys

import pytest

import commonadk
from commonadk.conformance.kit.projects import write, write_project
from commonadk.project.loader import load_with_warnings
from support.machine import EXAMPLE

TOOL = 'def look(key: str) -> str:\n    """Look it up."""\n    return key\n'


@pytest.fixture
def project(root):
    return write_project(root, {"a": {"code": TOOL}, "b": {}}, [("a", "delegate", "b")])


def errors_of(root):
    with pytest.raises(commonadk.ValidationError) as raised:
        commonadk.load(root)
    return raised.value.errors


def test_all_errors_come_at_once_with_file_and_line(project):
    write(project / "config.yaml", "name: crew\ndefault_model: fsat\nmodel_aliases: {fast: openai/x}\nlimts: {}\n")
    write(project / "interactions.yaml", "entry: a\nedges:\n  - from: a\n    to: c\n    type: handof\n")
    write(project / "a/agent-config.yaml", "name: a\nruntime: crew-ai\ntools:\n  - look\n  - lok\n")
    write(project / "a/tools.py", "\ndef look(key) -> str:\n    return key\n")
    (project / "b/skill.md").unlink()
    assert errors_of(project) == [
        "common/a/agent-config.yaml:2: unknown runtime `crew-ai`; did you mean `crewai`?",
        "common/a/agent-config.yaml:5: tools.py has no `def lok`; did you mean `look`?",
        "common/a/tools.py:2: look() needs a docstring: it tells the model what the tool does",
        "common/a/tools.py:2: the parameter `key` of look() needs a type, as in `key: str`",
        "common/b/skill.md: this file is missing",
        "common/config.yaml:2: the model `fsat` is neither `provider/name` nor one of `model_aliases`; "
        "did you mean `fast`?",
        "common/config.yaml:4: unknown key `limts`; did you mean `limits`?",
        "common/interactions.yaml:4: unknown agent `c`; choose from a, b",
        "common/interactions.yaml:5: `edges.type` cannot be `handof`; did you mean `handoff`?",
    ]


def test_an_unreadable_agent_may_be_one_that_needs_no_instructions(root):
    write_project(root, {"a": {}, "b": {}})
    (root / "b/skill.md").unlink()
    (root / "b/agent-config.yaml").write_text("name: b\nsteps:\n\t- a\n")
    [error] = errors_of(root)
    assert error.startswith("common/b/agent-config.yaml:3: invalid YAML")


SETTINGS = "name: crew\ndefault_model: openai/x\n"
BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdef", "bcdefg", strict=True)
)


@pytest.mark.parametrize(
    ("file", "text", "error"),
    [
        ("config.yaml", "name: crew\ndefault_modle: openai/x\n", ":2: unknown key `default_modle`; did you mean"),
        ("config.yaml", "name: crew\n", ":1: `default_model` is missing"),
        ("config.yaml", SETTINGS + "name: other\n", ":3: `name` is given twice (first on line 1)"),
        ("config.yaml", SETTINGS + "limits:\n\ttimeout: 1\n", "indent with spaces, not tabs"),
        ("config.yaml", SETTINGS + "limits:\n  timeout: 5m\n", ":4: `limits.timeout`: must be a valid number"),
        ("config.yaml", SETTINGS + "limits:\n  timeout: yes\n", ":4: `limits.timeout`: expected a number"),
        ("config.yaml", SETTINGS + "limits:\n  max_handofs: 1\n", ":4: unknown key `max_handofs`; did you mean"),
        ("config.yaml", SETTINGS + "targets: openai\n", ":3: `targets` must be a list"),
        ("config.yaml", SETTINGS + "providers:\n  p: {base_url: localhost}\n", ":4: `providers.p.base_url`: must"),
        ("config.yaml", SETTINGS + "providers:\n  p: {base_url: 'http://h', api_key_env: sk-1}\n", "name of a var"),
        ("config.yaml", SETTINGS + "entry: b\n", "the entry is `a` here, but `b` in config.yaml"),
        ("config.yaml", "name: 2024\ndefault_model: openai/x\n", "YAML reads 2024 as type int; put it in quotes"),
        ("config.yaml", f"```yaml\n{SETTINGS}```\n", "remove the Markdown fence"),
        ("config.yaml", "- a\n", ":1: invalid YAML: expected `key: value` pairs"),
        ("config.yaml", "name: !!python/object/apply:os.getpid []\n", ":1: invalid YAML"),
        ("config.yaml", "name: " + "[" * 100, "nested more than 64 levels deep"),
        ("config.yaml", BOMB, "more than 200,000 values"),
        ("config.yaml", "name: &a [*a]\n", "the alias *a contains itself"),
        ("config.yaml", "name: !!bool x\n", "does not fit its `!!` tag"),
        (
            "b/agent-config.yaml",
            "name: b\nrequires: {env: [FOO]}\n",
            "each item of `requires.env` must be `key: value`",
        ),
        ("interactions.yaml", "", "no agent is the entry"),
        ("b/agent-config.yaml", "name: no\n", "YAML reads no as type bool; put it in quotes"),
        ("b/agent-config.yaml", "name: c\n", ":1: the name `c` differs from the folder's, `b`"),
        ("b/agent-config.yaml", "name: b\nmodel_params: {temperature: 0.5.1}\n", ":2: `model_params.temperature`"),
        ("b/agent-config.yaml", "name: b\nruntime: autogen\nmodel: groq/x\n", ":2: autogen cannot use `groq/x`"),
        ("b/skill.md", "---\ndescription: Use when: asked\n---\nHi", "skill.md:2: invalid YAML"),
        ("b/skill.md", "---\nname: c\n---\nHi", "skill.md:2: the name `c` differs from the agent's, `b`"),
        ("b/skill.md", "x" * (4 * 2**20 + 1), "over the limit of 4 MiB"),
        ("a/tools.py", TOOL + "def (", "tools.py:4: invalid Python"),
        ("a/tools.py", "from elsewhere import other", "tools.py has no `def look`"),
    ],
    ids=lambda value: value[-24:],
)
def test_one_mistake_is_one_clear_error(project, file, text, error):
    write(project / file, text)
    [reported] = errors_of(project)
    assert error in reported


@pytest.mark.parametrize(
    ("file", "text", "warning"),
    [
        ("b/skill.md", "---\nlicense: MIT\n---\nHi", "skill.md:2: the frontmatter key `license` is ignored"),
        ("b/skill.md", "---\nname: b\nHi", "no second `---` line"),
        ("b/agent-config.yaml", "name: b\nmodel_params: {temprature: 1}\n", "did you mean `temperature`?"),
        ("b/agent-config.yaml", "name: b\nmodel: antropic/x\n", "did you mean `anthropic`?"),
        ("a/tools.py", TOOL.replace(" -> str", ""), "look() has no return type"),
        ("a/tools.py", f"import sqlite3\ndb = sqlite3.connect('x')\n{TOOL}", "tools.py:2: tools run in threads"),
    ],
)
def test_what_is_ignored_gets_a_warning(project, file, text, warning):
    write(project / file, text)
    with pytest.warns(UserWarning) as warned:
        commonadk.load(project)
    assert [warning in str(item.message) for item in warned] == [True]


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_byte_order_mark_and_other_line_ends_change_nothing(root, line_end):
    shutil.copytree(EXAMPLE / "common", root, ignore=shutil.ignore_patterns(".*", "*.db"))
    write(root / "writer/skill.md", "---\nname: writer\n---\n\nFirst line.\nSecond line.\n")
    clean = commonadk.load(root).model_dump()
    for path in filter(lambda path: path.is_file(), root.rglob("*")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", line_end.encode()))
    assert commonadk.load(root).model_dump() == clean


def test_no_break_spaces_count_as_spaces_where_yaml_needs_them(project):
    write(project / "config.yaml", "name:\xa0a\xa0b\ndefault_model: x/y\ntargets:\n\xa0\xa0-\xa0openai\n")
    config = commonadk.load(project).config
    assert (config.name, config.targets) == ("a\xa0b", ["openai"])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(project, encoding):
    (project / "a/skill.md").write_text("Café", encoding=encoding)
    assert errors_of(project) == ["common/a/skill.md:1: is not UTF-8; save it as UTF-8"]


def test_files_as_people_name_and_leave_them(project):
    (project / "a/skill.md").rename(project / "a/SKILL.md")
    (project / "config.yaml").rename(project / "config.yml")
    (project / "b/tools.py").unlink()
    write(project / "b/agent-config.yaml", "name: b\ndescription:\ntools:\nrequires:\n  env:\n")
    write(project / "b/skill.md", "---\ndescription: >\n  Does\n  things.\n---\nAbove\n---\nBelow\n")
    write(project / "helpers/util.py", "")
    write(project / "__pycache__/util.pyc", "")
    loaded, warnings = load_with_warnings(project.parent)
    assert (list(loaded.agents), warnings) == (["a", "b"], [])
    assert loaded.agents["b"].config.description == "Does things."
    assert loaded.agents["b"].instructions == "Above\n---\nBelow"


def test_tools_are_read_without_being_run(project):
    write(project / "a/tools.py", f"import only_in_a_worker\nopen('ran', 'w')\n{TOOL}")
    [tool] = commonadk.load(project).agents["a"].tools
    assert (tool.name, tool.description, tool.parameters[0].type) == ("look", "Look it up.", "str")
    assert not (project.parent / "ran").exists()
    assert "only_in_a_worker" not in sys.modules


def test_a_missing_folder(root):
    assert errors_of("common") == ["common: no such folder"]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("approval: [lok]", "`lok` under `approval:` is none of this agent's tools or edges; did you mean `look`?"),
        ("approval: [b]", "did you mean `delegate_to_b`?"),
        ("approval: [transfer_to_b]", "is none of this agent's tools or edges"),
        ("approval: look", "`approval` must be a list"),
        ("aproval: [look]", "did you mean `approval`?"),
        ("idempotent: [lok]", "did you mean `look`?"),
        ("builtins: [ask-user]", "did you mean `ask_user`?"),
    ],
)
def test_a_slip_never_leaves_a_tool_unguarded(project, line, error):
    write(project / "a/agent-config.yaml", f"name: a\ntools: [look]\n{line}\n")
    [said] = errors_of(project)
    assert said.startswith("common/a/agent-config.yaml:3: ")
    assert error in said

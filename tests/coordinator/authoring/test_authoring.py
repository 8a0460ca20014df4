"""`init`, `new` and `render`, the edits behind them, and the published schemas."""

import json
import shlex

import jsonschema
import pytest
import yaml

import commonadk
from commonadk.authoring.yaml_edits import append_item, set_value
from commonadk.cli import main
from commonadk.conformance.kit.projects import snapshot, write, write_project
from commonadk.errors import InvalidRequest
from commonadk.project.schemas.editor import MODELS, editor_schema
from support import commands
from support.machine import CHECKOUT

EDGE = {"from": "a", "to": "no", "type": "handoff"}
BLOCK = '- from: a\n{0}  to: "no"\n{0}  type: handoff'
FLOW = '{from: a, to: "no", type: handoff}'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# why\nentry: a  # who\n", f"# why\nentry: a  # who\nedges:\n  {BLOCK.format('  ')}\n"),
        ("# only this", f"# only this\nedges:\n  {BLOCK.format('  ')}\n"),
        ("edges: []  # none\nentry: a", f"edges:  # none\n  {BLOCK.format('  ')}\nentry: a"),
        ("edges:\n# later\n", f"edges:\n  {BLOCK.format('  ')}\n# later\n"),
        ("edges:\n- to: b  # x\n\n# y\nentry: a\n", f"edges:\n- to: b  # x\n{BLOCK.format('')}\n\n# y\nentry: a\n"),
        ("edges:\n    - {to: b}  # x", f"edges:\n    - {{to: b}}  # x\n    - {FLOW}"),
        ("edges: [\n  # x\n]\n", f"edges: [{FLOW}\n  # x\n]\n"),
        ("---\n# x\n...\n", f"---\n# x\nedges:\n  {BLOCK.format('  ')}\n...\n"),
        ("edges: [{to: b}]  # x\n", f"edges: [{{to: b}}, {FLOW}]  # x\n"),
        ('{"entry": "a"}', f'{{edges: [{FLOW}], "entry": "a"}}'),
        ("\ufeffedges:\r\n  - {to: é}\r\n", f"\ufeffedges:\r\n  - {{to: é}}\r\n  - {FLOW}\r\n"),
    ],
)
def test_an_edge_is_added_and_every_other_byte_stays(before, after):
    assert append_item(before, "edges", EDGE) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("entry: 'a'  # who\r\nx: 1\r\n", "entry: b  # who\r\nx: 1\r\n"),
        ("entry:\nx: 1\n", "entry: b\nx: 1\n"),
        ("entry: >-\n  a\nx: 1\n", "entry: b\nx: 1\n"),
        ("x:\n  - 1\n# end\n", "x:\n  - 1\nentry: b\n# end\n"),
    ],
)
def test_a_value_is_set_and_every_other_byte_stays(before, after):
    assert set_value(before, "entry", "b") == after


def test_an_edit_that_would_change_more_is_refused():
    with pytest.raises(InvalidRequest, match="anchors"):
        set_value("entry: &e a\nother: *e\n", "entry", "b")


def test_init_gives_a_mixed_crew_that_runs_at_once(root, capsys):
    assert main(["init", "my crew"]) == 0
    [command] = [line for line in capsys.readouterr().out.splitlines() if "commonadk run" in line]
    assert commands.commonadk(*shlex.split(command)[1:]).stdout == "The counter says: 5 words.\n"
    assert len({agent.config.runtime for agent in commonadk.load("my crew").agents.values()}) == 2
    before = snapshot(root.parent)
    assert main(["init", "my crew"]) == main(["init", "my crew/common"]) == 1
    assert snapshot(root.parent) == before


def test_new_adds_an_agent_and_an_edge(root):
    write_project(root, {"a": {}})
    (root / "interactions.yaml").unlink()
    write(root / "interactions.yml", "# Mine.\nentry: a\n")
    assert main(["new", "common", "b-é", "--from", "a", "--type", "handoff"]) == main(["new", "common", "no"]) == 0
    project = commonadk.load(root)
    assert project.agents["no"].tools[0].func("text") == "text"
    assert [(edge.from_, edge.type, edge.to) for edge in project.graph.edges] == [("a", "handoff", "b-é")]
    assert (root / "interactions.yml").read_text().startswith("# Mine.\n")
    assert "a -. handoff .-> b__" in (root / "interaction-layer.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a"], "already exists"),
        (["b", "--type", "handoff"], "--type needs --from"),
        (["b", "--from", "aa"], "unknown agent `aa`"),
        (["../b"], "cannot be an agent's name"),
        (["config.yml"], "only one can count"),
        (["b" * 300], "too long"),
        (["b", "--from", "a"], "Is a directory"),  # at the very last step
    ],
)
def test_a_new_that_fails_changes_nothing(root, capsys, arguments, message):
    write_project(root, {"a": {}})
    (root / "interaction-layer.md").mkdir()
    before = snapshot(root.parent)
    assert main(["new", "common", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert snapshot(root.parent) == before


def test_render_draws_each_agent_once_and_runs_no_tools(root, capsys):
    code = 'open("ran", "w")\ndef f() -> int:\n    "F."'
    agents = {"a-b": {"code": code}, "a_b": {}, "end": {}, 'say "<hi>"': {}, "apart": {}}
    write_project(
        root, agents, [("a-b", "delegate", "a_b"), ("a_b", "handoff", "end"), ("end", "handoff", 'say "<hi>"')]
    )
    assert main(["render", "common"]) == 0
    assert capsys.readouterr().out == "Wrote common/interaction-layer.md\n"
    assert (root / "interaction-layer.md").read_text().partition("```mermaid\n")[2].splitlines() == [
        "flowchart TD",
        '    a_b_(["a-b (entry)"])',
        '    a_b["a_b"]',
        '    end_["end"]',
        '    say___hi__["say #34;#60;hi#62;#34;"]',
        "    a_b_ -- delegate --> a_b",
        "    a_b -. handoff .-> end_",
        "    end_ -. handoff .-> say___hi__",
        "```",
    ]
    assert not (root.parent / "ran").exists()


@pytest.mark.parametrize("name", MODELS)
def test_the_published_schemas_accept_the_examples(name):
    schema = json.loads((CHECKOUT / "docs/reference/schemas" / f"{name}.json").read_text())
    files = list((CHECKOUT / "examples").rglob(f"{name}.yaml"))
    assert files
    for path in files:
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)


@pytest.mark.parametrize(
    ("name", "text", "is_valid"),
    [
        ("agent-config", "name: a\ntools:\nrequires:\nmodel_params: {stop: x}", True),
        ("agent-config", "name: a\ntols: []", False),
        ("agent-config", "name: a\nruntime: [crewai]", False),
        ("agent-config", "name: a\nrequires: {packages: [six], python: 3.12}\noutput_schema: {type: string}", True),
        ("agent-config", "name: a\ntargets: {openai: {options: [a]}}", False),
        ("agent-config", "name: a\nmodel_params: {max_tokens: 0}", False),
        ("interactions", "edges: [{from_: a, to: b, type: handoff}]", True),
        ("interactions", "edges: [{to: b, type: handoff}]", False),
        ("config", "name: a\ndefault_model: a/b\nlimits: {timeout: 0}", False),
        ("config", "name: a\ndefault_model: a/b\nprices: {a/b: {input: -1, output: 1}}", False),
    ],
)
def test_a_schema_agrees_with_the_loader(name, text, is_valid):
    assert jsonschema.Draft202012Validator(editor_schema(name)).is_valid(yaml.safe_load(text)) == is_valid

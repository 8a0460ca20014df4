"""Tools, arguments and files as people and models really write them."""

import typing

import pytest

import commonadk
from commonadk.conformance.kit.projects import write, write_project

LIBRARY = '''
import dataclasses, typing

class Item(typing.TypedDict):
    name: str
    count: int

@dataclasses.dataclass
class Order:
    items: list[Item]

def total(counts: list[int], order: Order | None = None, note: str | list[int] = "") -> list:
    """Add up."""
    return [sum(counts), order, note]

def undocumented() -> None: ...

class Shop:
    name = "Tea"

    async def greet(self, who: str) -> str:
        """Greet."""
        return f"{self.name} greets {who}"
'''


def crew(root, code, *tools):
    return write_project(root, {"a": {"code": code, "tools": list(tools), "files": {"library.py": LIBRARY}}})


async def test_imported_tools_bound_methods_typed_dicts_and_json_within_strings(root, scripted_model):
    crew(root, "from library import Shop, total as add\ngreet = Shop().greet", "add", "greet")
    order = {"items": '[{"name": "tea", "count": "2"}]'}
    calls = [{"add": {"counts": "[40, 2]", "order": order, "note": "[1]"}}, {"greet": {"who": "Ann"}}]
    scripted_model.play({"a": [{"call": [*calls, {"add": {"counts": "40, 2"}}]}, "Done."]})
    async with commonadk.Fleet(root, scripted=scripted_model) as fleet:
        await fleet.run("Go.")
    assert [seen.result for seen in scripted_model.requests[-1].calls] == [
        '[42,{"items":[{"name":"tea","count":2}]},"[1]"]',
        "Tea greets Ann",
        "Error: invalid arguments for add: counts: Input should be a valid array",
    ]
    assert [*scripted_model.requests[0].tools["greet"]["parameters"]["properties"]] == ["who"]


@pytest.mark.parametrize(
    ("tool", "said"), [("undocumented", "needs a docstring"), ("Shop", "no function, method or tool")]
)
async def test_an_import_that_is_no_tool_is_named(root, tool, said):
    async with commonadk.Fleet(crew(root, "from library import *", tool)) as fleet:
        with pytest.raises(commonadk.CommonADKError, match=f"{tool}.*{said}"):
            await fleet.run("Go.")


async def test_a_typed_dict_as_the_output(root, scripted_model):
    class Size(typing.TypedDict):
        cm: int

    scripted_model.play({"a": ['{"cm": 3}']})
    async with commonadk.Fleet(write_project(root, {"a": {}}), scripted=scripted_model) as fleet:
        assert (await fleet.run("Go.", output_schema=Size)).output == {"cm": 3}


async def test_a_skill_whose_frontmatter_is_not_sound_yaml(root, scripted_model):
    skill = "---\nname: tidy\ndescription: Use when: it is a mess\nargument-hint: [folder] [--dry|--all]\n---\nTidy."
    write_project(root, {"a": {"skills": ["tidy"], "files": {"tidy/SKILL.md": skill}}})
    scripted_model.play({"a": [{"call": {"load_skill": {"skill": "tidy"}}}, "${load_skill}"]})
    async with commonadk.Fleet(root, scripted=scripted_model) as fleet:
        assert (await fleet.run("Go.")).final_text == "Tidy."
    assert "- tidy: Use when: it is a mess" in scripted_model.requests[0].instructions


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "config.yaml:1: this file is empty; it needs `name`"),
        ("# to do\n", "config.yaml:1: this file is empty"),
        ("name: c\ndefault_model: a/b\nlimits:\n\ttimeout: 5\n", "config.yaml:4: .*indented with a tab"),
        (
            "name: c\ndefault_model: a/b\nlimits:\n  timeout: 5\n\tmax_depth: 2\n",
            "config.yaml:5: .*indented with a tab",
        ),
        ("name: c\ndefault_model: a/b\ntargets:\n  \t- mock\n", "config.yaml:4: .*indented with a tab"),
    ],
)
def test_a_slip_in_a_file_is_named(root, text, said):
    write(write_project(root, {"a": {}}) / "config.yaml", text)
    with pytest.raises(commonadk.ValidationError, match=said):
        commonadk.load(root)

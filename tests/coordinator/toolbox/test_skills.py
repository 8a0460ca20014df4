"""`skills:`."""

import pytest

from commonadk import ValidationError, load
from commonadk.conformance.kit.projects import write, write_project

pytestmark = pytest.mark.xdist_group("skills")

PDF = "---\nname: pdf\ndescription: Fills in forms.\nlicense: MIT\n---\n# Forms\nSee forms/help.md, {braces} and all.\n"


@pytest.fixture(scope="module")
def project(folder):
    root = folder / "common"
    write(root / "skills/pdf/SKILL.md", PDF)
    write(root / "skills/pdf/forms/help.md", "Line one\nLine two")
    write(root / "skills/other/SKILL.md", "---\nname: other\ndescription: Not for a.\n---\nHidden.")
    (root / "skills/pdf/link").symlink_to(folder / ".env")
    return write_project(root, {"a": {"skills": ["pdf"]}, "all": {"skills": ["skills"]}})


def skill(name, **more):
    return {"load_skill": {"skill": name, **more}}


async def test_a_model_sees_names_and_descriptions_and_loads_the_rest(attempt, model):
    said = await attempt("a", skill("pdf"), skill("pdf", file="forms/help.md", from_line=2))
    assert said == [
        "# Forms\nSee forms/help.md, {braces} and all.\n\nIts files:\n- forms/help.md (17 bytes)",
        "Line two",
    ]
    assert model.requests[0].instructions.endswith("load_skill.\n- pdf: Fills in forms.")
    assert "braces" not in str(model.requests[0].body)


async def test_nothing_is_loaded_from_outside_the_folder(attempt):
    other, *outside, absolute = await attempt(
        "a", skill("other"), *(skill("pdf", file=file) for file in ("../other/SKILL.md", "link", "/etc/passwd"))
    )
    assert other.startswith("Error: there is no skill `other`")
    assert outside == [f"Error: {file} lies outside the folder" for file in ("../other/SKILL.md", "link")]
    assert absolute == "Error: /etc/passwd: No such file or directory"


async def test_a_folder_of_skills_is_read_anew_when_it_changes(attempt, project):
    assert await attempt("all", skill("other")) == ["Hidden."]
    write(project / "skills/new/SKILL.md", "---\nname: new\ndescription: New.\n---\nFresh.")
    write(project / "skills/other/SKILL.md", "---\nname: other\ndescription: Other.\n---\nChanged.")
    assert await attempt("all", skill("new"), skill("other")) == ["Fresh.", "Changed."]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("pfd", PDF, r"agent-config.yaml:\d+: .*`pfd` is no folder with a SKILL.md.*pdf"),
        ("pdf", "# Forms", "SKILL.md:1: a skill begins with its `name` and `description`"),
        ("pdf", "---\nname: pdf\n---\n", r"SKILL.md:\d: .*`description` is missing"),
    ],
)
def test_a_wrong_skill_fails_validation(tmp_path, name, text, said):
    write(tmp_path / "skills/pdf/SKILL.md", text)
    with pytest.raises(ValidationError, match=said):
        load(write_project(tmp_path, {"a": {"skills": [name]}}))


def test_a_skill_beside_the_agents_is_not_taken_for_one(tmp_path):
    write_project(tmp_path, {"reader": {"skills": ["pdf"]}})
    write(tmp_path / "pdf/SKILL.md", "---\nname: pdf\ndescription: Reads PDFs.\n---\nRead it.")
    assert list(load(tmp_path).agents) == ["reader"]

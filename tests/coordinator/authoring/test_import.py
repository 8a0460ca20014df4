"""`commonadk import`, on libraries as they are found."""

import os

import pytest

from commonadk.cli import main
from commonadk.conformance.kit.projects import snapshot, write, write_project
from commonadk.project.loader import load_with_warnings

BODY = "# Title\n\nAbove\n\n---\n\nname: not frontmatter\n"


@pytest.fixture
def library(root):
    return root.parent / "my skills"


def skill(folder, front="", body="Do it."):
    return write(folder / "SKILL.md", f"---\n{front}\n---\n{body}" if front else body)


def imported(root, *options):
    assert main(["import", "my skills", "common", *options]) == 0
    return load_with_warnings(root)[0]


def test_a_real_library(root, library):
    front = "name: PDF Tools  # shown\ndescription: |\n  Reads PDFs.\n  name: x\nlicense: MIT\nmetadata:\n  name: inner"
    skill(library / "docs/deep/pdf", front, BODY)
    skill(library / ".curated/pdf-tools", "description: Use when: asked")
    skill(library / "long", f"name: {'very-' * 20}long")
    skill(library / "numbered", "name: 123")
    skill(library / "no")
    skill(library / ".git/hidden")
    (library / "Notes.MD").write_bytes(b"\xef\xbb\xbf---\r\ndescription: Saved on Windows.\r\n---\r\nNote.\r\n")
    for name in "README.md", "readme.zh-CN.md", "CHANGELOG.md", "CLAUDE.md", "docs/guide.md":
        write(library / name, "Not a skill.")
    project = imported(root)
    assert {name: agent.config.description for name, agent in project.agents.items()} == {
        "pdf-tools": "Use when: asked",
        "pdf-tools-2": "Reads PDFs.\nname: x",
        f"{'very-' * 20}long": "",
        "numbered": "",
        "no": "",
        "notes": "Saved on Windows.",
    }
    assert (
        root / "pdf-tools-2/skill.md"
    ).read_text() == f"---\n{front.replace('PDF Tools', 'pdf-tools-2')}\n---\n{BODY}"
    assert (project.config.name, project.entry) == ("my skills", "no")
    assert project.resolve_model("no") == "anthropic/claude-sonnet-5"
    assert (root / "interaction-layer.md").exists()


@pytest.mark.parametrize(
    ("front", "description"),
    [
        ("description: Fine.\nargument-hint: [number] [priority]\nglobs: **/*.ts", "Fine."),
        ("description: Use when: asked\n  and later", "Use when: asked and later"),
        ('description: "Quoted" then more', '"Quoted" then more'),
        ("description: yes\nmetadata:\n  note: see: this", "yes"),
        ("description: First.\nlicense: a\ndescription: Last.", "Last."),
    ],
)
def test_frontmatter_that_is_not_quite_yaml(root, library, front, description):
    skill(library / "a", f"name: A\n{front}")
    assert imported(root).agents["a"].config.description == description


def test_what_only_looks_like_a_readme_or_a_skill(root, library):
    skill(library / "maker")
    skill(library / "maker/templates", "name: {{skill-name}}")
    for name in "readme-generator.md", "history.md", "INSTALL.md":
        write(library / name, "Text.")
    write(library / "changelog.md", "---\ndescription: Writes one.\n---\nText.")
    assert list(imported(root).agents) == ["changelog", "history", "maker", "readme-generator"]
    assert (root / "maker/templates/SKILL.md").exists()


def test_a_skills_other_files_are_kept_and_a_skill_within_it_is_its_own_agent(root, library):
    skill(library / "a")
    skill(library / "a/inner")
    write(library / "a/scripts/run.sh", "echo").chmod(0o755)
    for name in "README.md", "tools.py", "agent-config.yaml", "inner/own.txt":
        write(library / "a" / name, f"# {name}")
    assert list(imported(root).agents) == ["a", "inner"]
    assert os.access(root / "a/scripts/run.sh", os.X_OK)
    kept = [
        (root / name).read_text() for name in ("a/README.md", "a/tools.py", "a/agent-config.yaml.orig", "inner/own.txt")
    ]
    assert kept == ["# README.md", "# tools.py", "# agent-config.yaml", "# inner/own.txt"]
    assert not (root / "a/inner").exists()


def test_no_link_is_followed_out_of_the_library(root, library, capsys):
    outside = skill(root.parent / "outside", body="PRIVATE")
    skill(library / "a")
    write(library / "shared/table.txt", "Inside.")
    (library / "b").mkdir()
    links = {"b/SKILL.md": outside, "c": outside.parent, "top.md": outside, "a/file": outside, "a/dir": outside.parent}
    links |= {"a/ref": "../shared", "a/loop": "..", "a/self": "self", "again": "a"}
    for name, target in links.items():
        (library / name).symlink_to(target)
    os.mkfifo(library / "a/pipe")
    assert list(imported(root).agents) == ["a"]
    assert not any(b"PRIVATE" in (data or b"") for data in snapshot(root).values())
    assert (root / "a/ref/table.txt").read_text() == "Inside."
    assert capsys.readouterr().err.count("left out") == 7


def test_a_library_that_is_one_skill_may_hold_the_project(library):
    skill(library)
    write(library / "reference.md", "More.")
    assert main(["import", "my skills", "my skills/common"]) == 0
    assert sorted(path.name for path in (library / "common/my-skills").iterdir()) == [
        "agent-config.yaml",
        "reference.md",
        "skill.md",
        "tools.py",
    ]


def test_a_new_projects_options(root, library):
    skill(library / "a")
    skill(library / "b")
    project = imported(root, "--entry", "b", "--name", "mine", "--model", "fast")
    assert (project.entry, project.config.name, project.config.default_model) == ("b", "mine", "fast")
    assert project.resolve_model("a") == "anthropic/claude-sonnet-5"


def test_an_existing_project_keeps_its_agents_and_comments(root, library):
    write_project(root, {"a": {}})
    write(root / "interactions.yaml", "# Mine.\nentry: a  # first\n")
    skill(library / "a")
    assert imported(root).entry == "a"
    project = imported(root, "--entry", "a-3")
    assert (list(project.agents), project.config.entry) == (["a", "a-2", "a-3"], "a-3")
    assert (root / "interactions.yaml").read_text() == "# Mine.\nentry: a-3  # first\n"


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("front", "options", "message"),
    [
        ("- a list", [], "my skills/z/SKILL.md:2: invalid YAML"),
        ("name: z", ["--entry", "zz"], "there is no agent `zz`; did you mean `z`?"),
        (None, [], "no skills in my skills"),
    ],
)
def test_an_import_that_fails_changes_nothing(root, library, capsys, exists, front, options, message):
    write(library / "README.md", "Hello.")
    if front:
        skill(library / "good")
        skill(library / "z", front)
    if exists:
        write_project(root, {"a": {}})
    before = snapshot(root.parent)
    assert main(["import", "my skills", "common", *options]) == 1
    assert message in capsys.readouterr().err
    assert snapshot(root.parent) == before

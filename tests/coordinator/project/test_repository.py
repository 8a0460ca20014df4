"""`requires.project`: the code and the pins of a team's own folder."""

import pytest
import yaml

from commonadk import Fleet
from commonadk.conformance.kit.projects import snapshot, write, write_project
from commonadk.project.files.report import Report
from commonadk.project.placement.repository import read_repository
from support.commands import commonadk
from support.index import reach_index, write_wheel

LOCK = """
[[package]]
name = "Six"
version = "1.16.0"
source = { registry = "wheels" }
[[package]]
name = "app"
version = "0.1"
source = { editable = "." }
"""
LAYOUTS = {
    "pyproject": (
        {"pyproject.toml": '[project]\nrequires-python = ">=3.10"\ndependencies = ["Six >= 1.1"]', "uv.lock": LOCK},
        ({"six>=1.1"}, ["six==1.16.0"], ">=3.10"),
    ),
    "poetry": (
        {
            "pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.11"\nsix = {version = "^1.1", extras = ["x"]}\n'
            'idna = "*"\nrare = {version = "1", optional = true}',
            "poetry.lock": '[[package]]\nname = "six"\nversion = "1.15.0"',
        },
        ({"six[x]<2.0,>=1.1", "idna"}, ["six==1.15.0"], ">=3.11,<4.0"),
    ),
    "requirements": (
        {
            "requirements.txt": "\ufeff# Pins\r\n-r more/base.txt\r\n-c limits.txt\r\n-e .\r\n"
            "six==1.16.0 \\\r\n    --hash=sha256:00  # via app\r\n",
            "more/base.txt": "idna ; python_version > '3'",
            "limits.txt": "idna==3.7",
        },
        ({"six==1.16.0", 'idna; python_version > "3"'}, ["idna==3.7"], None),
    ),
    "both": (
        {"pyproject.toml": '[project]\ndependencies = ["six"]', "requirements.txt": "six[x]==1.16.0\npytest"},
        ({"six"}, ["six==1.16.0"], None),
    ),
    "sources": (
        {
            "pyproject.toml": '[project]\ndependencies = ["lib[fast]", "far"]\n[tool.uv.sources]\n'
            'lib = {path = "libs/lib"}\nfar = {git = "https://git.invalid/far", tag = "v1"}',
            "uv.lock": '[[package]]\nname = "far"\nversion = "1"\nsource = {git = "https://git.invalid/far?tag=v1#abc"}',
            "libs/lib/pyproject.toml": '[project.optional-dependencies]\nfast = ["idna"]\nslow = ["six"]',
        },
        ({"idna", "far @ git+https://git.invalid/far@abc"}, [], None),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_its_requirements_are_read_as_its_own_tool_would(tmp_path, layout):
    files, expected = LAYOUTS[layout]
    for name, text in files.items():
        write(tmp_path / name, text)
    found = read_repository(tmp_path, report := Report())
    report.raise_errors()
    assert (
        {text.replace("@ ", " @ ").replace("  ", " ") for text in found.packages},
        found.pins,
        found.python,
    ) == expected


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("pyproject.toml", "[project", "pyproject.toml: invalid TOML"),
        ("pyproject.toml", "[project]\ndependencies = 3", "pyproject.toml: its dependencies cannot be read"),
        ("requirements.txt", "six\nsix = 1", "requirements.txt:2: `six = 1` is not a requirement"),
        ("requirements.txt", "-i https://me:pw@corp.invalid", "the index at corp.invalid; set UV_INDEX"),
        (
            "pyproject.toml",
            '[[tool.uv.index]]\nurl = "https://corp.invalid"',
            "the index at corp.invalid; set UV_INDEX",
        ),
        ("requirements.txt", "-r gone.txt", "gone.txt: this file is missing"),
        ("requirements.txt", "./gone", "which is neither a folder nor a wheel"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(root, tmp_path, name, text, said):
    write(tmp_path / "theirs" / name, text)
    write_project(root, {"a": theirs()})
    assert said in commonadk("validate", root, status=1).stderr


def theirs(folder="theirs", entrypoint="app.main:main"):
    return {"runtime": "python", "entrypoint": entrypoint, "requires": {"project": f"../../{folder}"}}


async def test_two_teams_keep_their_own_modules_pins_and_variables(root, tmp_path, monkeypatch):
    reach_index(monkeypatch)
    code = (
        "import os, dep\nfrom .words import WORD\ndef main(text): return f'{WORD} {dep.VERSION} {os.environ[\"TEAM\"]}'"
    )
    for team, version, home in ("one", "1.0", "src/app"), ("two", "2.0", "app"):
        write(
            tmp_path / team / "requirements.txt", f"dep @ {write_wheel(tmp_path / 'wheels', 'dep', version).as_uri()}"
        )
        write(tmp_path / team / home / "main.py", code)
        write(tmp_path / team / home / "words.py", f"WORD = {team!r}")
        write(tmp_path / team / ".env", f"TEAM=of-{team}")
    write_project(root, {"a": theirs("one", "src/app/main.py:main"), "b": theirs("two")})
    before = snapshot(tmp_path / "two")
    async with Fleet(root) as fleet:
        assert [(await fleet.run("Go.", agent=name)).final_text for name in "ab"] == [
            "one 1.0 of-one",
            "two 2.0 of-two",
        ]
        write(tmp_path / "one/src/app/words.py", "WORD = 'edited'")
        write(tmp_path / "one/requirements.txt", (tmp_path / "two/requirements.txt").read_text())
        assert (await fleet.run("Go.", agent="a")).final_text == "edited 2.0 of-one"
    assert snapshot(tmp_path / "two") == before


async def test_a_folder_that_is_a_package_itself_is_imported_as_one(root, tmp_path):
    write(tmp_path / "my-agent/__init__.py", "from . import agent")
    write(tmp_path / "my-agent/agent.py", "from .words import WORD\ndef main(text): return WORD + open('note').read()")
    write(tmp_path / "my-agent/words.py", "WORD = 'a '")
    write(tmp_path / "my-agent/note", "note")
    write_project(root, {"a": theirs("my-agent", "agent:main")})
    before = snapshot(tmp_path / "my-agent")
    async with Fleet(root) as fleet:
        assert (await fleet.run("Go.")).final_text == "a note"
    assert snapshot(tmp_path / "my-agent") == before


def test_the_lock_follows_the_teams_own(root, tmp_path, monkeypatch):
    reach_index(monkeypatch)
    write(tmp_path / "theirs/pyproject.toml", '[project]\ndependencies = ["six"]')
    write(tmp_path / "theirs/uv.lock", LOCK)
    write_project(root, {"a": theirs()})

    def locked():
        commonadk("env", "lock", root)
        return yaml.safe_load((root / "commonadk.lock").read_text())["environments"][0]["pins"]

    assert "six==1.16.0" in locked()
    commonadk("env", "lock", root, "--locked")
    write(tmp_path / "theirs/uv.lock", LOCK.replace("1.16.0", "1.15.0"))
    assert "lacks python with six" in commonadk("env", "lock", root, "--locked", status=1).stderr
    assert "six==1.15.0" in locked()

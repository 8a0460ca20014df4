"""Which files other machines are sent."""

import subprocess

import pytest

from commonadk.conformance.kit.projects import write
from commonadk.network.bundle import pack


@pytest.fixture
def root(tmp_path):
    for name in "a/tools.py", "a/credentials.json", "a/data/big.csv", "a/data/keep.csv", "id_rsa", "notes.txt":
        write(tmp_path / "repo/crew/common" / name, name)
    return tmp_path / "repo/crew/common"


def test_what_git_ignores_stays(root, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    write(tmp_path / "repo/.gitignore", "\ufeffcredentials.json\r\nbroken\\\r\n")
    write(tmp_path / "repo/.git/info/exclude", "/crew/common/notes.txt\n")
    write(root / "a/.gitignore", "data/*\n!data/keep.csv\n")
    assert sorted((bundle := pack(root)).stamps) == ["a/data/keep.csv", "a/tools.py"]
    assert bundle.is_current()
    write(root / ".commonadkignore", "!notes.txt\n")
    assert not bundle.is_current() and "notes.txt" in pack(root).stamps


def test_a_project_that_is_ignored_as_a_whole_still_travels(root):
    write(root.parent / ".gitignore", "common/\n*.json\n")
    assert sorted(pack(root).stamps) == ["a/data/big.csv", "a/data/keep.csv", "a/tools.py", "notes.txt"]


def test_a_link_leads_only_to_what_is_sent_anyway(root, tmp_path):
    write(root / ".gitignore", "credentials.json\n")
    outside = write(tmp_path / "home/private.txt", "private")
    links = {"file": outside, "folder": outside.parent, "hidden": root / "a/credentials.json", "up": root, "no": "no"}
    for name, target in (links | {"b": root / "a", "same.txt": root / "notes.txt"}).items():
        (root / name).symlink_to(target)
    bundle = pack(root)
    assert sorted(bundle.left_out) == sorted(links)
    assert {"b/tools.py", "same.txt"} <= bundle.stamps.keys()
    assert b"private" not in bundle.data and b"credentials" not in bundle.data

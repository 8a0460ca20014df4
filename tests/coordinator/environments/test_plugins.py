"""Runtimes that other packages add."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from uv import find_uv_bin

from commonadk.conformance.kit.projects import write, write_project
from commonadk.environments.runtimes import get_runtime
from commonadk.errors import InvalidRequest
from support.commands import commonadk, json_of
from support.index import reach_index


@pytest.fixture
def scaffolded(tmp_path, root, monkeypatch):
    """Its adapter's file, as installed."""
    reach_index(monkeypatch)
    commonadk("scaffold-plugin", "my-sdk")
    install = [find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "--target", "site"]
    subprocess.run([*install, "--no-cache", "./commonadk-my-sdk"], check=True)  # an edit would reach a linked cache
    monkeypatch.setenv("PYTHONPATH", "site")
    monkeypatch.setenv("COMMONADK_CACHE_DIR", str(tmp_path / "cache"))
    adapter = tmp_path / "site/commonadk_my_sdk.py"
    adapter.write_text(f"{adapter.read_text()}\nimport openai\n")  # which only its worker has
    return adapter


@pytest.mark.slow
def test_a_scaffolded_plugin_conforms(scaffolded, root):
    write_project(root, {"a": {"runtime": "my-sdk"}})
    assert "not known until `commonadk conformance my-sdk` has run" in commonadk("validate", root).stderr
    table = commonadk("conformance", "my-sdk").stdout
    assert " 0 failed" in table.splitlines()[-2]
    [facts] = (facts for facts in json_of("runtimes") if facts["runtime"] == "my-sdk")
    levels = [facts["capabilities"][name] for name in ("tools", "handoff", "sdk-options", "anthropic")]
    assert (facts["sdk"], levels) == ("openai", ["full", "full", "native only", "unsupported"])
    assert commonadk("validate", root).stderr == ""


@pytest.mark.slow
def test_a_scaffolded_plugin_is_caught_once_broken(scaffolded):
    scaffolded.write_text(scaffolded.read_text().replace('"content": result}', '"content": result.strip()}'))
    only = "results_are_unaltered or defaults_apply"
    table = commonadk("conformance", "my-sdk", "--only", only, "--junit", "out.xml", status=1).stdout
    assert table.splitlines()[1].split() == ["tools", "partial", "2", "2"]
    assert "FAILED arguments_and_results_are_unaltered[openai], and 1 more" in table
    assert len(ElementTree.parse("out.xml").findall(".//failure")) == 2


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Installs a package whose adapter is a module within it."""
    write(tmp_path / "odd-1.dist-info/METADATA", "Name: odd\nVersion: 1\n")
    write(tmp_path / "odd-1.dist-info/entry_points.txt", "[commonadk.runtimes]\nodd = odd_one.adapter\n")
    write(tmp_path / "odd_one/__init__.py", "raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.fspath(tmp_path))
    return tmp_path / "odd_one/adapter.py"


def test_a_plugin_is_read_and_not_run(plugin):
    write(plugin, 'import odd_sdk\nRUNTIME: dict = {"sdk": "Odd_SDK[fast]>=2", "lock": "lock.txt", "oldest": "2.0"}')
    write(plugin.with_name("lock.txt"), "# pins\nodd-sdk==2.1  # via us\n")
    runtime = get_runtime("odd")
    assert (runtime.distribution, runtime.pins, runtime.oldest) == ("odd-sdk", ("odd-sdk==2.1",), "2.0")
    assert "odd_one" not in sys.modules


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("", "it has no `RUNTIME = {...}`"),
        ("RUNTIME = dict(sdk='x')", "can hold only plain values"),
        ("RUNTIME = {'sdk': 'x', 'provider': {}}", "RUNTIME['provider']: Extra inputs"),
        ("RUNTIME = {'sdk': 'x', 'lock': 'gone.txt'}", "gone.txt"),
        ("def (", "invalid syntax"),
    ],
)
def test_a_broken_plugin_names_its_file_and_hides_no_other_runtime(plugin, code, said):
    write(plugin, code)
    with pytest.raises(InvalidRequest) as raised:
        get_runtime("odd")
    assert said in str(raised.value)
    assert str(plugin) in str(raised.value)
    if not code:
        done = commonadk("runtimes")
        assert ("is broken" in done.stderr, "langgraph" in done.stdout) == (True, True)


@pytest.mark.parametrize(("name", "said"), [("My SDK", "cannot name a runtime"), ("openai", "is taken")])
def test_a_plugin_needs_a_free_and_plain_name(root, name, said):
    assert said in commonadk("scaffold-plugin", name, status=1).stderr
    assert list(root.parent.iterdir()) == []

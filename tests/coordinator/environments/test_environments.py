"""Building environments with the real uv, from a wheel that the test makes."""

import asyncio
import http.server
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from commonadk.conformance.kit.projects import write
from commonadk.conformance.kit.waiting import until
from commonadk.environments import runtime, runtimes
from commonadk.environments.builder import Environment
from commonadk.environments.recipe import Recipe
from commonadk.environments.requirements import is_met
from commonadk.errors import FleetError
from support.index import write_wheel

WHEEL = "tiny-1.0-py3-none-any.whl"


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Serves the wheel on loopback, once `open` is set."""
    write_wheel(tmp_path, "tiny", "1.0")
    index = SimpleNamespace(asked=threading.Event(), open=threading.Event(), locks=tmp_path / "locks")
    index.open.set()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            index.asked.set()
            index.open.wait()
            self.directory = tmp_path
            return super().send_head()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        write(index.locks / "tiny/lock.txt", f"tiny @ http://127.0.0.1:{server.server_port}/{WHEEL}\n")
        monkeypatch.setattr(runtime, "SHIPPED", index.locks)
        monkeypatch.setenv("COMMONADK_CACHE_DIR", str(tmp_path / "a cache"))
        monkeypatch.setenv("UV_NO_CACHE", "1")
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        monkeypatch.delenv("UV_OFFLINE")
        yield index
        index.open.set()
        server.shutdown()


def tiny():
    return Recipe(runtime.Runtime("tiny", "tiny", "none", {}))


def works(environment):
    return subprocess.check_output([environment.python, "-c", "import tiny; print(tiny.VERSION)"]) == b"1.0\n"


def folders_beside(environment):
    return [path for path in environment.folder.parent.iterdir() if path.is_dir()]


async def test_a_build_shows_progress_and_compiles_bytecode(index, monkeypatch):
    monkeypatch.delenv("UV_COMPILE_BYTECODE")
    environment, said = Environment(tiny()), []
    await environment.ensure(said.append)
    assert list(environment.folder.glob("lib/*/site-packages/__pycache__/tiny.*.pyc"))
    assert works(environment)
    assert said[0].startswith("tiny: building")
    assert said[-1].startswith("tiny: built in")


async def test_a_built_environment_asks_no_index(index):
    await Environment(tiny()).ensure(print)
    index.asked.clear()
    await Environment(tiny()).ensure(pytest.fail)
    assert not index.asked.is_set()


async def test_two_builds_at_once_make_one_environment(index):
    said = []
    await asyncio.gather(*(Environment(tiny()).ensure(said.append) for _ in range(2)))
    assert [sum(word in line for line in said) for word in ("built in", "waiting for another")] == [1, 1]
    assert works(Environment(tiny()))


async def test_a_killed_build_leaves_nothing_that_counts_as_built(index):
    index.open.clear()
    code = f"""
import asyncio, pathlib
from commonadk.environments import builder, recipe, runtime
runtime.SHIPPED = pathlib.Path({str(index.locks)!r})
asyncio.run(builder.Environment(recipe.Recipe(runtime.Runtime("tiny", "tiny", "none", {{}}))).ensure(print))
"""
    environment = Environment(tiny())
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        await until(index.asked.is_set)
        process.kill()
    assert folders_beside(environment)
    assert not environment.is_built
    index.open.set()
    await environment.ensure(print)
    assert works(environment)
    assert folders_beside(environment) == [environment.folder]


async def test_a_failed_build_says_what_uv_said(index, tmp_path):
    (tmp_path / WHEEL).unlink()
    with pytest.raises(FleetError, match=r"(?s)uv could not build the tiny environment.*404"):
        await Environment(tiny()).ensure(print)
    assert folders_beside(Environment(tiny())) == []


async def test_an_environment_whose_python_has_gone_is_built_again(index):
    environment = Environment(tiny())
    await environment.ensure(print)
    environment.python.unlink()
    environment.python.symlink_to("/no/such/python")
    await environment.ensure(print)
    assert works(environment)


def test_another_lock_is_another_environment(index):
    before = Environment(tiny()).folder
    write(index.locks / "tiny/lock.txt", "tiny==2.0\n")
    assert Environment(tiny()).folder != before


@pytest.mark.parametrize("name", runtimes.RUNTIMES)
def test_a_shipped_lock_holds_exact_pins_that_meet_its_requirements_and_no_address(name):
    shipped = runtimes.RUNTIMES[name]
    assert all("==" in line.partition(";")[0] and "/" not in line for line in shipped.pins)
    assert all(is_met(wanted, shipped.pins) for wanted in (*shipped.requirements, *shipped.sdk_packages))

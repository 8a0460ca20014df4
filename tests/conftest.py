"""Every test, and every process that one starts, gets a scrubbed environment."""

import contextlib
import os
import signal
import uuid
from unittest import mock

import psutil
import pytest
from hypothesis import settings

from commonadk.conformance.kit.ledger import Ledger
from commonadk.conformance.kit.waiting import wait_until
from support import machine
from support.shared_fleet import SharedFleet

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` has it ignored, also by all our children
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def scrubbed_environment(tmp_path_factory):
    mark = uuid.uuid4().hex
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if not name.startswith("PYTEST_"):
                patch.delenv(name)
        for name, value in (machine.scrubbed(tmp_path_factory.mktemp("home")) | {"TEST_MARK": mark}).items():
            patch.setenv(name, value)
        yield

    def left_behind():
        every = psutil.process_iter(["environ", "cmdline"])
        return [p.info["cmdline"] for p in every if (p.info["environ"] or {}).get("TEST_MARK") == mark]

    wait_until(lambda: not left_behind(), describe=left_behind)


@pytest.fixture(autouse=True)
def _same_variables():
    """`build()` puts those of a project's .env into its caller's process."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="module")
def _shared_fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    with contextlib.chdir(folder), mock.patch.dict(os.environ, LEDGER=str(folder / "ledger")):
        fleet = SharedFleet(folder)
    with fleet:
        yield fleet


@pytest.fixture
def _test_folder(request, monkeypatch):
    """An empty folder for `root` and `ledger`. With the mark `shared_fleet`, a fleet is already up in it."""
    if request.node.get_closest_marker("own_fleet") or not request.node.get_closest_marker("shared_fleet"):
        return request.getfixturevalue("tmp_path")
    fleet = request.getfixturevalue("_shared_fleet")
    fleet.clear()
    monkeypatch.setenv("LEDGER", str(fleet.folder / "ledger"))  # other variables would need another fork server
    return fleet.folder


@pytest.fixture
def root(_test_folder, monkeypatch):
    """Where a test writes its project. Messages show it as `common/`."""
    monkeypatch.chdir(_test_folder)
    return _test_folder / "common"


@pytest.fixture(scope="session")
def postgres():
    from support.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def shared_journal(postgres, monkeypatch):
    """An empty database, which COMMONADK_JOURNAL names."""
    monkeypatch.setenv("COMMONADK_JOURNAL", url := postgres.url(postgres.new_database()))
    return url


@pytest.fixture
def ledger(_test_folder, monkeypatch):
    monkeypatch.setenv("LEDGER", str(_test_folder / "ledger"))
    return Ledger(_test_folder / "ledger")

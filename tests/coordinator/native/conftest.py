"""Every native builder meets the same tests, in its SDK's own environment."""

import os

import pytest

from commonadk import Fleet, ScriptedModel
from commonadk.conformance.kit.ledger import Ledger
from support.commands import fleet_up
from support.marks import slow
from support.native import BUILT, Script, write_native_crew

SLOW_TO_START = ("claude", "crewai", "google-adk")  # conformance still runs their native wiring


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "native_crew" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("native"))


@pytest.fixture(scope="session", params=[slow(name) if name in SLOW_TO_START else name for name in BUILT])
def sdk(request):
    return request.param


@pytest.fixture(scope="session")
def native_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def native_crew(sdk, native_model, tmp_path_factory):
    return write_native_crew(tmp_path_factory.mktemp("native"), sdk, native_model.url)


@pytest.fixture(scope="session")
def native_fleet(native_crew):
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_BASE_URL")}
    with fleet_up(native_crew, env=variables):
        yield


@pytest.fixture
def script(native_model, monkeypatch):
    """Scripts are by agent, each of which has a model of its own name. The project's .env points at it."""
    for name in [name for name in os.environ if name.endswith("_BASE_URL")]:
        monkeypatch.delenv(name)
    return Script(native_model)


@pytest.fixture
def ledger(native_crew):
    return Ledger(native_crew.parent / f"{native_crew.name}.ledger")


@pytest.fixture
async def wired(native_crew, native_fleet, script):
    """The fleet, with `wiring: native`."""
    notices = []
    async with Fleet(native_crew, on_notice=notices.append) as fleet:
        fleet.notices = notices
        yield fleet

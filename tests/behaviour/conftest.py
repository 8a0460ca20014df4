"""One fleet, with every real SDK in its own environment, serves all the tests of this folder."""

import os
from pathlib import Path

import pytest

from commonadk import Fleet, ScriptedModel
from support.commands import fleet_up
from support.crew import MODELS, ROUTES, write_crew
from support.ledger import Ledger
from support.machine import RUNTIMES


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_recovery.py")  # a new worker would import LiteLLM anew
    for item in items:
        if "crew" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("behaviour"))


@pytest.fixture(scope="session")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def variables(model, tmp_path_factory):
    return {
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "ANTHROPIC_BASE_URL": model.url,
        "GOOGLE_GEMINI_BASE_URL": model.url,
        "DEEPSEEK_API_BASE": f"{model.url}/v1",
        "DEEPSEEK_API_KEY": "dummy-litellm-key",
        "LOCAL_KEY": "dummy-local-key",
        "LEDGER": str(tmp_path_factory.mktemp("ledger") / "ledger"),
    }


@pytest.fixture(scope="session")
def crew(model, variables, tmp_path_factory):
    root = write_crew(tmp_path_factory.mktemp("crew"), model.url)
    with fleet_up(root, env=os.environ | variables):
        yield root


@pytest.fixture(autouse=True)
def _set_variables(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
async def fleet(crew, model):
    """Scripts are by agent name."""
    async with Fleet(crew, scripted=model) as fleet:
        yield fleet


@pytest.fixture
def ledger(variables):
    return Ledger(Path(variables["LEDGER"]))


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    return request.param


class Route:
    """One runtime with one kind of provider, reached as users reach a real one: by variables and keys."""

    def __init__(self, fleet, model, runtime, provider):
        self.fleet, self.model, self.runtime, self.provider = fleet, model, runtime, provider
        self.requests = model.requests

    def play(self, *steps):
        self.model.play({MODELS[self.provider].partition("/")[2]: list(steps)})

    async def run(self, prompt="Go.", role="solo", **options):
        return await self.fleet.run(prompt, agent=f"{self.runtime}-{role}", model=MODELS[self.provider], **options)

    def stream(self, prompt="Go."):
        return self.fleet.stream(prompt, agent=f"{self.runtime}-solo", model=MODELS[self.provider])

    async def answer(self, *steps, **options):
        self.play(*steps)
        return (await self.run(**options)).raise_for_status()


@pytest.fixture(params=ROUTES, ids="+".join)
async def route(request, crew, model):
    async with Fleet(crew) as fleet:
        yield Route(fleet, model, *request.param)

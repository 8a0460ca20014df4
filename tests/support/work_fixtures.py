"""Each module has a fixture `project`, and one fleet on it."""

import pytest

from commonadk import Fleet, ScriptedModel
from commonadk.conformance.kit.ledger import Ledger


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    (folder / ".env").write_text(f"LEDGER={folder / 'ledger'}\nSHOP_TOKEN=token-of-the-shop\n")
    return folder


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
async def fleet(project, model):
    async with Fleet(project, scripted=model) as fleet:
        yield fleet


@pytest.fixture
def ledger(folder):
    return Ledger(folder / "ledger")


@pytest.fixture
def told(model):
    """The results in an agent's latest request."""
    return lambda agent: [call.result for call in model.requests_of(agent)[-1].calls]


@pytest.fixture
def attempt(fleet, model, told):
    """Has an agent make each call in a reply of its own, and gives the results."""

    async def attempt(agent, *calls, **options):
        model.play({agent: [*({"call": each} for each in calls), "Done."]})
        (await fleet.run("Go.", agent=agent, **options)).raise_for_status()
        return told(agent)[-len(calls) :]

    return attempt

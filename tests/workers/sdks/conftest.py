import pytest

from commonadk import Fleet, ScriptedModel


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
async def fleet(project, model):
    """Of the module's own `project`."""
    async with Fleet(project, scripted=model) as fleet:
        yield fleet

import pytest

from commonadk import ScriptedModel


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model

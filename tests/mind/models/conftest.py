import pytest

from meshd_nodes.home import Home
from tests.mind.models.asker import Asker
from tests.scripted_model import ScriptedModel


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
async def ask(tmp_path, model, monkeypatch):
    monkeypatch.setattr("meshd_nodes.mind.models.client._FIRST_PAUSE", 0.001)
    asker = Asker(Home(tmp_path), model)
    yield asker
    await asker.models.aclose()

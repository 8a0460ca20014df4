import pytest


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Where a test writes its project. Messages show it as `common/`."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "common"

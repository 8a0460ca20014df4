import pytest

from commonadk.conformance.kit.ledger import Ledger


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Where a test writes its project. Messages show it as `common/`."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "common"


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger"))
    return Ledger(tmp_path / "ledger")

import pytest

from tests.accounting.books import Books


@pytest.fixture
def books(db, tmp_path, monkeypatch):
    return Books(db, tmp_path, monkeypatch)

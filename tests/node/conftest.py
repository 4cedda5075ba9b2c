import pytest

from tests.node.bench import Bench
from tests.node.hooks import Hooks


@pytest.fixture
def bench(config, tmp_path):
    return Bench(config, tmp_path)


@pytest.fixture
def hooks(tmp_path):
    installed = Hooks(tmp_path)
    yield installed
    installed.remove()

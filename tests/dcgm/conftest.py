import contextlib

import pytest

from jobgpu.gpu.dcgm.source import DcgmSource
from tests.dcgm.engine import Engine


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_engine(cleanup):
    return lambda gpus, **options: cleanup.enter_context(Engine(gpus, **options))


@pytest.fixture
def open_source(cleanup, tmp_path):
    def open_source(engine, node="n1", config=None):
        source = DcgmSource(config or engine.config, tmp_path / node)
        return cleanup.enter_context(contextlib.closing(source))

    return open_source


@pytest.fixture
def patient(monkeypatch):
    """A busy test machine must not pass for a frozen engine."""
    monkeypatch.setattr("jobgpu.gpu.dcgm.source.DEADLINE_S", 60)

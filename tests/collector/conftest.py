import os

import pytest

from jobgpu.config import load_config
from jobgpu.node.layout import NodeFiles
from tests.collector.munged import MUNGED, running_munged
from tests.collector.server import Server, write_settings


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """A function that writes the settings which commands read, and returns them."""
    monkeypatch.setenv("JOBGPU_CONFIG", str(tmp_path / "config.toml"))
    return lambda **given: load_config(write_settings(tmp_path, **given))


@pytest.fixture
def files(tmp_path):
    files = NodeFiles(tmp_path / "state" / "n1")
    files.create()
    return files


@pytest.fixture
def server(tmp_path):
    """A collector that takes a token."""
    with Server.start(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def munge_socket():
    if not MUNGED or os.geteuid() != 0:
        pytest.skip("needs root and MUNGE")
    with running_munged() as socket:
        yield socket

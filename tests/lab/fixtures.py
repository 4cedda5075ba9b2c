"""The pytest plugin: the `lab` and `site` fixtures. A test that uses either is marked `slurm`."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.lab.cluster import Lab, obstacle
from tests.lab.site import Site


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "slurm: runs on a real Slurm cluster, which needs root")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if "lab" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slurm)


@pytest.fixture(scope="session")
def lab() -> Iterator[Lab]:
    """One cluster for the whole session. Its accounting keeps earlier tests' jobs."""
    if reason := obstacle():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with Lab.start() as cluster:
        yield cluster


@pytest.fixture
def site(lab: Lab) -> Iterator[Site]:
    """A fresh installation of jobgpu, hooked into the lab, whose accounting is emptied."""
    with Site.install(lab) as installed:
        yield installed


@pytest.fixture
def tmp_path(request: pytest.FixtureRequest, tmp_path: Path) -> Path:
    """Lab tests get a folder of the lab's, since pytest's is closed to the lab's users."""
    if "lab" not in request.fixturenames:
        return tmp_path
    folder = Path(tempfile.mkdtemp(dir=request.getfixturevalue("lab").work))
    folder.chmod(0o1777)
    return folder


@pytest.fixture(autouse=True)
def _tidy_lab(request: pytest.FixtureRequest) -> Iterator[None]:
    """Give a test that uses the lab without a site a cluster with no hooks, and clear up after it.

    A site leaves its lines in slurm.conf, which spares the next site a restart of the daemons.
    """
    if "lab" not in request.fixturenames or "site" in request.fixturenames:
        yield
        return
    cluster: Lab = request.getfixturevalue("lab")
    if not Site(cluster).folder.exists():
        cluster.configure()
    yield
    cluster.reset()

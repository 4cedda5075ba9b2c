import io
import shutil
import subprocess
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
RELEASE_1 = "5e76027"


class Installation:
    """An environment of its own with one jobgpu in it, laid out as the wheel is."""

    def __init__(self, folder, source):
        venv.create(folder, symlinks=True)
        self.python = str(folder / "bin" / "python")
        self._packages = next(folder.glob("lib/*/site-packages"))
        (self._packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        self.install(source)

    def install(self, source):
        """As `pip install --upgrade` does it: the old files go, and the new ones come."""
        package = self._packages / "jobgpu"
        shutil.rmtree(package, ignore_errors=True)
        shutil.copytree(source / "jobgpu", package, ignore=shutil.ignore_patterns("__pycache__"))
        for shipped in ("slurm", "templates"):
            shutil.copytree(source / shipped, package / shipped)


@pytest.fixture(scope="session")
def release_1(tmp_path_factory):
    """The files of release 1, from the repository's history."""
    archive = subprocess.run(["git", "archive", RELEASE_1], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone with commit {RELEASE_1}")
    folder = tmp_path_factory.mktemp("release-1")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    return folder


@pytest.fixture
def installed_1(release_1, tmp_path):
    return Installation(tmp_path / "venv", release_1)

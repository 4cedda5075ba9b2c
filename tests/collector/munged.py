"""A real munged with a key and a socket of its own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.lab import wait_until

MUNGED = shutil.which("munged", path="/usr/sbin:/usr/bin")


@contextmanager
def running_munged():
    """Gives the socket's path."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        folder.chmod(0o755)
        options = [f"--{file}-file={folder / file}" for file in ("key", "seed", "pid")]
        command = [MUNGED, "--foreground", f"--socket={folder}/socket", *options]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
            try:
                wait_until((folder / "pid").exists, "munged to start")
                yield str(folder / "socket")
            finally:
                daemon.terminate()

"""The demo's folder. It lists the files that it made there, and never touches another."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from jobgpu import JobgpuError

LIST_NAME = ".jobgpu-demo"
ELSEWHERE = "choose another folder with --dir"


class DemoFolder:
    """A folder in which the demo may replace only the files that it made itself."""

    def __init__(self, path: Path, listing: TextIO) -> None:
        self.path = path
        self._listing = listing
        listing.seek(0)
        self._own = set(listing.read().splitlines())

    def owns(self, name: str) -> bool:
        """Whether a file of this name is there, and the demo made it."""
        return name in self._own and (self.path / name).exists()

    def claim(self, name: str) -> Path:
        """Frees a name for a new file and returns its path. Refuses if another's file has it."""
        path = self.path / name
        if name in self._own:
            path.unlink(missing_ok=True)
        elif os.path.lexists(path):
            raise JobgpuError(f"{path} is not the demo's: move it, or {ELSEWHERE}")
        else:
            self._own.add(name)
            print(name, file=self._listing, flush=True)
        return path

    def write(self, name: str, text: str) -> None:
        """Writes a text file, in place of an earlier demo's."""
        with self.claim(name).open("x", encoding="utf-8") as file:
            file.write(text)


@contextmanager
def demo_folder(path: Path) -> Iterator[DemoFolder]:
    """Opens a folder that is new, empty or an earlier demo's. A second demo waits for the first."""
    marker = path / LIST_NAME
    try:
        path.mkdir(parents=True, exist_ok=True)
        if marker.is_symlink() or (any(path.iterdir()) and not marker.is_file()):
            raise JobgpuError(f"{path} holds files that are not the demo's: {ELSEWHERE}")
        with marker.open("a+", encoding="utf-8", errors="replace") as listing:
            fcntl.flock(listing, fcntl.LOCK_EX)
            yield DemoFolder(path, listing)
    except OSError as error:
        raise JobgpuError(f"cannot write to {path} ({error.strerror}): {ELSEWHERE}") from error

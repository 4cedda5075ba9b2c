"""Work that only one process may do at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobgpu.errors import JobgpuError


@contextmanager
def sole(file: str | Path, work: str, *, wait: bool) -> Iterator[bool]:
    """Whether this process is now the only one at that work. A killed one's turn ends at once.

    The lock lies beside `file`, and is closed to users, who could otherwise hold it.
    """
    path = f"{file}.{work}-lock"
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise JobgpuError(f"cannot open {path}: {error.strerror}") from error
    with open(descriptor, "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            ours = True
        except BlockingIOError:
            ours = False
        yield ours

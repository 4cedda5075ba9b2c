import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobgpu.config import Config
from jobgpu.errors import JobgpuError


@contextmanager
def sole(config: Config, work: str, *, wait: bool) -> Iterator[bool]:
    """Whether this process is now the only one at that work. A killed one's turn ends at once."""
    path = Path(f"{config.database}.{work}-lock")
    try:
        path.touch(0o600)
        file = path.open("w")
    except OSError as error:
        raise JobgpuError(f"cannot open {path}: {error.strerror}") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            ours = True
        except BlockingIOError:
            ours = False
        yield ours

"""What would outlive our connection in the engine, written down before it is made.

DCGM can list neither job records nor who paused it, so these notes are the only way to clear what
a dead agent left, and nothing else.
"""

from pathlib import Path

from jobgpu.system.files import finished_files

_PAUSE = ".paused"


class Notes:
    """Empty files, not synced: what takes the machine down takes the engine's memory too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def records(self) -> list[str]:
        return [path.name for path in finished_files(self._folder)]

    def add(self, name: str) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._folder / name).touch(mode=0o600)

    def drop(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    @property
    def paused(self) -> bool:
        return (self._folder / _PAUSE).exists()

    def note_pause(self, paused: bool) -> None:
        (self.add if paused else self.drop)(_PAUSE)

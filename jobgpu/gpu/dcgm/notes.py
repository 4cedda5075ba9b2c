"""What would outlive our connection in the engine, written down before it is made.

DCGM can list neither job records nor who paused it, so these notes are the only way to clear what
a dead agent left, and nothing else.
"""

from pathlib import Path

from jobgpu.system.files import finished_files

_PAUSE = ".paused"


class Notes:
    """The job records and the pause that we have in the engine, noted as empty files.

    They are not synced: what takes the machine down takes the engine's memory too.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def records(self) -> list[str]:
        """The names of the job records that may still be in the engine."""
        return [path.name for path in finished_files(self._folder)]

    def add(self, name: str) -> None:
        """Writes a note, before what it stands for is made in the engine."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._folder / name).touch(mode=0o600)

    def drop(self, name: str) -> None:
        """Removes a note, if there is one."""
        (self._folder / name).unlink(missing_ok=True)

    @property
    def paused(self) -> bool:
        """Whether we, or an earlier reader, left profiling paused."""
        return (self._folder / _PAUSE).exists()

    def note_pause(self, paused: bool) -> None:
        """Notes that profiling is paused, or that it no longer is."""
        (self.add if paused else self.drop)(_PAUSE)

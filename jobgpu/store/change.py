"""A change to runs, after which all that is derived from them is right again."""

from collections.abc import Iterator
from contextlib import contextmanager

from jobgpu.config import Config
from jobgpu.store.database import Database, transaction


class Change:
    def __init__(self, db: Database, config: Config) -> None:
        self.db = db
        self.config = config
        self.keys: set[int] = set()

    def touch(self, key: int) -> None:
        """Call before a run or its records are changed or deleted, and after one is inserted."""
        self.keys.add(key)


@contextmanager
def changing(db: Database, config: Config) -> Iterator[Change]:
    """One transaction."""
    with transaction(db):
        yield Change(db, config)

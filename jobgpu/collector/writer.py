"""Storing what many nodes send at once."""

import threading
from collections import deque
from concurrent.futures import Future
from itertools import islice

from jobgpu.collector.intake import take_in
from jobgpu.collector.receipt import Receipt
from jobgpu.config import Config
from jobgpu.store.database import open_database


class Writer:
    """Deliveries that arrive during one commit share the next, and so one wait for the disk."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._waiting = deque[tuple[list[bytes], Future[list[Receipt]]]]()
        self._turn = threading.Lock()

    def take(self, bodies: list[bytes]) -> list[Receipt]:
        receipts = Future[list[Receipt]]()
        self._waiting.append((bodies, receipts))
        with self._turn:
            if not receipts.done():
                self._store_waiting()
        return receipts.result()

    def _store_waiting(self) -> None:
        group = [self._waiting.popleft() for _ in range(len(self._waiting))]
        everything = [body for bodies, _ in group for body in bodies]
        try:
            with open_database(self._config.database, write=True) as db:
                receipts = iter(take_in(db, self._config, everything))
        except Exception as error:
            for _, future in group:
                future.set_exception(error)
        else:
            for bodies, future in group:
                future.set_result(list(islice(receipts, len(bodies))))

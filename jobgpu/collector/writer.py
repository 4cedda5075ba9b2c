"""Storing what many nodes send at once."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from itertools import islice
from queue import Empty, SimpleQueue

from jobgpu.config import Config
from jobgpu.model.record import Receipt
from jobgpu.passes.intake import take_in
from jobgpu.store.database import Database, open_database

_GROUP_RECORDS = 1000
_IDLE_S = 5

_Delivery = tuple[list[bytes], Future[list[Receipt]]]


class Writer:
    """Stores deliveries on one thread. Those that arrive during one commit share the next."""

    def __init__(self, settings: Callable[[], Config]) -> None:
        self._settings = settings
        self._waiting = SimpleQueue[_Delivery]()
        threading.Thread(target=self._run, name="writer", daemon=True).start()

    def take(self, bodies: list[bytes]) -> list[Receipt]:
        """Stores records, and returns their receipts once they are committed."""
        receipts = Future[list[Receipt]]()
        self._waiting.put((bodies, receipts))
        return receipts.result()

    def _run(self) -> None:
        """Stores deliveries for ever.

        Opening the database costs more than storing a record, so it stays open while busy.
        """
        while group := self._next_group(None):
            try:
                with open_database(self._settings().database, write=True, create=False) as db:
                    while group:
                        self._store(db, group)
                        group = self._next_group(_IDLE_S)
            except Exception as error:
                for _, receipts in group:
                    receipts.set_exception(error)

    def _next_group(self, timeout_s: float | None) -> list[_Delivery]:
        try:
            group = [self._waiting.get(timeout=timeout_s)]
        except Empty:
            return []
        while not self._waiting.empty() and sum(len(each[0]) for each in group) < _GROUP_RECORDS:
            group.append(self._waiting.get())
        return group

    def _store(self, db: Database, group: list[_Delivery]) -> None:
        given = iter(
            take_in(db, self._settings(), [body for bodies, _ in group for body in bodies])
        )
        for bodies, receipts in group:
            receipts.set_result(list(islice(given, len(bodies))))

"""Telling a database that cannot take anything from a record that it cannot take."""

import sqlite3

_FAULTS_OF_THE_DATA = (sqlite3.IntegrityError, sqlite3.DataError, sqlite3.ProgrammingError)


def is_outage(error: Exception) -> bool:
    """A full disk, a lock or a damaged file: the same work may succeed later."""
    if isinstance(error, sqlite3.DatabaseError):
        return not isinstance(error, _FAULTS_OF_THE_DATA)
    return isinstance(error, OSError | MemoryError)

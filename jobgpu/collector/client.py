"""Asking a question, wherever the database is."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from jobgpu.config import Config
from jobgpu.errors import JobgpuError
from jobgpu.model.selection import OWNER
from jobgpu.queries.query import Answer, Context, Query, Request
from jobgpu.store.database import open_database


def ask(config: Config, query: Query[Request, Answer], request: Request) -> Answer:
    """Of the database if the caller can open it, and else of the collector."""
    if not _is_callers_own(config.database, query.writes):
        from jobgpu.collector.remote import call_collector  # HTTP takes time to load

        body = msgspec.json.encode(request)
        if reply := call_collector(config, "POST", f"/internal/{query.name}", body):
            return reply.decoded(query.answer)
        if _is_closed(config.database):
            raise JobgpuError(
                f"{config.database} is closed to you, and no collector answers for it: "
                "ask an admin to start `jobgpu serve`"
            )
    with open_database(config.database, write=query.writes) as db:
        return query.run(Context(db, config, OWNER, time.time()), request)


@contextmanager
def local_context(config: Config) -> Iterator[Context | None]:
    """For reading more than one answer holds. None where the caller must `ask` the collector."""
    if not _is_callers_own(config.database, writes=False):
        yield None
        return
    with open_database(config.database) as db:
        yield Context(db, config, OWNER, time.time())


def _is_callers_own(database: str, writes: bool) -> bool:
    """A mistyped $JOBGPU_DB must give an error, and not the cluster's figures."""
    named = os.environ.get("JOBGPU_DB") == database and not _is_closed(database)
    return named or os.access(database, os.R_OK | (os.W_OK if writes else 0))


def _is_closed(database: str) -> bool:
    try:
        os.stat(database)
    except OSError as error:
        return isinstance(error, PermissionError)
    return not os.access(database, os.R_OK)

"""Asking a question, wherever the database is."""

import time

from jobgpu.config import Config
from jobgpu.model.selection import OWNER
from jobgpu.queries.query import Answer, Context, Query, Request
from jobgpu.store.database import open_database


def ask(config: Config, query: Query[Request, Answer], request: Request) -> Answer:
    with open_database(config.database, write=query.writes) as db:
        return query.run(Context(db, config, OWNER, time.time()), request)

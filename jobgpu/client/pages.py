"""Answers that are too long to come at once."""

from collections.abc import Iterator
from itertools import chain

from jobgpu.analysis.usage import UsageRequest, UsageRow
from jobgpu.client.ask import ask, local_context
from jobgpu.config import Config
from jobgpu.queries.query import Answer, Query, Request
from jobgpu.queries.usage import USAGE, UsagePage, usage_query


def pages(config: Config, query: Query[Request, Answer], request: Request) -> Iterator[Answer]:
    """Every page of an answer. Each is asked for only when the one before has been used."""
    asked: Request | None = request
    while asked is not None:
        yield (page := ask(config, query, asked))
        asked = query.rest(asked, page)


def whole_usage(config: Config, request: UsageRequest) -> tuple[UsagePage, Iterator[UsageRow]]:
    """The first page, which has the total and the notes, and the rows of all pages."""
    later = pages(config, USAGE, request)
    first = next(later)

    def rows() -> Iterator[UsageRow]:
        if first.more:
            # Each page adds up the whole selection again. Beside the database, once will do.
            with local_context(config) as context:
                if context:
                    yield from usage_query(context, request).rows()
                    return
        for page in chain([first], later):
            yield from page.rows

    return first, rows()

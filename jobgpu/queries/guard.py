"""What the guard decided, and why."""

from typing import Annotated

from msgspec import Meta, Struct

from jobgpu.model.guard import Decision
from jobgpu.model.selection import JobRef
from jobgpu.queries.query import Context, Query
from jobgpu.store.guard import visible_decisions

MAX_DECISIONS = 1000


class DecisionRequest(Struct, frozen=True, kw_only=True):
    users: tuple[str, ...] = ()
    job: JobRef | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_DECISIONS)] = 50


class Decisions(Struct, frozen=True):
    decisions: list[Decision]


def _decisions(context: Context, request: DecisionRequest) -> Decisions:
    return Decisions(
        visible_decisions(context.db, context.viewer, request.users, request.job, request.limit)
    )


DECISIONS = Query("guard-decisions", DecisionRequest, Decisions, _decisions)

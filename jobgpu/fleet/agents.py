"""The last word of each GPU node's agent."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from jobgpu.model.record import Record
from jobgpu.store.database import Database
from jobgpu.store.values import decoded

NodeKey = tuple[str, str]
"""A cluster and a node."""
_CLOCK_SLACK_S = 2.0


class AgentState(Struct, frozen=True, kw_only=True):
    """What an agent's latest records tell of it."""

    heard_at: float
    version: str | None = None
    backlog: int | None = None
    source: str | None = None
    clock_error_s: float = 0.0
    """The least by which its clock is ahead, or if negative behind."""
    reading_age_s: float | None = None
    """If it runs jobs: how long it has been since it read any of their devices."""
    simulated: bool = False


def note_agents(db: Database, records: Iterable[Record], now: float) -> None:
    """Notes what these records, which are stored already, tell of their nodes' agents."""
    by_node = defaultdict(list)
    for record in records:
        if record.ending != "imported":
            by_node[record.cluster, record.node].append(record)
    for node, own in by_node.items():
        latest = max(own, key=lambda record: record.end)
        word, sources = latest.agent, {each.source for each in latest.summaries}
        ages_s = [
            each.lately.reading_age_s if each.lately else record.end - record.start
            for record in own
            for each in record.summaries
            if record.ending == "running"
        ]
        state = AgentState(
            heard_at=now,
            version=word.version if word else None,
            backlog=word.backlog if word else None,
            source=", ".join(sorted(filter(None, sources))) or None,
            clock_error_s=_clock_error_s(db, latest, now),
            reading_age_s=min(ages_s, default=None),
            simulated=latest.simulated,
        )
        body = msgspec.json.encode(state).decode()
        db.execute("INSERT OR REPLACE INTO agents VALUES (?, ?, ?)", [*node, body])


def _clock_error_s(db: Database, record: Record, now: float) -> float:
    """The least by which a record proves its node's clock to be ahead, or if negative behind.

    No record comes before it is written, and no prolog before its job starts. So delays can only
    hide an error, and never look like one.
    """
    ahead_s = (record.agent.at if record.agent else record.end) - now
    if ahead_s > _CLOCK_SLACK_S:
        return round(ahead_s, 1)
    sql = "SELECT runs.start FROM records JOIN runs ON runs.id = run WHERE record_id = ?"
    start = record.slurm_start or db.value(sql, [record.id]) or 0
    # A clock that has been set right since the prolog has moved on from the record's own times.
    stepped_s = record.agent.at - record.end if record.agent else 0.0
    behind_s = record.start + max(0.0, stepped_s) - start
    return round(behind_s, 1) if behind_s < -_CLOCK_SLACK_S else 0.0


def load_agents(db: Database) -> dict[NodeKey, AgentState]:
    """Reads the state of every agent that has been heard from."""
    return {
        (cluster, node): state
        for cluster, node, body in db.execute("SELECT * FROM agents")
        if (state := decoded(body, AgentState, None))
    }

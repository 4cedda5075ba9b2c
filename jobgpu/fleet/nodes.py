"""Each GPU node's health, from Slurm's word and its agent's."""

from collections.abc import Iterator
from typing import Literal, get_args

from msgspec import Struct

from jobgpu.fleet.agents import AgentState, NodeKey, load_agents
from jobgpu.fleet.looks import load_surveys
from jobgpu.model.periods import start_of_day
from jobgpu.model.run import KnownNode
from jobgpu.model.selection import Selection
from jobgpu.model.times import DAY_S
from jobgpu.model.units import duration, listed, moment, plural
from jobgpu.scheduler.sighting import CLOSED, DOWN_FLAGS
from jobgpu.store.database import Database
from jobgpu.store.hardware import load_nodes
from jobgpu.store.query import Context, Everything, Query
from jobgpu.store.values import json_entries
from jobgpu.usage.query import SIMULATED
from jobgpu.usage.rows import UsageRequest
from jobgpu.usage.sums import UsageQuery

NodeStatus = Literal["silent", "down", "no_readings", "behind", "clock", "drained", "ok", "idle"]
STATUSES: tuple[NodeStatus, ...] = get_args(NodeStatus)
_FINE = ("drained", "ok", "idle")
_MOST_TOLD = 20
_LONG_BACKLOG = 100
_CLOCK_ERROR_S = 30.0
_FORGOTTEN_S = 30 * DAY_S


def busy_nodes(db: Database) -> dict[NodeKey, tuple[int, float]]:
    """For each node that has GPU jobs: how many, and when the oldest began."""
    rows = db.execute(
        f"""SELECT cluster, node, count(*), min(start) FROM (
               SELECT runs.id, cluster, value AS node, start
               FROM runs, {json_entries("nodes")}
               WHERE end IS NULL AND state IS NOT 'SUSPENDED'
               UNION SELECT runs.id, cluster, node, runs.start
               FROM runs CROSS JOIN records ON run = runs.id
               WHERE runs.end IS NULL AND nodes = '[]' AND ending = 'running')
           GROUP BY 1, 2"""
    )
    return {(cluster, node): (jobs, start) for cluster, node, jobs, start in rows}


class NodeHealth(Struct, frozen=True, kw_only=True):
    """One row of `jobgpu nodes`."""

    cluster: str
    node: str
    status: NodeStatus
    needs_attention: bool
    device_count: int | None
    jobs: int
    last_seen: float | None
    version: str | None
    source: str | None
    backlog: int | None
    clock_error_s: float | None
    coverage: float | None
    """Of its jobs' GPU-hours, since yesterday began."""
    problem: str | None

    @property
    def sentence(self) -> str:
        """What it has and does, and what is wrong with it."""
        has = (
            "" if self.device_count is None else f"has {plural(self.device_count, 'device')}, and "
        )
        does = f"runs {plural(self.jobs, 'GPU job')}" if self.jobs else f"is {self.status}"
        return f"{self.node} {has}{does}. {self.problem or ''}".strip()


class FleetHealth(Struct, frozen=True, kw_only=True):
    """Every GPU node, those that need attention first."""

    nodes: list[NodeHealth]
    notes: list[str]
    simulated: bool

    @property
    def troubled(self) -> list[NodeHealth]:
        """The nodes that need attention."""
        return [node for node in self.nodes if node.needs_attention]

    @property
    def problems(self) -> list[str]:
        """What is wrong with each of the first few of those."""
        return [f"{node.node}: {node.problem}" for node in self.troubled[:_MOST_TOLD]]

    @property
    def sentence(self) -> str:
        """How many need attention, and which."""
        if not self.troubled:
            return f"None of {plural(len(self.nodes), 'GPU node')} needs attention."
        names = listed([f"{each.node} ({each.status})" for each in self.troubled], 6)
        verb = "needs" if len(self.troubled) == 1 else "need"
        some = f"{len(self.troubled):,} of {plural(len(self.nodes), 'GPU node')}"
        return f"{some} {verb} attention: {names}."


def fleet_health(context: Context, _request: Everything | None = None) -> FleetHealth:
    """Judges each node by Slurm's last word, its agent's, and the jobs that it runs."""
    db, zone = context.db, context.config.accounting.zone
    surveys, agents, busy = load_surveys(db), load_agents(db), busy_nodes(db)
    known = {(node.cluster, node.name): node for node in load_nodes(db)}
    # Time stands still in a simulated cluster.
    now = max((each.at for each in surveys.values() if each.simulated), default=context.now)
    heard = (key for key, each in agents.items() if now - each.heard_at < _FORGOTTEN_S)
    keys = {*known, *(key for key in (*heard, *busy) if key[0] not in surveys)}
    recent = Selection(since=start_of_day(now - DAY_S, zone))
    rows = UsageQuery(context, UsageRequest(by=("cluster", "node"), selection=recent)).rows()
    coverage = {(row.keys["cluster"], row.keys["node"]): row.coverage for row in rows}
    nodes = []
    for key in keys:
        node, agent, (jobs, since) = known.get(key), agents.get(key), busy.get(key, (0, now))
        status, problem = _judged(node, agent, now - since if jobs else None, now, context)
        nodes.append(
            NodeHealth(
                cluster=key[0],
                node=key[1],
                status=status,
                needs_attention=status not in _FINE,
                device_count=node.shape.devices if node else None,
                jobs=jobs,
                last_seen=agent.heard_at if agent else None,
                version=agent.version if agent else None,
                source=agent.source if agent else None,
                backlog=agent.backlog if agent else None,
                clock_error_s=agent.clock_error_s if agent else None,
                coverage=coverage.get(key),
                problem=problem,
            )
        )
    nodes.sort(key=lambda it: (not it.needs_attention, it.cluster, len(it.node), it.node))
    simulated = any(it.simulated for it in agents.values()) or now != context.now
    notes = list(survey_notes(context))
    if simulated:
        notes.append(SIMULATED)
    return FleetHealth(nodes=nodes, notes=notes, simulated=simulated)


def _judged(
    node: KnownNode | None,
    agent: AgentState | None,
    busy_s: float | None,
    now: float,
    context: Context,
) -> tuple[NodeStatus, str | None]:
    """A node's status and its problem. `busy_s` is the age of its oldest GPU job, if it has any."""
    patience_s, flags = context.config.agent.patience_s, set(node.flags if node else ())
    quiet_s = abs(now - agent.heard_at) if agent else None
    if busy_s is not None and busy_s > patience_s and (quiet_s is None or quiet_s > patience_s):
        said = (
            "has never reported" if quiet_s is None else f"has said nothing for {duration(quiet_s)}"
        )
        return "silent", f"Its agent {said}. Run `jobgpu doctor` there."
    if flags & {"down", "not_responding"} and not any("drain" in flag for flag in flags):
        return "down", "Slurm cannot use it, and nobody has drained it. See `sinfo -R`."
    if agent and busy_s is not None:
        if (agent.reading_age_s or 0) > patience_s:
            unread = duration(agent.reading_age_s)
            return (
                "no_readings",
                f"Its agent has read no GPU for {unread}. Run `jobgpu doctor` there.",
            )
        if (agent.backlog or 0) >= _LONG_BACKLOG:
            return "behind", f"{agent.backlog:,} records wait in its outbox."
        if abs(agent.clock_error_s) >= _CLOCK_ERROR_S:
            way = "ahead" if agent.clock_error_s > 0 else "behind"
            return "clock", f"Its clock is at least {duration(abs(agent.clock_error_s))} {way}."
    if busy_s is not None:
        return "ok", None
    return "drained" if flags & {CLOSED, *DOWN_FLAGS} else "idle", None


def survey_notes(context: Context) -> Iterator[str]:
    """Yields a sentence for each cluster that the collector has not seen lately."""
    surveys = load_surveys(context.db)
    if not surveys:
        yield "The collector has not seen Slurm's nodes yet: it needs `sinfo`, `squeue` and a pass."
    for cluster, survey in surveys.items():
        if not survey.is_stale(context.now):
            continue
        when = moment(survey.at, context.config.accounting.zone)
        if survey.at > context.now:
            yield f"The last look at {cluster} is dated {when}, in the future. Is the clock right?"
        else:
            yield f"The collector last saw {cluster} at {when}. Is `jobgpu serve` running?"


NODES = Query("nodes", Everything, FleetHealth, fleet_health, admin_only=True)


def count_running(db: Database) -> dict[str, tuple[int, int]]:
    """Counts each cluster's running jobs, and those of them that look hung."""
    rows = db.execute(
        """SELECT cluster, count(*), count(run) FROM runs
           LEFT JOIN run_findings ON run = id AND finding = 'hung' WHERE end IS NULL GROUP BY 1"""
    )
    return {cluster: (running, hung) for cluster, running, hung in rows}

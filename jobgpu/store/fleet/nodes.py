"""Slurm's GPU nodes and settings, as they were at the latest look."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

import msgspec
from msgspec.structs import replace

from jobgpu.model.capacity import Appetite, Survey
from jobgpu.model.fleet import KnownNode, NodeShape
from jobgpu.model.run import Run
from jobgpu.store.database import Database

_SHAPE = msgspec.json.Decoder(NodeShape)


def load_surveys(db: Database) -> dict[str, Survey]:
    """Reads what is kept of the latest look at each cluster."""
    rows = db.execute("SELECT cluster, body FROM surveys")
    return {cluster: msgspec.json.decode(body, type=Survey) for cluster, body in rows}


def save_survey(db: Database, cluster: str, survey: Survey) -> None:
    """Replaces what is kept of a cluster."""
    body = msgspec.json.encode(survey).decode()
    db.execute("INSERT OR REPLACE INTO surveys VALUES (?, ?)", [cluster, body])


def load_nodes(db: Database, cluster: str | None = None) -> list[KnownNode]:
    """Reads the GPU nodes of one cluster, or of all."""
    rows = db.execute("SELECT * FROM slurm_nodes WHERE cluster = coalesce(?, cluster)", [cluster])
    return [
        KnownNode(
            cluster=cluster,
            name=name,
            partitions=words_in(partitions),
            shape=_SHAPE.decode(shape),
            flags=words_in(flags),
        )
        for cluster, name, partitions, shape, flags in rows
    ]


def knows_nodes(db: Database) -> bool:
    """Whether any node has been seen, without which no job is known to strand GPUs."""
    return db.execute("SELECT 1 FROM slurm_nodes").fetchone() is not None


def save_nodes(db: Database, cluster: str, nodes: Iterable[KnownNode]) -> None:
    """Makes these a cluster's nodes. Only those that have changed are written."""
    old = set(db.execute("SELECT * FROM slurm_nodes WHERE cluster = ?", [cluster]))
    new = {
        (cluster, node.name, ",".join(node.partitions), _text(node.shape), ",".join(node.flags))
        for node in nodes
    }
    gone = (row[:2] for row in old - new)
    db.conn.executemany("DELETE FROM slurm_nodes WHERE cluster = ? AND name = ?", gone)
    db.conn.executemany("INSERT INTO slurm_nodes VALUES (?, ?, ?, ?, ?)", new - old)


def words_in(text: str) -> tuple[str, ...]:
    """Splits a stored list at its commas."""
    return tuple(filter(None, text.split(",")))


def _text(shape: NodeShape) -> str:
    return msgspec.json.encode(shape, order="deterministic").decode()


def shaper(db: Database) -> Callable[[Run], Run]:
    """Returns a function that gives a run the shape of its nodes, reading each node only once."""

    @cache
    def shape_of(cluster: str, node: str) -> str | None:
        sql = "SELECT max(shape) FROM slurm_nodes WHERE cluster = ? AND name = ?"
        shape: str | None = db.execute(sql, [cluster, node]).fetchone()[0]
        return shape

    def shaped(run: Run) -> Run:
        shape, *others = {shape_of(run.cluster, node) for node in run.nodes} or [None]
        return replace(run, node_shape=_SHAPE.decode(shape)) if shape and not others else run

    return shaped


_TYPICAL_OF = 2000


def typical_jobs(db: Database, cluster: str) -> dict[str, Appetite]:
    """The median cores and memory of the latest jobs with one device, by its GRES type."""
    from statistics import median  # it takes time to load, and only a pass needs it

    rows = db.execute(
        """SELECT key, cpus, host_memory_bytes
           FROM (SELECT gpus, cpus, host_memory_bytes FROM runs
                 WHERE cluster = ? AND cpus ORDER BY id DESC LIMIT ?), json_each(gpus)
           WHERE gpus = json_object(key, 1)""",
        [cluster, _TYPICAL_OF],
    )
    jobs = defaultdict(list)
    for gres_type, cpus, memory_bytes in rows:
        jobs[gres_type].append((cpus, memory_bytes or 1))
    return {kind: Appetite(*map(median, zip(*each, strict=True))) for kind, each in jobs.items()}

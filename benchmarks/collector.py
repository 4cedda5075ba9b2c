"""How fast the collector takes records, and whether a burst from many nodes loses any.

Run as root, with MUNGE installed: python -m benchmarks.collector

The nodes are simulated, and their records are made from the recorded traces. The outboxes, the
courier, MUNGE, `jobgpu serve` and the database are real. The nodes' outboxes are in memory, so
that they do not share the collector's disk.
"""

import logging
import os
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click
from msgspec.structs import replace

from jobgpu.config import load_config
from jobgpu.model.record import encode_record
from jobgpu.node.layout import NodeFiles
from jobgpu.node.outbox import deliver
from jobgpu.system.files import write_atomically
from jobgpu.system.spool import waiting_records
from tests.builders import START, card, record_of
from tests.collector.munged import running_munged
from tests.collector.server import Server, one_pass, stored_jobs, write_settings
from tests.recordings import played

TRACES = ("training", "starved_training", "holds_memory", "bf16_matmul")


def simulated_records(count, gpus):
    """Hour-long runs of 200 users, each with every metric and a full timeline."""
    kinds = [played((3600, trace)) for trace in TRACES]
    for job in range(count):
        node = f"n{job % 1000}"
        summaries = [
            replace(kinds[job % 4], device=card(n, uuid=f"GPU-{node}-{n}")) for n in range(gpus)
        ]
        where = {"node": node, "user": f"user{job % 200}", "account": f"account{job % 20}"}
        yield record_of(*summaries, job_id=job, start=START + job, simulated=True, **where)


def filled_outboxes(folder, nodes, records):
    all_files = [NodeFiles(folder / "state" / f"n{number}") for number in range(nodes)]
    for files in all_files:
        files.create()
    for number, record in enumerate(records):
        # Not through outbox.put, whose waits for the disk would take longer than the benchmark.
        path = all_files[number % nodes].outbox / f"{record.id}.{record.ending}.json"
        write_atomically(path, encode_record(record), durable=False)
    return all_files


def cpu_s(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def measured(name, config, count, pid):
    wall_s, used_s = time.monotonic(), cpu_s(pid)
    yield
    wall_s, used_s = time.monotonic() - wall_s, cpu_s(pid) - used_s
    stored = stored_jobs(config)
    click.echo(
        f"{name:32} {len(stored):6} of {count} stored  {wall_s:5.1f} s ({count / wall_s:5.0f}/s)  "
        f"collector's CPU {used_s:5.1f} s ({count / used_s:5.0f}/s)"
    )
    if stored != list(range(count)):
        raise click.ClickException("records were lost or stored twice")


def from_a_folder(records):
    with tempfile.TemporaryDirectory() as name:
        config = load_config(write_settings(Path(name)))
        (files,) = filled_outboxes(Path(name), 1, records)
        with measured("shared folder", config, len(records), os.getpid()):
            one_pass(config, [files.outbox], {})


def over_http(records, nodes, munge_socket):
    """All nodes start at the same moment, and try again after a pause as their agents would."""

    def node(files):
        gate.wait()
        for attempt in range(20):
            if deliver(server.config, files):
                return attempt
            time.sleep(random.uniform(0.5, 1.5))
        raise click.ClickException(f"{files.node} could not deliver")

    with (
        tempfile.TemporaryDirectory() as name,
        tempfile.TemporaryDirectory(dir="/dev/shm") as nodes_disks,
        Server.start(Path(name), {"munge_socket": munge_socket}) as server,
        ThreadPoolExecutor(nodes) as pool,
    ):
        all_files = filled_outboxes(Path(nodes_disks), nodes, records)
        gate = threading.Barrier(nodes + 1)
        attempts = pool.map(node, all_files)
        with measured(
            f"HTTP, {nodes} nodes at once", server.config, len(records), server.process.pid
        ):
            gate.wait()
            retries = sum(attempts)
        left = sum(len(waiting_records(files.outbox)) for files in all_files)
        click.echo(f"{'':33}{retries} retries, {left} records left in outboxes")


@click.command(help=__doc__)
@click.option("--records", "count", default=4000, show_default=True)
@click.option("--gpus", default=1, show_default=True, help="Devices in each record.")
@click.option("--nodes", default=1000, show_default=True, help="Nodes in the burst.")
def main(count, gpus, nodes):
    logging.disable()
    records = list(simulated_records(count, gpus))
    size_bytes = len(encode_record(records[0]))
    click.echo(f"Simulated records of {size_bytes} bytes; load average {os.getloadavg()[0]:.1f}")
    from_a_folder(records)
    with running_munged() as munge_socket:
        over_http(records, 8, munge_socket)
        over_http(records, nodes, munge_socket)
        over_http(records[:nodes], nodes, munge_socket)


if __name__ == "__main__":
    main()

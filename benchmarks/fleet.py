"""What capacity costs on a large cluster: 2,000 nodes of 8 GPUs, and 50,000 queued jobs.

    python -m benchmarks.fleet

The cluster is simulated. Scripts print what sinfo and squeue would, and everything after that is
the product's own code. The year is booked a day at a time, which gives the same rows as a look a
minute. The last eight days' exact spans are made up, at 100 changes a node and day, and so is the
queue's year, in which 500 people wait each day for three reasons.
"""

import json
import os
import random
import subprocess
import tempfile
import time
from math import ceil
from pathlib import Path
from statistics import median

import msgspec

import jobgpu.cli  # noqa: F401, for the garbage collector's settings under which a pass runs
from benchmarks.accounting import JOBGPU, environment, measure
from jobgpu.collector.app import create_app
from jobgpu.config import load_config
from jobgpu.fleet import ledger
from jobgpu.fleet.pools import Capacity, Pool
from jobgpu.fleet.supply import SupplyTimes, coarse
from jobgpu.fleet.waiting import note_watch
from jobgpu.model.limits import ClusterLimits, Qos
from jobgpu.model.periods import start_of_day
from jobgpu.model.run import Run
from jobgpu.passes.steps import STEPS
from jobgpu.store.associations import save_limits
from jobgpu.store.database import open_database, transaction
from jobgpu.store.runs.rows import insert_run
from jobgpu.updates.change import changing
from tests.collector.server import write_token

NODES, QUEUED, JOBS_A_NODE, DAY_S = 2000, 50_000, 4, 86400
TYPES = ("h100", "a100", "l40s", "h200")
COMMAND = """#!/bin/sh
echo "$0" >> "$(dirname "$0")/calls"
delimiter=$(echo "$*" | grep -o '<[0-9a-f]*>' | head -1)
sed "s/|/$delimiter/g" "$0.txt"
"""


def since_when(job_id, submit):
    return f"{job_id}|normal|train-{job_id % 97}|{submit:.0f}|{submit:.0f}"


def write_slurm(folder, now):
    rng, nodes, jobs = random.Random(1), [], []
    for number in range(NODES):
        kind, cpus = TYPES[number % 4], 64 if number % 10 == 0 else 32
        for partition in (kind, "all"):
            state = f"up|mixed|gpu:{kind}:8(S:0-1)|gpu:{kind}:4(IDX:0-3)|{cpus}/{64 - cpus}/0/64"
            nodes.append(f"n{number}|{partition}|{state}|512000|128000|{kind}|")
        tres = f"cpu={cpus // 4},mem=32000M,node=1,gres/gpu=1,gres/gpu:{kind}=1"
        for _ in range(JOBS_A_NODE):
            who = f"{len(jobs) + 1}|RUNNING|u{rng.randrange(2000)}|a|all|{now - 20:.0f}|NONE|30:00"
            where = f"n{number}|None|N/A||(null)|(null)|{since_when(len(jobs) + 1, now - 900)}"
            jobs.append(f"{who}|{where}|{tres};N/A;N/A;N/A;N/A;1;1|")
    for _ in range(QUEUED):
        kind, gpus = rng.choice(TYPES), rng.choice([1, 2, 4, 8])
        tres = f"cpu={rng.randrange(1, 17)},mem={rng.randrange(1, 9)}0G"
        tres += f",gres/gpu={gpus},gres/gpu:{kind}={gpus}"
        reason = rng.choice(["Priority"] * 8 + ["Dependency", "QOSMaxGRESPerUser"])
        user = rng.randrange(2000)
        who = f"{len(jobs) + 1}|PENDING|u{user}|a{user % 200}|{kind}|N/A|N/A|0:00||{reason}|N/A|"
        when = since_when(len(jobs) + 1, now - rng.randrange(DAY_S))
        jobs.append(f"{who}|(null)|(null)|{when}|{tres};gres/gpu:{kind}:{gpus};N/A;N/A;N/A;1;1|")
    for name, lines in {"sinfo": nodes, "squeue": jobs, "scontrol": [], "sacctmgr": []}.items():
        (folder / name).write_text(COMMAND)
        (folder / name).chmod(0o755)
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))


def book_a_year(db, config, now):
    rng = random.Random(2)
    pools = [
        Pool("sim", f"n{n}", TYPES[n % 4], tuple(sorted((TYPES[n % 4], "all"))))
        for n in range(NODES)
    ]
    with transaction(db):
        for turn in now, now + DAY_S:
            ledger.forget_spans(db, turn)
        for day in range(365, 0, -1):
            parts = {pool: Capacity(*(rng.random() * DAY_S for _ in range(7))) for pool in pools}
            ledger.book(
                db, config.accounting.zone, now - day * DAY_S, now - (day - 1) * DAY_S, parts
            )
        starts = (now - 8 * DAY_S + step * DAY_S / 100 for step in range(800))
        db.conn.executemany(
            "INSERT INTO pool_spans VALUES (NULL, ?, ?, ?, ?, 0, ?, 0, 0, 0, 0)",
            (
                (pool + 1, s, s + DAY_S / 100, rng.random(), rng.random())
                for s in starts
                for pool in range(NODES)
            ),
        )
    with changing(db, config) as change:
        for job in range(NODES * JOBS_A_NODE):
            node = job // JOBS_A_NODE
            facts = {"nodes": (f"n{node}",), "gpus": {TYPES[node % 4]: 1}, "eligible": now - job}
            run = Run(cluster="sim", job_id=job + 1, start=now - 20, state="RUNNING", **facts)
            change.touch(insert_run(db, run))


def book_the_queues_year(db, config, now):
    rng, zone = random.Random(3), config.accounting.zone
    first = start_of_day(now - 365 * DAY_S, zone)
    with transaction(db):
        note_watch(db, "sim", first, now)
        for day in (start_of_day(now - days * DAY_S, zone) for days in range(1, 366)):
            db.conn.executemany(
                "INSERT INTO wait_totals VALUES (?, 'sim', ?, ?, ?, ?, 'normal', ?, 9, 5, 9, 5, ?)",
                (
                    (day, f"u{user}", f"a{user % 200}", *[TYPES[user % 4]] * 2, why, rng.random())
                    for user in rng.sample(range(2000), 500)
                    for why in ("lack_of_gpus", "limit", "priority")
                ),
            )
            for name in TYPES:
                levels = {coarse(rng.randrange(5000), ceil): 60.0 for _ in range(1440)}
                body = msgspec.json.encode(SupplyTimes({4000: DAY_S}, levels, levels)).decode()
                db.execute("INSERT INTO supply_days VALUES (?, 'sim', ?, ?)", [day, name, body])


def time_the_queue(folder, env):
    """The command must find the look's 50,000 jobs without calling Slurm."""
    asked = (folder / "calls").read_text()
    listed = subprocess.check_output([*JOBGPU, "queue", "--format", "json"], env=env)
    assert sum(row["jobs"] for row in json.loads(listed)) == QUEUED
    for words in ("", "--by partition,account", "--user u7", "--since 30d --by account"):
        call = [*JOBGPU, "queue", *words.split()]
        cost = measure(call, env, 5)
        told(f"queue {words} ({cost.cpu_s:.2f} s of CPU)", cost.wall_s, 1, "s")
    for words in ("queue --by month", "capacity --supply"):
        call = [*JOBGPU, *words.split(), "--since", "365d"]
        told(f"A year's {words}", measure(call, env, 3).wall_s, 2, "s")
    calls = (folder / "calls").read_text().count("\n") - asked.count("\n")
    told("Those commands' calls of Slurm", calls, 0, "calls")


def told(what, figure, target, unit):
    print(
        f"{what}: {figure:.2f} {unit} (target {target}: {'met' if figure <= target else 'MISSED'})"
    )


def main(folder):
    now, database = time.time() - 600, folder / "jobgpu.db"
    env = environment(folder, database)
    with open(env["JOBGPU_CONFIG"], "a") as file:
        file.write(f"[slurm]\nclusters = ['sim']\nbin_dirs = [{json.dumps(str(folder))}]\n")
        file.write(f"[metrics]\ntoken_file = '{write_token(folder / 'token')}'\n")
    os.environ.update(env)
    config = load_config()
    write_slurm(folder, now)
    with open_database(database, write=True) as db:
        book_a_year(db, config, now)
        book_the_queues_year(db, config, now)
        qos = {"normal": Qos(limits={"user:gres/gpu": 64})}
        save_limits(db, "sim", ClusterLimits(qos=qos), {})
        costs_s = []
        for turn in range(6):
            # Each job's node has just reported, as on a healthy cluster.
            db.execute("UPDATE runs SET alive_at = ?", [now + 130 * turn])
            began = time.process_time()
            STEPS["surveying"](db, config, now + 130 * turn)
            costs_s.append(time.process_time() - began)
        assert db.execute("SELECT count(*) FROM slurm_nodes").fetchone() == (NODES,)
    print("SIMULATED: 2,000 nodes, 8,000 running and 50,000 queued jobs")
    told("A look, in our CPU time", median(costs_s[1:]), 1, "s")
    told("A year", database.stat().st_size / 1e9, 1, "GB")
    time_the_queue(folder, env)
    for by in ("model", "month,partition", "node", "day"):
        call = [*JOBGPU, "capacity", "--by", by, "--since", "365d"]
        told(f"A year's capacity by {by}", measure(call, env, 3).wall_s, 2, "s")
    client, times_s = create_app(lambda: config).test_client(), []
    for _ in range(5):
        began = time.perf_counter()
        reply = client.get(
            "/metrics", headers={"Authorization": f"Bearer {(folder / 'token').read_text()}"}
        )
        times_s.append(time.perf_counter() - began)
        assert reply.status_code == 200
    told("A scrape", median(times_s), 0.5, "s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

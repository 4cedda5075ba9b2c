"""`jobgpu usage --by user` against the real reportseff, on the same 100,000 simulated jobs.

    python3 -m venv /tmp/reportseff && /tmp/reportseff/bin/pip install reportseff
    python -m benchmarks.against_reportseff /tmp/reportseff/bin/reportseff

reportseff reads a saved dump, which a stand-in for sacct only copies out, so Slurm's own time is
not held against it. The dump has one line a job, with no steps, and its JS1 comment. reportseff has
no totals by user: it prints each job's user, time and GPU figures, from which to add them up.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.accounting import (
    JOBGPU,
    ensure_database,
    environment,
    measure,
    median_cost,
    run_once,
)
from jobgpu.passes.comments import stats_of
from jobgpu.scheduler import js1
from jobgpu.store.database import open_database
from jobgpu.store.runs.rows import load_run

TARGET = 20
CALL = ["--since", "2025-01-01", "--parsable", "--format", "JobID,User,Elapsed,GPUEff"]
SACCT = """#!/bin/sh
cd "$(dirname "$0")"
[ "$1" = --helpformat ] && exec cat known
printf '%s\\n' "$@" | sed -n 's/^--format=//p' > asked
exec cat dump
"""


def clock(seconds):
    minutes, seconds = divmod(int(seconds), 60)
    days, minutes = divmod(minutes, 1440)
    return f"{days}-" * bool(days) + f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def fields_of(run):
    return {
        "JobID": run.label,
        "JobIDRaw": run.job_id,
        "User": run.user,
        "State": run.state,
        "Elapsed": clock(run.elapsed_s),
        "AdminComment": js1.encode(stats_of(run)),
    }


def save_dump(folder, database, command, env):
    """With the columns that a first call, on an empty dump, asks for."""
    for name, script in (("sacct", SACCT), ("scontrol", "#!/bin/sh\n")):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    with open_database(database) as db, open(folder / "dump", "w") as dump:
        keys = [key for (key,) in db.execute("SELECT id FROM runs")]
        (folder / "known").write_text(" ".join(fields_of(load_run(db, keys[0]))))
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        columns = (folder / "asked").read_text().strip().split(",")
        for key in keys:
            fields = fields_of(load_run(db, key))
            print(*(f"{fields[column]}^|^" for column in columns), sep="", file=dump)
    return len(keys)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reportseff", help="the path of its command")
    parser.add_argument("--database", type=Path, help="to keep, or to use again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        database, output = arguments.database or folder / "jobs.db", folder / "output"
        ensure_database(database, 100_000)
        env = environment(folder, database) | {"PATH": f"{folder}:{os.environ['PATH']}"}
        command = [arguments.reportseff, *CALL]
        jobs = save_dump(folder, database, command, env)
        # In turns, so that both meet the same load.
        usage = [*JOBGPU, "usage", "--by", "user"]
        turns = [(run_once(command, env, output), measure(usage, env, 3)) for _ in range(3)]
        theirs, ours = map(median_cost, zip(*turns, strict=True))
        rows = [line.split("|") for line in output.read_text().splitlines()[1:] if line]
        with_figures = sum(row[3][0].isdigit() for row in rows)
        print(f"SIMULATED: {jobs:,} jobs. reportseff printed {len(rows):,},", end=" ")
        print(f"{with_figures:,} of them with a GPU figure.")
    for who, cost in (("reportseff", theirs), ("jobgpu", ours)):
        print(f"{who:11} {cost.wall_s:6.2f} s, {cost.cpu_s:6.2f} s of CPU")
    print(f"{theirs.wall_s / ours.wall_s:.1f} times as fast,", end=" ")
    print(f"{theirs.cpu_s / ours.cpu_s:.1f} by CPU time (target {TARGET})")


if __name__ == "__main__":
    main()

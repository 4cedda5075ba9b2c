"""How long the digests of a large site take: 2,000 users, with a million jobs in the database.

It times the command itself, first as a dry run, and then sending to an SMTP server on loopback.
The simulated site's year ends before today, so the period is given. Sending writes to the file's
mail queue, which is emptied first.

    python -m benchmarks.digests FILE [--days 7]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import tomlkit

from benchmarks.simulated_site import MOST_DISTINCT, generate
from jobgpu.store.database import open_database
from tests.mail.server import Inbox, free_port, start_server

UNTIL = datetime(2025, 12, 29, 8)  # a Monday morning, as the timer has it


def write_settings(folder, database, port):
    """Each account has a coordinator, whom a script in place of sacctmgr names."""
    with open_database(database, write=True) as db:
        if db.execute("SELECT 1 FROM run_figures WHERE NOT simulated LIMIT 1").fetchone():
            sys.exit(f"{database} has real jobs, and this would empty its mail queue")
        db.execute("DELETE FROM mail")
        accounts = [name for (name,) in db.execute("SELECT DISTINCT account FROM runs")]
        (jobs,) = db.execute("SELECT count(*) FROM runs").fetchone()
    rows = "".join(f"head-of-{account}|{account}\n" for account in accounts)
    (folder / "sacctmgr").write_text(f"#!/bin/sh\ncat <<END\n{rows}END\n")
    (folder / "sacctmgr").chmod(0o755)
    mail = {"sender": "hpc@example.org", "domain": "example.org", "smtp": f"127.0.0.1:{port}"}
    settings = {
        "database": str(database),
        "state_dir": str(folder),
        "accounting": {"time_zone": "UTC"},
        "slurm": {"bin_dirs": [str(folder)]},
        "mail": mail | {"admins": ["root"]},
    }
    (folder / "config.toml").write_text(tomlkit.dumps(settings))
    return jobs


def timed(label, folder, *arguments):
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    env = os.environ | {"JOBGPU_CONFIG": str(folder / "config.toml")}
    subprocess.run(
        [sys.executable, "-m", "jobgpu", "mail", "digest", *arguments], env=env, check=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    wall_s, peak_mib = time.perf_counter() - began, after.ru_maxrss / 1024
    print(f"{label}: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, {peak_mib:.0f} MiB", flush=True)


def main(database, days):
    if not database.exists():
        generate(database, MOST_DISTINCT)
    period = ["--since", (UNTIL - timedelta(days)).isoformat(), "--until", UNTIL.isoformat()]
    with tempfile.TemporaryDirectory() as scratch:
        folder, port = Path(scratch), free_port()
        print(f"{write_settings(folder, database, port):,} simulated jobs, {days} days", flush=True)
        timed("Rendered", folder, *period, "--dry-run", folder / "out")
        print(f"{len(list(folder.glob('out/user-*'))):,} of those are users'", flush=True)
        server = start_server(Inbox(folder / "inbox"), port)
        try:
            timed("Rendered, queued and sent", folder, *period)
        finally:
            server.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="from benchmarks.simulated_site; made if absent")
    parser.add_argument("--days", type=int, default=7, help="with 90, every user has jobs")
    arguments = parser.parse_args()
    main(arguments.file.absolute(), arguments.days)

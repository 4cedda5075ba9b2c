"""Advice, fingerprints and the Python API, on a real cluster."""

import re
import sys

from jobgpu.config import load_config
from jobgpu.model.device import mig_named
from jobgpu.model.units import GIB, MIB
from jobgpu.store.assessor import note_offers
from jobgpu.store.database import open_database
from tests.builders import BUSY, IDLE, card, summary_of
from tests.lab import wait_until
from tests.lab.machine import CHECKOUT
from tests.next_run.runs import HOUR, ran
from tests.next_run.test_advice import LIGHT
from tests.reports.jobs import hour_of, store

LIMITED = "PartitionName=short Nodes=n[1-4] MaxTime=90 MaxMemPerNode=3500 State=UP"


def test_slurm_accepts_every_block_of_advice(site, lab):
    site.configure_slurm("SelectTypeParameters=CR_Core_Memory", LIMITED)
    real = [
        lab.sbatch("-J", f"real{n}", "--mem=500M", "--time=5", *request.split())
        for n, request in enumerate(
            ["--gres=gpu:1g.5gb:1 -w n4", "--gres=gpu:a100:2 -N2", "--gres=shard:2", "--gpus=1"]
        )
    ]
    lab.wait_accounted(*real)
    busy, idle = summary_of((HOUR, BUSY)), summary_of((HOUR, IDLE))
    piece = card(mig=mig_named("1g.5gb"), memory_total_bytes=5 * GIB)
    small = {
        "gres_type": "a100",
        "host_memory_bytes": 3000 * MIB,
        "host_memory_peak_bytes": 900 * MIB,
    }
    cases = {
        "gpu:a100:1": ran(9001, busy, idle, idle, idle, name="idle", **small),
        "gpu:1g.5gb:1": ran(9002, summary_of((HOUR, LIGHT)), name="light", **small),
        "--mem=4000M": ran(9003, name="oom", state="OUT_OF_MEMORY", **small),
        "--mem=3500M": ran(
            9004, name="oom-short", state="OUT_OF_MEMORY", partition="short", **small
        ),
        "--time=01:30:00": ran(
            9005, name="late", state="TIMEOUT", time_limit_s=HOUR, partition="short", **small
        ),
        "--cpus-per-gpu=8": ran(
            9006, hour_of("jpeg_loader_two_cores_8"), name="cores", cpus=6, **small
        ),
    }
    site.jobgpu("collect")
    config = load_config(site.config)
    with open_database(config.database, write=True) as db:
        db.execute("DELETE FROM offers WHERE gres_type = '1g.5gb'")
        note_offers(
            db, ran(99, summary_of((60, BUSY), device=piece), gres_type="1g.5gb").records[0]
        )
        store(db, config, *cases.values())
    wanted = {run.job_id: line for line, run in cases.items()}
    for job, line in (
        wanted | dict(zip(real, ["1g.5gb:1", "--nodes=2", "shared card", "--gres"], strict=True))
    ).items():
        block = site.jobgpu("advise", job).stdout
        assert line in block
        tried = lab.run("sbatch", "--test-only", user="alice", input=f"#!/bin/sh\n{block}true\n")
        assert "to start at" in tried.stderr, block


def test_scripts_are_told_apart_and_never_stored(site, lab):
    scripts = ["echo t0ps3cret", "#SBATCH --time=9\necho   t0ps3cret", "echo other"]
    jobs = [lab.sbatch("--gres=gpu:1", "-J", "train", script=script) for script in scripts]
    lab.wait_accounted(*jobs)
    wait_until(
        lambda: (
            site.jobgpu("collect") and all(site.json("show", job)["reconciled"] for job in jobs)
        ),
        "Slurm's word",
    )
    assert [site.json("advise", job)["runs"] for job in jobs] == [2, 2, 1]
    assert "their scripts differ" in " ".join(
        site.json("compare", jobs[0], jobs[2])["changes"][0]["unlike"]
    )
    assert not any(b"t0ps3cret" in path.read_bytes() for path in site.state_dir.glob("jobgpu.db*"))


def test_the_page_on_python_works_for_a_user_who_cannot_reach_anothers_job(site, lab):
    site.spawn("serve")
    own, other = (
        lab.sbatch("--gres=gpu:a100:1", "-J", "train-1", script="sleep 3", user=user)
        for user in ("bob", "alice")
    )
    lab.wait_accounted(own, other)
    wait_until(lambda: all(site.wait_stored(job)["name"] for job in (own, other)), "their names")
    (page,) = re.findall(
        r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.DOTALL
    )
    more = f"""
assert list(jobs.label) == ["{own}"] and len(timeline) > 1
assert api.jobs(user="alice") == api.jobs(job={other}) == api.usage(user="alice") == []
for function in (api.job, api.timeline):
    try:
        print("LEAK", function({other}))
    except api.NoSuchJob:
        print("refused")
"""
    printed = lab.run(sys.executable, "-c", page + more, user="bob", env=site.env).stdout
    assert "train-1" in printed and printed.count("refused") == 2
    assert lab.run("test", "-r", site.database, user="bob", check=False).returncode
    for call in (["compare", own, other], ["advise", other], ["timeline", other]):
        refused = site.jobgpu(*call, user="bob", check=False)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "found no" in refused.stderr

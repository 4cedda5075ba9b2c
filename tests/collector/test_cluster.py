"""Real jobs, whose records travel to a collector that is not the node."""

import os

from jobgpu.system.spool import SQUASHED_ROOT_UID, waiting_records
from tests.lab import wait_until


def test_a_job_waits_for_the_collector_and_reaches_its_owner_alone(lab, site):
    site.configure(deliver_to="http://127.0.0.1:842", collector={"interval_s": 1})
    job = lab.run_job("--gres=gpu:2", "--nodelist=n1", "--job-name=far", script="sleep 2")
    wait_until(lambda: list((site.state_dir / "n1/outbox").glob("*.epilog.json")), "the record")
    assert not site.database.exists()

    site.spawn("serve")

    def whole():
        run = site.wait_stored(job, devices=2)
        return run["name"] == "far" and run["coverage"]

    wait_until(whole, "the record and Slurm's facts")
    assert site.json("show", job, user="alice")["name"] == "far"
    assert site.jobgpu("show", job, user="bob", check=False).returncode == 1


def test_a_job_travels_through_a_shared_folder(lab, site, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir(mode=0o700)
    os.chown(shared, SQUASHED_ROOT_UID, SQUASHED_ROOT_UID)
    site.configure(deliver_to=shared)
    job = lab.run_job("--gres=gpu:1", "--job-name=near", script="sleep 2")
    wait_until(lambda: list(shared.glob("[!.]*.epilog.json")), "the record")
    lab.wait_accounted(job)

    site.jobgpu("collect")

    run = site.json("show", job)
    assert (run["name"], run["state"], run["coverage"] > 0) == ("near", "COMPLETED", True)
    assert waiting_records(shared) == []
    assert "closed to you" in site.jobgpu("show", job, user="alice", check=False).stderr

"""The lab itself: what every cluster test takes for granted."""

import sys
from pathlib import Path

from tests.lab import Lab


def test_a_job_gets_gpus_and_is_accounted(lab: Lab, tmp_path: Path) -> None:
    output = tmp_path / "out"
    job = lab.sbatch("--gres=gpu:2", "-wn1", f"-o{output}", script="id -un; echo $SLURM_JOB_GPUS")
    lab.wait_accounted(job)
    assert output.read_text() == "alice\n0,1\n"
    assert lab.sacct(job, "Account", "State") == [{"Account": "physics", "State": "COMPLETED"}]


def test_an_ordinary_user_can_run_the_checkouts_python(lab: Lab) -> None:
    code = "import os, sqlite3, msgspec; print(os.getuid())"
    assert lab.run(sys.executable, "-c", code, user="bob").stdout == "4243\n"


def test_no_route_leads_out(lab: Lab) -> None:
    assert len(lab.run("cat", "/proc/net/route").stdout.splitlines()) <= 1

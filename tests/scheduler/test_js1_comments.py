"""JS1 comments on a real Slurm."""

import shutil
import sys
from pathlib import Path

import pytest

from jobgpu.scheduler import js1
from tests.lab import wait_until

REPORTSEFF = shutil.which("reportseff", path=Path(sys.executable).parent)


@pytest.fixture
def writing(site):
    site.configure(slurm={"write_js1": True})
    site.jobgpu("agent", "start", "--node=n1")
    return site


def comment_of(site, label):
    def written():
        site.jobgpu("collect")
        return site.lab.sacct(label, "AdminComment")[-1]["AdminComment"]

    return wait_until(written, f"a comment on job {label}")


@pytest.mark.slurm_from(23, 2)
def test_each_task_gets_its_own_comment_and_an_admins_text_stays(lab, writing):
    kept = lab.sbatch("--gres=gpu:1", "-wn1", "--hold", script="sleep 2")
    lab.run("scontrol", "update", f"JobId={kept}", "AdminComment=Keep-this")
    lab.run("scontrol", "release", kept)
    lab.wait(kept, array := lab.sbatch("--array=1-2", "--gres=gpu:1", "-wn1", script="sleep 5"))
    for label in (f"{array}_1", f"{array}_2"):
        stats = js1.decode(comment_of(writing, label))
        (device,) = writing.json("show", label)["devices"]
        expected = {str(device["minor"]): round(100 * device["gpu_util"], 1)}
        assert (stats.nodes["n1"].gpu_utilization, stats.jobgpu.simulated) == (expected, True)
    assert comment_of(writing, kept) == "Keep-this"


@pytest.mark.skipif(not REPORTSEFF, reason="reportseff is not installed")
@pytest.mark.slurm_from(23, 2)
def test_reportseff_shows_our_figures(lab, writing):
    job = lab.run_job("--gres=gpu:4", "-wn1", script="sleep 10")
    comment_of(writing, job)
    table = lab.run(REPORTSEFF, "--parsable", "--format=JobID,GPUEff,GPUMem", job, user="alice")
    shown = writing.json("show", job)
    memory = [
        device["metrics"]["memory_used_bytes"]["max"] / device["memory_total_bytes"]
        for device in shown["devices"]
    ]
    label, *percents = table.stdout.splitlines()[1].split("|")
    print(table.stdout, shown["gpu_util"], memory)
    expected = [100 * shown["gpu_util"], 100 * sum(memory) / 4]
    assert (label, shown["gpu_util"] > 0) == (job, True)
    assert [float(text.rstrip("%")) for text in percents] == pytest.approx(expected, abs=0.15)


@pytest.mark.slurm_before(23, 2)
def test_an_old_slurm_gets_no_comment_and_the_admin_is_told(lab, site):
    site.configure(slurm={"write_js1": True})
    lab.wait_accounted(job := lab.sbatch("--gres=gpu:1"))
    wait_until(lambda: "lower case" in site.jobgpu("collect", check=False).stderr, "the refusal")
    assert lab.sacct(job, "AdminComment") == [{"AdminComment": ""}]

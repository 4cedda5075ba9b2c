"""Whatever is broken, the job runs, no node drains, and the job's GPU time is stored."""

import pytest

from tests.lab import wait_until


def run_unharmed(lab):
    job = lab.sbatch("--gres=gpu:2", "-wn1", script="sleep 1")
    lab.wait_accounted(job)
    assert lab.sacct(job, "State") == [{"State": "COMPLETED"}]
    assert lab.drained() == {}
    return job


def assert_accounted_once(lab, site, job):
    def reconciled():
        site.jobgpu("collect")
        run = site.json("show", job)
        return run if run["reconciled"] else None

    run = wait_until(reconciled, "the job to be reconciled")
    elapsed_s = int(lab.sacct(job, "ElapsedRaw")[0]["ElapsedRaw"])
    assert run["device_hours"] * 3600 == pytest.approx(2 * elapsed_s)
    assert [row["job_id"] for row in site.json("list", "--since=1d")] == [job]
    return run


def test_a_broken_config(lab, site):
    site.config.write_text(site.config.read_text() + "\n[gpu\n")
    job = run_unharmed(lab)
    assert "config.toml" in (site.etc / "hooks.log").read_text() + agent_log(site)
    site.configure()
    assert_accounted_once(lab, site, job)


def test_an_unwritable_state_folder(lab, site):
    site.state_dir.mkdir(exist_ok=True)
    lab.run("mount", "-t", "tmpfs", "-o", "ro", "tmpfs", site.state_dir)  # root ignores modes
    try:
        job = run_unharmed(lab)
    finally:
        lab.run("umount", "--lazy", site.state_dir)
    assert "Read-only file system" in (site.etc / "hooks.log").read_text()
    assert assert_accounted_once(lab, site, job)["efficiency"] is None


def test_no_driver(lab, site):
    if lab.run("sh", "-c", "ldconfig -p | grep libnvidia-ml", check=False).returncode == 0:
        pytest.skip("this machine has NVIDIA's driver")
    site.configure(gpu={"source": "nvml"})
    job = run_unharmed(lab)
    wait_until(lambda: site.wait_stored(job)["records"], "the node's record")
    run = assert_accounted_once(lab, site, job)
    assert (run["coverage"], run["efficiency"]) == (0, None)
    assert "NVML" in " ".join(run["records"][0]["notes"])


def test_a_frozen_agent(lab, site):
    site.jobgpu("agent", "start", "--node=n1")
    pids = site.agent_pids()
    lab.run("kill", "-STOP", *pids)
    job = run_unharmed(lab)
    log = (site.etc / "hooks.log").read_text()
    assert f"prolog of job {job}" in log
    lab.run("kill", "-CONT", *pids, check=False)
    site.wait_stored(job)
    assert_accounted_once(lab, site, job)


def test_an_epilog_with_no_prolog(lab, site):
    """Without PrologFlags=Alloc, an allocation in which no step runs gets no prolog."""
    site.configure_slurm("PrologFlags=")
    asked = lab.run("salloc", "--gres=gpu:2", "-wn1", "sh", "-c", "sleep 1; echo $SLURM_JOB_ID")
    job = asked.stdout.strip()
    lab.wait_accounted(job)
    run = assert_accounted_once(lab, site, job)
    assert (run["coverage"], run["interactive"]) == (0, True)


def agent_log(site):
    log = site.state_dir / "n1/agent.log"
    return log.read_text() if log.exists() else ""

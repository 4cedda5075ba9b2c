"""A node that is its own collector makes each pass in a child, and takes its steps when needed."""

import shutil
import subprocess
import sysconfig
import time
import venv
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

import jobgpu
from jobgpu.node import own_collector
from jobgpu.node.own_collector import collect
from jobgpu.passes import steps
from jobgpu.system.files import SLURM_DIR, TEMPLATES_DIR
from jobgpu.system.spool import waiting_records
from tests.lab import wait_until
from tests.node.hooks import Hooks


def run_job(node, job_id):
    for kind in ("prolog", "epilog"):
        node.call(kind, job_id)
    return node.stored(job_id)


def with_sqlite(node):
    """Those of the agent's processes that have loaded it."""
    children = subprocess.run(["pgrep", "-P", str(node.pid)], capture_output=True, text=True)
    found = []
    for pid in (node.pid, *map(int, children.stdout.split())):
        with suppress(OSError):
            found += [pid] * ("sqlite3" in Path(f"/proc/{pid}/maps").read_text())
    return found


def test_no_process_keeps_the_databases_code_between_passes(hooks):
    hooks.call("prolog", 9, "3")
    assert run_job(hooks, 1)["job_id"] == "1"
    wait_until(lambda: not with_sqlite(hooks), "the pass to end")


@pytest.fixture
def passes(bench, monkeypatch):
    """Runs the agent for some seconds, makes a pass, and says whether that took its steps."""
    taken, left = [], []
    monkeypatch.setattr(steps, "STEPS", {"a": lambda *_: taken.append(1) or bool(left)})

    def after(seconds, *, leaves_work=False):
        bench.run_for(seconds)
        taken[:], left[:] = [], [1] * leaves_work
        assert collect(bench.config, bench.files.outbox, fully=True) != bool(taken and left)
        assert not waiting_records(bench.files.outbox)
        return bool(taken)

    bench.hook("prolog")
    assert after(10), "a run's first snapshot is news"
    return after


def test_a_further_snapshot_is_only_stored_and_an_end_takes_the_steps(bench, passes):
    assert not passes(60)
    bench.hook("epilog")
    assert passes(0)


def test_snapshots_take_the_steps_while_the_last_pass_left_work(passes):
    assert passes(0, leaves_work=True)
    assert passes(60)
    assert not passes(60)


@pytest.mark.parametrize("later_s", [230, -10])
def test_snapshots_take_the_steps_if_the_last_pass_was_not_lately(passes, monkeypatch, later_s):
    monkeypatch.setattr(own_collector, "time", SimpleNamespace(time=lambda: time.time() + later_s))
    assert passes(60)


def test_after_an_upgrade_records_wait_for_an_agent_of_the_new_code(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    (libraries,) = tmp_path.glob("venv/lib/*/site-packages")
    (libraries / "others.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copytree(Path(jobgpu.__file__).parent, libraries / "jobgpu")
    (libraries / "slurm").symlink_to(SLURM_DIR)
    (libraries / "templates").symlink_to(TEMPLATES_DIR)
    node = Hooks(tmp_path, str(tmp_path / "venv/bin/python"))
    try:
        run_job(node, 1)
        wait_until(lambda: not with_sqlite(node), "the pass to end")
        (libraries / "jobgpu/__init__.py").touch()
        for kind in ("prolog", "epilog"):
            node.call(kind, 2)
        time.sleep(1.5)
        assert node.jobgpu("show", 2, check=False).returncode == 1
        node.jobgpu("agent", "stop")
        node.call("prolog", 3)
        assert node.stored(2)["job_id"] == "2"
    finally:
        node.remove()

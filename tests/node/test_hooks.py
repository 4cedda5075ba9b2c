"""The hooks and the agent as processes. Whatever is wrong, a hook exits 0 and says why."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

import pytest

from jobgpu.node.hook import DEFAULT_STATE_DIR, agent_command, state_dir_in
from jobgpu.node.layout import NodeFiles
from jobgpu.system import children
from jobgpu.system.clock import SteppedClock
from tests.lab import wait_until


def test_the_first_prolog_starts_the_agent_and_the_job_is_stored(hooks):
    assert hooks.call("prolog", 1, "0,2", CUDA_VISIBLE_DEVICES="0,2").returncode == 0
    assert hooks.files.root.stat().st_mode & 0o777 == 0o700
    assert os.getsid(hooks.pid) == hooks.pid
    with open(f"/proc/{hooks.pid}/environ") as file:
        assert "CUDA_VISIBLE_DEVICES" not in file.read()
    assert hooks.call("epilog", 1, "0,2").returncode == 0
    run = hooks.stored()
    assert [device["uuid"] for device in run["devices"]] == ["GPU-replay-n1-0", "GPU-replay-n1-2"]
    assert run["simulated"]


def test_a_job_without_gpus_and_the_disable_file_start_nothing(hooks):
    assert hooks.call("prolog", gpus="").returncode == 0
    (hooks.etc / "disabled").touch()
    assert hooks.call("prolog").returncode == 0
    assert not hooks.files.root.exists()


def test_the_disable_file_stops_a_running_agent_and_loses_no_job(hooks):
    hooks.call("prolog")
    (hooks.etc / "disabled").touch()
    assert "switched off" in hooks.stored()["records"][0]["notes"][0]
    wait_until(lambda: hooks.pid is None, "the agent to stop")


def test_a_job_under_a_broken_config_is_stored_once_that_is_mended(hooks):
    hooks.config.write_text(hooks.config.read_text().replace('"replay"', '"rocm"'))
    assert [hooks.call(kind).returncode for kind in ("prolog", "epilog")] == [0, 0]
    assert "config.toml" in hooks.complaints
    hooks.configure()
    hooks.jobgpu("agent", "start", "--node", "n1")
    assert len(hooks.stored()["devices"]) == 1


@pytest.mark.parametrize(
    "fault", ["[[accounting.rates]]\nprice = 'x'", "[later]\nkey = 1", "[mail"]
)
def test_a_fault_in_settings_that_a_node_does_not_use_stops_no_measurement(hooks, fault):
    hooks.config.write_text(f"{hooks.config.read_text()}\n{fault}\n")
    for kind in ("prolog", "epilog"):
        hooks.call(kind)
    wait_until(lambda: not list(hooks.files.outbox.glob("*.json")), "delivery")
    assert (hooks.complaints, "in spite of" in hooks.files.log.read_text()) == ("", True)
    hooks.configure()
    assert hooks.stored()["records"][0]["ending"] == "epilog"


def test_a_hook_whose_log_hangs_returns_and_keeps_its_event(hooks):
    os.mkfifo(hooks.etc / "hooks.log")
    hooks.config.write_text(hooks.config.read_text().replace('"replay"', '"rocm"'))
    assert hooks.call("prolog").returncode == 0
    assert len(list(hooks.files.events.iterdir())) == 1


def test_an_unusable_state_folder(hooks):
    hooks.files.root.parent.write_text("a file")
    assert hooks.call("prolog").returncode == 0
    assert "Not a directory" in hooks.complaints


def test_a_missing_python(hooks):
    prolog = hooks.etc / "prolog"
    prolog.write_text(prolog.read_text().replace(hooks.python, "/nowhere/python"))
    assert hooks.call("prolog").returncode == 0
    assert "Python failed" in hooks.complaints


def test_a_frozen_agent_catches_up(hooks):
    hooks.call("prolog")
    os.kill(hooks.pid, signal.SIGSTOP)
    assert hooks.call("epilog").returncode == 0
    assert "no word" in hooks.complaints or "hung" in hooks.complaints
    os.kill(hooks.pid, signal.SIGCONT)
    assert hooks.stored()["records"][0]["ending"] == "epilog"


def test_a_killed_agent_comes_back_by_itself(hooks):
    hooks.call("prolog")
    wait_until(lambda: list(hooks.files.checkpoints.glob("*.json")), "a checkpoint")
    os.kill(killed := hooks.pid, signal.SIGKILL)
    wait_until(lambda: hooks.pid not in (None, killed), "another agent")
    hooks.call("epilog")
    assert [record["ending"] for record in hooks.stored()["records"]] == ["epilog"]


def test_new_settings_and_a_restart_keep_the_running_job(hooks):
    hooks.call("prolog")
    hooks.configure(agent={"users": ["bob"]})
    hooks.call("prolog", 2, "1")
    wait_until(lambda: hooks.files.log.read_text().count("started") == 2, "the agent's new start")
    assert "n1" in hooks.jobgpu("agent", "stop").stdout
    assert hooks.pid is None
    hooks.call("epilog", 2, "1")
    hooks.call("epilog")
    assert [record["ending"] for record in hooks.stored()["records"]] == ["epilog"]
    assert hooks.jobgpu("show", 2, check=False).returncode == 1


def test_an_agent_whose_folder_is_wiped_makes_way(hooks):
    hooks.call("prolog")
    old = hooks.pid
    shutil.rmtree(hooks.files.root)
    hooks.call("prolog", 2, "1")
    hooks.call("epilog", 2, "1")
    assert hooks.stored(2)["devices"][0]["minor"] == 1
    assert hooks.pid != old


def test_an_agent_makes_its_socket_and_folders_again(hooks):
    hooks.call("prolog")
    hooks.files.socket.unlink()
    wait_until(hooks.files.socket.exists, "a new socket")
    hooks.files.reports.rmdir()
    wait_until(hooks.files.reports.exists, "a new folder")
    hooks.call("epilog")
    assert [record["ending"] for record in hooks.stored()["records"]] == ["epilog"]


def test_an_agent_makes_way_for_a_socket_unit_that_is_enabled_later(hooks, monkeypatch):
    hooks.call("prolog")
    monkeypatch.chdir(hooks.files.root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("new.sock")
        listener.listen()
        listener.settimeout(60)
        os.rename("new.sock", "agent.sock")
        listener.accept()[0].close()
        wait_until(lambda: hooks.pid is None, "the agent to stop")
    assert len(list(hooks.files.checkpoints.iterdir())) == 1


def test_an_agent_whose_state_dir_changes_hands_its_jobs_over(hooks, tmp_path):
    hooks.call("prolog")
    hooks.configure(state_dir=str(tmp_path / "elsewhere"))
    assert "state_dir" in hooks.stored()["records"][0]["notes"][0]
    wait_until(lambda: hooks.pid is None, "the agent to stop")
    assert not (tmp_path / "elsewhere/n1/agent.pid").exists()


def test_the_agent_takes_a_socket_as_systemd_passes_it(hooks, monkeypatch):
    """A site's own unit may have it in the node's folder."""
    hooks.files.create()
    monkeypatch.chdir(hooks.files.root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("agent.sock")
        listener.listen()
        inode = hooks.files.socket.stat().st_ino
        agent = start_as_systemd_would(hooks, listener)
        hooks.call("prolog")
        hooks.call("epilog")
        hooks.stored()
        assert (hooks.pid, hooks.files.socket.stat().st_ino) == (agent.pid, inode)
        agent.terminate()
        assert agent.wait(60) == 0


def start_as_systemd_would(hooks, listener):
    script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
    env = {"JOBGPU_CONFIG": str(hooks.config)}
    command = ["sh", "-c", script, "sh", *agent_command("n1")]
    return subprocess.Popen(command, stdin=listener, env=env)


def test_systemds_agent_outlasts_the_switch_and_a_new_state_dir(hooks, tmp_path):
    with tempfile.TemporaryDirectory() as run, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{run}/agent.sock")
        listener.listen()
        with start_as_systemd_would(hooks, listener) as agent:
            try:
                wait_until(hooks.files.socket.exists, "the link to the socket")
                (hooks.etc / "disabled").touch()
                wait_until(lambda: hooks.pid is None, "the agent to stand by")
                (hooks.etc / "disabled").unlink()
                wait_until(lambda: hooks.pid == agent.pid, "the agent to come back")
                hooks.configure(state_dir=str(tmp_path / "elsewhere"))
                hooks.files = NodeFiles(tmp_path / "elsewhere/n1")
                wait_until(lambda: hooks.pid == agent.pid, "the agent to move")
                for kind in ("prolog", "epilog"):
                    hooks.call(kind)
                assert hooks.stored()["records"][0]["ending"] == "epilog"
            finally:
                agent.terminate()


def test_children_from_before_a_fresh_start_are_killed_when_late_and_reaped():
    script = """if True:
        import os, time
        from jobgpu.system.children import CHORE_DEADLINE_S, Inherited
        from jobgpu.system.clock import SteppedClock
        child = os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "100")
        inherited = Inherited(clock := SteppedClock(0))
        inherited.reap()
        print(os.waitpid(child, os.WNOHANG))
        clock.advance(CHORE_DEADLINE_S)
        while os.path.exists(f"/proc/{child}"):
            inherited.reap()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, b"(0, 0)\n")


def test_a_failing_chore_is_tried_ever_more_rarely_until_its_failures_are_forgotten(monkeypatch):
    monkeypatch.setattr(children, "fork", lambda work: 1)
    monkeypatch.setattr(children, "exit_status", lambda pid: 1)
    chore = children.Chore("failing", bool, clock := SteppedClock(0))

    def wait_after_a_try():
        chore.request()
        chore.poll()
        return chore.poll() - clock.uptime_s()

    assert [wait_after_a_try() for _ in range(10)][-1] >= 150
    chore.forget_failures()
    assert wait_after_a_try() <= 2


@pytest.mark.parametrize("status", [0, 3])
def test_a_sites_own_hooks_keep_their_status_and_environment(hooks, tmp_path, status):
    script = tmp_path / "site hook"
    script.write_text(f'#!/bin/sh\necho "job $SLURM_JOB_ID"\nexit {status}\n')
    script.chmod(0o755)
    hooks.configure(agent={"site_prolog": str(script), "site_epilog": str(script)})
    for kind in ("prolog", "epilog"):
        for job_id, gpus in ((1, "0"), (2, "")):
            done = hooks.call(kind, job_id, gpus, SLURM_JOB_START_TIME="1790000000")
            assert (done.returncode, done.stdout) == (status, f"job {job_id}\n".encode())
    assert hooks.stored()["records"][0]["ending"] == ("no_prolog" if status else "epilog")


@pytest.mark.parametrize(
    ("text", "state_dir"),
    [
        ('state_dir = "/a b" # here\n[[[', "/a b"),
        ("\ufeffstate_dir='/a#b'\r\n", "/a#b"),
        ('"state_dir" = "/a\\u0062"', "/ab"),
        ('state_dir = """/a"""', "/a"),
        ('# state_dir = "/a"\n[gpu]\nstate_dir = "/b"', DEFAULT_STATE_DIR),
    ],
)
def test_the_hook_finds_the_state_folder_as_toml_has_it(tmp_path, text, state_dir):
    (tmp_path / "config.toml").write_text(text)
    assert state_dir_in(str(tmp_path / "config.toml")) == state_dir

"""The agent's loop. It never touches the driver, a network or the database: its children do."""

import gc
import logging
import math
import os
import select
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import jobgpu
from jobgpu import JobgpuError
from jobgpu.config import WatchedConfig, changed_at, config_path
from jobgpu.config.lenient import NodeSettings, load_node_settings
from jobgpu.gpu.choose import make_source
from jobgpu.host.watch import HostWatch
from jobgpu.node import process
from jobgpu.node.agent import Agent
from jobgpu.node.hook import agent_command, connect
from jobgpu.node.layout import NodeFiles
from jobgpu.node.outbox import deliver
from jobgpu.node.reader import Reader
from jobgpu.scheduler.processes import StepWatch
from jobgpu.system.children import Chore, Inherited
from jobgpu.system.clock import SystemClock

_LOOK_AROUND_S = 5.0
_UPGRADE_SETTLES_S = 30.0
_MAKES_WAY_S = 30.0
_MAX_EVENT_BYTES = 1 << 20

log = logging.getLogger("jobgpu.agent")


class Daemon:
    """The agent's process: its socket, its signals and its children."""

    def __init__(
        self, settings: NodeSettings, files: NodeFiles, lock: int, passed: socket.socket | None
    ) -> None:
        config, self._files = settings.config, files
        self._lock = lock
        self._clock = clock = SystemClock()
        self._inherited = Inherited(clock)
        self._listener = process.listen(files, passed)
        self._socket_inode = process.socket_inode(files)
        self._stopping = False
        self._wakeup, self._wakeup_writer = socket.socketpair()
        self._catch_signals()
        source = partial(make_source, config, files.root, clock.uptime_s)
        self._reader = Reader(source, when_orphaned=partial(_take_over, files))
        self._hosts = HostWatch(config.host, judged_from_s=config.findings.min_job_s)
        self._agent = Agent(config, files, self._reader, clock, self._hosts, StepWatch())
        self._reader.open()  # any sooner, and it would start a failing agent again for ever
        self._local = config.deliver_to == "local"
        delivery = self._collect if self._local else partial(deliver, config, files)
        self._courier = Chore("delivery", delivery, clock)
        self._reporter = Chore("writing reports", self._write_reports, clock)
        self._settings, self._watched = settings, WatchedConfig(settings, load_node_settings)
        self._code_stamp = changed_at(Path(jobgpu.__file__))
        self._look_around_s = 0.0

    def serve(self) -> bool:
        """Serves hooks and takes readings until it must stop. Returns whether to start afresh."""
        wake_s = 0.0
        try:
            while True:
                timeout_s = max(0.0, wake_s - self._clock.uptime_s())
                ready, _, _ = select.select([self._listener, self._wakeup], [], [], timeout_s)
                if self._wakeup in ready:
                    self._wakeup.recv(256)
                if self._stopping:
                    return False
                try:
                    called = self._listener in ready
                    due = called or self._clock.uptime_s() >= self._look_around_s
                    if due and (again := self._look_around()) is not None:
                        return again
                    wake_s = self._work(called)
                except Exception:
                    log.exception("the agent goes on after a failure")
                    time.sleep(1)
        finally:
            signal.set_wakeup_fd(-1)  # a child may end after its socket is closed
            self._agent.leave()
            self._hosts.close()
            self._reader.close()

    def start_afresh(self) -> None:
        """Replaces this process with a new agent, which loads the present code and settings.

        The socket stays open, so a hook that calls meanwhile only waits.
        """
        os.dup2(self._listener.fileno(), process.LISTENER_FD)
        os.set_inheritable(process.LISTENER_FD, True)
        passing = {"LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())}
        os.execve(sys.executable, agent_command(self._files.node), os.environ | passing)

    def _work(self, called: bool) -> float:
        agent = self._agent
        with ExitStack() as stack:
            hooks = [stack.enter_context(hook) for hook in self._accept()] if called else []
            agent.take_events([_receive(hook) for hook in hooks])
            for hook in hooks:
                with suppress(OSError):
                    hook.send(b"\n")
        if called and self._local:
            self._courier.forget_failures()  # Slurm soon forgets a job that has ended
        due_s = agent.step()
        if agent.has_records:
            self._courier.request()
        if agent.has_reports:
            self._reporter.request()
        agent.has_records = agent.has_reports = False
        self._reader.reap()
        self._hosts.reap()
        self._inherited.reap()
        chores_s = [chore.poll() or math.inf for chore in (self._courier, self._reporter)]
        return min(due_s, self._look_around_s, *chores_s)

    def _collect(self) -> bool:
        """In a child. If some settings had to be left out, it stores records and no more."""
        if self._was_upgraded():
            return False
        gc.set_threshold(100_000)  # loading code leaves no garbage, and this child soon ends
        from jobgpu.node.own_collector import collect

        return collect(self._settings.config, self._files.outbox, fully=not self._settings.fault)

    def _write_reports(self) -> bool:
        """In a child."""
        if self._was_upgraded():
            return False
        from jobgpu.node.autoreport.writer import write_reports

        return write_reports(self._settings.config, self._files)

    def _was_upgraded(self) -> bool:
        """Whether more code would be of another release. The work then waits for the next agent."""
        return changed_at(Path(jobgpu.__file__)) != self._code_stamp

    def _accept(self) -> list[socket.socket]:
        hooks: list[socket.socket] = []
        with suppress(BlockingIOError):
            while len(hooks) < 64:
                hooks.append(self._listener.accept()[0])
        return hooks

    def _look_around(self) -> bool | None:
        """Checks that the agent should go on: None if so, and otherwise whether to start afresh."""
        quiet = self._clock.uptime_s() >= self._look_around_s
        self._look_around_s = self._clock.uptime_s() + _LOOK_AROUND_S
        if os.fstat(self._lock).st_nlink == 0:
            log.warning("%s was removed, so this agent stops", self._files.root)
            return process.is_systemds(self._listener)
        if _is_switched_off():
            return self._give_up("jobgpu was switched off")
        if process.socket_inode(self._files) != self._socket_inode:
            return self._lose_socket()
        if quiet:
            self._files.create()  # cleaners of old files take empty folders
        if quiet and self._reader.used and not self._agent.runs:
            # Only a new process is sure to hold no GPU open, and to load an upgraded driver.
            self._reader.close()
            self._reader.open()
        process.rotate_log(self._files)
        return self._look_for_changes()

    def _lose_socket(self) -> bool:
        """Decides whether to start afresh, now that the socket's file is no longer ours.

        A socket unit that is enabled later takes the path. A call makes it start its agent.
        """
        if process.is_systemds(self._listener):
            return True
        if channel := connect(str(self._files.root)):
            channel.close()
            log.warning("another process has taken over the socket, so this agent stops")
            return False
        log.warning("the socket was removed")
        self._files.socket.unlink(missing_ok=True)
        return True

    def _give_up(self, reason: str) -> bool:
        """Closes the runs and sends their records. Returns whether to start afresh."""
        self._agent.close_runs(f"{reason} while the job ran.")
        self._courier.request()
        self._courier.poll()
        log.warning("%s, so this agent stops", reason)
        return process.is_systemds(self._listener)  # that one stays, for its socket's sake

    def _look_for_changes(self) -> bool | None:
        code = changed_at(Path(jobgpu.__file__))
        if code and code != self._code_stamp and abs(time.time() - code) > _UPGRADE_SETTLES_S:
            log.info("jobgpu was upgraded")
            return True
        settings = self._watched.current(log.warning)
        if Path(settings.config.state_dir) != self._files.root.parent:
            return self._give_up("jobgpu's state_dir was changed")
        return True if settings != self._settings else None

    def _catch_signals(self) -> None:
        def stop(number: int, frame: object) -> None:
            self._stopping = True

        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # slurmd may have left some blocked


def _receive(hook: socket.socket) -> bytes:
    hook.settimeout(0.5)
    try:
        with hook.makefile("rb") as stream:
            return stream.read(_MAX_EVENT_BYTES)
    except OSError:
        return b""


def _take_over(files: NodeFiles) -> None:
    """Turns an orphaned reader into a new agent. Under systemd it is killed with the old one."""
    time.sleep(0.5)
    if files.lock.exists():
        log.warning("the agent died, and its reader starts another")
        os.execv(sys.executable, agent_command(files.node))


def _is_switched_off() -> bool:
    return config_path().with_name("disabled").exists()


def _stand_by(listener: socket.socket) -> NodeSettings:
    """Waits until jobgpu is switched on and its settings can be read.

    systemd keeps the socket open meanwhile, so hooks are answered. Their events stay as files.
    """
    told = None
    while True:
        try:
            if not _is_switched_off():
                return load_node_settings()
            reason = "jobgpu is switched off"
        except JobgpuError as error:
            reason = str(error)
        if reason != told:
            log.warning("nothing is measured for now: %s", told := reason)
        if select.select([listener], [], [], _LOOK_AROUND_S)[0]:
            with suppress(OSError), listener.accept()[0] as hook:
                _receive(hook)
                hook.send(b"\n")


def _lock_for_systemd(listener: socket.socket, files: NodeFiles) -> int:
    """Takes the lock, once any agent that a hook started has seen the new socket and left."""
    deadline_s = time.monotonic() + _MAKES_WAY_S
    while True:
        process.lead_hooks_to(listener, files)
        if (lock := process.take_lock(files)) is not None:
            return lock
        if time.monotonic() > deadline_s:
            raise JobgpuError(f"another agent of {files.node} runs, and has not made way")
        time.sleep(0.1)


def run_agent(node: str) -> bool:
    """Runs a node's agent until it stops. Returns False at once if the node has one already."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
    logging.raiseExceptions = False
    passed = process.passed_socket()
    systemds = passed if process.is_systemds(passed) else None
    settings = _stand_by(systemds) if systemds else load_node_settings()
    if settings.fault:
        log.warning("measuring goes on in spite of a fault in the settings: %s", settings.fault)
    files = NodeFiles(Path(settings.config.state_dir) / node)
    os.environ["JOBGPU_CONFIG"] = str(config_path().absolute())
    os.umask(0o022)
    os.chdir("/")
    try:
        files.create()
        lock = _lock_for_systemd(systemds, files) if systemds else process.take_lock(files)
        if lock is None:
            return False
        daemon = Daemon(settings, files, lock, passed)
    except OSError as error:
        raise JobgpuError(f"cannot use the state folder {files.root}: {error}") from error
    gc.freeze()  # a collection would write to the pages that it shares with its children
    log.info("agent %s for %s started", jobgpu.__version__, node)
    if daemon.serve():
        daemon.start_afresh()
    log.info("agent stopped")
    return True


if __name__ == "__main__":
    try:
        run_agent(sys.argv[-1])
    except JobgpuError as failure:
        sys.exit(str(failure))

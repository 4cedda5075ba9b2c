"""Work that may hang, in children that can be killed. The parent must have only one thread."""

import contextlib
import gc
import logging
import os
import random
import signal
import time
from collections.abc import Callable

from jobgpu.system.clock import Clock

CHORE_DEADLINE_S = 120.0
_FIRST_RETRY_S, _LAST_RETRY_S = 2.0, 300.0

log = logging.getLogger(__name__)


def fork(work: Callable[[], bool | int], keep_fd: int = 2) -> int:
    """Starts a child that has no descriptor of ours but `keep_fd`, and returns its process id.

    It exits with the number that `work` returns: 0 for True, and 1 for False or an exception.
    """
    if pid := os.fork():
        return pid
    status = 1
    try:
        gc.freeze()  # a collection would write to the pages that it shares with its parent
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setpgid(0, 0)  # Ctrl-C is for the parent to handle
        os.closerange(3, keep_fd)
        os.closerange(keep_fd + 1, 1024)
        result = work()
        status = int(not result) if isinstance(result, bool) else result
    except Exception:
        log.exception("a child of the agent failed")
    finally:
        os._exit(status)


def exit_status(pid: int) -> int | None:
    """Reaps a child and returns its exit status, or returns None while it lives.

    One that is stuck in the kernel outlives even SIGKILL.
    """
    try:
        found, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:
        return 1
    return os.waitstatus_to_exitcode(status) if found else None


def kill(pid: int) -> None:
    """Kills a child with its process group, since what it hangs in may be a command of Slurm's."""
    for target in (pid, -pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(target, signal.SIGKILL)


def wait_for(pid: int, timeout_s: float) -> int:
    """Waits for a child, and returns its exit status.

    A late child is killed, and not waited for: a dead mount can hold it.
    """
    deadline_s = time.monotonic() + timeout_s
    while time.monotonic() < deadline_s:
        if (status := exit_status(pid)) is not None:
            return status
        time.sleep(0.005)
    kill(pid)
    return -signal.SIGKILL


class Inherited:
    """The children from before this process became a new program, which it must still reap.

    They get a chore's time to finish.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock, self._deadline_s = clock, clock.uptime_s() + CHORE_DEADLINE_S
        self._pids: list[int] = []
        with contextlib.suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children") as file:
            self._pids = [*map(int, file.read().split())]

    def reap(self) -> None:
        """Forgets those that have ended, and kills those that are late."""
        self._pids = [pid for pid in self._pids if exit_status(pid) is None]
        for pid in self._pids if self._clock.uptime_s() >= self._deadline_s else ():
            kill(pid)


class Chore:
    """Work that may hang, done by one child at a time, and tried again until it is finished."""

    def __init__(self, name: str, work: Callable[[], bool], clock: Clock) -> None:
        self._name = name
        self._work = work
        self._clock = clock
        self._pid: int | None = None
        self._deadline_s = 0.0
        self._due_s: float | None = None
        self._retry_s = _FIRST_RETRY_S

    @property
    def busy(self) -> bool:
        """Whether a child is doing the work now."""
        return self._pid is not None

    def request(self) -> None:
        """Asks for the work to be done at the next poll, or when the present child has ended."""
        self._due_s = self._clock.uptime_s()

    def forget_failures(self) -> None:
        """Has the next failure tried again as soon as a first one is."""
        self._retry_s = _FIRST_RETRY_S

    def poll(self) -> float | None:
        """Reaps, stops or starts the child, as is due.

        Returns the uptime at which to poll again, besides whenever a child exits.
        """
        now_s = self._clock.uptime_s()
        if self._pid is not None:
            self._check(self._pid, now_s)
        if self._pid is None and self._due_s is not None and now_s >= self._due_s:
            self._due_s = now_s + _FIRST_RETRY_S  # stands if the fork fails
            self._deadline_s = now_s + CHORE_DEADLINE_S
            self._pid, self._due_s = fork(self._work), None
        return self._deadline_s if self.busy else self._due_s

    def _check(self, pid: int, now_s: float) -> None:
        status = exit_status(pid)
        if status is None:
            if now_s >= self._deadline_s:
                log.warning("%s took over %d s, and was stopped", self._name, CHORE_DEADLINE_S)
                kill(pid)
                self._deadline_s = now_s + CHORE_DEADLINE_S
            return
        self._pid = None
        if status == 0:
            self.forget_failures()
        elif self._due_s is None:
            # The jitter keeps a thousand nodes from calling a recovered collector all at once.
            self._due_s = now_s + self._retry_s * random.uniform(0.5, 1)
            self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)

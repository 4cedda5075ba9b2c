"""The agent's children. It has one thread, so it can fork, and they share its memory."""

import contextlib
import logging
import os
import random
import signal
from collections.abc import Callable

from jobgpu.node.clock import Clock

CHORE_DEADLINE_S = 120.0
_FIRST_RETRY_S, _LAST_RETRY_S = 2.0, 300.0

log = logging.getLogger(__name__)


def fork(work: Callable[[], bool], keep_fd: int = 2) -> int:
    """The child exits with 0 if `work` returns True. It has no descriptor of ours but `keep_fd`."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setpgid(0, 0)  # Ctrl-C is for the parent to handle
        os.closerange(3, keep_fd)
        os.closerange(keep_fd + 1, 1024)
        status = 0 if work() else 1
    except Exception:
        log.exception("a child of the agent failed")
    finally:
        os._exit(status)


def exit_status(pid: int) -> int | None:
    """None while the child lives. One that is stuck in the kernel outlives even SIGKILL."""
    try:
        found, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:
        return 1
    return status if found else None


def kill(pid: int) -> None:
    """With its process group, since what it hangs in may be a command of Slurm's."""
    for target in (pid, -pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(target, signal.SIGKILL)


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
        return self._pid is not None

    def request(self) -> None:
        self._due_s = self._clock.uptime_s()

    def poll(self) -> float | None:
        """Returns the uptime at which to poll again, besides whenever a child exits."""
        now_s = self._clock.uptime_s()
        if self._pid is not None:
            self._check(self._pid, now_s)
        if self._pid is None and self._due_s is not None and now_s >= self._due_s:
            self._due_s = now_s + _FIRST_RETRY_S  # stands if the fork fails
            self._pid, self._due_s = fork(self._work), None
            self._deadline_s = now_s + CHORE_DEADLINE_S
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
            self._retry_s = _FIRST_RETRY_S
        elif self._due_s is None:
            # The jitter keeps a thousand nodes from calling a recovered collector all at once.
            self._due_s = now_s + self._retry_s * random.uniform(0.5, 1)
            self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)

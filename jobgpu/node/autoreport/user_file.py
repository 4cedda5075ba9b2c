"""Appending to a file whose path a user chose. Only a child that is that user touches it."""

import errno
import fcntl
import os
import signal
import stat
import time
from enum import IntEnum

from msgspec import Struct

from jobgpu.system.children import fork, wait_for

DEADLINE_S = 10
_SEARCHED_BYTES = 8 << 20
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
_LASTING_ERRORS = (errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)


class Appended(IntEnum):
    """How an attempt to append went, which the child gives as its exit status."""

    WRITTEN = 0
    FAILED = 1
    ALREADY_THERE = 2
    NO_FILE = 3
    NOT_REGULAR = 4
    NOT_THE_USERS = 5
    NOT_ALLOWED = 6
    UNUSABLE = 7


class Account(Struct, frozen=True):
    """The Unix user as whom the file is written."""

    name: str
    uid: int
    gid: int


def append_once(account: Account, path: str, heading: str, text: str, suffix: str = "") -> Appended:
    """Add a heading and text to `path`, unless it has that heading. `path` is never created.

    With a suffix they go to a file beside it, which gets its permissions.
    """

    def write() -> int:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(DEADLINE_S)  # in case the parent is killed first
        # The path may lead to /dev/stdout or /proc/self/fd, where the agent's own files are.
        os.closerange(0, os.sysconf("SC_OPEN_MAX"))
        os.chdir("/")
        _become(account)
        return _append(path, suffix, f"{heading}\n".encode(), text.encode(errors="replace"))

    status = wait_for(fork(write), DEADLINE_S)
    return Appended(status) if status in tuple(Appended) else Appended.FAILED


def _become(account: Account) -> None:
    if os.geteuid() == 0:
        os.initgroups(account.name, account.gid)
        os.setresgid(account.gid, account.gid, account.gid)
    os.setresuid(account.uid, account.uid, account.uid)


def _append(path: str, suffix: str, heading: bytes, text: bytes) -> Appended:
    try:
        # Look before opening: that alone would wake a FIFO's reader or act on a device.
        output = os.stat(path)
        if refusal := _refusal(output):
            return refusal
        if suffix:
            os.umask(0)
            flags, mode = _FLAGS | os.O_CREAT | os.O_NOFOLLOW, output.st_mode & 0o666 | 0o600
            descriptor = os.open(path + suffix, flags, mode)
        else:
            descriptor = os.open(path, _FLAGS)
        return _refusal(os.fstat(descriptor)) or _write(descriptor, heading, text)
    except FileNotFoundError:
        return Appended.NO_FILE
    except PermissionError:
        return Appended.NOT_ALLOWED
    except OSError as error:
        return Appended.UNUSABLE if error.errno in _LASTING_ERRORS else Appended.FAILED


def _refusal(file: os.stat_result) -> Appended | None:
    if not stat.S_ISREG(file.st_mode):
        return Appended.NOT_REGULAR
    return None if file.st_uid == os.getuid() else Appended.NOT_THE_USERS


def _try_to_lock(descriptor: int) -> None:
    """Locks the file if that can be done within a second.

    Two nodes can both take the job for theirs while the controller is away.
    """
    for _ in range(20):  # a lock that the user holds must not hold up the report
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            time.sleep(0.05)
        except OSError:  # some cluster file systems have no locks
            return


def _write(descriptor: int, heading: bytes, text: bytes) -> Appended:
    _try_to_lock(descriptor)
    size = os.fstat(descriptor).st_size
    tail = os.pread(descriptor, _SEARCHED_BYTES, max(0, size - _SEARCHED_BYTES))
    if heading in tail:
        return Appended.ALREADY_THERE
    space = b"" if not tail else b"\n" if tail.endswith(b"\n") else b"\n\n"
    data = space + heading + text
    while data:
        data = data[os.write(descriptor, data) :]
    os.close(descriptor)  # NFS reports a full quota only here
    return Appended.WRITTEN

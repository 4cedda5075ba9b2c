"""The kernel's counters for one process or thread. A file that cannot be read gives None."""

import os

from msgspec import Struct

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_KERNEL_THREAD = 0x200000  # PF_KTHREAD
_MIB = 1 << 20
_IO = {"read_mib_s": 1, "write_mib_s": 3, "disk_read_mib_s": 9}  # places of words in the file


class Stat(Struct, frozen=True):
    """A `stat` file. A process's has the time of all its threads, and the state of its first."""

    name: bytes
    state: bytes
    parent: int
    in_kernel: bool
    own_s: float
    children_s: float
    """The CPU time of the children that it has waited for, with that of theirs."""
    threads: int


def read_stat(folder: str) -> Stat | None:
    """Given the folder of a process or a thread."""
    name, _, rest = content(f"{folder}/stat").rpartition(b") ")  # a name can hold anything
    fields = rest.split(maxsplit=18)
    if len(fields) < 18:
        return None
    return Stat(
        name.partition(b"(")[2],
        fields[0],
        int(fields[1]),
        bool(int(fields[6]) & _KERNEL_THREAD),
        (int(fields[11]) + int(fields[12])) / _TICKS_A_SECOND,
        (int(fields[13]) + int(fields[14])) / _TICKS_A_SECOND,
        int(fields[17]),
    )


def read_io(folder: str) -> dict[str, float] | None:
    """A process's MiB so far, with its ended children's, by the name of the figure for the rate."""
    words = content(f"{folder}/io").split()
    if len(words) < 10:
        return None
    return {name: int(words[place]) / _MIB for name, place in _IO.items()}


def read_waited_s(folder: str) -> float | None:
    """How long a thread has queued for a core. A kernel that does not count it may give zeros."""
    words = content(f"{folder}/schedstat").split()
    return int(words[1]) / 1e9 if len(words) == 3 and words != [b"0"] * 3 else None


def numbers_in(folder: str) -> list[int]:
    """The processes in /proc, or the threads in a process's `task` folder."""
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def content(path: str) -> bytes:
    """A short file, or nothing. A file object would cost several times the read itself."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 1024)
        finally:
            os.close(descriptor)
    except OSError:
        return b""

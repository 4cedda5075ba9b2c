"""Process 1 of a lab: `init.py ROOT FOLDER PATH...` sets up mounts, then waits for end of input.

Its input is a pipe from the test process, so the lab dies with the tests however they end.
No mount made here is seen outside the lab's namespace.
"""

import os
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path


def run(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True, close_fds=False)


def cover(folder: Path) -> None:
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)


def expose(root: Path, paths: list[Path]) -> None:
    """Let every user reach `paths` under `root`, and nothing else of a closed folder above them."""
    handles = {path: os.open(path, os.O_PATH) for path in sorted(paths)}
    for path, handle in handles.items():
        inside = root / path.relative_to("/")
        for parent in reversed(inside.parents):
            below_root = root in parent.parents
            if below_root and parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
                cover(parent)
        if inside.exists() and os.path.samestat(inside.stat(), os.fstat(handle)):
            continue
        inside.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISDIR(os.fstat(handle).st_mode):
            inside.mkdir(exist_ok=True)
        else:
            inside.touch()
        os.set_inheritable(handle, True)
        run("mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{handle}", inside)


def main(root: Path, folder: Path, *paths: Path) -> None:
    os.umask(0o022)
    socket.sethostname("head")
    run("ip", "link", "set", "lo", "up")
    # Slurm 26.05 resolves no name on a machine whose only address is 127.0.0.1.
    run("ip", "addr", "add", "127.0.0.2/8", "dev", "lo")
    run("mount", "-t", "proc", "proc", root / "proc")
    if root != Path("/"):
        run("mount", "--rbind", "/dev", root / "dev")
        run("mount", "-t", "sysfs", "-o", "ro", "sysfs", root / "sys")
    cover(root / "sys/fs/cgroup")
    cover(root / "run")
    for name in ("passwd", "group", "hosts", "slurm"):
        target = root / "etc" / name
        if not target.exists():
            target.touch()
        run("mount", "--bind", folder / "etc" / name, target)
    # A chroot shares the temporary folder too, where tests keep their servers' sockets.
    expose(root, [folder, *paths] if root == Path("/") else [folder.parent, folder, *paths])
    os.chroot(root)
    os.chdir(folder / "work")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the orphans
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

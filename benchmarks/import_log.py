"""Time and memory of `jobgpu import` for an hour and a day of 8 GPUs, polled each second.

Run from the checkout: python -m benchmarks.import_log
"""

import os
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

HEADER = "timestamp, index, name, utilization.gpu [%], memory.used [MiB], power.draw [W]\n"
GPUS = 8


def write_log(path: Path, seconds: int) -> None:
    with path.open("w") as file:
        file.write(HEADER)
        for second in range(seconds):
            stamp = f"{datetime(2026, 3, 1) + timedelta(seconds=second):%Y/%m/%d %H:%M:%S}"
            for gpu in range(GPUS):
                load = (second * 7 + gpu) % 101
                file.write(f"{stamp}.10{gpu}, {gpu}, H200, {load} %, 900 MiB, {load}.25 W\n")


def main() -> None:
    for seconds in (3600, 86400):
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log.csv")
            write_log(log, seconds)
            command = [sys.executable, "-m", "jobgpu", "import", str(log)]
            env = {**os.environ, "JOBGPU_DB": f"{folder}/jobgpu.db"}
            child = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(child.pid, 0)
            assert status == 0
            print(
                f"{seconds * GPUS:,} rows, {log.stat().st_size / 1e6:.0f} MB: "
                f"{used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss / 1024:.0f} MiB"
            )


if __name__ == "__main__":
    main()

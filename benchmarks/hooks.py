"""How long the hooks keep a job waiting, with replayed GPUs: python -m benchmarks.hooks"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.agents import call_hook, install_replay, node_files
from jobgpu.node.process import stop_agent

ROUNDS = 40


def bare_python_s():
    start = time.perf_counter()
    subprocess.run([sys.executable, "-I", "-S", "-c", "pass"], check=True)
    return time.perf_counter() - start


def starts_python(folder, gpus):
    """Runs a copy of the prolog whose Python only leaves a mark."""
    spy = Path(folder, "spy")
    spy.mkdir(exist_ok=True)
    (spy / "python").write_text(f"#!/bin/sh\ntouch {spy}/mark\n")
    prolog = Path(folder, "prolog").read_text()
    (spy / "prolog").write_text(prolog.replace(sys.executable, str(spy / "python")))
    for name in ("python", "prolog"):
        (spy / name).chmod(0o755)
    (spy / "mark").unlink(missing_ok=True)
    call_hook(spy, "prolog", 1, gpus)
    return (spy / "mark").exists()


def main():
    with tempfile.TemporaryDirectory() as folder:
        install_replay(folder, gpus=8)
        print("starts Python: CPU-only job", starts_python(folder, ""), end="; ")
        print("GPU job", starts_python(folder, "0"))
        times = {name: [] for name in ("python", "CPU-only", "prolog", "epilog", "cold prolog")}
        try:
            for job_id in range(1, ROUNDS + 1):
                cold = job_id % 5 == 1
                if cold:
                    stop_agent(node_files(folder))
                time.sleep(0.4)  # the last job's record is being stored
                times["python"].append(bare_python_s())
                times["CPU-only"].append(call_hook(folder, "prolog", job_id, ""))
                taken_s = call_hook(folder, "prolog", job_id, "0,1")
                times["cold prolog" if cold else "prolog"].append(taken_s)
                time.sleep(0.4)
                times["epilog"].append(call_hook(folder, "epilog", job_id, "0,1"))
        finally:
            stop_agent(node_files(folder))
    for name, seconds in times.items():
        ratio = median(seconds) / median(times["python"])
        print(
            f"{name:12} median {1000 * median(seconds):6.1f} ms, worst {1000 * max(seconds):6.1f}, "
            f"{ratio:4.1f} times a bare Python"
        )


if __name__ == "__main__":
    main()

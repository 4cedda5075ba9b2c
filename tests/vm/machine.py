"""The VM, with what an admin would bring to it: checkouts, wheels and packages in /host."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
LAST_RELEASE = "83f98ab"
FOLDER = Path(os.environ.get("VM_DIR", "/var/tmp/jobgpu-vm"))
SHARE = FOLDER / "share"
_PYTHON = "3.13"  # Debian 13's


def _here(*command):
    subprocess.run(list(map(str, command)), check=True, cwd=CHECKOUT)


def vm(*arguments):
    _here(Path(__file__).with_name("vm"), *arguments)


def fill_share():
    shutil.rmtree(SHARE, ignore_errors=True)
    for name in ("now", "released"):
        (SHARE / name).mkdir(parents=True)
    copy = 'git ls-files -z | tar -c --null -T - | tar -x -C "$0/now"'
    _here("sh", "-c", f'{copy}; git archive {LAST_RELEASE} | tar -x -C "$0/released"', SHARE)
    pip = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
    _here(*pip, "wheel", "--no-deps", "--wheel-dir", SHARE, SHARE / "now")
    download = (*pip, "download", "--only-binary=:all:", f"--python-version={_PYTHON}")
    _here(*download, "--dest", SHARE / "wheels", "hatchling", *SHARE.glob("*.whl"))
    next(SHARE.glob("wheels/jobgpu-*")).unlink()
    for release in (1, 2):
        output = SHARE / f"package-{release}"
        _here(sys.executable, "packaging/build.py", "--output", output, "--release", release)


def run(script, check=True):
    """Runs a script as root in the VM, up to its first failure, and returns all that it printed."""
    command = [Path(__file__).with_name("vm"), "run"]
    done = subprocess.run(command, input=f"set -e\n{script}", capture_output=True, text=True)
    assert not (check and done.returncode), f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def run_as(user, script, check=True):
    return run(f"runuser -l {user} -c {shlex.quote(script)}", check)


def commands(page, title, checkout=CHECKOUT):
    """The shell blocks under a heading of a page of the manual."""
    text = (checkout / "docs" / page).read_text()
    section = text.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def until(condition, what, patience_s=240):
    deadline_s = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"waited in vain for {what}"
        time.sleep(3)
    return result


def start_job(user="alice", options="", python=""):
    """Starts a job that holds a GPU until `end_job`, and runs some Python meanwhile.

    Its output is in the user's home, on NFS.
    """
    hold = "flock -s /run/gpu$SLURM_JOB_GPUS sh -c 'until [ -e /run/end-$SLURM_JOB_ID ]; do sleep 1; done'"  # noqa: E501
    hold = f"python3 -c {shlex.quote(python)} & {hold}" if python else hold
    job = run_as(user, f"sbatch --parsable --gres=gpu:1 {options} --wrap={shlex.quote(hold)}")
    until(lambda: run(f"squeue -h -j {job} -o %T") == "RUNNING", f"job {job} to run")
    return job


def end_job(job):
    run(f"touch /run/end-{job}")
    until(lambda: not run(f"squeue -h -j {job}", check=False).startswith(job), f"job {job} to end")


def stored(job):
    """The job's report, once it has ended and Slurm's accounting has completed it."""
    asked = f"SELECT count(*), min(reconciled) FROM runs WHERE job_id = {job}"

    def is_done():
        return sql(asked) == [[1, 1]]

    until(is_done, f"job {job} to be stored once")
    return json.loads(run(f"jobgpu show {job} --format json"))


def sql(query):
    program = "import json, sqlite3, sys; db = sqlite3.connect('/var/lib/jobgpu/jobgpu.db'); "
    program += "print(json.dumps(db.execute(sys.argv[1]).fetchall()))"
    return json.loads(run(f"python3 -c {shlex.quote(program)} {shlex.quote(query)}"))

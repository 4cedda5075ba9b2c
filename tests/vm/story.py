"""A site's life with jobgpu, in a VM with systemd, cgroup v2, slurmdbd and NFS: `make vm-test`.

Each test goes on from where the last one left the site. The two GPUs are simulated.
"""

import json
import os
import time

import pytest

from jobgpu import __version__
from jobgpu.model.record import encode_record
from jobgpu.store.runs.bodies import record_in
from tests.stacks import programs
from tests.vm import machine
from tests.vm.machine import commands, end_job, run, run_as, sql, start_job, stored, until

TIMERS = ("collect", "digest", "guard", "backup", "prune")
SECRET = "hunter2-9f8e7d"
CONFIG = "/etc/jobgpu/config.toml"
COMPUTES_AND_PAGES = """
import mmap, os
file = os.open("paged", os.O_RDONLY)
while sum(range(10**6)):
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    with mmap.mmap(file, 0, prot=mmap.PROT_READ) as pages:
        pages[0]
"""
WRITES = """
import os, time
block = bytes(10 << 20)
while os.write(1, block):
    time.sleep(0.5)
"""


@pytest.fixture(scope="module", autouse=True)
def booted():
    """With VM_KEEP=1 the VM is left running, and one that runs already is used as it is."""
    keep = bool(os.environ.get("VM_KEEP"))
    if not (keep and run("echo up", check=False)):
        machine.vm("cut")
        machine.vm("image")
        machine.fill_share()
        machine.vm("boot")
    yield
    if not keep:
        machine.vm("cut")


def follow(blocks, folder="/host/now"):
    return run("\n".join([f"cd {folder}", *blocks]))


def configure(text):
    run(f"cat >{CONFIG} <<'END'\n{text}\nEND\njobgpu install")


def assert_healthy():
    assert run("sinfo -h -o %t") in ("idle", "mix", "alloc")
    assert run("systemctl list-units --failed --no-legend 'jobgpu-*'") == ""
    assert "Traceback" not in run("journalctl -u 'jobgpu-*' -o cat")


def assert_the_agent_is_systemds(state_dir="/var/lib/jobgpu"):
    asked = f"cat {state_dir}/n1/agent.pid; systemctl show -P MainPID jobgpu-agent.service"
    until(lambda: len(set(run(asked, check=False).split())) == 1, "systemd's agent")


def assert_measured(job, lost_s=20):
    until(lambda: has_last_record(job), "its last record", 600)
    report = stored(job)
    assert [record["ending"] for record in report["records"]] == ["epilog"]
    assert report["elapsed_s"] * (1 - report["coverage"]) <= lost_s < report["elapsed_s"]
    return report


def has_last_record(job):
    return any(record["ending"] != "running" for record in stored(job)["records"])


def has_snapshot(job):
    return sql(f"SELECT count(*) FROM runs WHERE job_id = {job}") == [[1]]


def output_of(job):
    return run(f"cat /export/home/alice/slurm-{job}.out")


def test_the_install_page_gives_a_first_report():
    install, tell_slurm, check, serve = commands("install.md", "One machine")
    follow([install, tell_slurm])
    follow([check], "/root")
    # Emulation is about twenty times slower than the page allows for.
    until(lambda: "jobgpu show" in run("cat /root/first-*.out"), "the first report")
    follow([serve])


def test_each_unit_does_its_work_within_its_bounds():
    configure(
        '[mail]\nsender = "jobgpu@n1"\ndomain = "n1"\nsendmail = "/usr/local/sbin/sendmail"\n'
        "[guard]\nenabled = true"
    )
    run("printf '#!/bin/sh\\ncat >>/var/tmp/mail\\n' | install /dev/stdin /usr/local/sbin/sendmail")
    follow(commands("install.md", "systemd"))
    assert_the_agent_is_systemds()
    job = start_job()
    time.sleep(30)
    end_job(job)
    assert assert_measured(job)["devices"][0]["process_peak_bytes"] == 1 << 30
    for name in TIMERS:
        unit = f"/etc/jobgpu/systemd/jobgpu-{name}"
        run(f"systemctl link {unit}.service; systemctl start jobgpu-{name}.service")
        assert run(f"systemctl show -P Result jobgpu-{name}.service") == "success"
    assert run("systemd-analyze verify /etc/jobgpu/systemd/* 2>&1") == ""
    assert run("ls /var/backups/jobgpu").endswith(".db")
    assert_healthy()


def test_a_report_reaches_a_home_that_root_cannot_open_and_only_its_owner():
    assert "denied" in run("ls /home/alice 2>&1", check=False)
    [[job]] = sql("SELECT job_id FROM runs WHERE user = 'alice'")
    until(lambda: "jobgpu show" in output_of(job), "the report")
    assert "H100" in run_as("alice", f"jobgpu show {job}")
    assert "H100" not in run_as("bob", f"jobgpu show {job} 2>&1", check=False)


def test_install_changes_nothing_twice_and_the_agent_follows_its_folder():
    assert not json.loads(run("jobgpu install --format json"))["changed"]
    configure('state_dir = "/var/lib/moved"')
    assert_the_agent_is_systemds("/var/lib/moved")
    configure("")
    assert_the_agent_is_systemds()


def test_the_page_upgrades_it_in_mid_job():
    job = start_job()
    follow(commands("install.md", "Upgrading"))
    assert_the_agent_is_systemds()
    end_job(job)
    assert_measured(job, lost_s=45)


def test_the_page_removes_it():
    follow(commands("install.md", "Removing it"))
    assert run("pgrep -fc '[-]m jobgpu'", check=False) == "0"
    assert run("systemctl list-unit-files --no-legend 'jobgpu-*'", check=False) == ""
    run_as("alice", "srun --gres=gpu:1 true")
    assert_healthy()
    run("rm -r /etc/jobgpu /var/lib/jobgpu /var/lib/moved")


def test_the_package_takes_over_from_the_last_release_in_mid_job():
    old = machine.SHARE / "released"
    install, tell_slurm, _, serve = commands("install.md", "One machine", old)
    run("sed -i /^PrologFlags=/d /etc/slurm/slurm.conf")
    follow([install, tell_slurm, serve, *commands("install.md", "systemd", old)], "/host/released")
    before, job = start_job(), start_job()
    end_job(before)
    until(lambda: has_snapshot(job), "the last release to store the running job")
    package, _, tidy = commands("reference/packages.md", "Installing and upgrading")
    follow([package, tidy], "/host/package-1")
    assert __version__ in run("jobgpu --version")
    assert_the_agent_is_systemds()
    end_job(job)
    assert_measured(job, lost_s=60)
    assert stored(before)["coverage"] > 0
    until(lambda: "jobgpu show" in output_of(job), "the report")
    assert_healthy()


def test_the_packages_own_units_run():
    run("cd /etc/jobgpu/systemd; rm -f /etc/systemd/system/jobgpu-* ./*; systemctl daemon-reload")
    run("find /etc/systemd/system -name 'jobgpu-*' -xtype l -delete")
    follow(commands("reference/packages.md", "Installing and upgrading")[1:2])
    run("systemctl restart jobgpu-serve jobgpu-agent.socket jobgpu-agent.service")
    assert run("systemctl show -P FragmentPath jobgpu-agent.service").startswith("/usr/lib/")
    run("systemctl start jobgpu-backup jobgpu-prune")
    run("echo x >>/var/log/jobgpu-hooks.log; logrotate --force /etc/logrotate.d/jobgpu")
    assert run("ls /var/log/jobgpu-hooks.log*") == "/var/log/jobgpu-hooks.log.1.gz"
    run("jobgpu doctor")


def test_two_users_jobs_get_their_own_host_readings_while_one_is_stuck_on_nfs():
    run_as("alice", "head -c 4096 /dev/zero >paged")
    computing = start_job("alice", "--mem=300", COMPUTES_AND_PAGES)
    writing = start_job("bob", "--mem=300 --chdir=/ --output=/dev/null", WRITES)
    time.sleep(100)
    run("systemctl stop nfs-server")
    time.sleep(50)
    assert " D" in run("ps -u alice -o pid,stat")
    run("systemctl start nfs-server")
    reports = []
    for job in (writing, computing):
        end_job(job)
        reports.append(assert_measured(job, lost_s=10))
    print([(report["coverage"], report["devices"][0]["host"]) for report in reports])
    wrote, computed = (report["devices"][0]["host"] for report in reports)
    assert computed["cores"] > 3 * wrote["cores"]
    assert wrote["write_mib_s"] > 10 > 1 > computed["write_mib_s"]
    assert_healthy()


def test_lines_are_named_under_yama_with_the_interpreter_in_a_home_that_root_cannot_open():
    trace = "window_s,gpu_util_pct,sm_active_pct,memory_used_bytes,processes\n3600,30,28,3e10,1"
    run(f"echo '{trace}' >/etc/jobgpu/waits.csv; sysctl kernel.yama.ptrace_scope=1")
    traces = json.dumps(["/etc/jobgpu/waits.csv"] * 2)
    configure(f'[gpu]\nsource = "replay"\nreplay_traces = {traces}\n[findings]\nmin_job_s = 15')
    run("systemctl restart jobgpu-serve jobgpu-agent.service")
    for name in ("slow_main.py", "slow_workers.py"):
        run_as("alice", f"cat >{name} <<'END'\n{(programs.FOLDER / name).read_text()}END")
    run_as("alice", "python3 -m venv --copies --without-pip venv")
    assert "denied" in run("cat /home/alice/venv/bin/python 2>&1", check=False)

    def submit(name):
        program = f"API_TOKEN={SECRET} venv/bin/python {name} 90 {SECRET}"
        return run_as("alice", f"sbatch --parsable --gres=gpu:1 --wrap='{program}'")

    for name in ("slow_main.py", "slow_workers.py"):
        job = submit(name)
        until(lambda job=job: has_snapshot(job), "a snapshot")
        assert_measured(job)
        where = stored(job)["findings"][0]["where"][0]
        assert (where["file"], where["line"]) == (name, programs.line_of(name))
    # With no root there are no capabilities, and the command lets its parent's children read it.
    report = run_as("alice", f"jobgpu run venv/bin/python slow_main.py 60 {SECRET} 2>&1")
    assert f"slow_main.py:{programs.line_of('slow_main.py')}" in report
    records = "SELECT hex(body) FROM records"
    kept = [encode_record(record_in(bytes.fromhex(body))).decode() for [body] in sql(records)]
    kept.append(
        run("journalctl -o cat -u 'jobgpu-*'; cat /export/home/alice/slurm-*.out", check=False)
    )
    assert SECRET not in "".join(kept)

    run("sysctl kernel.yama.ptrace_scope=3")  # which forbids root too, until the next boot
    job = submit("slow_main.py")
    until(lambda: has_snapshot(job), "a snapshot")
    assert_measured(job)
    assert "did not let jobgpu read" in " ".join(run(f"jobgpu show {job}").split())
    configure("")
    run("systemctl restart jobgpu-serve jobgpu-agent.service")
    assert_healthy()


def test_no_hook_is_missing_or_fails_while_the_package_is_upgraded():
    job = start_job()
    call = "env -i SLURM_JOB_ID=99999 SLURM_JOB_GPUS=1 SLURMD_NODENAME=n1 /etc/jobgpu/epilog"
    loop = f"until [ -e /run/upgraded ]; do {call}; echo $?; sleep 0.5; done >/run/calls"
    run(f"systemd-run --unit=calls bash -c '{loop.replace('$', '$$')}'")
    follow(commands("reference/packages.md", "Installing and upgrading")[:1], "/host/package-2")
    calls = run("touch /run/upgraded; sleep 6; cat /run/calls").split()
    assert len(calls) > 5 and set(calls) == {"0"}
    assert "Error" not in run("cat /var/log/jobgpu-hooks.log", check=False)
    assert run("dpkg-query -W -f '${Version}' jobgpu") == f"{__version__}-2"
    assert_the_agent_is_systemds()
    end_job(job)
    assert_measured(job, lost_s=60)
    assert_healthy()


def test_a_job_whose_prolog_was_lost_is_adopted():
    run("cp -p /etc/jobgpu/prolog /root; sed -i 1aexit /etc/jobgpu/prolog")
    job = start_job()
    run("mv /root/prolog /etc/jobgpu")
    time.sleep(75)
    end_job(job)
    assert "prolog" in assert_measured(job, lost_s=60)["records"][0]["notes"][0]


def test_a_power_cut_loses_no_job_and_everything_comes_back():
    job = start_job(options="--no-requeue")
    time.sleep(35)  # up to 15 s of readings since the last checkpoint may be lost
    containers = "JobContainerType=job_container/tmpfs\\nPrologFlags=Alloc,Contain"
    run(f"sed -i 's#^PrologFlags=.*#{containers}#' /etc/slurm/slurm.conf; sync")
    machine.vm("cut")
    machine.vm("boot", "keep")
    assert_the_agent_is_systemds()
    run(f"scancel {job}")  # a controller that went down with the node is slow to miss the job
    assert stored(job)["coverage"] > 0
    assert_healthy()


def test_nfs_goes_away_and_comes_back():
    run("install -d -o 65534 -m 700 /export/shared/jobgpu")
    configure('deliver_to = "/shared/jobgpu"\n[collector]\ninterval_s = 10')
    run("systemctl restart jobgpu-serve")
    job = start_job(options="--chdir=/ --output=/dev/null")
    until(lambda: has_snapshot(job), "a snapshot through the shared folder")
    time.sleep(25)
    run("systemctl stop nfs-server")
    end_job(job)
    run("cd /; srun --gres=gpu:1 true")
    until(lambda: "stuck" in run("journalctl -u jobgpu-serve -o cat"), "the pass to say so")
    reconciled = f"SELECT state FROM runs WHERE job_id = {job}"
    until(lambda: sql(reconciled) == [["COMPLETED"]], "the other steps to go on")
    assert "stuck" in run("jobgpu collect 2>&1", check=False)
    assert "no answer" in run("jobgpu doctor 2>&1", check=False)
    run("systemctl start nfs-server")
    assert_measured(job)
    assert_healthy()


def test_a_dynamic_node_is_measured():
    run(
        "systemctl stop slurmd; sed -i '/^NodeName=/d; s/Nodes=n1/Nodes=ALL/' /etc/slurm/slurm.conf"
    )
    run("echo MaxNodeCount=4 >>/etc/slurm/slurm.conf; systemctl restart slurmctld")
    conf = "CPUs=8 Sockets=1 CoresPerSocket=8 RealMemory=2000 Gres=gpu:h100:2,shard:4"
    run(f"""echo "SLURMD_OPTIONS=-Z --conf '{conf}'" >/etc/default/slurmd""")
    run("systemctl start slurmd; systemctl restart jobgpu-agent.service")
    until(lambda: "DYNAMIC" in run("scontrol show node n1", check=False), "the node to register")
    job = start_job()
    time.sleep(30)
    end_job(job)
    assert assert_measured(job)["devices"][0]["uuid"]


def test_removing_the_package_harms_no_job_and_keeps_the_data():
    job = start_job()
    run("apt remove --yes jobgpu")
    end_job(job)
    run_as("alice", "srun --gres=gpu:1 true")
    assert run("pgrep -fc '[-]m jobgpu'", check=False) == "0"
    assert run("ls -d /usr/lib/jobgpu /usr/bin/jobgpu 2>/dev/null", check=False) == ""
    assert sql("SELECT count(*) > 5, count(*) - count(DISTINCT job_id) FROM runs") == [[1, 0]]
    assert_healthy()

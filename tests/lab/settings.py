"""The lab's Slurm configuration.

n1  4 a100, also as 8 shards            n3  2 MIG instances of nvidia0 and 1 a100, written by hand
n2  4 a100, also as 400 MPS shares      n4  2 a100 and 2 MIG instances, as AutoDetect finds them
"""

import os
import stat
from pathlib import Path

CLUSTER = "lab"
NODES = ("n1", "n2", "n3", "n4")
_GRES = (
    "gpu:a100:4,shard:8",
    "gpu:a100:4,mps:400",
    "gpu:1g.5gb:2,gpu:a100:1",
    "gpu:a100:2,gpu:1g.5gb:2",
)

Version = tuple[int, int]


def write(folder: Path, version: Version) -> None:
    etc, dev = folder / "etc/slurm", folder / "dev"
    dev.mkdir()
    # Slurm sets no GPU variables for a File= that is not a device.
    for name in [f"nvidia{n}" for n in range(4)] + [f"cap{n}" for n in range(1, 5)]:
        os.mknod(dev / name, stat.S_IFCHR | 0o666, os.stat("/dev/null").st_rdev)
    cgroups = "disabled" if version >= (24, 5) else "cgroup/v1"
    (etc / "cgroup.conf").write_text(f"CgroupPlugin={cgroups}\n")
    (etc / "slurm.conf").write_text(slurm_conf(folder, version))
    (etc / "slurmdbd.conf").write_text(_slurmdbd_conf(folder))
    (etc / "slurmdbd.conf").chmod(0o600)
    (etc / "gres.conf").write_text(_gres_conf(dev))
    (etc / "n4").mkdir()
    for name in ("slurm.conf", "cgroup.conf"):
        (etc / "n4" / name).symlink_to(f"../{name}")
    (etc / "n4/gres.conf").write_text("AutoDetect=off\n")
    (etc / "n4/fake_gpus.conf").write_text(_fake_gpus_conf(dev, version))


def conf_path(node: str) -> str:
    """n4 has a folder of its own, because fake_gpus.conf applies to every node that sees it."""
    return "/etc/slurm/n4/slurm.conf" if node == "n4" else "/etc/slurm/slurm.conf"


def slurm_conf(folder: Path, version: Version, extra: tuple[str, ...] = ()) -> str:
    """A `Key=value` in `extra` replaces the lab's own line for that key; `Key=` drops it."""
    scheduling = "bf_interval=1,sched_interval=1,batch_sched_delay=0,sched_min_interval=0"
    if version >= (24, 5):
        scheduling += ",requeue_delay=1"
    settings = {
        "ClusterName": CLUSTER,
        "SlurmctldHost": "head(127.0.0.1)",
        "SlurmUser": "slurm",
        "StateSaveLocation": f"{folder}/state",
        "SlurmdSpoolDir": f"{folder}/spool/%n",
        "SlurmctldPidFile": f"{folder}/log/slurmctld.pid",
        "SlurmdPidFile": f"{folder}/log/slurmd-%n.pid",
        "SlurmctldLogFile": f"{folder}/log/slurmctld.log",
        "SlurmdLogFile": f"{folder}/log/slurmd-%n.log",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "JobAcctGatherType": "jobacct_gather/linux",
        "MpiDefault": "none",
        "MailProg": "/bin/true",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": scheduling,
        "ReturnToService": "2",
        "KillWait": "2",
        "MessageTimeout": "30",
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageHost": "127.0.0.1",
        "AccountingStorageTRES": "gres/gpu,gres/gpu:a100,gres/gpu:1g.5gb,gres/shard,gres/mps",
        "AccountingStoreFlags": "job_comment",
        "GresTypes": "gpu,shard,mps",
    }
    replaced = {line.partition("=")[0] for line in extra}
    lines = [f"{key}={value}" for key, value in settings.items() if key not in replaced]
    lines += [
        f"NodeName={node} NodeHostname=head NodeAddr=127.0.0.1 Port={6821 + index} Gres={gres} "
        "CPUs=8 Sockets=1 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=4000"
        for index, (node, gres) in enumerate(zip(NODES, _GRES, strict=True))
    ]
    lines.append("PartitionName=gpu Nodes=n[1-4] Default=YES State=UP")
    return "\n".join([*lines, *(line for line in extra if not line.endswith("=")), ""])


def _slurmdbd_conf(folder: Path) -> str:
    return f"""\
DbdHost=localhost
SlurmUser=slurm
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
LogFile={folder}/log/slurmdbd.log
PidFile={folder}/log/slurmdbd.pid
"""


def _gres_conf(dev: Path) -> str:
    return f"""\
NodeName=n[1-2] Name=gpu Type=a100 File={dev}/nvidia[0-3]
NodeName=n1 Name=shard Count=8
NodeName=n2 Name=mps Count=400
NodeName=n3 Name=gpu Type=1g.5gb MultipleFiles={dev}/nvidia0,{dev}/cap1,{dev}/cap2
NodeName=n3 Name=gpu Type=1g.5gb MultipleFiles={dev}/nvidia0,{dev}/cap3,{dev}/cap4
NodeName=n3 Name=gpu Type=a100 File={dev}/nvidia1
"""


def _fake_gpus_conf(dev: Path, version: Version) -> str:
    """Slurm's own stand-in for NVML. The PCI order is nvidia3, nvidia0 (in MIG mode), nvidia1.

    As in Slurm's NVML plugin, a MIG instance has no links, and a whole GPU has a UUID from 25.11.
    """
    uuids = version >= (25, 11)

    def whole(minor: int, links: str) -> str:
        uuid = f"GPU-replay-n4-{minor}" if uuids else "(null)"
        return f"a100|8|0-7|{links}|{dev}/nvidia{minor}|{uuid}|nvidia_gpu_env\n"

    def instance(number: int) -> str:
        files = f"{dev}/nvidia0,{dev}/cap{2 * number - 1},{dev}/cap{2 * number}"
        flags = "nvidia_gpu_env,env_uuid" if uuids else "nvidia_gpu_env"
        return f"1g.5gb|8|0-7|(null)|{files}|MIG-00000000-0000-5000-8000-{number:012}|{flags}\n"

    return whole(3, "-1,0,0") + instance(1) + instance(2) + whole(1, "0,0,-1")

"""Settings: one TOML file, in which everything has a default."""

import os
import tomllib
from pathlib import Path

import msgspec
from msgspec import Struct

from jobgpu.config.access import AccessConfig
from jobgpu.config.accounting import AccountingConfig
from jobgpu.config.agent import AgentConfig, GpuConfig
from jobgpu.config.collector import CollectorConfig
from jobgpu.config.dcgm import DcgmConfig
from jobgpu.config.findings import FindingsConfig
from jobgpu.config.guard import GuardConfig
from jobgpu.config.mail import MailConfig
from jobgpu.config.report import ReportConfig
from jobgpu.config.slurm import SlurmConfig
from jobgpu.errors import JobgpuError

DEFAULT_PATH = Path("/etc/jobgpu/config.toml")


class Config(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    state_dir: str = "/var/lib/jobgpu"
    """A node keeps its files here, under its Slurm node name. It should be on a local disk."""
    database: str = "/var/lib/jobgpu/jobgpu.db"
    """The SQLite file, on a local disk of the collector's machine. `$JOBGPU_DB` overrides it."""
    deliver_to: str = "local"
    """Where a node sends its records: `local`, a shared folder, or the collector's URL."""
    gpu: GpuConfig = GpuConfig()
    dcgm: DcgmConfig = DcgmConfig()
    agent: AgentConfig = AgentConfig()
    slurm: SlurmConfig = SlurmConfig()
    collector: CollectorConfig = CollectorConfig()
    access: AccessConfig = AccessConfig()
    findings: FindingsConfig = FindingsConfig()
    report: ReportConfig = ReportConfig()
    accounting: AccountingConfig = AccountingConfig()
    mail: MailConfig = MailConfig()
    guard: GuardConfig = GuardConfig()

    def __post_init__(self) -> None:
        if not self.state_dir.startswith("/"):
            raise ValueError("state_dir must be an absolute path")
        if self.deliver_to != "local" and not self.deliver_to.startswith(
            ("/", "http://", "https://")
        ):
            raise ValueError("deliver_to must be 'local', an absolute path or an http(s) URL")


def config_path() -> Path:
    return Path(os.environ.get("JOBGPU_CONFIG") or DEFAULT_PATH)


def load_config(path: Path | None = None) -> Config:
    """Only the default file may be absent."""
    path = path or config_path()
    try:
        absent = path == DEFAULT_PATH and not path.exists()
        table = {} if absent else tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if database := os.environ.get("JOBGPU_DB"):
            table["database"] = database
        return msgspec.convert(table, Config)
    except OSError as error:
        raise JobgpuError(f"cannot read the settings in {path}: {error.strerror}") from error
    except (ValueError, msgspec.ValidationError) as error:
        reason = str(error).replace("Object contains unknown field", "there is no setting")
        raise JobgpuError(f"{path}: {reason.replace('`$.', '`')}") from error

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

HealthCheck = Literal["pcie", "nvlink", "memory", "inforom", "thermal", "power", "driver"]

_DEFAULT_PORT = 5555
_HOST_AND_PORT = re.compile(r"(?:tcp://)?(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?")


class DcgmConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """NVIDIA's Data Center GPU Manager, version 3 or 4."""

    address: str = "127.0.0.1:5555"
    """Where this node's `nv-hostengine` listens: `host:port` or `unix:///path`."""
    bindings_dir: str | None = None
    """The folder with DCGM's `dcgm_agent.py`, if it is not where NVIDIA's packages put it."""
    library_dir: str | None = None
    """The folder with `libdcgm.so`, if it is not where NVIDIA's packages put it."""
    health_checks: tuple[HealthCheck, ...] = ("pcie", "memory", "thermal", "driver")
    """DCGM's passive checks, made at both ends of a job and every 30 s. There are also `nvlink`,
    `inforom` and `power`. Empty turns the checks off, but not the recording of Xids."""
    job_stats_keep_s: Annotated[float, Meta(ge=60, le=2_592_000)] = 21_600
    """How long the engine keeps the samples behind DCGM's own job stats, at about 0.7 MB for each
    GPU and hour. A longer job has no such cross-check. jobgpu's figures do not depend on it."""
    accounting_mode: bool = False
    """Let DCGM turn on the cards' accounting mode, which adds processes to its job stats. The mode
    stays on afterwards."""

    def __post_init__(self) -> None:
        self.endpoint()

    def endpoint(self) -> str | tuple[str, int]:
        """A unix socket's path, or a host and a port."""
        if self.address.startswith("unix:///"):
            return self.address.removeprefix("unix://")
        match = _HOST_AND_PORT.fullmatch(self.address)
        if not match or not 0 < (port := int(match[2] or _DEFAULT_PORT)) < 65536:
            raise ValueError("address must be 'host:port' or 'unix:///path'")
        return match[1], port

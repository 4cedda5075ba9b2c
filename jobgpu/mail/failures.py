"""The three ways in which sending fails. Each has its own remedy."""

from jobgpu.errors import JobgpuError


class Undeliverable(JobgpuError):
    """This mail will never go as it is, so it is set aside."""


class TryLater(JobgpuError):
    """This mail may go later, and others may go now."""


class ServerDown(JobgpuError):
    """No mail can go now: the server is away, or refuses jobgpu's login or sender."""

"""Per-job GPU accounting for Slurm.

The public surface is the command line, the HTTP API, the SQL views and `jobgpu.api`. The other
modules are private.
"""

__version__ = "3.0.0"


class JobgpuError(Exception):
    """A failure whose message tells a person what happened and what to do next."""

"""Per-job GPU accounting for Slurm.

The command line, the HTTP API and the SQL views are the public surface. The modules are private.
"""

__version__ = "2.0.0"


class JobgpuError(Exception):
    """A failure whose message tells a person what happened and what to do next."""

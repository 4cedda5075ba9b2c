"""Per-job GPU accounting for Slurm.

The command line, the HTTP API and the SQL views are the public surface. The modules are private.
"""

__version__ = "1.0.0"

"""A real four-node Slurm cluster for tests. docs/testing.md describes it."""

from tests.lab.cluster import Lab, wait_until
from tests.lab.settings import NODES
from tests.lab.site import Site

__all__ = ["NODES", "Lab", "Site", "wait_until"]

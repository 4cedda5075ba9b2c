"""Readings of a job's processes, from its cgroup and /proc."""

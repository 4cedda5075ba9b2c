"""Asking: the way to the database or the collector, and authentication."""

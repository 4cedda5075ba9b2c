"""Readings from a DCGM host engine, through NVIDIA's Python bindings."""

"""Readings straight from the driver, through nvidia-ml-py."""

from jobgpu.gpu.nvml.source import NvmlSource

__all__ = ["NvmlSource"]

"""Calling NVML so that one thing that a card lacks costs no other."""

from collections.abc import Callable
from typing import Any

import pynvml

from jobgpu.model.metrics import NO_DATA, NO_PERMISSION, NOT_SUPPORTED, SOURCE_FAILED

_REASONS = {
    pynvml.NVML_ERROR_NOT_SUPPORTED: NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: NOT_SUPPORTED,
    pynvml.NVML_ERROR_INVALID_ARGUMENT: NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION: NO_PERMISSION,
    pynvml.NVML_ERROR_NOT_FOUND: NO_DATA,
}


def reason_for(code: int) -> str:
    """Turns an NVML error code into the reason why a metric has no value."""
    return _REASONS.get(code, SOURCE_FAILED)


def optional(call: Callable[..., Any], *arguments: Any) -> Any:
    """Makes an NVML call, and returns None if it fails."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


class Probes:
    """Makes one device's NVML calls, and remembers by name why each failed."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}
        self.lost = False

    def ask(self, name: str, call: Callable[..., Any], *arguments: Any) -> Any:
        """Makes a call, or returns None and notes why it failed.

        What the device lacks for good is not asked for again.
        """
        if self.reasons.get(name) in (NOT_SUPPORTED, NO_PERMISSION):
            return None
        try:
            return call(*arguments)
        except pynvml.NVMLError as error:
            self.reasons[name] = reason_for(error.value)
            self.lost |= error.value == pynvml.NVML_ERROR_GPU_IS_LOST
            return None

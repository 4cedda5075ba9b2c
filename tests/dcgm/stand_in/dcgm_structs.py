"""The stand-in's part of pydcgm's dcgm_structs."""

from types import SimpleNamespace

c_dcgmConnectV2Params_v2 = SimpleNamespace


class DCGMError(Exception):
    def __init__(self, value):
        super().__init__(f"status {value} from the stand-in")
        self.value = value


def _dcgmInit(library_dir=None):
    """There is no library to load."""

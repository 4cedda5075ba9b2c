"""A folder with a libnvidia-ml.so.1 that simulates GPUs, for a real engine and for pynvml."""

import functools
import subprocess
import tempfile
from pathlib import Path

from jobgpu.system.files import write_atomically
from tests.dcgm.simulated_gpus import parse


@functools.cache
def _compiled() -> bytes:
    source = Path(__file__).with_name("simulated_nvml.c")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        return library.read_bytes()


class SimulatedDriver:
    def __init__(self, folder: Path, gpus: str):
        self.folder = folder
        self.cards, self.instances = parse(gpus)
        self.set_gpus(gpus)

    def library(self) -> Path:
        path = self.folder / "libnvidia-ml.so.1"
        if not path.exists():
            write_atomically(path, _compiled(), mode=0o755, durable=False)
        return path

    def env(self) -> dict[str, str]:
        """For a process that is to see these GPUs."""
        return {"LD_LIBRARY_PATH": str(self.library().parent)}

    def set_gpus(self, gpus):
        """The library reads this as it loads. Only the stand-in engine follows a change."""
        write_atomically(self.folder / "gpus", gpus.encode(), durable=False)

    def set_faults(self, gpu, *, single_bit=0, double_bit=0, replays=0, xid=0):
        line = f"{gpu} {single_bit} {double_bit} {replays} {xid}"
        write_atomically(self.folder / "faults", line.encode(), durable=False)

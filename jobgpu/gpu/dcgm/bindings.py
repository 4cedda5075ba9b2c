"""Finds pydcgm, which comes with NVIDIA's packages and must match the installed library."""

import functools
import importlib
import os
import sys
from typing import Any, NamedTuple

from jobgpu.config.node import DcgmConfig
from jobgpu.gpu.source import SourceError

USUAL_FOLDERS = (
    "/usr/share/datacenter-gpu-manager-4/bindings/python3",
    "/usr/local/dcgm/bindings/python3",
)


class Bindings(NamedTuple):
    """pydcgm's function layer. Its classes destroy things in the engine when they are collected."""

    agent: Any
    structs: Any


def find_bindings(config: DcgmConfig) -> str | None:
    """The folder that has DCGM's Python bindings, or None if they are not installed."""
    folders = (config.bindings_dir,) if config.bindings_dir else USUAL_FOLDERS
    return next((folder for folder in folders if os.path.isfile(f"{folder}/dcgm_agent.py")), None)


def load_bindings(config: DcgmConfig) -> Bindings:
    """Imports the bindings and loads DCGM's library, once in a process. Raises SourceError."""
    folder = find_bindings(config)
    if folder is None:
        places = config.bindings_dir or " or ".join(USUAL_FOLDERS)
        raise SourceError(f"DCGM's Python bindings are not in {places}")
    return _load(folder, config.library_dir)


@functools.cache
def _load(folder: str, library_dir: str | None) -> Bindings:
    # The folder has a package named `common`, so it does not stay on the path.
    sys.path.insert(0, folder)
    try:
        structs = importlib.import_module("dcgm_structs")
        agent = importlib.import_module("dcgm_agent")
        structs._dcgmInit(library_dir)
        agent.dcgmInit()
    except Exception as error:  # NVIDIA's code, perhaps written for another Python
        raise SourceError(f"cannot load DCGM through the bindings in {folder}: {error}") from error
    finally:
        sys.path.remove(folder)
    return Bindings(agent, structs)

"""A private folder of reports."""

import hashlib
from pathlib import Path
from urllib.parse import quote

from jobgpu.errors import JobgpuError
from jobgpu.files import write_atomically

_LONGEST_NAME = 120


def file_name(name: str, suffix: str) -> str:
    """Different for each name, and never a path, a hidden file or an option."""
    stem = quote(name, safe="@", errors="surrogateescape")
    if stem.startswith((".", "-", "~")):
        stem = f"%{ord(stem[0]):02X}{stem[1:]}"
    if len(stem) > _LONGEST_NAME:
        stem = f"{stem[:_LONGEST_NAME]}+{hashlib.sha256(stem.encode()).hexdigest()[:16]}"
    return f"{stem}.{suffix}"


def write_report(folder: Path, name: str, suffix: str, text: str) -> Path:
    """Only the caller can read the file. A link in its place is replaced, not followed."""
    path = folder / file_name(name, suffix)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, text.encode(), durable=False)
    except OSError as error:
        raise JobgpuError(f"cannot write {path}: {error.strerror}") from error
    return path

"""Where the shipped files are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

SLURM_DIR = _ROOT / "slurm"
TEMPLATES_DIR = _ROOT / "templates"
TRACES_DIR = _PACKAGE / "demo" / "traces"

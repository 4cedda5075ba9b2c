"""Writing a site's hooks, units and first settings, and taking them away again."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from jobgpu import JobgpuError
from jobgpu.config import DEFAULT_PATH, Config, load_config
from jobgpu.node import hook
from jobgpu.scheduler.commands import SlurmError, find_command
from jobgpu.system.files import SLURM_DIR, write_atomically

HOOKS = ("prolog", "epilog", "mailprog")
_MARK = "jobgpu install"
_SYSTEM_PATH = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")
_UNITS_DIR = SLURM_DIR / "systemd"


def install(folder: Path) -> Config:
    """Writes the hooks and units, and a config.toml if there is none. Returns the settings."""
    for name in HOOKS:
        if (folder / name).exists() and not is_ours(folder / name):
            raise JobgpuError(f"{folder / name} is not jobgpu's: move it, or choose another --dir")
    try:
        _make_folder(folder / "systemd")
        if not os.path.lexists(folder / "config.toml"):
            _write(folder / "config.toml", (SLURM_DIR / "config.toml").read_text(), 0o644)
        config = load_config(folder / "config.toml")
        for name, text in rendered_hooks(folder, config).items():
            _write(folder / name, text, 0o755)
        for unit in _UNITS_DIR.glob("jobgpu-*"):
            text = render(f"systemd/{unit.name}", folder, config)
            _write(folder / "systemd" / unit.name, text, 0o644)
    except OSError as error:
        raise JobgpuError(f"cannot write to {folder}: {error.strerror}") from error
    return config


def uninstall(folder: Path) -> list[Path]:
    """Removes the hooks and units, and returns their paths. Settings and data stay."""
    ours = [folder / name for name in HOOKS if is_ours(folder / name)]
    ours += sorted((folder / "systemd").glob("jobgpu-*"))
    try:
        for path in ours:
            path.unlink()
    except OSError as error:
        raise JobgpuError(f"cannot remove {error.filename}: {error.strerror}") from error
    return ours


def is_ours(path: Path) -> bool:
    """Whether `jobgpu install` wrote this file, going by the mark near its top."""
    return path.is_file() and _MARK.encode() in path.read_bytes()[:400]


def rendered_hooks(folder: Path, config: Config) -> dict[str, str]:
    """The text of each hook for these settings, by name. Refuses a site's hook that is unusable."""
    site_hooks = {"prolog": config.agent.site_prolog, "epilog": config.agent.site_epilog}
    for name, path in site_hooks.items():
        usable = path is None or (os.path.isabs(path) and os.access(path, os.X_OK))
        if not usable or (path and is_ours(Path(path))):
            raise JobgpuError(f"agent.site_{name} must be the full path of a script of your own")
    return {name: render(name, folder, config, site_hooks.get(name)) for name in HOOKS}


def render(name: str, folder: Path, config: Config, site_hook: str | None = None) -> str:
    """Fills in one of the templates in slurm/ with this installation's paths."""
    environment = Environment(
        loader=FileSystemLoader(SLURM_DIR),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    environment.filters["sh"] = lambda value: shlex.quote(str(value))
    environment.filters["unit"] = lambda value: str(value).replace("%", "%%")
    return environment.get_template(name).render(
        dir=folder,
        config=folder / "config.toml",
        state_dir=config.state_dir,
        python=sys.executable,
        client=hook.__file__,
        timeout=shutil.which("timeout", path=os.pathsep.join(_SYSTEM_PATH)) or "timeout",
        path=_search_path(config),
        log=hook_log(folder),
        site_hook=site_hook,
        previous_mailprog=config.mail.previous_program,
    )


def hook_log(folder: Path) -> Path:
    """The hooks' log, which is outside the state folder since it tells of that one's faults."""
    usual = folder == DEFAULT_PATH.parent
    return Path("/var/log/jobgpu-hooks.log") if usual else folder / "hooks.log"


def _search_path(config: Config) -> str:
    """Slurm's folders and the system's. The rest of an admin's PATH has no place in a hook."""
    folders = []
    for command in ("slurmd", "scontrol"):
        try:
            folders.append(os.path.dirname(os.path.abspath(find_command(config.slurm, command))))
        except SlurmError:
            continue
    return os.pathsep.join(dict.fromkeys([*folders, *_SYSTEM_PATH]))


def _make_folder(folder: Path) -> None:
    """Makes a folder open to all, whatever root's umask, since users read the settings."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)


def _write(path: Path, text: str, mode: int) -> None:
    write_atomically(path, os.fsencode(text), mode=mode, durable=False)

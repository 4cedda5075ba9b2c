import os
import select
import shutil
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click
from msgspec.structs import replace

from jobgpu import JobgpuError
from jobgpu.cli.options import format_option, print_page, selection_options, site_config
from jobgpu.client.ask import ask
from jobgpu.config import Config
from jobgpu.model.selection import Selection
from jobgpu.queries.running import MAX_JOBS, RUNNING, Order, RunningRequest
from jobgpu.report.escaping import printable
from jobgpu.report.terminal import terminal_style
from jobgpu.report.top import render_top

_ORDERS: dict[str, Order] = {"w": "wasted", "s": "start", "u": "user"}
_KEYS = "q: quit   sort by  w: waste  s: start  u: user"
# To the alternate screen with no cursor and no wrapping of lines, and back again.
_OWN_SCREEN, _SHELLS_SCREEN = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


@click.command()
@selection_options
@click.option(
    "--sort",
    type=click.Choice(list(_ORDERS.values())),
    default="wasted",
    show_default=True,
    help="Most recoverable GPU-hours first, oldest first, or by user.",
)
@click.option(
    "--interval",
    type=click.IntRange(1, 3600),
    default=5,
    show_default=True,
    metavar="SECONDS",
    help="How often to look again.",
)
@click.option("--once", is_flag=True, help="Print once and end, as it does into a pipe.")
@format_option("text", "json")
def top_command(selection: Selection, sort: Order, interval: int, once: bool, format: str) -> None:
    """Watch the running jobs and their GPUs.

    Figures are as new as each node's last snapshot, which by default comes once a minute.
    """
    config = site_config()
    request = RunningRequest(selection=selection, order=sort)
    if once or format == "json" or not (sys.stdout.isatty() and sys.stdin.isatty()):
        style = terminal_style()
        print_page(render_top(ask(config, RUNNING, request), config, format, style), format, style)
    else:
        _watch(config, request, interval)


def _watch(config: Config, request: RunningRequest, interval_s: int) -> None:
    screen = _screen(config, request)  # a failure at the start is an error, and later a line
    with _whole_terminal(), suppress(KeyboardInterrupt):
        while True:
            lines = f"{screen}{_KEYS}".replace("\n", f"{_CLEAR_LINE}\n")
            click.echo(_HOME + lines + _CLEAR_BELOW, nl=False, color=True)
            key = _key_within(interval_s)
            if key in ("q", "Q", "\x04", ""):
                return
            request = replace(request, order=_ORDERS.get(key or "", request.order))
            try:
                screen = _screen(config, request)
            except JobgpuError as error:
                screen = f"{time.strftime('%X')} trying again: {printable(str(error))}\n"


def _screen(config: Config, request: RunningRequest) -> str:
    height = shutil.get_terminal_size().lines
    running = ask(config, RUNNING, replace(request, limit=min(MAX_JOBS, max(1, height // 2))))
    return render_top(running, config, "text", terminal_style(), height=height)


def _key_within(seconds: float) -> str | None:
    """Waits for a key. Returns None if none comes, and '' if the terminal has gone.

    All that waits is read, so a held key costs one query.
    """
    if not select.select([sys.stdin], [], [], seconds)[0]:
        return None
    return os.read(sys.stdin.fileno(), 1024).decode("latin-1")[-1:]


@contextmanager
def _whole_terminal() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    click.echo(_OWN_SCREEN, nl=False, color=True)
    try:
        yield
    finally:
        click.echo(_SHELLS_SCREEN, nl=False, color=True)
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)

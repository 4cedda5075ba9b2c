"""`jobgpu serve`: the routes on a port and on a unix socket, and a pass on a timer."""

import logging
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from flask import Flask
from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import WSGITask

from jobgpu.collector.address import peer_uid, short_name, socket_path
from jobgpu.collector.app import create_app
from jobgpu.collector.auth import read_token
from jobgpu.collector.gate import MAX_READS, PEER_UID
from jobgpu.collector.locks import sole
from jobgpu.collector.passes import Step, folders_to_drain, log_failure, run_pass
from jobgpu.collector.receipt import MAX_BATCH_BYTES
from jobgpu.config import Config
from jobgpu.errors import JobgpuError
from jobgpu.store.database import open_database

_LAST_PASS_S = 10
_CONNECTIONS = 100
_LIMITS: dict[str, Any] = {
    "ident": "jobgpu",
    "connection_limit": _CONNECTIONS,
    "backlog": 4096,
    "channel_timeout": 30,
    "cleanup_interval": 5,
    "max_request_body_size": MAX_BATCH_BYTES,
    "max_request_header_size": 1 << 16,
    "asyncore_use_poll": True,
}

log = logging.getLogger(__name__)


def serve(
    config: Config, address: tuple[str, int], steps: Mapping[str, Step], stop: threading.Event
) -> None:
    """Until `stop` is set. Whatever is cut short then has no receipt, and is sent again."""
    if config.collector.token_file:
        read_token(config.collector.token_file)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns at each burst
    app, path = create_app(config), socket_path(config)
    with ExitStack() as stack:
        # While one connection stays open, SQLite does not fold its log away after each request.
        stack.enter_context(open_database(config.database, write=True))
        unix = stack.enter_context(_unix_socket(path))
        tcp = _tcp_socket(address)
        # A delivery holds its thread until its commit, so the threads limit how many share one.
        tcp_server = create_server(app, sockets=[tcp], threads=_CONNECTIONS, **_LIMITS)
        for server in tcp_server, _unix_server(app, unix):
            threading.Thread(target=server.run, daemon=True).start()
        passes = threading.Thread(target=_run_passes, args=(config, steps, stop), daemon=True)
        passes.start()
        log.info("listening on %s:%d and %s", *tcp.getsockname()[:2], path)
        stop.wait()
        passes.join(_LAST_PASS_S)  # a mail that is cut short may be sent twice


def _run_passes(config: Config, steps: Mapping[str, Step], stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            run_pass(config, folders_to_drain(config), steps)
        except Exception as error:
            log_failure("the pass", error)
        stop.wait(config.collector.interval_s)


def _tcp_socket(address: tuple[str, int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        raise JobgpuError(
            f"cannot listen on {address[0]}:{address[1]}: {error.strerror}. "
            "Stop what is there, or change collector.listen"
        ) from error


@contextmanager
def _unix_socket(path: Path) -> Iterator[socket.socket]:
    """Open to all, since the kernel says who calls. The lock keeps a live one from being taken."""
    listener = socket.socket(socket.AF_UNIX)
    with ExitStack() as stack:
        try:
            path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            if not stack.enter_context(sole(path, "serve", wait=False)):
                raise JobgpuError(f"another `jobgpu serve` is running, on {path}")
            if path.is_socket():
                path.unlink()
            with short_name(path) as name:
                listener.bind(name)
            stack.callback(path.unlink, missing_ok=True)
            path.chmod(0o666)
        except OSError as error:
            raise JobgpuError(f"cannot listen on {path}: {error.strerror}") from error
        yield listener


class _PeerTask(WSGITask):
    def get_environment(self) -> Any:
        connection: Any = self.channel.socket
        return {**super().get_environment(), PEER_UID: peer_uid(connection)}


class _PeerChannel(HTTPChannel):
    task_class = _PeerTask


def _unix_server(app: Flask, listener: socket.socket) -> Any:
    server: Any = create_server(app, sockets=[listener], threads=2 * MAX_READS, **_LIMITS)
    server.channel_class = _PeerChannel
    return server

"""`jobgpu serve`: the routes on a port and on a unix socket, and a pass on a timer."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from flask import Flask
from msgspec.structs import replace
from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import WSGITask

from jobgpu import JobgpuError
from jobgpu.client.address import socket_path
from jobgpu.client.auth import read_token
from jobgpu.client.home import service_database
from jobgpu.client.remote import peer_uid, short_name
from jobgpu.collector.app import create_app
from jobgpu.collector.gate import MAX_READS, PEER_UID
from jobgpu.config import Config, WatchedConfig, load_config
from jobgpu.model.record import MAX_BATCH_BYTES
from jobgpu.passes.runner import STEPS, folders_to_drain, log_failure, run_pass
from jobgpu.store.database import open_database
from jobgpu.system.files import sole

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
    "channel_request_lookahead": 1,  # or it would not notice that a caller has gone
    "asyncore_use_poll": True,
}

log = logging.getLogger(__name__)


def serve(config: Config, address: tuple[str, int], stop: threading.Event) -> None:
    """Runs the collector until `stop` is set.

    Whatever is cut short then has no receipt, and is sent again.
    """
    tokens = list(
        map(read_token, filter(None, (config.collector.token_file, config.metrics.token_file)))
    )
    if len(set(tokens)) < len(tokens):
        raise JobgpuError("metrics.token_file has the nodes' token: give Prometheus one of its own")
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns at each burst
    settings = _following_the_file(config)
    app, path = create_app(settings), socket_path(config)
    with ExitStack() as stack:
        # While one connection stays open, SQLite does not fold its log away after each request.
        stack.enter_context(service_database(config))
        unix = stack.enter_context(_unix_socket(path))
        tcp = _tcp_socket(address)
        # A delivery holds its thread until its commit, so the threads limit how many share one.
        tcp_server = create_server(app, sockets=[tcp], threads=_CONNECTIONS, **_LIMITS)
        for server in tcp_server, _unix_server(app, unix):
            threading.Thread(target=server.run, daemon=True).start()
        passes = threading.Thread(target=_run_passes, args=(settings, stop), daemon=True)
        passes.start()
        log.info("listening on %s:%d and %s", *tcp.getsockname()[:2], path)
        stop.wait()
        passes.join(_LAST_PASS_S)  # a mail that is cut short may be sent twice


def _following_the_file(first: Config) -> Callable[[], Config]:
    """The settings as their file has them now, but for those that say where things are."""
    watched = WatchedConfig(first, load_config)
    fixed = {n: getattr(first, n) for n in ("database", "state_dir", "deliver_to", "collector")}
    return lambda: replace(watched.current(log.warning), **fixed)


def _run_passes(settings: Callable[[], Config], stop: threading.Event) -> None:
    while not stop.is_set():
        config = settings()
        try:
            with open_database(config.database, write=True, create=False) as db:
                run_pass(db, config, folders_to_drain(config), STEPS)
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
    """Binds the socket for local users, which is open to all since the kernel says who calls.

    A lock keeps the socket of a running collector from being taken.
    """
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
        """Adds the caller's uid to the request's WSGI environment."""
        connection: Any = self.channel.socket
        return {**super().get_environment(), PEER_UID: peer_uid(connection)}


class _PeerChannel(HTTPChannel):
    task_class = _PeerTask


def _unix_server(app: Flask, listener: socket.socket) -> Any:
    server: Any = create_server(app, sockets=[listener], threads=2 * MAX_READS, **_LIMITS)
    server.channel_class = _PeerChannel
    return server

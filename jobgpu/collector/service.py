"""`jobgpu serve`: the routes on a port and on a unix socket, and a pass on a timer."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack

from jobgpu import JobgpuError
from jobgpu.client.auth import read_token
from jobgpu.client.home import service_database
from jobgpu.collector.app import create_app
from jobgpu.collector.gate import MAX_READS
from jobgpu.collector.listening import (
    CONNECTIONS,
    following_the_file,
    server_on,
    tcp_socket,
    unix_socket,
)
from jobgpu.config import Config
from jobgpu.passes.runner import folders_to_drain, log_failure, run_pass
from jobgpu.passes.steps import STEPS
from jobgpu.store.database import open_database

_LAST_PASS_S = 10

log = logging.getLogger(__name__)


def serve(config: Config, address: tuple[str, int], wait: Callable[[], object]) -> None:
    """Runs the collector until `wait` returns.

    Whatever is cut short then has no receipt, and is sent again.
    """
    token_files = (config.collector.token_file, config.metrics.token_file)
    tokens = [read_token(path) for path in token_files if path]
    if len(set(tokens)) < len(tokens):
        raise JobgpuError("metrics.token_file has the nodes' token: give Prometheus one of its own")
    settings = following_the_file(config)
    app, path = create_app(settings), config.collector_socket
    with ExitStack() as stack:
        # While one connection stays open, SQLite does not fold its log away after each request.
        stack.enter_context(service_database(config))
        unix = stack.enter_context(unix_socket(path, "serve"))
        tcp = tcp_socket(address, "collector.listen")
        # A delivery holds its thread until its commit, so the threads limit how many share one.
        tcp_server = server_on(tcp, app, CONNECTIONS)
        for server in tcp_server, server_on(unix, app, 2 * MAX_READS):
            threading.Thread(target=server.run, daemon=True).start()
        stop = threading.Event()
        passes = threading.Thread(target=_run_passes, args=(settings, stop), daemon=True)
        passes.start()
        log.info("listening on %s:%d and %s", *tcp.getsockname()[:2], path)
        wait()
        stop.set()
        passes.join(_LAST_PASS_S)  # a mail that is cut short may be sent twice


def _run_passes(settings: Callable[[], Config], stop: threading.Event) -> None:
    while not stop.is_set():
        config = settings()
        try:
            with open_database(config.database, write=True, create=False) as db:
                run_pass(db, config, folders_to_drain(config), STEPS)
        except Exception as error:
            log_failure("the pass", error)
        stop.wait(config.collector.interval_s)

"""What every request passes through: who is calling, may they, and how failures are told."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from flask import Flask, Response, g, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import (
    Forbidden,
    HTTPException,
    ServiceUnavailable,
    TooManyRequests,
    Unauthorized,
)

from jobgpu import __version__
from jobgpu.collector import auth
from jobgpu.collector.munge import BadCredential
from jobgpu.collector.remote import VERSION_HEADER
from jobgpu.collector.viewers import Viewers
from jobgpu.config import Config
from jobgpu.errors import JobgpuError
from jobgpu.queries.query import Context
from jobgpu.store.database import StoreError, open_database
from jobgpu.store.outages import is_outage

PEER_UID = "jobgpu.peer_uid"
"""Put in the WSGI environment by the unix socket's server. No header can set such a key."""
MAX_READS = 8
MAX_READS_BY_ONE_USER = 3

log = logging.getLogger(__name__)


class Readers:
    """Opens the database for callers, and for only so many at once that nodes can still deliver."""

    def __init__(self, config: Config, clock: Callable[[], float]) -> None:
        self._config, self._clock = config, clock
        self._viewers = Viewers(config)
        self._reading = Counter[int]()
        self._lock = threading.Lock()

    @contextmanager
    def context(self, *, admin_only: bool = False, writes: bool = False) -> Iterator[Context]:
        uid = caller().uid
        if uid is None:
            raise Forbidden("the token is for delivering records, and cannot read them")
        with self._place(uid):
            viewer = self._viewers.of(uid, self._clock())
            if viewer is None:
                raise Forbidden(f"uid {uid} has no login on the collector's machine")
            if admin_only and not viewer.admin:
                raise Forbidden("only root and the admins in the [access] settings may do that")
            with open_database(self._config.database, write=writes) as db:
                yield Context(db, self._config, viewer, self._clock())

    @contextmanager
    def _place(self, uid: int) -> Iterator[None]:
        with self._lock:
            if self._reading[uid] >= MAX_READS_BY_ONE_USER or self._reading.total() >= MAX_READS:
                raise TooManyRequests("the collector is busy with other questions: try again")
            self._reading[uid] += 1
        try:
            yield
        finally:
            with self._lock:
                self._reading[uid] -= 1


def guard(app: Flask, config: Config) -> None:
    """No route of `app` can then be reached by an unknown caller."""

    @app.before_request
    def identify() -> None:
        if PEER_UID in request.environ:
            g.caller = auth.Caller(request.environ[PEER_UID])
        else:
            stated = auth.statement(
                request.method, request.environ["REQUEST_URI"], request.get_data()
            )
            g.caller = _identified(config, request.headers.get("Authorization", ""), stated)

    @app.after_request
    def sign(response: Response) -> Response:
        response.headers[VERSION_HEADER] = __version__
        response.headers["Cache-Control"] = "no-store"
        if "caller" in g and (key := caller().key):
            proof = auth.proof(key, response.status_code, response.get_data())
            response.headers[auth.PROOF_HEADER] = proof
        return response

    app.register_error_handler(Exception, _failure)


def caller() -> auth.Caller:
    found: auth.Caller = g.caller
    return found


def as_json(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, mimetype="application/json")


def _identified(config: Config, authorization: str, stated: bytes) -> auth.Caller:
    try:
        return auth.identify(config.collector, authorization, stated)
    except BadCredential as error:
        log.warning("refused a request from %s: %s", request.remote_addr, error)
        raise Unauthorized(str(error), www_authenticate=WWWAuthenticate("Munge")) from error
    except JobgpuError as error:
        log.error("cannot check credentials: %s", error)
        raise ServiceUnavailable(str(error)) from error


def _failure(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = as_json({"error": error.description}, error.code or 500)
        response.headers.update([pair for pair in error.get_headers() if pair[0] != "Content-Type"])
        return response
    if isinstance(error, StoreError) or is_outage(error):
        log.error("%s", error)
        return as_json({"error": str(error)}, 503)
    if isinstance(error, JobgpuError):
        return as_json({"error": str(error)}, 400)
    if isinstance(error, OverflowError):
        return as_json({"error": "a number in the request is too large"}, 400)
    log.exception("%s %r failed", request.method, request.path)
    return as_json({"error": "the collector failed, and its log says why"}, 500)

"""How a caller shows who it is, and how the collector shows that it is the collector.

A credential covers one request: its method, target and body. With it goes a key that only the
collector can learn, and with which it signs its answer. The collector itself never makes a MUNGE
credential, because one of root's must not be handed to a user.
"""

import hashlib
import hmac
import os
import pwd
import secrets
from dataclasses import dataclass

from jobgpu import JobgpuError
from jobgpu.client import munge
from jobgpu.client.munge import BadCredential
from jobgpu.config.collector import CollectorConfig

PROOF_HEADER = "Jobgpu-Proof"
_MIN_TOKEN_BYTES = 32


@dataclass(frozen=True)
class Credential:
    """A request's Authorization header, and the key that its answer must be signed with."""

    authorization: str
    key: bytes


@dataclass(frozen=True)
class Caller:
    """Who made a request. What they may see is for `collector.viewers` to say."""

    uid: int | None
    """None for a machine's credential, such as the token, which can read no job."""
    key: bytes | None = None
    """What the answer is to be signed with, if the caller checks that."""
    may_deliver: bool = False


def statement(method: str, target: str, body: bytes) -> bytes:
    """The text that a credential vouches for: a request's method, target and body's hash."""
    digest = f" sha256={hashlib.sha256(body).hexdigest()}" if body else ""
    return f"jobgpu {method} {target}{digest}".encode()


def munge_credential(config: CollectorConfig, stated: bytes) -> Credential:
    """Makes a credential that names this user, and that only the collector can decode."""
    key = secrets.token_hex().encode()
    credential = munge.encode(stated + b" key=" + key, collector_uid(config), config.munge_socket)
    return Credential(f"Munge {credential}", key)


def token_credential(token: bytes, stated: bytes) -> Credential:
    """Makes a node's credential by signing a request with the shared token.

    The token never travels. A replay can only deliver the same records again.
    """
    nonce = secrets.token_hex(16)
    signature, key = _token_secrets(token, nonce, stated)
    return Credential(f"Token {nonce}.{signature.decode()}", key)


def identify(config: CollectorConfig, authorization: str, stated: bytes) -> Caller:
    """Checks a request's credential, and tells who sent it. Raises BadCredential."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "munge":
        uid, payload = munge.decode(value.strip(), config.munge_socket)
        covered, _, key = payload.rstrip(b"\n").partition(b" key=")
        if covered != stated:
            raise BadCredential("the credential was made for another request")
        return Caller(uid, key or None, may_deliver=uid == 0)
    if scheme.lower() == "token" and config.token_file:
        nonce, _, given = value.partition(".")
        signature, key = _token_secrets(read_token(config.token_file), nonce, stated)
        if not hmac.compare_digest(signature, given.encode()):
            raise BadCredential("the token is not the collector's, or the request was changed")
        return Caller(None, key, may_deliver=True)
    if scheme.lower() == "token":
        raise BadCredential("the collector has no collector.token_file in its settings")
    raise BadCredential("send `Authorization: Munge CREDENTIAL`, or use the collector's socket")


def proof(key: bytes, status: int, body: bytes) -> str:
    """Signs an answer with the caller's key, to show that it comes from the collector."""
    return _signature(key, b"%d " % status + body).decode()


def collector_uid(config: CollectorConfig) -> int:
    """The uid of the login under which the collector runs."""
    try:
        return pwd.getpwnam(config.user).pw_uid
    except KeyError:
        raise JobgpuError(f"collector.user is {config.user!r}, which is no login here") from None


def read_token(path: str) -> bytes:
    """Reads the shared token, and refuses one that is short or open to other users."""
    try:
        with open(path, "rb") as file:
            mode, token = os.fstat(file.fileno()).st_mode, file.read().strip()
    except OSError as error:
        raise JobgpuError(f"cannot read the token in {path}: {error.strerror}") from error
    if mode & 0o077:
        raise JobgpuError(f"other users can open {path}: make a new token, with mode 600")
    if len(token) < _MIN_TOKEN_BYTES:
        raise JobgpuError(f"the token in {path} is too short: use `openssl rand -hex 32`")
    return token


def _token_secrets(token: bytes, nonce: str, stated: bytes) -> tuple[bytes, bytes]:
    request = _signature(token, b"nonce " + nonce.encode()) + stated
    return _signature(token, b"request " + request), _signature(token, b"answer " + request)


def _signature(key: bytes, message: bytes) -> bytes:
    return hmac.new(key, message, "sha256").hexdigest().encode()

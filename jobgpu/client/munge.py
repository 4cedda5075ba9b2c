"""MUNGE credentials, through libmunge."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from functools import cache

from jobgpu import JobgpuError

# From munge.h.
_OPT_SOCKET = 8
_OPT_UID_RESTRICTION = 9
_EMUNGE_BAD_CRED = 8
"""The first error that is the credential's fault. Those before it are munged's."""


_free = ctypes.CDLL(None).free


class MungeUnavailable(JobgpuError):
    """MUNGE is not installed or does not answer, so no credential can be made or checked."""


class BadCredential(JobgpuError):
    """A credential is missing, forged, too old, or made for another request."""


def encode(payload: bytes, reader_uid: int, socket: str | None = None) -> str:
    """Makes a credential that names this process's user, and only `reader_uid` can decode."""
    library, credential = _library(), c_void_p()
    with _context(socket) as context:
        library.munge_ctx_set(context, _OPT_UID_RESTRICTION, c_uint(reader_uid))
        if library.munge_encode(byref(credential), context, payload, len(payload)):
            raise MungeUnavailable(f"MUNGE does not answer: {_reason(context)}")
    try:
        return ctypes.string_at(credential).decode()
    finally:
        _free(credential)


def decode(credential: str, socket: str | None = None) -> tuple[int, bytes]:
    """Returns a credential's uid and payload. munged refuses a forged, old or reused one."""
    library, payload, length, uid = _library(), c_void_p(), c_int(), c_uint()
    if not credential.startswith("MUNGE:") or not credential[len("MUNGE:") :].strip(":"):
        raise BadCredential("that is no MUNGE credential")
    with _context(socket) as context:
        outputs = byref(payload), byref(length), byref(uid), None
        status = library.munge_decode(credential.encode(), context, *outputs)
        try:
            if status >= _EMUNGE_BAD_CRED:
                raise BadCredential(f"MUNGE refuses the credential: {_reason(context)}")
            if status:
                raise MungeUnavailable(f"the collector's MUNGE fails: {_reason(context)}")
            return uid.value, ctypes.string_at(payload, length.value) if payload else b""
        finally:
            _free(payload)


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libmunge.so.2")
    except OSError as error:
        raise MungeUnavailable(f"MUNGE is not installed: {error}") from error
    library.munge_ctx_create.restype = c_void_p
    library.munge_ctx_strerror.restype = c_char_p
    return library


@contextmanager
def _context(socket: str | None) -> Iterator[c_void_p]:
    context = c_void_p(_library().munge_ctx_create())
    try:
        if socket:
            _library().munge_ctx_set(context, _OPT_SOCKET, socket.encode())
        yield context
    finally:
        _library().munge_ctx_destroy(context)


def _reason(context: c_void_p) -> str:
    return (_library().munge_ctx_strerror(context) or b"no reason given").decode(errors="replace")

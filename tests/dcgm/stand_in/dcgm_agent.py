"""The stand-in's part of pydcgm's dcgm_agent. Like the real one, it blocks on a frozen engine."""

import ctypes
import functools
from multiprocessing.connection import Client

from dcgm_structs import DCGMError

_DISCONNECTED = -21


def dcgmInit():
    """There is no library to start."""


def dcgmFieldValueEntityEnumeration_f(callback):
    return callback


def dcgmConnect_v2(address, options):
    assert options.addressIsUnixSocket, "the stand-in listens on no port"
    assert not options.persistAfterDisconnect, "the stand-in has no persistent clients"
    try:
        handle = Client(address)
    except OSError:
        raise DCGMError(_DISCONNECTED) from None
    _request("login", handle)
    return handle


def dcgmDisconnect(handle):
    handle.close()


def dcgmGroupCreate(handle, kind, name):
    return ctypes.c_void_p(_request("dcgmGroupCreate", handle, kind, name))


def dcgmGetValuesSince_v2(handle, group, field_group, since_us, callback, user_data):
    series = _request("dcgmGetValuesSince_v2", handle, group, field_group, since_us)
    for (kind, number), values in series:
        callback(kind, number, values, len(values), user_data)


def _request(function, handle, *arguments):
    plain = [word.value if isinstance(word, ctypes.c_void_p) else word for word in arguments]
    try:
        handle.send((function, plain))
        status, answer = handle.recv()
    except (OSError, EOFError):
        raise DCGMError(_DISCONNECTED) from None
    if status:
        raise DCGMError(status)
    return answer


def __getattr__(name):
    if not name.startswith("dcgm"):
        raise AttributeError(name)
    return functools.partial(_request, name)

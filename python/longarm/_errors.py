"""The one exception type, and the built-in that each kind of it also is."""

from __future__ import annotations

import enum
import errno
from typing import Any

from . import _native


class Errc(str, enum.Enum):
    """What went wrong. Each code is equal to its name, so `error.code == "stale"` works."""

    # In the order of their numbers in C++, from 1.
    invalid_argument = "invalid_argument"
    not_found = "not_found"
    out_of_range = "out_of_range"
    access_denied = "access_denied"
    timed_out = "timed_out"
    cancelled = "cancelled"
    connection_lost = "connection_lost"
    unreachable = "unreachable"
    stale = "stale"
    server_full = "server_full"
    unauthenticated = "unauthenticated"
    protocol = "protocol"
    no_device = "no_device"
    device_limit = "device_limit"
    host_limit = "host_limit"
    address_in_use = "address_in_use"
    unknown_method = "unknown_method"
    handler_failed = "handler_failed"
    too_large = "too_large"
    output_too_small = "output_too_small"
    registry = "registry"
    corrupt = "corrupt"
    system = "system"
    not_supported = "not_supported"
    closed = "closed"

    def __str__(self) -> str:
        return self.name


class Error(Exception):
    """What Longarm raises. It is also the built-in that fits, such as `TimeoutError` or `FileNotFoundError`.

    `code` says what went wrong, and `origin` where: with the "caller", so that the same request would fail again; in
    the "network", so that another try may succeed; or at the "server", which may do it later.

    For a call or an atomic, `may_have_run` is False if the server is known not to have run it, so that it is safe to
    repeat. For `output_too_small`, `needed` is the size that there must be room for.
    """

    __module__ = "longarm"
    code: Errc = Errc.system
    origin: str = "caller"
    may_have_run: bool = False
    needed: int = 0

    def __str__(self) -> str:
        return BaseException.__str__(self)  # OSError's would show the errno in place of the message.

    def __reduce__(self) -> tuple[Any, ...]:
        return error, (self.code, str(self)), self.__dict__


_BUILT_INS: dict[Errc, tuple[type[Exception], int | None]] = {
    Errc.invalid_argument: (ValueError, None),
    Errc.not_found: (FileNotFoundError, errno.ENOENT),
    Errc.out_of_range: (ValueError, None),
    Errc.access_denied: (PermissionError, errno.EACCES),
    Errc.timed_out: (TimeoutError, errno.ETIMEDOUT),
    Errc.cancelled: (OSError, errno.ECANCELED),
    Errc.connection_lost: (ConnectionResetError, errno.ECONNRESET),
    Errc.unreachable: (ConnectionRefusedError, errno.ECONNREFUSED),
    Errc.stale: (OSError, errno.ESTALE),
    Errc.server_full: (ConnectionRefusedError, errno.ECONNREFUSED),
    Errc.unauthenticated: (PermissionError, errno.EACCES),
    Errc.protocol: (ConnectionError, errno.EPROTO),
    Errc.no_device: (OSError, errno.ENODEV),
    Errc.address_in_use: (OSError, errno.EADDRINUSE),
    Errc.unknown_method: (LookupError, None),
    Errc.handler_failed: (RuntimeError, None),
    Errc.too_large: (ValueError, None),
    Errc.output_too_small: (ValueError, None),
    Errc.not_supported: (NotImplementedError, None),
    Errc.closed: (ValueError, None),
}


_ORIGINS = ("caller", "network", "server")


def _class_for(code: Errc, origin: int) -> type[Error]:
    built_in, number = _BUILT_INS.get(code, (OSError, None))
    members: dict[str, object] = {"code": code, "origin": _ORIGINS[origin], "__module__": "longarm"}
    if number is not None:
        members["errno"] = number
    return type(code.name.title().replace("_", "") + "Error", (Error, built_in), members)


_BY_NUMBER = dict(enumerate(Errc, start=1))
_CLASSES = {code: _class_for(code, _native.usual_origin(number)) for number, code in _BY_NUMBER.items()}


def error(code: Errc, message: str, may_have_run: bool = False) -> Error:
    """The exception to raise for `code`."""
    made = _CLASSES[code](message)
    made.may_have_run = may_have_run
    return made


def _from_native(number: int, message: str, origin: int, may_have_run: bool, needed: int) -> Error:
    made = error(_BY_NUMBER.get(number, Errc.system), message, may_have_run)
    made.origin = _ORIGINS[origin]
    made.needed = needed
    return made


_native.makers["Error"] = _from_native

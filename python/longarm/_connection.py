"""A connection to one server, and a folder that is open there."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from . import _native, _process
from ._arrays import Data, payload, size_of, writable
from ._errors import Errc, Error, error
from ._memory import Buffer
from ._operation import Operation
from ._remote import RemoteRegion
from ._status import ConnectionInfo, RegionInfo, ServerStatus, ServiceInfo, StoreStatus

_T = TypeVar("_T")
_DEFAULT_OUTPUT_SPACE = 1 << 20


@dataclass(frozen=True)
class Reply:
    """What a call returns: the handler's small `result`, and its `output`.

    `output` is `bytes`, or if the call was given memory for it, a `memoryview` of the part that was filled.
    For GPU memory it is a `Buffer`, whose length tells that part.
    """

    result: bytes
    output: bytes | memoryview | Buffer


def start_connecting(
    client: _native.Client, address: str | ServiceInfo, timeout: float | None
) -> _native.Operation[_native.Connection]:
    if isinstance(address, ServiceInfo):
        return client.connect_to_server(address, timeout)
    return client.connect(address, timeout)


class Connection(_process.Reopening[_native.Connection]):
    """A connection to one server. When it breaks, its operations fail and the next use reconnects.

    `longarm.connect` and `Client.connect` give one. A `timeout` of None means the client's.
    """

    def __init__(
        self, client: _process.Reopening[_native.Client], address: str | ServiceInfo, handle: _native.Connection | None
    ) -> None:
        self._client = client
        self._address = address
        self._direct: Connection | None = None
        if handle is not None:
            self._adopt(handle)

    def _reopen(self) -> _native.Connection:
        return start_connecting(self._client._live(), self._address, None).wait()

    def _where(self) -> str:
        return self._address.addresses[0] if isinstance(self._address, ServiceInfo) else self._address

    def _to_this_server(self) -> Connection:
        """How another process reaches the same server: `@service` could lead it to another one."""
        if not (isinstance(self._address, str) and self._address.lstrip().startswith("@")):
            return self
        peer = self.info.peer
        if self._direct is None or self._direct._address != peer:
            self._direct = Connection(self._client, peer, None)
        return self._direct

    def _operation(self, native: _native.Operation[Any], convert: Callable[[Any], _T] | None = None) -> Operation[_T]:
        return Operation(native, self._client._live(), convert)

    @property
    def info(self) -> ConnectionInfo:
        """The transport, the reason for any fallback, and the negotiated limits."""
        return self._live().info()

    def open(
        self, name: str, *, wait: bool = False, after: int | None = None, timeout: float | None = None
    ) -> RemoteRegion:
        """Opens a region. An unknown name raises `not_found`, unless `wait` says to wait for it.

        With `after`, it waits until the name is published and its `info.id` is not that one.
        """
        return self.async_open(name, wait=wait, after=after, timeout=timeout).wait()

    def async_open(
        self, name: str, *, wait: bool = False, after: int | None = None, timeout: float | None = None
    ) -> Operation[RemoteRegion]:
        """Starts `open`."""
        return self._operation(self._live().open(name, wait, timeout, after), lambda made: RemoteRegion(self, made))

    def open_folder(
        self, name: str, *, wait: bool = False, after: int | None = None, timeout: float | None = None
    ) -> Folder:
        """As `open`, for one version of all the regions under `name/`. An empty name is the whole server."""
        return self.async_open_folder(name, wait=wait, after=after, timeout=timeout).wait()

    def async_open_folder(
        self, name: str, *, wait: bool = False, after: int | None = None, timeout: float | None = None
    ) -> Operation[Folder]:
        """Starts `open_folder`."""
        return self._operation(self._live().open_folder(name, wait, timeout, after), lambda made: Folder(self, made))

    def call(
        self,
        method: str,
        args: Data | str = b"",
        *,
        input: Data | str = b"",
        output: Data | int | None = None,
        timeout: float | None = None,
    ) -> Reply:
        """Runs a handler on the server. A call is never sent twice; see `Error.may_have_run`.

        `args` are at most 1024 bytes, and `input` is bulk data. `output` is the memory for the bulk data that comes
        back, or how many bytes to make room for: by default 1 MiB, or the size of `input` if that is more.
        """
        return self._start_call(method, args, input, output, timeout, False).wait()

    def async_call(
        self,
        method: str,
        args: Data | str = b"",
        *,
        input: Data | str = b"",
        output: Data | int | None = None,
        timeout: float | None = None,
    ) -> Operation[Reply]:
        """Starts `call`."""
        return self._start_call(method, args, input, output, timeout, True)

    def _start_call(
        self, method: str, args: Any, input: Any, output: Any, timeout: float | None, lasting: bool
    ) -> Operation[Reply]:
        sent = payload(input, lasting=lasting)
        space: Any
        if output is None:
            space = max(_DEFAULT_OUTPUT_SPACE, size_of(sent))
        elif hasattr(output, "__index__") and not hasattr(output, "__dlpack__"):  # An integer, numpy's included.
            space = operator.index(output)
        else:
            space = writable(output, lasting=lasting)

        def reply(outcome: tuple[bytes, bytes | int]) -> Reply:
            result, filled = outcome
            if isinstance(filled, int):
                block = Buffer(_native.block_of(space)).slice(0, filled)
                return Reply(result, memoryview(block) if block._gpu() is None else block)
            return Reply(result, filled)

        return _Calling(self._live().call(method, payload(args), sent, space, timeout), self._client._live(), reply)

    def list(self, *, timeout: float | None = None) -> builtins.list[RegionInfo]:
        """The server's regions, sorted by name."""
        return self._live().list(timeout).wait()

    def async_list(self, *, timeout: float | None = None) -> Operation[builtins.list[RegionInfo]]:
        """Starts `list`."""
        return self._operation(self._live().list(timeout))

    def server_status(self, *, timeout: float | None = None) -> ServerStatus:
        """What `Server.status` gives on the server."""
        return self._live().server_status(timeout).wait()

    def stores(self, *, timeout: float | None = None) -> builtins.list[StoreStatus]:
        """The server's stores, by name."""
        return _native.stores(self._live(), timeout).wait()

    def async_server_status(self, *, timeout: float | None = None) -> Operation[ServerStatus]:
        """Starts `server_status`."""
        return self._operation(self._live().server_status(timeout))

    def __repr__(self) -> str:
        return f"<longarm.Connection {self._where()!r}{' closed' * self._closed}>"


class _Calling(Operation[Reply]):
    """A call, whose error says how Python makes room for output."""

    __slots__ = ()

    def wait(self) -> Reply:
        try:
            return super().wait()
        except Error as raised:
            if raised.code is Errc.output_too_small:
                raised.args = (f"{raised}, with output=SIZE",)
            raise


class Folder(_process.Reopening[_native.Folder]):
    """One version of the regions under a name, which the server keeps whole until the folder is closed."""

    def __init__(self, connection: Connection, handle: _native.Folder) -> None:
        self._connection = connection._to_this_server()
        self._name = handle.name()
        self._id = handle.id()
        self._adopt(handle)

    def _reopen(self) -> _native.Folder:
        try:
            handle = self._connection._live().open_folder(self._name, False, None, None).wait()
            if handle.id() == self._id:
                return handle
        except FileNotFoundError:
            pass
        raise error(Errc.stale, f"folder {self._name!r} has changed since another process opened it; open it again")

    @property
    def name(self) -> str:
        """Without a final slash."""
        return self._name

    @property
    def id(self) -> int:
        """It differs whenever any name in the folder has come, gone or moved, and after a restart."""
        return self._id

    @property
    def regions(self) -> list[RegionInfo]:
        """At least one, sorted, under their names within the folder."""
        return self._live().regions()

    def open(self, name: str, *, timeout: float | None = None) -> RemoteRegion:
        """Opens one of `regions` as it was in this version. The region outlives the folder."""
        return self.async_open(name, timeout=timeout).wait()

    def async_open(self, name: str, *, timeout: float | None = None) -> Operation[RemoteRegion]:
        """Starts `open`."""
        connection = self._connection
        return connection._operation(self._live().open(name, timeout), lambda made: RemoteRegion(connection, made))

    def __repr__(self) -> str:
        location = f"{self._connection._where()}/{self._name}"
        return f"<longarm.Folder {location!r}{' closed' * self._closed}>"

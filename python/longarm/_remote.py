"""A region that is open on a server."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from . import _native, _process
from ._arrays import Data, readable, writable
from ._errors import Errc, error
from ._memory import Buffer
from ._operation import Operation
from ._status import RegionInfo

Dimensions = Sequence[tuple[int, int]]


class _Source(Protocol):
    """What a region needs of its connection."""

    _client: _process.Reopening[_native.Client]

    def _live(self) -> _native.Connection: ...
    def _where(self) -> str: ...
    def _to_this_server(self) -> _Source: ...


def _prepared(extents: Iterable[tuple[int, Data]], prepare: Callable[..., Any], lasting: bool) -> list[tuple[int, Any]]:
    return [(offset, prepare(data, lasting=lasting)) for offset, data in extents]


class RemoteRegion(_process.Reopening[_native.RemoteRegion]):
    """A region that is open on a server. `longarm.open`, `Connection.open` and `Folder.open` give one.

    Data is anything with a buffer or DLPack, and all of its bytes move. A destination must be writable and
    C-contiguous. `timeout` bounds a transfer's time without progress; None means the client's.
    Each `async_` form starts at once, and gives an `Operation` to await.
    """

    def __init__(self, connection: _Source, handle: _native.RemoteRegion) -> None:
        self._connection = connection._to_this_server()
        self._info = handle.info()
        self._adopt(handle)

    def _adopt(self, handle: _native.RemoteRegion) -> None:
        self._local = handle.transport() == "local" and not self._info.on_gpu  # The CPU can copy it.
        super()._adopt(handle)

    def _reopen(self) -> _native.RemoteRegion:
        name = self._info.name
        try:
            handle = self._connection._live().open(name, False, None, None).wait()
            if handle.info().id == self._info.id:
                return handle
        except FileNotFoundError:
            pass
        raise error(Errc.stale, f"region {name!r} is no longer the one that another process opened; open it again")

    def _operation(self, native: _native.Operation[Any]) -> Operation[Any]:
        return Operation(native, self._connection._client._live())

    @property
    def info(self) -> RegionInfo:
        """Its name, size, access, ID and digest."""
        return self._info

    @property
    def size(self) -> int:
        """In bytes."""
        return self._info.size

    @property
    def transport(self) -> str:
        """How its bytes travel: "local", "rdma" or "tcp"."""
        return self._live().transport()

    @property
    def fallback_reason(self) -> str:
        """Why it did not get a transport that is preferred. Empty if it did."""
        return self._live().fallback_reason()

    def read(self, offset: int = 0, size: int | None = None, *, timeout: float | None = None) -> bytes:
        """`size` bytes from `offset`; by default, all the rest."""
        handle = self._live()
        if self._local and (data := handle.copy(offset, size)) is not None:
            return data
        return handle.read(offset, size, timeout).wait()

    def async_read(self, offset: int = 0, size: int | None = None, *, timeout: float | None = None) -> Operation[bytes]:
        """Starts `read`."""
        return self._operation(self._live().read(offset, size, timeout))

    def read_into(self, offset: int, into: Data, *, timeout: float | None = None) -> None:
        """Fills `into` with the bytes from `offset`."""
        handle = self._live()
        if self._local and type(into) is not Buffer and handle.copy_into(offset, into):
            return
        memory = writable(into)
        if not (self._local and handle.copy_into(offset, memory)):
            handle.read_into(offset, memory, timeout).wait()

    def async_read_into(self, offset: int, into: Data, *, timeout: float | None = None) -> Operation[None]:
        """Starts `read_into`."""
        return self._operation(self._live().read_into(offset, writable(into, lasting=True), timeout))

    def write(self, offset: int, data: Data, *, timeout: float | None = None) -> None:
        """Returns when the bytes are in the server's memory. After an error they may be, in part."""
        handle = self._live()
        if self._local and handle.copy_from(offset, data):
            return
        memory = readable(data)
        if not (self._local and handle.copy_from(offset, memory)):
            handle.write(offset, memory, timeout).wait()

    def async_write(self, offset: int, data: Data, *, timeout: float | None = None) -> Operation[None]:
        """Starts `write`."""
        return self._operation(self._live().write(offset, readable(data, lasting=True), timeout))

    def read_many(self, extents: Iterable[tuple[int, Data]], *, timeout: float | None = None) -> None:
        """Fills many `(offset, into)` as one operation: the fast path for small ones."""
        self._live().read_many(_prepared(extents, writable, False), timeout).wait()

    def async_read_many(self, extents: Iterable[tuple[int, Data]], *, timeout: float | None = None) -> Operation[None]:
        """Starts `read_many`."""
        return self._operation(self._live().read_many(_prepared(extents, writable, True), timeout))

    def write_many(self, extents: Iterable[tuple[int, Data]], *, timeout: float | None = None) -> None:
        """Writes many `(offset, data)` as one operation."""
        self._live().write_many(_prepared(extents, readable, False), timeout).wait()

    def async_write_many(self, extents: Iterable[tuple[int, Data]], *, timeout: float | None = None) -> Operation[None]:
        """Starts `write_many`."""
        return self._operation(self._live().write_many(_prepared(extents, readable, True), timeout))

    def read_strided(self, offset: int, dimensions: Dimensions, into: Data, *, timeout: float | None = None) -> None:
        """Packs a slice of a tensor into `into`.

        `dimensions` are `(count, stride)`, from the outermost to the innermost, with strides in bytes. Each step of
        the innermost reads one run: the size of `into`, divided by the product of the counts.
        """
        self._live().read_strided(offset, dimensions, writable(into), timeout).wait()

    def async_read_strided(
        self, offset: int, dimensions: Dimensions, into: Data, *, timeout: float | None = None
    ) -> Operation[None]:
        """Starts `read_strided`."""
        return self._operation(self._live().read_strided(offset, dimensions, writable(into, lasting=True), timeout))

    def write_strided(self, offset: int, dimensions: Dimensions, data: Data, *, timeout: float | None = None) -> None:
        """The reverse of `read_strided`: spreads the packed bytes of `data` over a slice."""
        self._live().write_strided(offset, dimensions, readable(data), timeout).wait()

    def async_write_strided(
        self, offset: int, dimensions: Dimensions, data: Data, *, timeout: float | None = None
    ) -> Operation[None]:
        """Starts `write_strided`."""
        return self._operation(self._live().write_strided(offset, dimensions, readable(data, lasting=True), timeout))

    def fetch_add(self, offset: int, amount: int, *, timeout: float | None = None) -> int:
        """Adds to 8 aligned bytes atomically, modulo 2**64, and returns what was there before."""
        return self._live().fetch_add(offset, amount, timeout).wait()

    def async_fetch_add(self, offset: int, amount: int, *, timeout: float | None = None) -> Operation[int]:
        """Starts `fetch_add`."""
        return self._operation(self._live().fetch_add(offset, amount, timeout))

    def compare_exchange(self, offset: int, expected: int, desired: int, *, timeout: float | None = None) -> int:
        """Puts `desired` in 8 aligned bytes if they hold `expected`, atomically, and returns what was there before."""
        return self._live().compare_exchange(offset, expected, desired, timeout).wait()

    def async_compare_exchange(
        self, offset: int, expected: int, desired: int, *, timeout: float | None = None
    ) -> Operation[int]:
        """Starts `compare_exchange`."""
        return self._operation(self._live().compare_exchange(offset, expected, desired, timeout))

    def view(self, *, timeout: float | None = None) -> Buffer:
        """On `local`, the region's bytes with no copy.

        Writes to them stay private, but a page that hasn't been written shows the server's later changes.
        Raises `not_supported` on another transport, and for a mapped file.
        """
        handle = self._live()
        return Buffer(_process.interruptible(lambda: handle.view(timeout)))

    def __repr__(self) -> str:
        state = "closed" if self._closed else "writable" if self._info.writable else "read-only"
        location = f"{self._connection._where()}/{self._info.name}"
        return f"<longarm.RemoteRegion {location!r} size={self.size} {state}>"

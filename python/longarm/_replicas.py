"""Reading from all the servers of a service."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from . import _native, _process
from ._arrays import Data, writable
from ._client import Client
from ._errors import Errc, error
from ._operation import Operation
from ._remote import Dimensions
from ._status import RegionInfo

Extent: TypeAlias = tuple[RegionInfo | str, int, Data] | tuple[RegionInfo | str, int, Data, Dimensions]


def _contents(regions: list[RegionInfo]) -> list[tuple[str, int, str | int]]:
    return [(region.name, region.size, region.digest or region.id) for region in regions]


class Replicas(_process.Reopening["_native.Replicas"]):
    """A region, or a folder of them, read from all the servers of a service that have the same contents.

    `location` is `ADDRESS/NAME`. The contents are settled by the first server that answers, and others are never
    mixed in. Reads fail only when no server with these contents is left. They name a region by its entry in
    `regions`, or by its full name.
    """

    def __init__(
        self,
        client: Client,
        location: str,
        *,
        wait: bool = False,
        after: int | None = None,
        timeout: float | None = None,
    ) -> None:
        self._set_up(client, location, _native.open_replicas(client._live(), location, wait, timeout, after).wait())

    @classmethod
    def async_open(
        cls,
        client: Client,
        location: str,
        *,
        wait: bool = False,
        after: int | None = None,
        timeout: float | None = None,
    ) -> Operation[Replicas]:
        """Starts making one."""
        opening = _native.open_replicas(client._live(), location, wait, timeout, after)
        return Operation(opening, client._live(), lambda made: cls.__new__(cls)._set_up(client, location, made))

    def _set_up(self, client: Client, location: str, handle: _native.Replicas) -> Replicas:
        self._client = client
        self._location = location
        self._regions = handle.regions()
        self._indexes = {region.name: index for index, region in enumerate(self._regions)}
        self._adopt(handle)
        return self

    def _reopen(self) -> _native.Replicas:
        try:
            handle = _native.open_replicas(self._client._live(), self._location, False, None, None).wait()
            if _contents(handle.regions()) == _contents(self._regions):
                return handle
        except FileNotFoundError:
            pass
        raise error(Errc.stale, f"{self._location!r} has changed since another process opened it; open it again")

    def _index(self, region: RegionInfo | str) -> int:
        name = region.name if isinstance(region, RegionInfo) else region
        if name not in self._indexes:
            raise error(Errc.not_found, f"{self._location!r} has no region {name!r}; use a name from `regions`")
        return self._indexes[name]

    def _start(self, extents: Iterable[Extent], timeout: float | None, lasting: bool) -> Operation[None]:
        items: list[tuple[int, int, Any, Any]] = [
            (self._index(region), offset, writable(into, lasting=lasting), dimensions[0] if dimensions else ())
            for region, offset, into, *dimensions in extents
        ]
        return Operation(self._live().read_many(items, timeout), self._client._live())

    @property
    def regions(self) -> list[RegionInfo]:
        """At least one, under their full names, sorted."""
        return list(self._regions)

    @property
    def id(self) -> int:
        """Of the folder or the single region, on the server that settled the contents. It is for `after`."""
        return self._live().id()

    @property
    def transport(self) -> str:
        """That of the first region, on the server that settled the contents."""
        return self._live().transport()

    @property
    def fallback_reason(self) -> str:
        """Why `transport` is not one that is preferred. Empty if it is."""
        return self._live().fallback_reason()

    def read(
        self, region: RegionInfo | str, offset: int = 0, size: int | None = None, *, timeout: float | None = None
    ) -> bytes:
        """As `RemoteRegion.read`."""
        return self.async_read(region, offset, size, timeout=timeout).wait()

    def async_read(
        self, region: RegionInfo | str, offset: int = 0, size: int | None = None, *, timeout: float | None = None
    ) -> Operation[bytes]:
        """Starts `read`."""
        return Operation(self._live().read(self._index(region), offset, size, timeout), self._client._live())

    def read_into(self, region: RegionInfo | str, offset: int, into: Data, *, timeout: float | None = None) -> None:
        """As `RemoteRegion.read_into`."""
        self.read_many([(region, offset, into)], timeout=timeout)

    def async_read_into(
        self, region: RegionInfo | str, offset: int, into: Data, *, timeout: float | None = None
    ) -> Operation[None]:
        """Starts `read_into`."""
        return self.async_read_many([(region, offset, into)], timeout=timeout)

    def read_strided(
        self, region: RegionInfo | str, offset: int, dimensions: Dimensions, into: Data, *, timeout: float | None = None
    ) -> None:
        """As `RemoteRegion.read_strided`."""
        self.read_many([(region, offset, into, dimensions)], timeout=timeout)

    def async_read_strided(
        self, region: RegionInfo | str, offset: int, dimensions: Dimensions, into: Data, *, timeout: float | None = None
    ) -> Operation[None]:
        """Starts `read_strided`."""
        return self.async_read_many([(region, offset, into, dimensions)], timeout=timeout)

    def read_many(self, extents: Iterable[Extent], *, timeout: float | None = None) -> None:
        """Fills many `(region, offset, into)`, each with `dimensions` as a fourth item if it is strided."""
        self._start(extents, timeout, False).wait()

    def async_read_many(self, extents: Iterable[Extent], *, timeout: float | None = None) -> Operation[None]:
        """Starts `read_many`."""
        return self._start(extents, timeout, True)

    def __repr__(self) -> str:
        return f"<longarm.Replicas {self._location!r} regions={len(self._regions)}{' closed' * self._closed}>"

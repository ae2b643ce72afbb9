"""Copies of what is served, in memory or in a directory."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from . import _native
from ._client import Client
from ._memory import Region, file_name
from ._operation import Operation
from ._status import SyncResult

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import ClientOptions

_T = TypeVar("_T")
OnProgress: TypeAlias = Callable[[int, int], object]


def wait_reporting(operation: Operation[_T], progress: _native.Progress, report: OnProgress | None) -> _T:
    try:
        ended = False
        while report is not None and not ended:
            ended = operation.wait_for(0.02)
            done, total = progress.counts()
            if total:
                report(done, total)
        return operation.wait()
    finally:
        operation.close()


def _start_copy(
    client: Client, location: str, listen: str | Sequence[str], anyone: bool, wait: bool, progress: _native.Progress
) -> Operation[dict[str, Region]]:
    copying = _native.copy_regions(client._live(), location, listen, bool(anyone), bool(wait), progress)
    return Operation(copying, client._live(), lambda copies: {name: Region(copy) for name, copy in copies.items()})


def copy_regions(
    client: Client,
    location: str,
    *,
    listen: str | Sequence[str] = (),
    allow_anyone: bool = False,
    wait: bool = False,
    progress: OnProgress | None = None,
) -> dict[str, Region]:
    """Copies what `Replicas` finds at `location` into read-only regions, and checks them against their digests.

    Each key is what the region's name adds to NAME: "" for a single region, "/sub/file" in a folder.
    With `listen`, those who copy the same contents at the same time form a chain, so that the source sends them once.
    `progress(copied, total)` is called now and then, and what it raises ends the copy.
    """
    counts = _native.Progress()
    regions = wait_reporting(_start_copy(client, location, listen, allow_anyone, wait, counts), counts, progress)
    if progress is not None:
        size = sum(map(len, regions.values()))
        progress(size, size)
    return regions


def async_copy_regions(
    client: Client, location: str, *, listen: str | Sequence[str] = (), allow_anyone: bool = False, wait: bool = False
) -> Operation[dict[str, Region]]:
    """Starts `copy_regions`."""
    return _start_copy(client, location, listen, allow_anyone, wait, _native.Progress())


def _start_sync(
    client: Client, location: str, directory: str | os.PathLike[str], delete: bool, wait: bool, counts: _native.Progress
) -> Operation[SyncResult]:
    handle = client._live()
    return Operation(_native.sync(handle, location, file_name(directory), bool(delete), bool(wait), counts), handle)


def sync(
    location: str,
    directory: str | os.PathLike[str],
    delete: bool = False,
    *,
    wait: bool = False,
    progress: OnProgress | None = None,
    **options: Unpack[ClientOptions],
) -> SyncResult:
    """Makes a directory equal to one version of the folder at `ADDRESS/NAME`, fetching only the files that differ.

    No file is replaced until all have arrived, matched their digests and reached the disk. A sync that is cut off goes
    on from there the next time. `delete` also deletes what the directory has and the folder doesn't.

    `wait` waits for an unknown folder to be published. `progress(fetched, total)` is called now and then, and what it
    raises ends the sync. The other options are `Client`'s.
    """
    counts = _native.Progress()
    with Client(**options) as client:
        return wait_reporting(_start_sync(client, location, directory, delete, wait, counts), counts, progress)


async def async_sync(
    location: str,
    directory: str | os.PathLike[str],
    delete: bool = False,
    *,
    wait: bool = False,
    **options: Unpack[ClientOptions],
) -> SyncResult:
    """As `sync`, for asyncio."""
    with Client(**options) as client:
        return await _start_sync(client, location, directory, delete, wait, _native.Progress())

"""Saving."""

from __future__ import annotations

import operator
import os
import time
import warnings
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.checkpoint import Metadata, SavePlan, SavePlanner, StorageWriter, WriteItem
from torch.distributed.checkpoint.storage import WriteResult

from .._arrays import size_of
from .._errors import Errc, Error, error
from . import _chunks, _format, _pruning
from ._format import Manifest, Place
from ._jobs import Job, run_all
from ._listing import Listing, Save
from ._servers import Keeper, Servers, choose, is_run, split_run

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._options import ClientOptions

# A server stores each upload on one thread, so a rank sends several files at once. Their size bounds the memory for
# copies of tensors that aren't contiguous, and what must be sent again when a server fails.
_FILES_AT_ONCE = 4
_LEAST_FILE, _LARGEST_FILE = 4 << 20, 256 << 20


def at_least(least: int, name: str, value: int) -> int:
    if operator.index(value) < least:
        raise error(Errc.invalid_argument, f"{name} is {value}; make it {least} or more")
    return operator.index(value)


def _in_files(items: list[WriteItem]) -> list[list[WriteItem]]:
    sizes = [_chunks.planned_size(item) for item in items]
    limit = min(max(sum(sizes) / _FILES_AT_ONCE, _LEAST_FILE), _LARGEST_FILE)
    files: list[list[WriteItem]] = []
    filled = limit
    for item, size in zip(items, sizes, strict=True):
        if filled >= limit:
            files.append([])
            filled = 0
        files[-1].append(item)
        filled += size
    return files


class Writer(StorageWriter):  # type: ignore[misc]
    """The `storage_writer` that saves one step to `@service/BUCKET/RUN` or `ADDRESS/BUCKET/RUN`.

    Each file goes to `copies` servers, on other hosts where there are any. The step is complete once the save has
    returned, and a second save of it takes its place whole.

    With `keep`, a save then deletes the steps before the newest `keep`, and what dead saves have left. It leaves the
    steps after its own. Without, nothing is ever deleted. The other options are `longarm.Client`'s.
    """

    def __init__(
        self, location: str, *, step: int, copies: int = 1, keep: int | None = None, **options: Unpack[ClientOptions]
    ) -> None:
        split_run(location)
        self._location = location
        self._step = at_least(0, "step", step)
        self._copies = at_least(1, "copies", copies)
        self._keep = None if keep is None else at_least(1, "keep", keep)
        self._options = options

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            split_run(os.fspath(checkpoint_id))
            self._location = os.fspath(checkpoint_id)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return is_run(checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            why = "with use_collectives=False, no rank would know when the step is complete; leave it out"
            raise error(Errc.not_supported, why)
        self._is_coordinator = is_coordinator
        self._rank: int = kwargs.get("rank", torch.distributed.get_rank() if torch.distributed.is_initialized() else 0)
        self._servers = Servers(self._location, self._options, least=self._copies)

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        if self._keep is not None:
            _pruning.clear_unfinished(Listing(self._servers), self._step)
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> torch.futures.Future[list[WriteResult]]:
        results: list[WriteResult] = []
        files = _in_files(plan.items)

        def uploads() -> Iterator[Job[None]]:
            for number, items in enumerate(files, start=self._rank * len(files)):
                name, pieces, offset = _format.new_file(self._step, "data"), [], 0
                for item in items:
                    piece, encoding = _chunks.to_send(planner, item)
                    size = size_of(piece)
                    results.append(WriteResult(item.index, size, Place(name, offset, size, encoding)))
                    pieces.append(piece)
                    offset += size
                yield from self._uploads(name, pieces, number)

        try:
            run_all(uploads(), _FILES_AT_ONCE * self._copies)
        except BaseException:
            self._disconnect()
            raise
        if not self._is_coordinator:
            self._disconnect()
        done = torch.futures.Future()
        done.set_result(results)
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        try:
            self._complete(metadata, {result.index: result.storage_data for rank in results for result in rank})
        finally:
            self._disconnect()

    def _disconnect(self) -> None:
        self._servers.close()
        del self._servers

    def _uploads(self, name: str, pieces: list[Any], number: int) -> list[Job[None]]:
        """One for each copy of a file. Files take the servers in turn, from a start that differs by step."""
        servers, size = self._servers, sum(map(size_of, pieces))
        turn = zlib.crc32(str(self._step).encode()) + number * self._copies
        taken: list[Keeper] = []

        def upload() -> Job[None]:
            while keeper := choose(servers.live, turn, taken):
                taken.append(keeper)
                try:
                    file = yield keeper.bucket.async_create(name, size)
                    yield file.async_append(*pieces)
                    yield file.async_commit()
                    return
                except Error as raised:
                    servers.note(keeper, raised)
            cause = f"too few servers of {self._location} took a file of {size} bytes for copies={self._copies}"
            raise servers.failure(cause, "add servers or room, or lower copies or keep")

        return [upload() for _ in range(self._copies)]

    def _complete(self, metadata: Metadata, places: dict[Any, Place]) -> None:
        servers, what = self._servers, f"step {self._step} of {self._location}"
        sizes: dict[str, int] = {}
        for place in places.values():
            sizes[place.file] = max(sizes.get(place.file, 0), place.offset + place.size)
        if not all(file.startswith(f"{_format.folder_of(self._step)}/") for file in sizes):
            raise error(Errc.invalid_argument, f"some ranks have saved another step than {what}; give all the same")

        listing = Listing(servers)
        index, index_file = _format.encode_index(metadata, places), _format.new_file(self._step, "index")
        if lost := [file for file, size in sizes.items() if not listing.holders(file, size)]:
            raise servers.failure(f"{what} lost {lost[0]} while it was being saved", "save it again", Errc.stale)
        run_all(self._uploads(index_file, [index], -1))
        manifest = Manifest(index_file, {**sizes, index_file: len(index)})

        # The clock orders it after saves on servers that are down, and the listing does whatever the clocks say.
        order = max([time.time_ns() // 1000, *(save.order + 1 for save in listing.saves if save.step == self._step)])
        save, text = Save(self._step, order, _format.new_manifest(self._step, order)), _format.encode_manifest(manifest)

        def put_manifest(keeper: Keeper) -> Job[None]:
            yield keeper.bucket.async_put(save.manifest, text)

        # A copy counts only with the manifest beside it, or else it could be taken for a dead save's.
        complete = servers.on_each(put_manifest).keys()
        listing = Listing(servers)
        copies = min(len(complete & listing.holders(file, size)) for file, size in manifest.sizes.items())
        if copies == 0:
            raise servers.failure(f"a server failed while {what} was being completed", "save it again")
        if copies < self._copies:
            why = f"{what} is complete, but with only {copies} of {self._copies} copies{servers.problems_told()}"
            warnings.warn(why, RuntimeWarning, stacklevel=1)
        if self._keep is not None:
            _pruning.prune(listing, save, self._keep)

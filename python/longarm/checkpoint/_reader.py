"""Loading."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.checkpoint import LoadPlan, LoadPlanner, Metadata, ReadItem, StorageReader

from .._arrays import size_of
from .._connection import Folder
from .._errors import Errc, error
from .._operation import Operation
from . import _chunks, _format
from ._chunks import Read
from ._format import Manifest
from ._jobs import Job, run_all
from ._listing import Listing, Save
from ._servers import Keeper, Servers, is_run, split_run
from ._writer import at_least

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._options import ClientOptions

# It bounds the memory for targets that can't take the bytes as they are.
_FILES_AT_ONCE = 4


def _warn(text: str) -> None:
    warnings.warn(text, RuntimeWarning, stacklevel=2)


def _newest(listing: Listing, step: int | None) -> Save | None:
    servers = listing.servers
    passed: list[int] = []
    for save in listing.saves:
        if step not in (None, save.step):
            continue
        try:
            if not listing.missing(listing.manifest(save)):
                if passed:
                    why = f"a save of step {passed[0]} of {servers.location} has files that no live server holds"
                    _warn(f"{why}{servers.problems_told()}, so an earlier one of step {save.step} is taken")
                return save
        except (FileNotFoundError, ConnectionError, TimeoutError):  # It has gone since the listing.
            pass
        passed.append(save.step)
    if passed:
        cause = f"step {passed[0]} of {servers.location} has files that no live server holds, and there is no other"
        raise servers.failure(cause, "start its servers again, or remove the run to start afresh", Errc.unreachable)
    if servers.problems:
        _warn(f"no step of {servers.location} was found, but not every server answered{servers.problems_told()}")
    return None


class _Opened:
    """One save, which the servers keep whole for as long as the connections last."""

    def __init__(self, listing: Listing, save: Save) -> None:
        self._listing, self._servers = listing, listing.servers
        self._prefix = f"{_format.folder_of(save.step)}/"
        if save not in listing.saves:
            cause = f"the save of step {save.step} of {self._servers.location} that was chosen has gone"
            raise self._servers.failure(cause, "try again with a new Reader", Errc.stale)
        self._folders = self._servers.on_each(self._hold)
        self._manifest: Manifest = listing.manifest(save)
        file = self._manifest.index_file
        data = bytearray(self._manifest.sizes[file])
        run_all([self.read(file, [Read(0, (), data, lambda: None)], 0)])
        self.index = _format.decode_index(f"{self._servers.folder}/{file}", bytes(data), self._manifest)

    def _hold(self, keeper: Keeper) -> Job[Folder | None]:
        name = f"{self._servers.folder}/{self._prefix}"
        try:
            folder: Folder = yield keeper.connection.async_open_folder(name, timeout=self._servers.patience)
        except FileNotFoundError:
            return None
        return folder

    def read(self, file: str, reads: list[Read], turn: int) -> Job[None]:
        wanted = [read for read in reads if size_of(read.memory)]

        def fetch(keeper: Keeper, timeout: float | None) -> Job[None]:
            folder = self._folders[keeper]
            assert folder is not None
            started: list[Operation[None]] = []
            with (yield folder.async_open(file.removeprefix(self._prefix), timeout=timeout)) as region:
                try:
                    if whole := [(read.offset, read.memory) for read in wanted if not read.dimensions]:
                        started.append(region.async_read_many(whole, timeout=timeout))
                    for offset, dimensions, memory, _ in wanted:
                        if dimensions:
                            started.append(region.async_read_strided(offset, dimensions, memory, timeout=timeout))
                    for operation in started:  # `yield from` would pass the values on to the list.
                        yield operation
                finally:
                    for operation in started:
                        operation.close()

        holders = [each for each in self._listing.holders(file, self._manifest.sizes[file]) if self._folders.get(each)]
        first = turn % max(len(holders), 1)
        in_turn = sorted(holders[first:] + holders[:first], key=lambda keeper: not keeper.same_host)
        yield from self._servers.on_any(file, in_turn, fetch)
        for read in reads:
            read.finish()


class Reader(StorageReader):  # type: ignore[misc]
    """The `storage_reader` that loads from `@service/BUCKET/RUN` or `ADDRESS/BUCKET/RUN`.

    It takes `step`, or else the newest step that is complete and whose files live servers hold, and warns if it passes
    over a newer one. Further loads through the same reader get the same save. The other options are `longarm.Client`'s.
    """

    def __init__(self, location: str, step: int | None = None, **options: Unpack[ClientOptions]) -> None:
        split_run(location)
        self._location = location
        self._wanted = None if step is None else at_least(0, "step", step)
        self._options = options
        self._save: Save | None = None
        self._servers: Servers | None = None

    @property
    def step(self) -> int | None:
        """The step that it loads, or None if there is none. Asking reads no tensors, and involves no other rank.

        It raises an error if no server answers, or if there are steps and none can be read. A load settles on the
        oldest of the steps that the ranks have found, so ask again after it.
        """
        save = self._chosen()
        return None if save is None else save.step

    def _listing(self) -> Listing:
        self._servers = self._servers or Servers(self._location, self._options)
        return Listing(self._servers)

    def _chosen(self) -> Save | None:
        if self._save is None:
            try:
                self._save = _newest(self._listing(), self._wanted)
            finally:
                if self._save is None:
                    self._disconnect()
        return self._save

    def _disconnect(self) -> None:
        if self._servers is not None:
            self._servers.close()
        self._servers = None

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id and os.fspath(checkpoint_id) != self._location:
            split_run(os.fspath(checkpoint_id))
            self._disconnect()
            self._location, self._save = os.fspath(checkpoint_id), None

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return is_run(checkpoint_id)

    def read_metadata(self) -> Metadata:
        save = self._chosen()
        if save is None:
            which = "step" if self._wanted is None else f"step {self._wanted}"
            why = f"{self._location} has no complete {which}; check the name, or load only if reader.step is not None"
            raise error(Errc.not_found, why)
        self._opened = _Opened(self._listing(), save)
        return self._opened.index.metadata

    def set_up_storage_reader(self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self._rank: int = kwargs.get("rank", 0)

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return dataclasses.replace(plan, storage_data=self._save)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        # Ranks differ if a save ended while they looked, or if one can't reach a server. The oldest suits both cases.
        agreed = min(plan.storage_data for plan in plans)
        return [dataclasses.replace(plan, storage_data=agreed) for plan in plans]

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        try:
            if plan.storage_data != self._save:
                self._change_to(plan.storage_data)
            places = self._opened.index.places
            files: dict[str, list[ReadItem]] = defaultdict(list)
            for item in plan.items:
                files[places[item.storage_index][0].file].append(item)

            def read(turn: int, file: str) -> Job[None]:
                reads = [_chunks.to_read(planner, item, *places[item.storage_index]) for item in files[file]]
                return self._opened.read(file, reads, turn)

            run_all((read(turn, file) for turn, file in enumerate(files, start=self._rank)), _FILES_AT_ONCE)
        finally:
            self._disconnect()
        done = torch.futures.Future()
        done.set_result(None)
        return done

    def _change_to(self, save: Save) -> None:
        opened, other = _Opened(self._listing(), save), f"another rank found only a save of step {save.step}"
        if opened.index.metadata != self._opened.index.metadata:
            why = f"{other} of {self._location}, which is laid out differently; load again with step={save.step}"
            raise error(Errc.stale, why)
        _warn(f"{other} of {self._location}, so all load that in place of step {self.step}")
        self._save, self._opened = save, opened

"""What the servers hold of a run. A file is known by its name alone, so it is found wherever its server restarts."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from .._status import RegionInfo
from . import _format
from ._format import Manifest
from ._jobs import Job, run_all
from ._servers import Keeper, Servers


class Save(NamedTuple):
    """A complete save. A later one compares greater."""

    step: int
    order: int
    manifest: str


class Listing:
    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self.steps: dict[int, set[str]] = defaultdict(set)
        self.copies: dict[str, dict[Keeper, RegionInfo]] = defaultdict(dict)
        self.shared: set[str] = set()  # The folders that also hold files of the user's.
        saves = set()
        answers = servers.on_each(self._list)
        if not answers:
            raise servers.failure(f"no server lists {servers.location}", "start them, or check the token")
        for keeper in filter(answers.__contains__, servers.live):
            for region in answers[keeper]:
                if name := _format.parse_name(region.name):
                    self.steps[name.step].add(region.name)
                    self.copies[region.name][keeper] = region
                    if name.order is not None:
                        saves.add(Save(name.step, name.order, region.name))
                else:
                    self.shared.add(region.name.partition("/")[0])
        self.saves = sorted(saves, reverse=True)

    def _list(self, keeper: Keeper) -> Job[list[RegionInfo]]:
        try:
            folder = yield keeper.connection.async_open_folder(self.servers.folder, timeout=self.servers.patience)
        except FileNotFoundError:
            return []
        with folder:
            return list(folder.regions)

    def holders(self, file: str, size: int) -> list[Keeper]:
        live = self.servers.live
        return [keeper for keeper, copy in self.copies[file].items() if copy.size == size and keeper in live]

    def missing(self, manifest: Manifest) -> list[str]:
        return [file for file, size in manifest.sizes.items() if not self.holders(file, size)]

    def manifest(self, save: Save) -> Manifest:
        name = f"{self.servers.folder}/{save.manifest}"

        def read(keeper: Keeper, timeout: float | None) -> Job[bytes]:
            with (yield keeper.connection.async_open(name, timeout=timeout)) as region:
                return bytes((yield region.async_read(timeout=timeout)))

        (data,) = run_all([self.servers.on_any(save.manifest, self.copies[save.manifest], read)])
        return _format.decode_manifest(name, data)

"""`longarm://ADDRESS/NAME` as an fsspec file system. fsspec finds it by the package's entry point."""

from __future__ import annotations

from typing import Any, NoReturn

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem, make_instance

from ._client import Client
from ._connection import Connection
from ._errors import Errc, error
from ._remote import RemoteRegion
from ._status import RegionInfo


def _file_entry(path: str, region: RegionInfo) -> dict[str, Any]:
    return {"name": path, "size": region.size, "type": "file", "id": region.id, "digest": region.digest}


def _folder_entry(path: str) -> dict[str, Any]:
    return {"name": path, "size": 0, "type": "directory"}


def _is_path(name: str) -> bool:
    """A server chooses its names, and one such as `../x` must not lead a download out of its folder."""
    return not {"", ".", ".."} & set(name.split("/"))


class LongarmFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Regions as read-only files, under their server's address. The options are those of `longarm.Client`."""

    protocol = "longarm"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for of_fsspec in ("use_listings_cache", "listings_expiry_time", "max_paths", "asynchronous", "loop"):
            options.pop(of_fsspec, None)
        self._client = Client(**options)
        self._connections: dict[str, Connection] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        options = {name: value for name, value in self.storage_options.items() if name != "token"}
        return make_instance, (type(self), self.storage_args, options)

    def _locate(self, path: str) -> tuple[Connection, str]:
        address, _, name = self._strip_protocol(path).partition("/")
        if not address:
            raise error(Errc.not_found, f"{path!r} names no server; use longarm://ADDRESS/NAME")
        if address not in self._connections:
            self._connections.setdefault(address, self._client.connect(address))
        return self._connections[address], name

    def _region(self, path: str) -> RemoteRegion:
        connection, name = self._locate(path)
        if not name:
            raise error(Errc.not_found, f"{path!r} names no region; use longarm://ADDRESS/NAME")
        return connection.open(name)

    def _regions_under(self, path: str) -> list[RegionInfo]:
        connection, name = self._locate(path)
        if not name:
            return connection.list()
        with connection.open_folder(name) as folder:
            return folder.regions

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        path = self._strip_protocol(path)
        entries: dict[tuple[str, bool], dict[str, Any]] = {}
        try:
            for region in self._regions_under(path):
                if _is_path(region.name):
                    first, _, rest = region.name.partition("/")
                    child = f"{path}/{first}"
                    entries[child, not rest] = _folder_entry(child) if rest else _file_entry(child, region)
        except FileNotFoundError:
            entries[path, True] = self.info(path)
        return list(entries.values()) if detail else sorted({name for name, _ in entries})

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        try:
            with self._region(path) as region:
                return _file_entry(path, region.info)
        except FileNotFoundError as no_region:
            try:
                self._regions_under(path)
            except FileNotFoundError:
                raise no_region from None
        return _folder_entry(path)

    def _type(self, path: str) -> str | None:
        """Unlike fsspec's own tests of a path, this doesn't take a server that is down for a missing file."""
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def exists(self, path: str, **kwargs: Any) -> bool:
        return self._type(path) is not None

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        with self._region(path) as region:
            first, last, _ = slice(start, end).indices(region.size)
            return region.read(first, max(last - first, 0))

    def _open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        autocommit: bool = True,
        cache_options: Any = None,
        **kwargs: Any,
    ) -> LongarmFile:
        if mode != "rb":
            self._refuse_change(path)
        cache_type = kwargs.get("cache_type", "readahead")
        return LongarmFile(self, path, self._region(path), block_size, cache_type, cache_options)

    def _refuse_change(self, path: str = "", *args: Any, **kwargs: Any) -> NoReturn:
        why = "only its server publishes regions; to write into one, use longarm.open"
        raise error(Errc.access_denied, f"longarm:// is read-only, so {path!r} can't be changed: {why}")

    mkdir = makedirs = rmdir = rm_file = _rm = cp_file = _refuse_change


class LongarmFile(AbstractBufferedFile):  # type: ignore[misc]
    """One version of a region, however its name moves meanwhile. Large reads pass the cache by."""

    DEFAULT_BLOCK_SIZE = 64 << 10
    loc: int

    def __init__(
        self,
        fs: LongarmFileSystem,
        path: str,
        region: RemoteRegion,
        block_size: int | None,
        cache_type: str,
        cache_options: Any,
    ) -> None:
        self._region = region
        self._cache_type = cache_type
        self._details = _file_entry(path, region.info)
        super().__init__(
            fs, path, "rb", block_size, cache_type=cache_type, cache_options=cache_options, size=region.size
        )

    def _fetch_range(self, start: int, end: int) -> bytes:
        start = min(start, self.size)
        return self._region.read(start, max(min(end, self.size) - start, 0))

    def _goes_direct(self, size: int) -> bool:
        return size >= self.blocksize and self.cache is not None and self.cache.name in ("readahead", "none")

    def read(self, length: int | None = -1) -> bytes:
        size = self.size - self.loc if length is None or length < 0 else min(length, self.size - self.loc)
        if self.closed or not self._goes_direct(size):
            return bytes(super().read(max(size, 0)))
        data = self._region.read(self.loc, size)
        self.loc += size
        return data

    def readinto(self, into: Any) -> int:
        view = memoryview(into).cast("B")[: max(self.size - self.loc, 0)]
        if self.closed or not self._goes_direct(len(view)):
            return int(super().readinto(view))
        self._region.read_into(self.loc, view)
        self.loc += len(view)
        return len(view)

    def close(self) -> None:
        super().close()
        self._region.close()

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.fs, self.path, self._region, self.blocksize, self._cache_type, None)
        return type(self), arguments, {"loc": self.loc}

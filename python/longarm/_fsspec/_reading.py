"""The part of the file system that lists and reads."""

from __future__ import annotations

import bisect
import contextlib
import datetime
import hashlib
import mmap
import os
import pathlib
import posixpath
import re
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from fsspec.caching import MMapCache
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from .._client import Client
from .._connection import Connection, Folder
from .._errors import Errc, error
from .._remote import RemoteRegion
from .._status import RegionInfo

# fsspec takes brackets for a pattern, and "::" for a chain of file systems. So paths spell [::1] as --1.ipv6.
_BRACKETED = re.compile(r"\[([0-9a-fA-F.]*:[0-9a-fA-F:.]*(?:%[^\]/]+)?)\]")
_SPELT = re.compile(r"([^:/]+)\.ipv6(?=:|$)")


def plain_address(address: str) -> str:
    host = _SPELT.match(address)
    return f"[{host[1].replace('-', ':')}]{address[host.end() :]}" if host else address


def pieces(region: RemoteRegion, step: int = 8 << 20) -> Iterator[bytes]:
    return (region.read(offset, min(step, region.size - offset)) for offset in range(0, region.size, step))


def _contents_key(region: RemoteRegion) -> str:
    """Differs whenever the contents do. With no digest they may change under one ID, so they are read."""
    if region.info.digest:
        return region.info.digest
    digest = hashlib.sha256()
    for piece in pieces(region):
        digest.update(piece)
    return digest.hexdigest()


def _read_range(region: RemoteRegion, start: int | None, end: int | None) -> bytes:
    first, last, _ = slice(start, end).indices(region.size)
    return region.read(first, max(last - first, 0))


def _changed_under_cache(path: str) -> Exception:
    why = "give the cache check_files=True, or clear it"
    return error(Errc.stale, f"{path!r} has changed since a part of it was cached; {why}")


def _file_entry(path: str, region: RegionInfo) -> dict[str, Any]:
    return {"name": path, "size": region.size, "type": "file", "id": region.id, "digest": region.digest}


def _folder_entry(path: str) -> dict[str, Any]:
    return {"name": path, "size": 0, "type": "directory"}


def _is_path(name: str) -> bool:
    """A server chooses its names, and one such as `../x` must not lead a download out of its folder."""
    return not {"", ".", ".."} & set(name.split("/"))


def _bucket_names(connection: Connection) -> list[str]:
    """A bucket is a folder even while it is empty, as far as the token may see the server's status."""
    try:
        return [bucket.name for bucket in connection.server_status().buckets]
    except PermissionError:
        return []


class _HeldFolder:
    """One version of a folder, for an operation of many steps."""

    def __init__(self, path: str, folder: Folder) -> None:
        self.prefix = f"{path}/"
        self.folder = folder
        self._regions = folder.regions

    def under(self, path: str) -> list[tuple[str, RegionInfo]]:
        prefix = f"{path}/"[len(self.prefix) :]
        first = bisect.bisect_left(self._regions, prefix, key=lambda region: region.name)
        end = bisect.bisect_right(self._regions, prefix, first, key=lambda region: region.name[: len(prefix)])
        if first == end:
            raise error(Errc.not_found, f"there is no folder {path!r}")
        return [(region.name[len(prefix) :], region) for region in self._regions[first:end]]


class _Held(threading.local):
    folders: list[_HeldFolder] | None = None


class ReadingFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Regions as files, under their server's address."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for of_fsspec in ("use_listings_cache", "listings_expiry_time", "max_paths", "asynchronous", "loop"):
            options.pop(of_fsspec, None)
        self._client = Client(**options)
        self._connections: dict[str, Connection] = {}
        self._held = _Held()

    # fsspec puts these into pickles and JSON.
    @property
    def storage_options(self) -> dict[str, Any]:
        return self._storage_options

    @storage_options.setter
    def storage_options(self, options: dict[str, Any]) -> None:
        self._storage_options = {name: value for name, value in options.items() if name != "token"}

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        stripped = super()._strip_protocol(path)
        host = _BRACKETED.match(stripped)
        return f"{host[1].replace(':', '-')}.ipv6{stripped[host.end() :]}" if host else stripped

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, Any]:
        if re.fullmatch(r"(longarm://)?\[[0-9a-fA-F:]*", path):
            why = "fsspec cuts a URL at '::', so write an IPv6 address with dashes: longarm://--1.ipv6:7471/NAME"
            raise error(Errc.invalid_argument, f"{why} for [::1]:7471")
        return {}

    def _locate(self, path: str) -> tuple[Connection, str]:
        address, _, name = self._strip_protocol(path).partition("/")
        if not address:
            raise error(Errc.not_found, f"{path!r} names no server; use longarm://ADDRESS/NAME")
        if address not in self._connections:
            self._connections.setdefault(address, self._client.connect(plain_address(address)))
        return self._connections[address], name

    @contextlib.contextmanager
    def _one_version(self, paths: Any) -> Iterator[None]:
        """Until it ends, this thread sees one version of the folder that holds all these paths or patterns."""
        if self._held.folders is not None:
            yield
            return
        by_address: dict[str, list[str]] = {}
        for path in self._strip_protocol(list(paths) if isinstance(paths, list | tuple | set) else [paths]):
            fixed = path if (magic := re.search(r"[*?[]", path)) is None else posixpath.dirname(path[: magic.start()])
            by_address.setdefault(path.partition("/")[0], []).append(fixed)
        with contextlib.ExitStack() as stack:
            held = []
            for root in map(posixpath.commonpath, by_address.values()):
                with contextlib.suppress(FileNotFoundError):  # It is one file, or nothing.
                    connection, name = self._locate(root)
                    held.append(_HeldFolder(root, stack.enter_context(connection.open_folder(name))))
            self._held.folders = held
            stack.callback(setattr, self._held, "folders", None)
            yield

    def _holder_of(self, path: str) -> _HeldFolder | None:
        return next((held for held in self._held.folders or () if path.startswith(held.prefix)), None)

    def _region(self, path: str) -> RemoteRegion:
        path = self._strip_protocol(path)
        if held := self._holder_of(path):
            return held.folder.open(path.removeprefix(held.prefix))
        connection, name = self._locate(path)
        if not name:
            raise error(Errc.not_found, f"{path!r} names no region; use longarm://ADDRESS/NAME")
        return connection.open(name)

    def _regions_under(self, path: str) -> list[tuple[str, RegionInfo]]:
        """Each with its name within the folder."""
        if held := self._holder_of(f"{path}/"):
            return held.under(path)
        connection, name = self._locate(path)
        if not name:
            return [(region.name, region) for region in connection.list()]
        try:
            with connection.open_folder(name) as folder:
                return [(region.name, region) for region in folder.regions]
        except FileNotFoundError:
            if "/" in name or name not in _bucket_names(connection):
                raise
            return []

    def get(self, rpath: Any, *args: Any, **kwargs: Any) -> Any:
        with self._one_version(rpath):
            return super().get(rpath, *args, **kwargs)

    def cat(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        with self._one_version(path):
            return super().cat(path, *args, **kwargs)

    def find(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        with self._one_version(path):
            return super().find(path, *args, **kwargs)

    def du(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        with self._one_version(path):
            return super().du(path, *args, **kwargs)

    def cat_ranges(
        self, paths: list[str], starts: Any, ends: Any, max_gap: Any = None, on_error: str = "return", **kwargs: Any
    ) -> list[Any]:
        if not isinstance(paths, list):
            raise TypeError("paths must be a list")
        starts, ends = ([each] * len(paths) if not isinstance(each, list) else each for each in (starts, ends))
        results: list[Any] = []
        regions: dict[str, RemoteRegion] = {}
        with self._one_version(paths), contextlib.ExitStack() as stack:
            for path, start, end in list(zip(self._strip_protocol(paths), starts, ends, strict=True)):
                try:
                    if path not in regions:
                        regions[path] = stack.enter_context(self._region(path))
                    results.append(_read_range(regions[path], start, end))
                except Exception as raised:
                    if on_error != "return":
                        raise
                    results.append(raised)
        return results

    def modified(self, path: str) -> datetime.datetime:
        """When it was published. Clients may write a writable region at any time, so for one this is the present."""
        try:
            with self._region(path) as region:
                regions = [region.info]
        except FileNotFoundError:
            regions = [region for _, region in self._regions_under(self._strip_protocol(path))]
        if not regions or any(region.writable for region in regions):
            return datetime.datetime.now(datetime.timezone.utc)
        return datetime.datetime.fromtimestamp(max(region.published for region in regions), datetime.timezone.utc)

    def ukey(self, path: str) -> str:
        """What the caching file systems compare, when they are given `check_files=True`."""
        with self._region(path) as region:
            return _contents_key(region)

    def checksum(self, path: str) -> int:
        if self.isfile(path):
            return int(self.ukey(path), 16)
        with self._one_version(path):
            keys = [(name, self.ukey(name)) for name in self.find(self.info(path)["name"])]
        return int(hashlib.sha256(repr(keys).encode()).hexdigest(), 16)

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        path = self._strip_protocol(path)
        entries: dict[tuple[str, bool], dict[str, Any]] = {}
        try:
            for name, region in self._regions_under(path):
                if _is_path(name):
                    first, _, rest = name.partition("/")
                    child = f"{path}/{first}"
                    entries[child, not rest] = _folder_entry(child) if rest else _file_entry(child, region)
        except FileNotFoundError:
            entries[path, True] = self.info(path)
        if "/" not in path:
            for name in filter(_is_path, _bucket_names(self._locate(path)[0])):
                entries[f"{path}/{name}", False] = _folder_entry(f"{path}/{name}")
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
            return _read_range(region, start, end)

    def _open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        autocommit: bool = True,
        cache_options: Any = None,
        **kwargs: Any,
    ) -> LongarmFile:
        cache_type = kwargs.get("cache_type", "readahead")
        region = self._region(path)
        if kwargs.get("size") not in (None, region.size):  # `blockcache` gives the size that it remembers.
            raise _changed_under_cache(path)
        return LongarmFile(self, path, region, block_size, cache_type, cache_options)


class LongarmFile(AbstractBufferedFile):  # type: ignore[misc]
    """One version of a region, however its name moves meanwhile. Large reads pass the cache by."""

    DEFAULT_BLOCK_SIZE = 64 << 10
    loc: int

    def __init__(
        self,
        fs: ReadingFileSystem,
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

    @property
    def cache(self) -> Any:
        return self._cache

    @cache.setter
    def cache(self, cache: Any) -> None:
        if isinstance(cache, MMapCache) and cache.location is not None:
            self._adopt_blocks(cache)
        self._cache = cache

    def _adopt_blocks(self, cache: Any) -> None:
        """`blockcache` keeps blocks by name, and fetches the missing ones by name. That would mix versions."""
        cache.multi_fetcher = None
        key, note = _contents_key(self._region), pathlib.Path(f"{cache.location}.contents")
        known = note.read_text() if note.exists() else None
        if known == key:
            return
        if known is not None or cache.blocks:
            # fsspec goes on counting the old version's blocks as cached, so all of them must be right.
            # A file that is still open on the old version keeps its own.
            with tempfile.NamedTemporaryFile(dir=note.parent, delete=False) as whole:
                whole.writelines(pieces(self._region))
            os.replace(whole.name, cache.location)
            with open(cache.location, "rb+") as file:
                cache.cache = mmap.mmap(file.fileno(), self.size) if self.size else bytearray()
        note.write_text(key)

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

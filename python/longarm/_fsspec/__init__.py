"""`longarm://ADDRESS/NAME` as an fsspec file system. fsspec finds it by the package's entry point."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from glob import has_magic
from typing import Any

from fsspec.compression import compr
from fsspec.core import get_compression

from .. import _native
from .._arrays import readable, size_of
from .._buckets import Bucket
from .._connection import Connection
from .._errors import Errc, Error, error
from ._reading import ReadingFileSystem, pieces, plain_address
from ._writer import Compressed, Writer, full_as_enospc, exists_already


def _parts(path: str) -> tuple[str, str, str]:
    """The address, the bucket and the name within it. Those that are missing are empty."""
    address, bucket, name, *_ = *path.split("/", 2), "", ""
    return address, bucket, name


def _parents(path: str) -> list[str]:
    return [path[:end] for end, letter in enumerate(path) if letter == "/"]


def _share_a_bucket(first: str, second: str) -> bool:
    return _parts(first)[:2] == _parts(second)[:2]


def _is_a_folder(path: str) -> OSError:
    return IsADirectoryError(errno.EISDIR, "it is a folder", path)


class LongarmFileSystem(ReadingFileSystem):
    """Regions as files, which can be changed in buckets. The options are those of `longarm.Client`.

    A folder exists while it has files, so making one does nothing.
    """

    protocol = "longarm"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # By address. A connection is listed once for each upload that it still has room for.
        self._room: dict[str, list[Connection]] = {}

    @contextlib.contextmanager
    def _bucket(self, path: str) -> Iterator[tuple[Bucket, str]]:
        """The path's bucket, on a connection that has room for one upload, and its name there."""
        address, bucket, name = _parts(path)
        if not name:
            raise IsADirectoryError(errno.EISDIR, "only longarm://ADDRESS/BUCKET/NAME can be changed", path)
        room, connection = self._room.setdefault(address, []), None
        with contextlib.suppress(IndexError):
            connection = room.pop()
        if connection is None:
            connection = Bucket(f"{plain_address(address)}/{bucket}", client=self._client).connection
            room += [connection] * (_native.max_uploads_per_connection - 1)
        try:
            with full_as_enospc():
                yield Bucket(connection, bucket), name
        except Error as raised:
            if raised.code is Errc.invalid_argument and self.isdir(path):
                raise _is_a_folder(path) from raised
            if raised.code is Errc.invalid_argument and any(map(self.isfile, _parents(path))):
                raise NotADirectoryError(errno.ENOTDIR, "a file has the name of one of its folders", path) from raised
            raise
        finally:
            room.append(connection)

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        if mode not in ("wb", "xb"):
            return super().open(path, mode, block_size, cache_options, compression, **kwargs)
        compression = get_compression(path, compression)
        file = super().open(path, mode, block_size, cache_options, **kwargs)
        return file if compression is None else Compressed(file, compr[compression](file, mode="w"))

    def _open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        autocommit: bool = True,
        cache_options: Any = None,
        **kwargs: Any,
    ) -> Any:
        if mode == "rb":
            return super()._open(path, mode, block_size, autocommit, cache_options, **kwargs)
        if mode not in ("wb", "xb"):
            why = "a file can't be appended to or changed in place; write all of it again, with 'wb'"
            raise error(Errc.not_supported, f"{path!r} can't be opened with mode {mode!r}: {why}")
        if mode == "xb" and self.exists(path):
            raise exists_already(path)
        with contextlib.ExitStack() as cleanup:
            bucket, name = cleanup.enter_context(self._bucket(path))
            upload = bucket.create(name, kwargs.get("size") or 0, kwargs.get("executable", False))
            cleanup.callback(upload.abort)
            return Writer(self, path, upload, cleanup.pop_all(), mode == "xb", autocommit)

    def pipe_file(self, path: str, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        data = readable(value)
        with self.open(path, "xb" if mode == "create" else "wb", **{"size": size_of(data), **kwargs}) as file:
            file.write(data)

    def put_file(self, lpath: str, rpath: str, *args: Any, **kwargs: Any) -> None:
        facts = os.stat(lpath)
        defaults = {"size": facts.st_size, "executable": bool(facts.st_mode & stat.S_IXUSR)}
        super().put_file(lpath, rpath, *args, **{**defaults, **kwargs})

    def _copy_on_server(self, source: str, target: str) -> None:
        with self._bucket(target) as (bucket, name):
            bucket.copy(_parts(source)[2], name)

    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        source, target = self._strip_protocol([path1, path2])
        if self.info(source)["type"] == "directory":
            return
        if not _share_a_bucket(source, target):
            with (
                self._region(source) as region,
                self._open(target, "wb", size=region.size, executable=region.info.executable) as file,
            ):
                file.writelines(pieces(region))
        elif source != target:
            self._copy_on_server(source, target)
        kwargs.get("_copied", {})[source] = target

    def _is_new_name_for_folder(self, path1: Any, path2: Any) -> bool:
        if not (isinstance(path1, str) and isinstance(path2, str)) or path2.endswith("/"):
            return False
        source, target = self._strip_protocol([path1, path2])
        return (
            _share_a_bucket(source, target)
            and not has_magic(source)
            and not target.startswith(f"{source}/")
            and not self.exists(target)
            and self.isdir(source)
        )

    def _copy(self, path1: Any, path2: Any, recursive: bool, maxdepth: int | None, on_error: str) -> dict[str, str]:
        """Returns the target of each source, which is a folder if that could be copied in one step."""
        if recursive and maxdepth is None and self._is_new_name_for_folder(path1, path2):
            source, target = self._strip_protocol([path1, path2])
            self._copy_on_server(source, target)
            return {source: target}
        copied: dict[str, str] = {}
        with self._one_version(path1):
            super().copy(path1, path2, recursive, maxdepth, on_error, _copied=copied)
        return copied

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **kwargs: Any,
    ) -> None:
        # fsspec's default for a recursive copy would hide that the target has no bucket.
        self._copy(path1, path2, recursive, maxdepth, on_error or "raise")

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        """fsspec's own would also delete a file that is moved onto itself, or that lies below `maxdepth`."""
        if not recursive and isinstance(path1, str) and self.isdir(path1):
            raise _is_a_folder(path1)
        if self._strip_protocol(path1) == self._strip_protocol(path2):
            return
        copied = self._copy(path1, path2, recursive, maxdepth, "raise")
        for source in copied.keys() - copied.values():
            self._remove(source, recursive)

    def _remove(self, path: str, recursive: bool) -> None:
        if recursive and path.count("/") == 1 and self.isdir(path):
            for child in self.ls(path, detail=False):
                self._remove(child, True)
        else:
            with self._bucket(path) as (bucket, name):
                bucket.remove(name, recursive)

    def rm_file(self, path: str) -> None:
        self._remove(self._strip_protocol(path), False)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        """A folder goes in one step, unless there is a `maxdepth`."""
        if recursive and maxdepth is not None:
            for file in list(filter(self.isfile, self.expand_path(path, True, maxdepth))):
                self.rm_file(file)
        elif path:
            paths = set(self.expand_path(path, maxdepth=maxdepth))
            for each in sorted(paths):
                if paths.isdisjoint(_parents(each)):
                    self._remove(each, recursive)

    def rmdir(self, path: str) -> None:
        if self.exists(path) and self.ls(path):
            raise OSError(errno.ENOTEMPTY, "it is not an empty folder", path)

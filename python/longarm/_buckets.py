"""Buckets: folders of one server in which clients create, replace and delete."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, NoReturn

from . import _native, _process
from ._arrays import Data, payload
from ._client import Client, given_or_new, split_location
from ._connection import Connection
from ._copies import OnProgress, wait_reporting
from ._errors import Errc, error
from ._memory import file_name
from ._operation import Operation
from ._server import Server
from ._status import BucketStatus, PushResult

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._options import ClientOptions


def _contents(data: Data | str, lasting: bool) -> Any:
    if data is None:
        raise TypeError("a file's data can't be None; use b'' for an empty file")
    return payload(data, lasting=lasting)


class BucketHost:
    """Makes `name/` a bucket with room for `capacity` bytes. It lasts until the server stops, and never evicts.

    With `dir`, the files are kept in that directory, where they outlive the server and take no memory but page cache.
    The directory is empty, or was a bucket's before.
    """

    def __init__(self, server: Server, name: str, capacity: int, dir: str | os.PathLike[str] | None = None) -> None:
        handle, directory = server._live(), b"" if dir is None else file_name(dir)
        self._handle = _process.interruptible(lambda: _native.host_bucket(handle, name, capacity, directory))
        self._name = name

    def status(self) -> BucketStatus:
        """Its use, and its totals."""
        return self._handle.status()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a BucketHost can't be pickled; pass a Bucket")

    def __repr__(self) -> str:
        return f"<longarm.BucketHost {self._name!r}>"


class Upload:
    """A new file or folder, which appears whole at `commit`, or not at all. `Bucket.create` and `upload` give one.

    A `with` block commits it, unless the block ends in an exception. It is dropped when it is garbage-collected, with
    its connection, and when any of its operations fails.

    It runs one operation at a time. Small data is sent later, so its failure may show only at `commit`.
    """

    def __init__(self, connection: Connection, name: str, handle: _native.Upload) -> None:
        self._connection = connection
        self._name = name
        self._handle = handle
        self._ended = False
        self._made_in = _process.current

    def put(self, name: str, data: Data | str, executable: bool = False) -> None:
        """Adds a file to a folder's upload, under its name within the folder."""
        self._handle.put(name, _contents(data, False), bool(executable)).wait()

    def async_put(self, name: str, data: Data | str, executable: bool = False) -> Operation[None]:
        """Starts `put`."""
        return self._connection._operation(self._handle.put(name, _contents(data, True), bool(executable)))

    def append(self, *pieces: Data | str) -> None:
        """Adds these pieces to the end of the file that was put last, or of the one file of `Bucket.create`."""
        self._handle.append([_contents(piece, False) for piece in pieces]).wait()

    def async_append(self, *pieces: Data | str) -> Operation[None]:
        """Starts `append`."""
        return self._connection._operation(self._handle.append([_contents(piece, True) for piece in pieces]))

    def commit(self) -> None:
        """Replaces what had the name, in one step. With `dir`, it is on the disk by then.

        Of two uploads to one name, the later commit wins. After `connection_lost` or `timed_out`, the name has either
        version, whole.
        """
        self.async_commit().wait()

    def async_commit(self) -> Operation[None]:
        """Starts `commit`."""
        self._ended = True
        return self._connection._operation(self._handle.commit())

    def commit_if_new(self) -> bool:
        """As `commit`, but if the name is taken, it drops the upload and returns False."""
        return self.async_commit_if_new().wait()

    def async_commit_if_new(self) -> Operation[bool]:
        """Starts `commit_if_new`."""
        self._ended = True
        return self._connection._operation(self._handle.commit_if_new())

    def abort(self) -> None:
        """Drops it now. It does nothing after a commit, or in a forked child."""
        self._ended = True
        if self._made_in is _process.current:
            self._handle.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: object, *details: object) -> None:
        if raised is not None:
            self.abort()
        elif not self._ended:
            self.commit()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, raised: object, *details: object) -> None:
        if raised is not None:
            self.abort()
        elif not self._ended:
            await self.async_commit()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Upload can't be pickled or copied; pass its Bucket")

    def __repr__(self) -> str:
        return f"<longarm.Upload {self._name!r}{' ended' * self._ended}>"


class Bucket(_process.Closing):
    """A bucket, or a folder in one: `Bucket("ADDRESS/BUCKET/FOLDER")` or `Bucket(connection, "BUCKET/FOLDER")`.

    The first form connects, on a client of its own that takes the options, unless it is given a `client`. A service
    must have just one server. The second form never waits, so it suits asyncio.

    Names are relative paths, with no empty part, `.`, `..` or part that starts with `.longarm-`. With the bucket's own
    name they have up to 255 bytes. A file and a folder can't have the same name. Data is any array or bytes, on the
    host or a GPU, or a string, which stands for its UTF-8. A full bucket raises `host_limit`.
    """

    def __init__(
        self,
        location: str | Connection,
        name: str | None = None,
        *,
        client: Client | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        self._closed = False
        self._owns_connection = not isinstance(location, Connection)
        if isinstance(location, Connection):
            if name is None or client is not None or options:
                raise TypeError("with a connection, a Bucket takes a name and nothing else")
            self._connection = location
            handle = _native.bucket_on(location._live(), name)
        else:
            if name is not None:
                raise TypeError("give a Bucket either 'ADDRESS/BUCKET', or a connection and a name")
            address, used = split_location(location)[0], given_or_new(client, options)
            handle = _process.interruptible(lambda: _native.open_bucket(used._live(), location))
            self._connection = Connection(used, address, handle.connection())
            self._connection._private_client = used if client is None else None
        self._name = handle.name()

    def _live(self) -> _native.Bucket:
        if self._closed:
            raise error(Errc.closed, "this Bucket has been closed")
        return _native.bucket_on(self._connection._live(), self._name)

    @property
    def name(self) -> str:
        """`BUCKET` or `BUCKET/FOLDER`."""
        return self._name

    @property
    def connection(self) -> Connection:
        """For reading what it holds, which is under `name + "/"`."""
        return self._connection

    def put(self, name: str, data: Data | str) -> None:
        """Creates or replaces one file."""
        self._live().put(name, _contents(data, False)).wait()

    def async_put(self, name: str, data: Data | str) -> Operation[None]:
        """Starts `put`."""
        return self._connection._operation(self._live().put(name, _contents(data, True)))

    def _started(self, name: str, starting: _native.Operation[_native.Upload]) -> Operation[Upload]:
        connection, whole = self._connection, f"{self._name}/{name}"
        return connection._operation(starting, lambda made: Upload(connection, whole, made))

    def create(self, name: str, size: int = 0, executable: bool = False) -> Upload:
        """Starts one file, to be filled by `Upload.append`.

        It reserves room for `size` bytes first, so that a full bucket refuses it before any move. More may be sent.
        """
        return self.async_create(name, size, executable).wait()

    def async_create(self, name: str, size: int = 0, executable: bool = False) -> Operation[Upload]:
        """Starts `create`."""
        return self._started(name, self._live().create(name, size, bool(executable)))

    def upload(self, name: str, size: int = 0) -> Upload:
        """Starts a folder, which will replace everything under `name/`. `size` is as in `create`."""
        return self.async_upload(name, size).wait()

    def async_upload(self, name: str, size: int = 0) -> Operation[Upload]:
        """Starts `upload`."""
        return self._started(name, self._live().upload(name, size, False))

    def copy(self, source: str, target: str) -> None:
        """Gives a file or a folder a second name, in place of what had that. It moves no bytes, and takes no room."""
        self.async_copy(source, target).wait()

    def async_copy(self, source: str, target: str) -> Operation[None]:
        """Starts `copy`."""
        return self._connection._operation(self._live().copy(source, target))

    def remove(self, name: str, recursive: bool = False) -> int:
        """Deletes a file, or with `recursive` a file or a folder, in one step. Readers that have them open keep them.

        It returns how many files went, and raises `not_found` if there is none.
        """
        return self.async_remove(name, recursive).wait()

    def async_remove(self, name: str, recursive: bool = False) -> Operation[int]:
        """Starts `remove`."""
        return self._connection._operation(self._live().remove(name, bool(recursive)))

    def close(self) -> None:
        """Later operations fail with `closed`. A connection that it has made is closed too, which drops its uploads."""
        self._closed = True
        if self._owns_connection:
            self._connection.close()

    def __repr__(self) -> str:
        location = f"{self._connection._where()}/{self._name}"
        return f"<longarm.Bucket {location!r}{' closed' * self._closed}>"


def _start_push(
    client: Client, path: str | os.PathLike[str], location: str, counts: _native.Progress
) -> Operation[PushResult]:
    return Operation(_native.push(client._live(), file_name(path), location, counts), client._live())


def push(
    path: str | os.PathLike[str], location: str, *, progress: OnProgress | None = None, **options: Unpack[ClientOptions]
) -> PushResult:
    """Makes `ADDRESS/BUCKET/NAME` equal to a file or a directory, in one step, sending only the files that differ.

    It keeps its own name if the location is just a bucket, and a file does so if the location ends in a slash. Links to
    files are followed, but not those to folders.

    `progress(sent, total)` is called now and then, and what it raises ends the push. The other options are `Client`'s.
    """
    counts = _native.Progress()
    with Client(**options) as client:
        return wait_reporting(_start_push(client, path, location, counts), counts, progress)


async def async_push(path: str | os.PathLike[str], location: str, **options: Unpack[ClientOptions]) -> PushResult:
    """As `push`, for asyncio."""
    with Client(**options) as client:
        return await _start_push(client, path, location, _native.Progress())

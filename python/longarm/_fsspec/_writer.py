"""Files that are open for writing. Only one that was written to its end is committed."""

from __future__ import annotations

import contextlib
import errno
import io
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from fsspec.spec import AbstractBufferedFile

from .._arrays import readable, size_of
from .._buckets import Upload
from .._errors import Errc, Error


@contextlib.contextmanager
def full_as_enospc() -> Iterator[None]:
    try:
        yield
    except Error as raised:
        if raised.code is Errc.host_limit and raised.origin == "server" and isinstance(raised, OSError):
            raised.errno = errno.ENOSPC
        raise


def exists_already(path: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, "it exists already", path)


class Writer(AbstractBufferedFile):  # type: ignore[misc]
    """It has no buffer of its own, since an upload gathers small writes and sends large ones from where they are."""

    loc: int

    def __init__(
        self, fs: Any, path: str, upload: Upload, cleanup: contextlib.ExitStack, exclusive: bool, autocommit: bool
    ) -> None:
        self._upload: Upload | None = upload
        self._cleanup = cleanup
        self._exclusive = exclusive
        self._handled_at_open = sys.exc_info()[1]
        self._abandoned = False
        super().__init__(fs, path, "wb", autocommit=autocommit)

    def write(self, data: Any) -> int:
        if self.closed or self._upload is None:
            raise ValueError("I/O operation on closed file.")
        memory = readable(data)
        with full_as_enospc():
            self._upload.append(memory)
        size = size_of(memory)
        self.loc += size
        return size

    def _upload_chunk(self, final: bool = False) -> None:
        # `fsspec.open`, text files and pandas close this file without saying that their `with` block has failed.
        raised = sys.exc_info()[1]
        if self._abandoned:
            self._drop("it was never closed")
        elif raised is not None and raised is not self._handled_at_open:
            self._drop(f"it was closed during {type(raised).__name__}")
        elif self.autocommit:
            self.commit()

    def commit(self) -> None:
        if self._upload is None:
            return
        if not self.autocommit and not self.closed:
            raise ValueError(f"{self.path!r} is still open at the end of its transaction; close it first")
        try:
            with full_as_enospc():
                if not self._exclusive:
                    self._upload.commit()
                elif not self._upload.commit_if_new():
                    raise exists_already(self.path)
        finally:
            self.discard()

    def discard(self) -> None:
        self.closed = True
        self._upload = self._handled_at_open = None
        self._cleanup.close()

    def _drop(self, why: str) -> None:
        self.discard()
        warnings.warn(f"longarm://{self.path} was not written, since {why}", RuntimeWarning, stacklevel=2)

    def _dealloc_warn(self, wrapper: object) -> None:
        """The wrappers of `io` call this before they close the file, if they are being garbage-collected."""
        self._abandoned = True

    def __exit__(self, raised: object, *details: object) -> None:
        if raised is None:
            self.close()
        else:
            self.discard()

    def __del__(self) -> None:
        self._abandoned = True
        self.close()


class Compressed(io.RawIOBase):
    """fsspec's compressors leave their file for the garbage collector to close, which would drop it."""

    def __init__(self, file: Writer, compressor: Any) -> None:
        self._file = file
        self._compressor = compressor
        self._dealloc_warn = file._dealloc_warn

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._compressor.write(data)
        return size_of(data)

    def close(self) -> None:
        super().close()
        with contextlib.closing(self._file):
            self._compressor.close()

    def __del__(self) -> None:
        self._dealloc_warn(self)
        self.close()

"""Memory that the library holds, as Python sees it."""

from __future__ import annotations

import os
from typing import Any, NoReturn

from . import _native, _process
from ._arrays import Data, lendable, readable
from ._errors import Errc, error


class Buffer(_native.Block):
    """Bytes that `memoryview`, `numpy.frombuffer` and `torch.from_dlpack` reach with no copy.

    The memory lives as long as the buffer, or anything made from it, does.
    """

    _tensor: object = None  # What `Client.pin` was given, so that autograd hears of writes through the buffer.

    @property
    def size(self) -> int:
        """In bytes, as `len`."""
        return len(self)

    def slice(self, offset: int, size: int) -> Buffer:
        """A part of the same memory."""
        part = Buffer(self._slice(offset, size))
        part._tensor = self._tensor
        return part

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"this is host memory, and can't be exported to device {dl_device}")
        source: _native.Block = self
        if copy:
            source = Region.create(len(self))
            memoryview(source)[:] = self
        return source._to_dlpack(max_version is not None and max_version[0] >= 1)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} can't be pickled; publish it and pass its address, or take bytes()")

    def __repr__(self) -> str:
        return f"<longarm.Buffer size={len(self)}>"


def file_name(path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> bytes:
    name = os.fsencode(path)
    if b"\0" in name:
        raise error(Errc.invalid_argument, f"the path {name!r} has a null byte")
    return name


class Region(Buffer):
    """Memory that a `Server` can publish. Make one with `create`, `load`, `map` or `wrap`.

    It is a `Buffer` too. `writable` is about clients: the program may write the bytes in any case.
    """

    def __init__(self, handle: _native.Region, *, readonly: bool = False, hidden: bool = False) -> None:
        if not isinstance(handle, _native.Region):
            raise TypeError("make a Region with Region.create, Region.load, Region.map or Region.wrap")
        super().__init__(handle.block(readonly, hidden))
        self._handle = handle

    @classmethod
    def create(cls, size: int, *, writable: bool = True) -> Region:
        """Zeroed memory, which clients on this host reach by `local`."""
        return cls(_process.sized(size, lambda: _native.Region.create(size, bool(writable))))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, writable: bool = False) -> Region:
        """A copy of a file, which is itself never changed. A read-only copy has a digest."""
        name = file_name(path)
        return cls(_process.interruptible(lambda: _native.Region.load(name, bool(writable))))

    @classmethod
    def map(cls, path: str | os.PathLike[str]) -> Region:
        """The file's page cache itself, read-only: no copy, and ready at once.

        Once the file is changed or cut short, reads of the region fail. The program can't reach its bytes.
        """
        name = file_name(path)
        return cls(_process.interruptible(lambda: _native.Region.map(name)), readonly=True, hidden=True)

    @classmethod
    def wrap(cls, data: Data, *, writable: bool = False) -> Region:
        """The memory of a contiguous array, which is kept alive. Clients reach it by `local` only if it is on a GPU."""
        _process.start_background()
        memory = lendable(data, lasting=True) if writable else readable(data, copy=False, lasting=True)
        return cls(_native.Region.wrap(memory, bool(writable)), readonly=not _native.is_plain(memory, True))

    @property
    def writable(self) -> bool:
        """Whether clients may write it."""
        return self._handle.writable()

    @property
    def digest(self) -> str:
        """The XXH3-128 hash of the contents, in hex. Empty if the region has none."""
        return self._handle.digest()

    def set_digest(self, digest: str | None = None) -> None:
        """Gives a read-only region the digest of its present contents, so that replicas can share the work of
        serving it. Call it before `publish`. A program that has hashed the bytes already may pass the digest.
        """
        if digest is None:
            _process.sized(len(self), self._handle.hash)
        else:
            self._handle.set_digest(digest)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its host memory to a file. A kill or a power cut leaves the old file or the new one, whole."""
        name = file_name(path)
        _process.interruptible(lambda: self._handle.save(name))

    def __repr__(self) -> str:
        return f"<longarm.Region size={len(self)} {'writable' if self.writable else 'read-only'}>"

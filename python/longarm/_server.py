"""Servers."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

from . import _native, _options, _process
from ._arrays import Data
from ._errors import Errc, error
from ._handlers import Dispatcher, Handler
from ._memory import Buffer, Region, file_name
from ._status import ServerStatus

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._options import NamedToken, ServerOptions

_DEFAULT_HANDLER_THREADS = 64


def _as_region(data: Region | Data, writable: bool | None) -> Region:
    if not isinstance(data, Region):
        return Region.wrap(data, writable=bool(writable))
    if writable is not None and bool(writable) != data.writable:
        raise error(Errc.invalid_argument, f"writable is {writable}, but this is {data!r}; give it where that is made")
    return data


class Server:
    """Serves regions and answers calls, on threads of its own. `with` starts and stops it.

    It also stops when it is dropped, and when the interpreter exits.

    Options:
        listen: `host`, `host:port` or `[ipv6]:port`, or a list of them; port 0 picks a free one.
            By default, 127.0.0.1:7471.
        token: the shared secret; by default, the contents of the file that LONGARM_TOKEN_FILE names.
        tokens: further tokens by name, each a dictionary of `secrets` and of the patterns `read`, `write`, `call` and
            `register`.
        allow_anyone: allows listening beyond loopback with no token.
        name, registry: the service name to register under, and where.
        host_registry: makes this server a registry, which others name as `longarm://ADDRESS`.
        transport: "auto", "local", "rdma" or "tcp".
        encrypt: "auto" (tcp between hosts, with a token), "always" or "never".
        blocking_threads: the most threads that run plain handlers at once; 64 by default.
        threads, max_clients, read_depth, max_payload, client_quota, total_quota, payload_timeout: as in C++.
        limits, network: dictionaries with the fields of C++'s `Limits` and `NetworkOptions`.
    """

    def __init__(self, listen: str | Sequence[str] | None = None, **options: Unpack[ServerOptions]) -> None:
        _process.start_background()
        self._handle = _native.Server({"listen": listen, **_options.plain(options)})
        self._dispatcher = Dispatcher(options.get("blocking_threads") or _DEFAULT_HANDLER_THREADS)
        self._process = _process.current
        self._process.servers.add(self)
        weakref.finalize(self, self._dispatcher.close).atexit = False

    def _live(self) -> _native.Server:
        if self._process is not _process.current:
            raise error(Errc.invalid_argument, "this server runs in the process that forked this one; start another")
        return self._handle

    def publish(self, name: str, data: Region | Data, *, writable: bool | None = None) -> Region:
        """Names a region, or moves the name to it atomically. Those who have the old one open keep it.

        `data` is a `Region`, or a contiguous array, which is served with no copy and kept alive. Clients may write an
        array only if `writable` is true. Returns the region.
        """
        region = _as_region(data, writable)
        self._live().publish(name, region._handle)
        _native.release_memory()
        return region

    def publish_folder(self, name: str, regions: Mapping[str, Region | Data], *, writable: bool | None = None) -> None:
        """Replaces everything under `name/` in one step. The keys are names within the folder; with none, it goes."""
        self._live().publish_folder(name, {key: _as_region(data, writable)._handle for key, data in regions.items()})
        _native.release_memory()

    def publish_directory(
        self, name: str, path: str | os.PathLike[str], *, writable: bool = False, map: bool = False
    ) -> None:
        """Publishes each file under `path` as `name/<its relative path>`, in one step, as `longarm serve` does.

        The files themselves are never changed. `map` serves them from the page cache, instead of loading copies.
        """
        server, directory = self._live(), file_name(path)
        _process.interruptible(lambda: server.publish_directory(name, directory, bool(writable), bool(map)))
        _native.release_memory()

    def unpublish(self, name: str) -> None:
        """Takes a name away. Those who have the region open keep it."""
        self._live().unpublish(name)
        _native.release_memory()

    def revoke(self, what: str | Region) -> bool:
        """Cuts clients off from a region, or from every one that has or had a name, and returns when none can touch
        the memory. Returns False if there was nothing left to cut off.
        """
        server = self._live()
        revoked = _process.interruptible(
            lambda: server.revoke(what._handle) if isinstance(what, Region) else server.revoke_name(what)
        )
        _native.release_memory()
        return revoked

    def handle(self, method: str, handler: Handler) -> None:
        """Sets or replaces a method's handler, which takes a `Call`. What it returns is the output.

        A plain handler runs on a pool of threads, and may block. An `async def` one runs on the event loop that is
        running now, or else on one of the server's own. If a handler raises, its caller gets `handler_failed`.
        """
        if not callable(handler):
            raise TypeError(f"a handler must be callable, not {type(handler).__name__}")
        if not isinstance(method, str):
            raise TypeError(f"a method must be a string, not {type(method).__name__}")
        server = self._live()
        self._dispatcher.add(method, handler)
        server.handle(method, self._dispatcher.calls)

    def allocate(self, size: int) -> Buffer:
        """Zeroed, pinned memory, for answers that copy nothing."""
        server = self._live()
        return Buffer(_process.sized(size, lambda: server.allocate(size)))

    def set_tokens(self, token: str | bytes | None, tokens: dict[str, NamedToken] | None = None) -> None:
        """Replaces both options, and returns when the clients that have lost a secret or a right are cut off."""
        server = self._live()
        _process.interruptible(lambda: server.set_tokens({"token": token, "tokens": tokens}))

    def start(self) -> None:
        """Returns once clients can connect."""
        _process.interruptible(self._live().start)

    def stop(self) -> None:
        """Drops every client, and returns when none can touch any region. A stopped server doesn't start again."""
        if self._process is _process.current:
            try:
                _process.interruptible(self._handle.stop)
            finally:
                self._dispatcher.close()
            _native.release_memory()

    @property
    def addresses(self) -> list[str]:
        """Where it listens, as `host:port`, with port 0 resolved. Empty unless it is running."""
        return self._live().addresses()

    def status(self) -> ServerStatus:
        """Its regions, clients, devices and counters."""
        return self._live().status()

    def __enter__(self) -> Self:
        if not self.addresses:
            self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Server can't be pickled; pass one of its addresses")

    def __repr__(self) -> str:
        if self._process is not _process.current:
            return "<longarm.Server of the parent process>"
        return f"<longarm.Server {' '.join(self.addresses) or 'not running'}>"

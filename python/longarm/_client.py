"""Clients."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _native, _options, _process
from ._arrays import Data, lendable, size_of
from ._connection import Connection, start_connecting
from ._errors import Errc, error
from ._memory import Buffer
from ._operation import Operation
from ._remote import RemoteRegion
from ._status import ClientStatus, ServiceInfo

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import ClientOptions


class Client(_process.Reopening[_native.Client]):
    """Connections on shared queues. It and its handles work from any number of threads and event loops.

    Options:
        token: the shared secret; by default, the contents of the file that LONGARM_TOKEN_FILE names.
        transport: "auto", "local", "rdma" or "tcp". A named one never falls back.
        timeout: seconds for a whole connect, open or call, and for a transfer without progress; 30 by default.
        registry: where `@service` is looked up: `longarm://HOST`, a directory, or an etcd URL.
        encrypt: "auto" (tcp between hosts, with a token), "always" or "never".
        wait_for_server: if False, a refused connection is an error at once.
        all_links: if False, large transfers keep to the address that was named.
        streams, read_depth, queue_depth, call_depth, max_keys: as in C++.
        limits, network: dictionaries with the fields of C++'s `Limits` and `NetworkOptions`.
    """

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        self._options = _options.plain(options)
        self._live()

    def _reopen(self) -> _native.Client:
        _process.start_background()
        return _native.Client(self._options)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_options": {**self._options, "token": None}}

    def connect(self, address: str | ServiceInfo, *, timeout: float | None = None) -> Connection:
        """Connects to `host`, `host:port`, `[ipv6]:port`, `@service` or an entry of `services`.

        It keeps trying until the timeout, so the server may start later.
        """
        return self.async_connect(address, timeout=timeout).wait()

    def async_connect(self, address: str | ServiceInfo, *, timeout: float | None = None) -> Operation[Connection]:
        """Starts `connect`."""
        client = self._live()
        return Operation(start_connecting(client, address, timeout), client, lambda new: Connection(self, address, new))

    def services(self, prefix: str = "", *, wait_for: int = 0, timeout: float | None = None) -> list[ServiceInfo]:
        """The registered servers whose names start with `prefix`, once there are at least `wait_for` of them."""
        return self._live().services(prefix, wait_for, timeout).wait()

    def async_services(
        self, prefix: str = "", *, wait_for: int = 0, timeout: float | None = None
    ) -> Operation[list[ServiceInfo]]:
        """Starts `services`."""
        client = self._live()
        return Operation(client.services(prefix, wait_for, timeout), client)

    def allocate(self, size: int) -> Buffer:
        """Zeroed, page-aligned, pinned memory: on `rdma`, transfers use any part of it with no copy."""
        client = self._live()
        return Buffer(_process.sized(size, lambda: client.allocate(size)))

    def pin(self, data: Data) -> Buffer:
        """Pins an array's memory for as long as the buffer lives: on `rdma`, transfers then use it with no copy."""
        client, memory = self._live(), lendable(data, lasting=True)
        buffer = Buffer(_process.sized(size_of(memory), lambda: client.pin(memory)))
        buffer._tensor = data
        return buffer

    def fd(self) -> int:
        """For event loops other than asyncio's: a descriptor that is readable whenever `poll` has work."""
        return self._live().fd()

    def poll(self) -> None:
        """Moves the operations on, without blocking."""
        self._live().poll()

    def status(self) -> ClientStatus:
        """Its connections, and what it uses of each device."""
        return self._live().status()

    def __repr__(self) -> str:
        shown = "".join(f" {name}={value!r}" for name, value in self._options.items() if name != "token")
        return f"<longarm.Client{shown}{' closed' * self._closed}>"


def given_or_new(client: Client | None, options: ClientOptions) -> Client:
    if client is not None and options:
        raise error(Errc.invalid_argument, f"{next(iter(options))} is an option of the client; give it to that")
    return Client(**options) if client is None else client


def split_location(location: str) -> tuple[str, str]:
    if not isinstance(location, str):
        raise TypeError(f"a location must be a string, not {type(location).__name__}")
    address, _, name = location.removeprefix("longarm://").partition("/")
    if not address or not name:
        raise error(Errc.invalid_argument, f"{location!r} is not ADDRESS/NAME, such as 'node1:7471/weights'")
    return address, name


def connect(address: str | ServiceInfo, **options: Unpack[ClientOptions]) -> Connection:
    """Connects on a client of its own, which takes the options and is closed with the connection."""
    client = Client(**options)
    connection = client.connect(address)
    connection._private_client = client
    return connection


async def async_connect(address: str | ServiceInfo, **options: Unpack[ClientOptions]) -> Connection:
    """As `connect`, for asyncio."""
    client = Client(**options)
    connection = await client.async_connect(address)
    connection._private_client = client
    return connection


def open(
    location: str, *, wait: bool = False, after: int | None = None, **options: Unpack[ClientOptions]
) -> RemoteRegion:
    """Opens `ADDRESS/NAME` on a client of its own, which takes the options and is closed with the region.

    `wait` and `after` are as in `Connection.open`.
    """
    address, name = split_location(location)
    client = Client(**options)
    region = client.connect(address).open(name, wait=wait, after=after)
    region._private_client = client
    return region


async def async_open(
    location: str, *, wait: bool = False, after: int | None = None, **options: Unpack[ClientOptions]
) -> RemoteRegion:
    """As `open`, for asyncio."""
    address, name = split_location(location)
    client = Client(**options)
    connection = await client.async_connect(address)
    region = await connection.async_open(name, wait=wait, after=after)
    region._private_client = client
    return region

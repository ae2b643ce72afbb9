"""Reports. Their fields are those of the C++ structures of the same names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeVar

from . import _native

_Class = TypeVar("_Class", bound=type)


def _made_natively(cls: _Class) -> _Class:
    _native.makers[cls.__name__] = cls
    return cls


@_made_natively
@dataclass(frozen=True)
class RegionInfo:
    """A published region. `id` differs when the name moves to other memory, and after a restart."""

    name: str
    size: int
    writable: bool
    id: int
    digest: str
    on_gpu: bool
    executable: bool = False
    published: float = 0  # When the server was given these contents, in seconds since 1970 by its own clock.


@_made_natively
@dataclass(frozen=True)
class LinkInfo:
    """A connection that carries shares of large transfers, and the bytes that it has carried."""

    address: str
    transport: str
    device: str
    up: bool
    bytes: int


@_made_natively
@dataclass(frozen=True)
class ConnectionInfo:
    """One connection, as either end sees it. `transport` is "rdma" or "tcp"; "local" is chosen for each region."""

    peer: str
    transport: str
    device: str
    fallback_reason: str
    connected: bool
    read_depth: int
    server_read_depth: int
    queue_depth: int
    credits: int
    max_payload: int
    server_id: int
    gpu_way: str
    shared_memory: bool
    links: list[LinkInfo]
    token: str
    encrypted: bool
    same_host: bool


@_made_natively
@dataclass(frozen=True)
class ResourceUse:
    """How much of something is used, and how much there is."""

    used: int
    limit: int


@_made_natively
@dataclass(frozen=True)
class DeviceStatus:
    """What one server or client uses of one device."""

    name: str
    transport: str
    up: bool
    queue_pairs: ResourceUse
    registrations: ResourceUse
    windows: ResourceUse
    completion_queues: ResourceUse
    shared_receive_queues: ResourceUse
    registered_bytes: int
    registrations_made: int
    gpu_way: str


@_made_natively
@dataclass(frozen=True)
class ListenerInfo:
    """One address that a server listens at, on one transport."""

    address: str
    transport: str
    device: str


@_made_natively
@dataclass(frozen=True)
class ServerCounters:
    """Totals since the server started. Reads and writes pass the server by, so they are not here."""

    connections_accepted: int
    refused_full: int
    refused_unauthenticated: int
    refused_other: int
    clients_dropped: int
    calls: int
    calls_failed: int
    call_input_bytes: int
    call_output_bytes: int
    atomics: int
    requests_refused: int


@_made_natively
@dataclass(frozen=True)
class TokenUse:
    """The totals of one token. The name of the server's own is empty."""

    name: str
    counters: ServerCounters


@_made_natively
@dataclass(frozen=True)
class RegionUse:
    """What one token has done with the regions under one name. Reads and writes count only on "tcp"."""

    token: str
    name: str
    opens: int
    atomics: int
    reads: int
    read_bytes: int
    writes: int
    written_bytes: int


@_made_natively
@dataclass(frozen=True)
class HeldRegion:
    """A region that has lost its names, and the addresses of the clients that keep its memory alive."""

    region: RegionInfo
    holders: list[str]


@_made_natively
@dataclass(frozen=True)
class BucketStatus:
    """A bucket's use, and its totals. `reserved` is for open uploads, and for old files that readers still have."""

    name: str
    capacity: int
    used: int
    reserved: int
    files: int
    uploads: int
    commits: int
    refused: int
    on_disk: bool


@_made_natively
@dataclass(frozen=True)
class ServerStatus:
    """What a server has and does. `uptime` is in seconds."""

    version: str
    name: str
    id: int
    uptime: float
    threads: int
    max_clients: int
    offers_local: bool
    needs_token: bool
    call_input: ResourceUse
    counters: ServerCounters
    listeners: list[ListenerInfo]
    regions: list[RegionInfo]
    clients: list[ConnectionInfo]
    devices: list[DeviceStatus]
    held: list[HeldRegion]
    buffer_bytes: int
    tokens: list[TokenUse]
    use: list[RegionUse]
    encrypt: str
    hosts_registry: bool
    registry_entries: int
    registry_watchers: int
    buckets: list[BucketStatus]


@_made_natively
@dataclass(frozen=True)
class ClientStatus:
    """A client's connections, and what it uses of each device."""

    connections: list[ConnectionInfo]
    devices: list[DeviceStatus]


@_made_natively
@dataclass(frozen=True)
class ServiceInfo:
    """One server in the registry. `Client.connect` takes it."""

    name: str
    server_id: int
    addresses: list[str]
    labels: dict[str, str] = field(default_factory=dict)


@_made_natively
@dataclass(frozen=True)
class PortInfo:
    """One port of an RDMA device."""

    number: int
    active: bool
    state: str
    link_layer: str
    mtu: int
    interface: str
    addresses: list[str]


@_made_natively
@dataclass(frozen=True)
class DeviceInfo:
    """An RDMA device of this host. The keys of `limits` are those of the option `limits`."""

    name: str
    limits: dict[str, int]
    ports: list[PortInfo]


@_made_natively
@dataclass(frozen=True)
class StoreStatus:
    """One server's part of a store. `used` is the sum of the values' sizes in memory.

    `hits` and `misses` are what clients have reported, and `received` counts the values that other servers handed over.
    """

    name: str
    capacity: int
    used: int
    keys: int
    max_keys: int
    puts: int
    evictions: int
    hits: int
    immutable: bool = False
    misses: int = 0
    received: int = 0
    copies: int = 1
    disk_capacity: int = 0
    disk_used: int = 0
    disk_keys: int = 0
    disk_hits: int = 0


@_made_natively
@dataclass(frozen=True)
class StoreServer:
    """One of a store's servers. While the client leaves it out, `transport` is None and `problem` says why."""

    address: str
    transport: str | None
    problem: str


@_made_natively
@dataclass(frozen=True)
class SyncResult:
    """What `sync` has done. `fetched`, `unchanged` and `deleted` count files, and `bytes` is what was fetched."""

    transport: str
    fallback_reason: str
    fetched: int
    unchanged: int
    deleted: int
    bytes: int


@_made_natively
@dataclass(frozen=True)
class PushResult:
    """What `push` has done, under the server's `name` for it. `sent`, `unchanged` and `deleted` count files."""

    name: str
    sent: int
    unchanged: int
    deleted: int
    bytes: int


def devices() -> list[DeviceInfo]:
    """The host's usable RDMA devices. Raises `no_device`, with the cause and the remedy, if there is none."""
    return _native.devices()

"""Named memory regions and calls with bulk data, over RDMA, shared memory or TCP.

    with longarm.Server(listen="127.0.0.1:0") as server:
        server.publish("table", array)
        with longarm.open(f"{server.addresses[0]}/table") as table:
            table.read_into(0, tensor)

Sizes and offsets are in bytes, and times in seconds. Every handle works from any number of threads.
"""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._buckets import Bucket, BucketHost, Upload, async_push, push
from ._client import Client, async_connect, async_open, connect
from ._client import open as open
from ._connection import Connection, Folder, Reply
from ._copies import async_copy_regions, async_sync, copy_regions, sync
from ._errors import Errc, Error
from ._handlers import Call
from ._memory import Buffer, Region
from ._operation import Operation, wait_all, wait_any
from ._remote import RemoteRegion
from ._replicas import Replicas
from ._server import Server
from ._status import (
    BucketStatus,
    ClientStatus,
    ConnectionInfo,
    DeviceInfo,
    DeviceStatus,
    HeldRegion,
    LinkInfo,
    ListenerInfo,
    PortInfo,
    PushResult,
    RegionInfo,
    RegionUse,
    ResourceUse,
    ServerCounters,
    ServerStatus,
    ServiceInfo,
    StoreServer,
    StoreStatus,
    SyncResult,
    TokenUse,
    devices,
)
from ._store import Store, StoreHost

__version__: str = _native.version

# `open` is left out, so that `from longarm import *` doesn't hide the built-in.
__all__ = [
    "Bucket",
    "BucketHost",
    "BucketStatus",
    "Buffer",
    "Call",
    "Client",
    "ClientStatus",
    "Connection",
    "ConnectionInfo",
    "DeviceInfo",
    "DeviceStatus",
    "Errc",
    "Error",
    "Folder",
    "HeldRegion",
    "LinkInfo",
    "ListenerInfo",
    "Operation",
    "PortInfo",
    "PushResult",
    "Region",
    "RegionInfo",
    "RegionUse",
    "RemoteRegion",
    "Replicas",
    "Reply",
    "ResourceUse",
    "Server",
    "ServerCounters",
    "ServerStatus",
    "ServiceInfo",
    "Store",
    "StoreHost",
    "StoreServer",
    "StoreStatus",
    "SyncResult",
    "TokenUse",
    "Upload",
    "async_connect",
    "async_copy_regions",
    "async_open",
    "async_push",
    "async_sync",
    "connect",
    "copy_regions",
    "devices",
    "push",
    "sync",
    "wait_all",
    "wait_any",
]

if TYPE_CHECKING:
    from . import checkpoint as checkpoint
    from . import transformers as transformers
    from . import weights as weights
else:

    def __getattr__(name):
        if name in ("checkpoint", "transformers", "weights"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

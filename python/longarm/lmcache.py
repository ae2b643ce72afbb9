"""A store as the second tier of LMCache, which loads this module as a plug-in. See docs/guides/store.md."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lmcache.lmcache_native import Bitmap
from lmcache.v1.distributed.api import MemoryResidency, MemorySegment, MemoryTags, ObjectKey
from lmcache.v1.distributed.internal_api import L1MemoryDesc, L2StoreResult
from lmcache.v1.distributed.l2_adapters.base import L2AdapterInterface
from lmcache.v1.memory_management import MemoryObj

from ._blocks import digest, memory_at, parse_settings, try_to_pin
from ._process import logger
from ._store import Store

__all__ = ["LongarmL2Adapter"]


def _store_key(key: ObjectKey) -> bytes:
    """Stored values are found by this, so it never changes."""
    parts = [key.model_name, key.kv_rank, key.object_group_id, key.cache_salt, key.chunk_hash.hex()]
    return b"lmcache/" + digest(parts)


def _bitmap(flags: list[bool]) -> Bitmap:
    bitmap = Bitmap(len(flags))
    bitmap.batched_set([index for index, flag in enumerate(flags) if flag])
    return bitmap


class _Tasks:
    """Tasks of one kind, with their own threads, and the descriptor that says when one has ended."""

    def __init__(self, kind: str) -> None:
        self.event_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._kind = kind
        self._pool = ThreadPoolExecutor(2, f"longarm-{kind}")
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._results: dict[int, Any] = {}

    def submit(self, work: Callable[[], object], on_failure: object) -> int:
        def run() -> None:
            try:
                result = work()
            except Exception as failure:  # LMCache waits for an answer, whatever happens.
                logger.warning("a %s for LMCache failed: %s", self._kind, failure)
                result = on_failure
            with self._lock:
                self._results[task] = result
            os.eventfd_write(self.event_fd, 1)

        task = next(self._ids)
        self._pool.submit(run)
        return task

    def take(self, task: int) -> Any:
        with self._lock:
            return self._results.pop(task, None)

    def take_all(self) -> dict[int, Any]:
        with self._lock:
            results, self._results = self._results, {}
        return results

    def close(self) -> None:
        self._pool.shutdown()
        os.close(self.event_fd)


class LongarmL2Adapter(L2AdapterInterface):  # type: ignore[misc]
    """Its parameters are `location`, which is `ADDRESS/STORE`, and any option of `longarm.Store`.

    The store evicts by itself and has no locks, so a load may miss a key that a look-up found.
    """

    def __init__(self, parameters: dict[str, Any], l1_memory_desc: L1MemoryDesc | None = None) -> None:
        super().__init__()
        location, self._client, store_options = parse_settings(parameters)
        self._store = Store(location, client=self._client, **store_options)
        self._pinned = None
        if l1_memory_desc is not None and l1_memory_desc.size:
            self._pinned = try_to_pin(self._client, memory_at(l1_memory_desc.ptr, l1_memory_desc.size), logger)
        self._tasks = self._stores, self._lookups, self._loads = _Tasks("store"), _Tasks("look-up"), _Tasks("load")
        self._closed = False

    def get_store_event_fd(self) -> int:
        return self._stores.event_fd

    def get_lookup_and_lock_event_fd(self) -> int:
        return self._lookups.event_fd

    def get_load_event_fd(self) -> int:
        return self._loads.event_fd

    def submit_store_task(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> int:
        def store() -> L2StoreResult:
            self._store.put_many([(_store_key(key), each.byte_array) for key, each in zip(keys, objects, strict=True)])
            sizes = [each.get_size() for each in objects]
            self._notify_keys_stored(keys, sizes)
            return L2StoreResult(True, sum(sizes))

        return self._stores.submit(store, L2StoreResult(False, 0))

    def pop_completed_store_tasks(self) -> dict[int, L2StoreResult]:
        return self._stores.take_all()

    def submit_lookup_and_lock_task(self, keys: list[ObjectKey], group_layout_descs: object = None) -> int:
        names = [_store_key(key) for key in keys]
        return self._lookups.submit(lambda: _bitmap(self._store.contains_many(names)), Bitmap(len(keys)))

    def query_lookup_and_lock_result(self, task_id: int) -> Bitmap | None:
        return self._lookups.take(task_id)

    def submit_unlock(self, keys: list[ObjectKey]) -> None:
        """A look-up locks nothing."""

    def submit_load_task(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> int:
        def load() -> Bitmap:
            wanted = [(_store_key(key), each.byte_array) for key, each in zip(keys, objects, strict=True)]
            sizes = self._store.get_many_into(wanted)
            loaded = [size is not None for size in sizes]
            for size, each in zip(sizes, objects, strict=True):
                if size is not None and size < each.get_size():  # A buffer's size is an upper bound.
                    each.set_used_size(size)
            self._notify_keys_accessed(list(itertools.compress(keys, loaded)))
            return _bitmap(loaded)

        return self._loads.submit(load, Bitmap(len(keys)))

    def query_load_result(self, task_id: int) -> Bitmap | None:
        return self._loads.take(task_id)

    def delete(self, keys: list[ObjectKey]) -> None:
        names = [_store_key(key) for key in keys]
        stored = zip(keys, names, self._store.size_many(names), strict=True)
        erased = {key: size for key, name, size in stored if size is not None and self._store.erase(name)}
        self._notify_keys_deleted(list(erased), list(erased.values()))

    def get_memory_tags(self) -> MemoryTags:
        return MemoryTags(MemorySegment.STORAGE, MemoryResidency.REMOTE)

    def report_status(self) -> dict[str, object]:
        servers = {server.address: server.transport or server.problem for server in self._store.servers()}
        healthy = any(server.transport for server in self._store.servers())
        return {"is_healthy": healthy, "type": type(self).__name__, "servers": servers}

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._store.close()
        for tasks in self._tasks:
            tasks.close()
        self._pinned = None
        self._client.close()

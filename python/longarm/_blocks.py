"""A store as the cache of an inference engine, where any failure is a miss."""

from __future__ import annotations

import ctypes
import hashlib
import json
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ._client import Client
from ._errors import Errc, Error, error
from ._memory import Buffer
from ._native import max_value_size
from ._store import Store

_STORE_OPTIONS: Sequence[str] = ("server_timeout", "remembered_keys")
_RETRY_SECONDS = 1
_QUIET_SECONDS = 60
# A request waits for its look-up, and could have been computed in the meantime.
_DEFAULTS = {"server_timeout": 2, "timeout": 10}


def digest(facts: object) -> bytes:
    """For a key, since names may be of any length. Stored values are found by it, so it never changes."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).digest()


def memory_at(address: int, size: int) -> memoryview:
    """Unlike a slice of the engine's own view, this doesn't keep the engine from unmapping its memory."""
    return memoryview((ctypes.c_ubyte * size).from_address(address)).cast("B")


def parse_settings(settings: Mapping[str, Any]) -> tuple[str, Client, dict[str, Any]]:
    """From a location and any options of a `Store`: the location, a client, and the options that aren't a client's."""
    options = dict(settings)
    if "location" not in options:
        raise error(Errc.invalid_argument, 'the cache needs a "location", such as "@cache/kv"')
    location = options.pop("location")
    if not isinstance(location, str) or not all(location.partition("/")):
        raise error(Errc.invalid_argument, f'"location" is ADDRESS/STORE or @service/STORE, not {location!r}')
    store_options = {name: options.pop(name) for name in _STORE_OPTIONS if name in options}
    for name, value in store_options.items():
        if not isinstance(value, int | float) or value < 0:
            raise error(Errc.invalid_argument, f'"{name}" is a number from 0 up, not {value!r}')
    return location, Client(**options), store_options


def try_to_pin(client: Client, memory: memoryview, log: logging.Logger) -> Buffer | None:
    """So that on `rdma` the card moves the values with no copy."""
    try:
        return client.pin(memory)
    except Error as failure:
        log.warning("the cache's memory isn't pinned, so values are copied on their way: %s", failure)
        return None


class Blocks:
    """Opens the store in the background, for as long as that takes. `pools` is the memory that blocks lie in.

    Any thread may move blocks, but the scheduler's shouldn't, since that waits for the store.
    """

    def __init__(
        self, settings: Mapping[str, Any], pools: Iterable[memoryview], block_size: int, log: logging.Logger
    ) -> None:
        if block_size > max_value_size:
            why = f"a block of the cache is {block_size} bytes, but a store takes {max_value_size}; use smaller blocks"
            raise error(Errc.too_large, why)
        self._location, self._client, options = parse_settings({**_DEFAULTS, **settings})
        self._log = log
        self._store: Store | None = None
        self._pinned: list[Buffer | None] = []
        self._tried, self._closed = threading.Event(), threading.Event()
        self._quiet_until = time.monotonic()
        self._patient_until = time.monotonic() + _RETRY_SECONDS
        self._opener = threading.Thread(target=self._open, args=(pools, options), name="longarm-open", daemon=True)
        self._opener.start()

    def _open(self, pools: Iterable[memoryview], options: dict[str, Any]) -> None:
        self._pinned = [try_to_pin(self._client, pool, self._log) for pool in pools]
        while not self._closed.is_set():
            try:
                self._store = Store(self._location, client=self._client, **options)
                return
            except Exception as failure:
                self._report(failure)
            finally:
                self._tried.set()
            self._closed.wait(_RETRY_SECONDS)

    def _report(self, failure: Exception) -> None:
        if time.monotonic() >= self._quiet_until and not self._closed.is_set():
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            self._log.warning("blocks are computed again while the cache %s fails: %s", self._location, failure)

    def _attempt(self, count: int, work: Callable[[Store], list[bool]]) -> list[bool]:
        self._tried.wait(max(self._patient_until - time.monotonic(), 0))
        try:
            if self._store is not None:
                return work(self._store)
        except Exception as failure:
            self._report(failure)
        return [False] * count

    def contains(self, keys: Sequence[bytes]) -> list[bool]:
        return self._attempt(len(keys), lambda store: store.contains_many(keys))

    def load(self, blocks: Sequence[tuple[bytes, memoryview]]) -> list[bool]:
        """Which of them have been filled."""

        def load(store: Store) -> list[bool]:
            return [size == into.nbytes for size, (_, into) in zip(store.get_many_into(blocks), blocks, strict=True)]

        return self._attempt(len(blocks), load)

    def save(self, blocks: Sequence[tuple[bytes, memoryview]]) -> list[bool]:
        """Which of them are stored now. One that another engine has stored isn't sent again."""

        def save(store: Store) -> list[bool]:
            stored = store.contains_many(key for key, _ in blocks)
            store.put_many(block for block, is_stored in zip(blocks, stored, strict=True) if not is_stored)
            return [True] * len(blocks)

        return self._attempt(len(blocks), save)

    def close(self) -> None:
        """Transfers that are in flight end as misses."""
        self._closed.set()
        if self._store is not None:
            self._store.close()
        self._client.close()
        self._opener.join()
        self._pinned = []

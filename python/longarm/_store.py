"""A cache of keys and values, whose gets are one-sided."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

from . import _native, _process
from ._arrays import Data, payload, writable
from ._client import Client, given_or_new
from ._memory import file_name
from ._operation import Operation
from ._server import Server
from ._status import StoreServer, StoreStatus

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import ClientOptions

_T = TypeVar("_T")
Key: TypeAlias = str | bytes
Pairs: TypeAlias = Mapping[str, _T] | Mapping[bytes, _T] | Iterable[tuple[Key, _T]]

_SERVER_TIMEOUT = 5.0
_REMEMBERED_KEYS = 131_072
_first = itemgetter(0)


def _key(key: Key) -> bytes:
    if isinstance(key, str):
        return key.encode(errors="surrogateescape")
    if isinstance(key, bytes | bytearray):
        return bytes(key)
    raise TypeError(f"a key must be a string or bytes, not {type(key).__name__}")


def _keys(keys: Iterable[Key]) -> list[bytes]:
    if isinstance(keys, str | bytes):
        raise TypeError("give a list of keys, not one key")
    return [_key(key) for key in keys]


def _pairs(items: Pairs[Any]) -> Iterable[tuple[Key, Any]]:
    return items.items() if isinstance(items, Mapping) else items


def _value(value: Data | str, lasting: bool) -> Any:
    if value is None:
        raise TypeError("a value can't be None, which stands for a miss; use erase")
    return payload(value, lasting=lasting)


def _prefix_length(sizes: list[int | None]) -> int:
    return sizes.index(None) if None in sizes else len(sizes)


class StoreHost:
    """Gives a server a store with room for `capacity` bytes of values. It lasts until the server stops.

    Make it before the server starts, so that no client finds the server without it. By default `max_keys` is one for
    each KiB of capacity, and at least 65,536; each takes 84 bytes more.

    `immutable` declares that a key always has the same value, as when it is a hash. The store then needs no registry to
    be up, and puts go to the next server at once when one fails. Give all the store's servers the same.

    An immutable store can keep each value on `copies` servers, and can write up to `disk` bytes of values to `dir`,
    from where they come back after an eviction or a restart. A named server's `stop` takes up to 20 seconds to hand its
    keys over to the others.
    """

    def __init__(
        self,
        server: Server,
        name: str,
        capacity: int,
        *,
        max_keys: int | None = None,
        immutable: bool = False,
        copies: int = 1,
        dir: str | os.PathLike[str] | None = None,
        disk: int = 0,
    ) -> None:
        handle, directory = server._live(), b"" if dir is None else file_name(dir)
        self._handle = _process.sized(
            capacity,
            lambda: _native.host_store(handle, name, capacity, max_keys, bool(immutable), copies, directory, disk),
        )
        self._name = name

    def status(self) -> StoreStatus:
        """Its use, and its totals."""
        return self._handle.status()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a StoreHost can't be pickled; pass a Store")

    def __repr__(self) -> str:
        return f"<longarm.StoreHost {self._name!r}>"


class Store(_process.Reopening["_native.Store"]):
    """A cache at `ADDRESS/STORE`. With `@service`, its keys are spread over every server of that name.

    A key is 1 to 250 bytes, or a string, which stands for its UTF-8. A value is any array or bytes of up to 256 MiB, on
    the host or a GPU. None is a miss.

    Once a put or an erase has succeeded, no get that starts later gives an older value. So the keys of a server that
    doesn't answer are misses, and their puts wait until it answers or the registry has dropped it.

    A server that is silent for `server_timeout` seconds is left out until it answers again. The places of
    `remembered_keys` keys are remembered, and a get of such a key takes one round trip. The store makes a client of its
    own from the other options, unless it is given a `client`.
    """

    def __init__(
        self,
        location: str,
        *,
        client: Client | None = None,
        server_timeout: float = _SERVER_TIMEOUT,
        remembered_keys: int = _REMEMBERED_KEYS,
        **options: Unpack[ClientOptions],
    ) -> None:
        self._set_up(location, client, server_timeout, remembered_keys, options)
        self._live()

    @classmethod
    async def async_open(
        cls,
        location: str,
        *,
        client: Client | None = None,
        server_timeout: float = _SERVER_TIMEOUT,
        remembered_keys: int = _REMEMBERED_KEYS,
        **options: Unpack[ClientOptions],
    ) -> Store:
        """As the constructor, for asyncio."""
        store = cls.__new__(cls)
        store._set_up(location, client, server_timeout, remembered_keys, options)
        store._adopt(await store._start_opening())
        return store

    def _set_up(
        self, location: str, client: Client | None, server_timeout: float, remembered_keys: int, options: ClientOptions
    ) -> None:
        self._client = given_or_new(client, options)
        self._private_client = self._client if client is None else None
        self._location = location
        self._settings = (server_timeout, remembered_keys)

    def _start_opening(self) -> Operation[_native.Store]:
        client = self._client._live()
        return Operation(_native.open_store(client, self._location, *self._settings), client)

    def _reopen(self) -> _native.Store:
        return self._start_opening().wait()

    def _operation(self, native: _native.Operation[Any], convert: Callable[[Any], _T] | None = None) -> Operation[_T]:
        return Operation(native, self._client._live(), convert)

    def _put(self, items: Pairs[Data | str], lasting: bool, ttl: float | None) -> _native.Operation[None]:
        return self._live().put([(_key(key), _value(value, lasting)) for key, value in _pairs(items)], ttl)

    def _get_into(self, items: Pairs[Data], lasting: bool) -> _native.Operation[list[int | None]]:
        return self._live().get_into([(_key(key), writable(into, lasting=lasting)) for key, into in _pairs(items)])

    def put(self, key: Key, value: Data | str, *, ttl: float | None = None) -> None:
        """Returns once any get would see the value. Only its bytes are stored, not its type or shape.

        With `ttl`, the server erases it after that many seconds.
        """
        self._put([(key, value)], False, ttl).wait()

    def async_put(self, key: Key, value: Data | str, *, ttl: float | None = None) -> Operation[None]:
        """Starts `put`."""
        return self._operation(self._put([(key, value)], True, ttl))

    def put_many(self, items: Pairs[Data | str], *, ttl: float | None = None) -> None:
        """Puts a dictionary, or pairs of key and value, on all servers at once. After an error, some may be stored."""
        self._put(items, False, ttl).wait()

    def async_put_many(self, items: Pairs[Data | str], *, ttl: float | None = None) -> Operation[None]:
        """Starts `put_many`."""
        return self._operation(self._put(items, True, ttl))

    def get(self, key: Key) -> bytes | None:
        """The value. `get_into` saves a copy."""
        return self._live().get([_key(key)]).wait()[0]

    def async_get(self, key: Key) -> Operation[bytes | None]:
        """Starts `get`."""
        return self._operation(self._live().get([_key(key)]), _first)

    def get_many(self, keys: Iterable[Key]) -> list[bytes | None]:
        """The values, from all servers at once."""
        return self._live().get(_keys(keys)).wait()

    def async_get_many(self, keys: Iterable[Key]) -> Operation[list[bytes | None]]:
        """Starts `get_many`."""
        return self._operation(self._live().get(_keys(keys)))

    def get_into(self, key: Key, into: Data) -> int | None:
        """Reads the value into the start of `into`, and returns its size in bytes.

        The rest of `into`, and all of it after a miss, holds what it held, or zeros. If it is too small, the error is
        `output_too_small`, whose `needed` is the value's size.
        """
        return self._get_into([(key, into)], False).wait()[0]

    def async_get_into(self, key: Key, into: Data) -> Operation[int | None]:
        """Starts `get_into`."""
        return self._operation(self._get_into([(key, into)], True), _first)

    def get_many_into(self, items: Pairs[Data]) -> list[int | None]:
        """As `get_into`, for a dictionary or pairs of key and memory."""
        return self._get_into(items, False).wait()

    def async_get_many_into(self, items: Pairs[Data]) -> Operation[list[int | None]]:
        """Starts `get_many_into`."""
        return self._operation(self._get_into(items, True))

    def size_many(self, keys: Iterable[Key]) -> list[int | None]:
        """The values' sizes. It reads no value, and doesn't count as using one."""
        return self.async_size_many(keys).wait()

    def async_size_many(self, keys: Iterable[Key]) -> Operation[list[int | None]]:
        """Starts `size_many`."""
        return self._operation(self._live().sizes(_keys(keys)))

    def contains_many(self, keys: Iterable[Key]) -> list[bool]:
        """Whether each key is stored."""
        return self.async_contains_many(keys).wait()

    def async_contains_many(self, keys: Iterable[Key]) -> Operation[list[bool]]:
        """Starts `contains_many`."""
        return self._operation(self._live().sizes(_keys(keys)), lambda sizes: [size is not None for size in sizes])

    def __contains__(self, key: Key) -> bool:
        return self.contains_many([key])[0]

    def longest_prefix(self, keys: Iterable[Key]) -> int:
        """How many of the keys are stored, from the first up to the first that isn't."""
        return self.async_longest_prefix(keys).wait()

    def async_longest_prefix(self, keys: Iterable[Key]) -> Operation[int]:
        """Starts `longest_prefix`."""
        return self._operation(self._live().sizes(_keys(keys)), _prefix_length)

    def erase(self, key: Key) -> bool:
        """Returns whether the key was stored."""
        return self.async_erase(key).wait()

    def async_erase(self, key: Key) -> Operation[bool]:
        """Starts `erase`."""
        return self._operation(self._live().erase(_key(key)))

    def servers(self) -> list[StoreServer]:
        """Its servers as of the latest operation, by address."""
        return self._live().servers()

    def close(self) -> None:
        """Reports the last hits, and closes it. Its operations end with `cancelled`; later ones fail with `closed`."""
        if self._opened_in is _process.current:
            self._handle.close()  # While the client can still carry the report.
        super().close()

    def __repr__(self) -> str:
        return f"<longarm.Store {self._location!r}{' closed' * self._closed}>"

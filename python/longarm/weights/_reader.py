"""Opening and following weights."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .. import _process
from .._arrays import forbid_resizing
from .._client import Client
from .._errors import Errc, Error, error
from .._native import weights as _native
from .._operation import Operation
from . import _indexing, _modules, _versions
from ._frameworks import PACKED_BITS, Framework
from ._targets import Targets
from ._tensors import describe, refusal

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from .._options import ClientOptions


class _Outcome:
    """How the loads from one version have gone, for the follower that gave it."""

    succeeded = False
    mistake: tuple[Errc, str] | None = None


class Weights(_process.Reopening[_native.Weights]):
    """A served checkpoint, or one version of a trainer's weights. It reads like `safetensors.safe_open`."""

    def __init__(self, client: Client, location: str, framework: Framework, handle: _native.Weights) -> None:
        self._client = client
        self._location = location.rstrip("/")
        self._framework = framework
        self._version = _versions.version_of(handle.version())
        self._id = handle.version().id
        self._outcome = _Outcome()
        self._adopt(handle)

    def _reopen(self) -> _native.Weights:
        number = self._version
        for location in ([f"{self._location}@{number}"] if number else []) + [self._location]:
            try:
                handle = _native.open(self._client._live(), location, False).wait()
            except FileNotFoundError:
                continue
            if handle.version().id == self._id:
                self._version = _versions.version_of(handle.version())
                return handle
        raise error(Errc.stale, f"{self._location} no longer has these weights; open it again")

    @property
    def version(self) -> _versions.Version | None:
        """What the trainer's `publish` returned. None for a checkpoint."""
        self._live()
        return self._version

    @property
    def transport(self) -> str:
        """How the bytes travel: "local", "rdma" or "tcp"."""
        return self._live().transport()

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return self._live().keys()

    def metadata(self) -> dict[str, str] | None:
        """The files' `__metadata__`, if they have any."""
        return self._live().metadata() or None

    def get_tensor(self, name: str, *, copy: bool = True) -> Any:
        """A whole tensor. With `copy=False` it is a copy-on-write view of a checkpoint on the same host."""
        handle = self._live()
        dtype, shape = handle.tensor(name)
        if not copy and self._framework.on_gpu:
            raise refusal(name, "has no view on a GPU; leave out copy=False", Errc.not_supported)
        if not copy and 0 not in shape:
            return self._framework.make(name, dtype, shape, handle.view(name))
        tensor = self._framework.make(name, dtype, shape)
        target = describe(name, tensor, [], writable=True)._replace(dtype=dtype, shape=shape)
        handle.load_into([target], None, tensor).wait()
        return tensor

    def get_tensors(self) -> dict[str, Any]:
        """Every tensor, by name, read together."""
        handle = self._live()
        tensors = {name: self._framework.make(name, *handle.tensor(name)) for name in handle.keys()}  # noqa: SIM118
        self.load_into(tensors)
        return tensors

    def get_slice(self, name: str) -> TensorSlice:
        """Something to index, as in `get_slice(name)[:, 1024:2048]`, which reads only that part."""
        return TensorSlice(self, name)

    def load_into(
        self,
        tensors: Any,
        *,
        slices: Mapping[str, Any] | None = None,
        sources: Mapping[str, str] | None = None,
        convert: bool = False,
        changed_since: int | None = None,
    ) -> list[str]:
        """Fills a torch module, or a dict of tensors that exist, and returns the names that were loaded.

        `slices` gives the index, as for `get_slice`, of those that are a part of the served tensor; a DTensor needs
        none. `sources` gives the served name of those whose key is another. `convert` converts between floating-point
        types, as torch does. `changed_since` is a `version` that was loaded before: tensors that are the same in both,
        and that still hold it, are skipped.

        Names, types, shapes and ties are checked before a tensor is touched. After any other error the contents are
        unspecified.
        """
        with self._loading(tensors, slices, sources, convert, changed_since, lasting=False) as load:
            return load.wait()

    async def async_load_into(
        self,
        tensors: Any,
        *,
        slices: Mapping[str, Any] | None = None,
        sources: Mapping[str, str] | None = None,
        convert: bool = False,
        changed_since: int | None = None,
    ) -> list[str]:
        """As `load_into`, for asyncio. Leave the tensors untouched until it has ended."""
        with self._loading(tensors, slices, sources, convert, changed_since, lasting=True) as load:
            return await load

    @contextlib.contextmanager
    def _loading(
        self,
        into: Any,
        slices: Mapping[str, Any] | None,
        sources: Mapping[str, str] | None,
        convert: bool,
        since: int | None,
        *,
        lasting: bool,
    ) -> Iterator[Operation[list[str]]]:
        try:
            if isinstance(into, Mapping):
                _modules.refuse_copies(into)
            targets = Targets(into, slices, sources)
            yield from self._load(targets, bool(convert), since, lasting)
            targets.hand_back()
        except Error as raised:
            if raised.origin == "caller" or raised.code is Errc.corrupt:
                self._outcome.mistake = (raised.code, str(raised))
            raise
        self._outcome.succeeded = True

    def _load(
        self, targets: Targets, convert: bool, since: int | None, lasting: bool
    ) -> Generator[Operation[list[str]], None, None]:
        handle = self._live()
        placed = targets.placed(handle.tensor)
        for memory in targets.memory if lasting else ():
            forbid_resizing(memory)
        names = written = targets.keys
        native = handle.load_into(placed, _versions.record_of(self._location, since), targets.memory, convert)
        load = Operation(native, self._client._live(), lambda loaded: [names[at] for at in loaded])
        try:
            yield load
            written = load.wait()
        finally:
            load.close()
            targets.note_writes(written)
        _versions.note_loaded(self._location, self._version)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, name: str) -> bool:
        try:
            self._live().tensor(name)
        except FileNotFoundError:
            return False
        return True

    def __repr__(self) -> str:
        version = "" if self._version is None else f" version {self._version}"
        return f"<longarm.weights.Weights {self._location!r}{version}{' closed' * self._closed}>"


class TensorSlice:
    """One tensor of `Weights`, which reads whatever part of it is indexed."""

    def __init__(self, weights: Weights, name: str) -> None:
        self._weights = weights
        self._name = name
        self._dtype, self._shape = weights._live().tensor(name)

    def __repr__(self) -> str:
        return f"<longarm.weights.TensorSlice {self._name!r} {self._dtype} {self.get_shape()}>"

    def get_shape(self) -> list[int]:
        return list(self._shape)

    def get_dtype(self) -> str:
        """As safetensors names it, such as "BF16"."""
        return self._dtype

    def __getitem__(self, index: Any) -> Any:
        name, dtype = self._name, self._dtype
        chosen = _indexing.select(name, self._shape, index)
        if math.prod(chosen.shape) * PACKED_BITS.get(dtype, 8) % 8 != 0:
            raise refusal(name, f"is {dtype}, so its rows can be cut only into runs of whole bytes")
        tensor = self._weights._framework.make(name, dtype, chosen.result)
        target = describe(name, tensor, [], writable=True)._replace(dtype=dtype, shape=chosen.result)
        self._weights._live().load_into([_indexing.as_target(target, chosen)], None, tensor).wait()
        return tensor


def open(
    location: str, framework: str = "pt", device: Any = "cpu", *, wait: bool = False, **options: Unpack[ClientOptions]
) -> Weights:
    """Opens `ADDRESS/NAME`: a safetensors file, a folder of them, or a `Publisher`'s newest complete version.

    `framework`, "pt" or "np", and `device` are for what `get_tensor` and `get_slice` give. `wait` waits, up to the
    timeout, for the weights to be published. The other options are `longarm.Client`'s.
    """
    return _start_opening(location, Framework(framework, device), wait, Client(**options)).wait()


async def async_open(
    location: str, framework: str = "pt", device: Any = "cpu", *, wait: bool = False, **options: Unpack[ClientOptions]
) -> Weights:
    """As `open`, for asyncio."""
    return await _start_opening(location, Framework(framework, device), wait, Client(**options))


def _start_opening(location: str, framework: Framework, wait: bool, client: Client) -> Operation[Weights]:
    def finish(handle: _native.Weights) -> Weights:
        weights = Weights(client, location, framework, handle)
        weights._private_client = client
        return weights

    return Operation(_native.open(client._live(), location, bool(wait)), client._live(), finish)


class Follower:
    """What `follow` returns, for `for` or `async for`. After an error, such as `TimeoutError`, it can be iterated further."""

    def __init__(self, client: Client, location: str, framework: Framework, timeout: float) -> None:
        self._client = client
        self._location = location
        self._framework = framework
        self._process = _process.current
        self._handle = _native.follow(client._live(), location, timeout)
        self._last = _Outcome()
        self._closed = False

    def __repr__(self) -> str:
        return f"<longarm.weights.Follower {self._location!r}{' closed' * self._closed}>"

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Weights:
        with self._unless_closed():
            return self._start_next().wait()
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Weights:
        with self._unless_closed():
            return await self._start_next()
        raise StopAsyncIteration

    @contextlib.contextmanager
    def _unless_closed(self) -> Iterator[None]:
        try:
            yield
        except Error:
            if not self._closed:
                raise

    def _start_next(self) -> Operation[Weights]:
        if self._process is not _process.current:
            raise error(Errc.invalid_argument, "this follower is of the process that forked this one; follow again")
        # A loop that goes on after every error would otherwise load nothing for ever, and say nothing.
        last, self._last = self._last, _Outcome()
        if last.mistake is not None and not last.succeeded:
            raise error(*last.mistake)

        def finish(handle: _native.Weights) -> Weights:
            weights = Weights(self._client, self._location, self._framework, handle)
            self._last = weights._outcome
            return weights

        return Operation(self._handle.next(), self._client._live(), finish)

    def close(self) -> None:
        """Ends the iteration, from any thread, and closes the connections that its `Weights` read through."""
        self._closed = True
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def follow(location: str, framework: str = "pt", device: Any = "cpu", **options: Unpack[ClientOptions]) -> Follower:
    """Gives a trainer's newest complete version, as `Weights`, each time that there is one.

    After a load that a server or the network has failed, it gives that version again unless there is a newer one. If
    `load_into` has failed for a mistake, such as a wrong type, it raises that error again.

    The trainer may start later, or restart. It waits without end, unless `timeout` is given: then it raises
    `TimeoutError` after that many seconds with no new version. The options are as for `open`.
    """
    maker = Framework(framework, device)
    options.setdefault("wait_for_server", False)  # So that a load from a dead rank fails at once.
    timeout = options.get("timeout")
    return Follower(Client(**options), location, maker, math.inf if timeout is None else timeout)

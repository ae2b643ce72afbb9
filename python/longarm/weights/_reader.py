"""Opening and following weights."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .. import _process
from .._arrays import note_write
from .._client import Client
from .._errors import Errc, Error, error
from .._native import weights as _native
from . import _indexing, _modules, _versions
from ._frameworks import PACKED_BITS, Framework, packed_shape
from ._tensors import Described, describe, describe_all, refusal

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from .._options import ClientOptions


# After one of these, the same load may succeed on the next version, or on this one again.
_PASSING = (Errc.stale, Errc.connection_lost, Errc.timed_out, Errc.unreachable, Errc.server_full)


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
                handle = _native.open(self._client._live(), location, False, None)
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
        handle.load_into([describe(name, tensor, [], writable=True)._replace(dtype=dtype, shape=shape)], None)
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
        self, tensors: Any, *, slices: Mapping[str, Any] | None = None, changed_since: int | None = None
    ) -> list[str]:
        """Fills a torch module, or a dict of tensors that exist, and returns the names that were loaded.

        `slices` gives the index, as for `get_slice`, of those that are a part of the served tensor; a DTensor needs
        none. `changed_since` is a `version` that was loaded before: tensors that are the same in both, and that still
        hold it, are skipped.

        Names, types, shapes and ties are checked before a tensor is touched. After any other error the contents are
        unspecified.
        """
        try:
            if _modules.is_module(tensors):
                state = _modules.ModuleState(tensors)
                loaded = self._load(state.tensors, slices, changed_since)
                state.hand_back()
            else:
                if isinstance(tensors, Mapping):
                    _modules.refuse_copies(tensors)
                loaded = self._load(tensors, slices, changed_since)
        except Error as raised:
            if raised.code not in _PASSING:
                self._outcome.mistake = (raised.code, str(raised))
            raise
        self._outcome.succeeded = True
        return loaded

    def _load(self, tensors: Mapping[str, Any], slices: Mapping[str, Any] | None, since: int | None) -> list[str]:
        handle, keep = self._live(), list[Any]()
        targets = [
            self._place(handle, tensor, index) for tensor, index in describe_all(tensors, slices, keep, writable=True)
        ]
        written = [target.name for target in targets]
        try:
            written = [written[at] for at in handle.load_into(targets, _versions.record_of(self._location, since))]
        finally:
            for name in written:
                note_write(tensors[name])
                note_write(getattr(tensors[name], "_local_tensor", None))
        _versions.note_loaded(self._location, self._version)
        return written

    @staticmethod
    def _place(handle: _native.Weights, tensor: Described, index: Any) -> Described:
        if index is None and tensor.dtype not in ("U8", "F4"):
            return tensor
        try:
            dtype, whole = handle.tensor(tensor.name)
        except FileNotFoundError:
            return tensor  # It may be tied to another, which the library looks for.
        chosen = None if index is None else _indexing.select(tensor.name, whole, index)
        shape = whole if chosen is None else chosen.result
        if dtype in PACKED_BITS and tensor.dtype in ("U8", dtype) and shape:
            in_bytes = tensor.shape if tensor.dtype == "U8" else packed_shape(dtype, tensor.shape)
            if list(in_bytes) == packed_shape(dtype, shape):
                tensor = tensor._replace(dtype=dtype, shape=shape)
        return tensor if chosen is None else _indexing.as_target(tensor, chosen)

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
        self._weights._live().load_into([_indexing.as_target(target, chosen)], None)
        return tensor


def open(
    location: str, framework: str = "pt", device: Any = "cpu", *, wait: bool = False, **options: Unpack[ClientOptions]
) -> Weights:
    """Opens `ADDRESS/NAME`: a safetensors file, a folder of them, or a `Publisher`'s newest complete version.

    `framework`, "pt" or "np", and `device` are for what `get_tensor` and `get_slice` give. `wait` waits, up to the
    timeout, for the weights to be published. The other options are `longarm.Client`'s.
    """
    maker = Framework(framework, device)
    client = Client(**options)
    weights = Weights(client, location, maker, _native.open(client._live(), location, bool(wait), None))
    weights._private_client = client
    return weights


class Follower:
    """What `follow` returns. After an error, such as `TimeoutError`, it can be iterated further."""

    def __init__(self, client: Client, location: str, framework: Framework, timeout: float) -> None:
        self._client = client
        self._location = location
        self._framework = framework
        self._process = _process.current
        self._idle: list[_native.Follower] = [_native.follow(client._live(), location, timeout)]
        self._last = _Outcome()
        self._closed = False

    def __repr__(self) -> str:
        return f"<longarm.weights.Follower {self._location!r}{' closed' * self._closed}>"

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Weights:
        if self._closed:
            raise StopIteration
        if self._process is not _process.current:
            raise error(Errc.invalid_argument, "this follower is of the process that forked this one; follow again")
        # A loop that goes on after every error would otherwise load nothing for ever, and say nothing.
        last, self._last = self._last, _Outcome()
        if last.mistake is not None and not last.succeeded:
            raise error(*last.mistake)
        try:
            handle = self._idle.pop()
        except IndexError:
            raise error(Errc.invalid_argument, "another thread is using this follower; give each its own") from None
        try:
            weights = Weights(self._client, self._location, self._framework, handle.next())
            self._last = weights._outcome
            return weights
        except ValueError:
            if self._closed:
                raise StopIteration from None
            raise
        finally:
            self._idle.append(handle)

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

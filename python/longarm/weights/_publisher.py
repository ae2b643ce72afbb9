"""Publishing a trainer's weights."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .. import _process
from .._errors import Errc, error
from .._native import weights as _native
from .._server import Server
from . import _indexing, _modules
from ._tensors import describe_all, dtype_named

if TYPE_CHECKING:
    from typing_extensions import Self


class Publisher:
    """Publishes one rank's share of each version of a model. The ranks' servers all have one `name`.

    Options:
        dtype: a floating-point type, such as `torch.bfloat16`, that floats of 16 bits and more are cast to.
        patches: whether to find the elements that differ from the previous version, for subscribers.
        keep: how many versions stay readable. It takes the memory of that many, and of two at least. A slow subscriber
            may hold one more, and the patches take up to half of one.
        run: text that all ranks share, and that is new each time the trainer starts. By default rank 0 makes one up,
            and the others ask for it in their first `publish`.
        timeout: how many seconds that waits for rank 0.
        may_differ: names or patterns, such as "*.running_*", of the tensors and metadata keys that each rank may have
            its own value for. Readers get the lowest rank's. Any other difference is an error for them.
    """

    def __init__(
        self,
        server: Server,
        name: str,
        *,
        rank: int = 0,
        world_size: int = 1,
        dtype: Any = None,
        patches: bool = True,
        keep: int = 2,
        run: str | None = None,
        timeout: float = 60,
        may_differ: str | Iterable[str] = (),
    ) -> None:
        if not isinstance(server, Server):
            raise TypeError(f"server must be a longarm.Server, not {type(server).__name__}")
        self._server = server
        self._description = f"{name!r} rank {rank} of {world_size}"
        self._process = _process.current
        patterns = [may_differ] if isinstance(may_differ, str) else list(may_differ)
        cast = "" if dtype is None else dtype_named(dtype)
        self._handle = _native.publisher(
            server._live(), name, rank, world_size, keep, run or "", timeout, patterns, cast, bool(patches)
        )

    def publish(
        self,
        tensors: Any,
        *,
        slices: Mapping[str, Any] | None = None,
        version: int | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> int:
        """Copies a torch module or a dict of tensors, which may then change. Returns the version: 1, 2 and so on.

        `slices` says where those that are this rank's part of a larger tensor lie in it; a DTensor needs none.
        `version` is a number to use instead, which is more than the last one and the same on every rank.
        """
        self._server._live()
        if version is not None and not 0 < operator.index(version) < 1 << 64:
            raise error(Errc.invalid_argument, f"version is {version}, but it must be from 1 to 2**64 - 1")
        metadata = dict(metadata or {})
        for key, value in metadata.items():
            if not isinstance(key, str) or not isinstance(value, str):
                raise TypeError(f"metadata must map strings to strings, unlike {key!r}: {value!r}")
        if _modules.is_module(tensors):
            tensors = _modules.ModuleState(tensors).tensors
        keep: list[Any] = []
        shares = [
            tensor if index is None else _indexing.as_share(tensor, index)
            for tensor, index in describe_all(tensors, slices, keep, writable=False)
        ]
        if isinstance(next(iter(tensors.values()), None), getattr(sys.modules.get("torch"), "Tensor", ())):
            metadata.setdefault("format", "pt")  # transformers asks for it.
        return self._handle.publish(shares, version or 0, metadata)

    def close(self) -> None:
        """Drops every version, and frees the memory. Without this, they are served for as long as the server runs."""
        if self._process is _process.current:
            self._handle.close()

    def __repr__(self) -> str:
        return f"<longarm.weights.Publisher {self._description}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

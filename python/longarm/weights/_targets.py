"""What a load or a subscriber fills: the program's tensors, and the slices of served ones that they stand for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._arrays import note_write
from . import _indexing, _modules
from ._frameworks import PACKED_BITS, packed_shape
from ._tensors import Described, describe_all, refusal

# Gives a served tensor's type and shape, or raises FileNotFoundError.
LookUp = Callable[[str], tuple[str, Sequence[int]]]


class Targets:
    """A torch module or a dict of tensors, as it is now. It keeps their memory alive."""

    def __init__(self, into: Any, slices: Mapping[str, Any] | None, sources: Mapping[str, str] | None) -> None:
        self.module = _modules.ModuleState(into) if _modules.is_module(into) else None
        self.tensors: Mapping[str, Any] = self.module.tensors if self.module else into
        self.memory: list[Any] = []
        described = list(describe_all(self.tensors, slices, self.memory, writable=True))
        sources = sources or {}
        for key in sources.keys() - self.tensors.keys():
            raise refusal(key, "has a source, but is not among the tensors")
        self.keys = [tensor.name for tensor, _ in described]
        self._described = [
            (tensor._replace(name=sources[tensor.name]) if tensor.name in sources else tensor, index)
            for tensor, index in described
        ]

    def needs_shapes(self) -> list[str]:
        """The served tensors that `placed` will look up."""
        return [tensor.name for tensor, index in self._described if _needs_shape(tensor, index)]

    def placed(self, look_up: LookUp) -> list[Described]:
        return [
            _place(look_up, tensor, index) if _needs_shape(tensor, index) else tensor
            for tensor, index in self._described
        ]

    def note_writes(self, keys: Sequence[str]) -> None:
        for key in keys:
            note_write(self.tensors[key])
            note_write(getattr(self.tensors[key], "_local_tensor", None))

    def hand_back(self) -> None:
        if self.module:
            self.module.hand_back()


def _needs_shape(tensor: Described, index: Any) -> bool:
    return index is not None or tensor.dtype in ("U8", "F4")


def _place(look_up: LookUp, tensor: Described, index: Any) -> Described:
    try:
        dtype, whole = look_up(tensor.name)
    except FileNotFoundError:
        return tensor  # It may be tied to another, which the library looks for.
    chosen = None if index is None else _indexing.select(tensor.name, whole, index)
    shape = whole if chosen is None else chosen.result
    if dtype in PACKED_BITS and tensor.dtype in ("U8", dtype) and shape:
        in_bytes = tensor.shape if tensor.dtype == "U8" else packed_shape(dtype, tensor.shape)
        if list(in_bytes) == packed_shape(dtype, shape):
            tensor = tensor._replace(dtype=dtype, shape=shape)
    return tensor if chosen is None else _indexing.as_target(tensor, chosen)

"""A planner's items as memory: what is sent for each, and what is read for each."""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import planner as dcp

from .._arrays import current_stream, readable, writable
from .._errors import Errc, error
from .._remote import Dimensions
from . import _format
from ._format import Place


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether its elements are all there is to it."""
    return type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_quantized


def planned_size(item: dcp.WriteItem) -> int:
    tensor = item.tensor_data
    return 0 if tensor is None else int(math.prod(tensor.chunk.sizes) * tensor.properties.dtype.itemsize)


def to_send(planner: dcp.SavePlanner, item: dcp.WriteItem) -> tuple[Any, str]:
    """The item's bytes, and their encoding."""
    data = planner.resolve_data(item)
    if isinstance(data, io.BytesIO):
        return data.getvalue(), _format.BYTES
    tensor = data.detach()
    if _is_plain(tensor) and tensor.shape == torch.Size(item.tensor_data.chunk.sizes):
        reachable = tensor.cpu() if current_stream(torch, tensor) is None else tensor
        return readable(reachable), _format.type_name(tensor.dtype)
    saved = io.BytesIO()
    torch.save(tensor.cpu(), saved)
    return saved.getvalue(), _format.TORCH_SAVE


class Read(NamedTuple):
    offset: int
    dimensions: Dimensions  # Empty for one run.
    memory: Any
    finish: Callable[[], None]


def to_read(planner: dcp.LoadPlanner, item: dcp.ReadItem, place: Place, shape: torch.Size) -> Read:
    if item.type is dcp.LoadItemType.BYTE_IO:
        value = bytearray(place.size)
        return Read(place.offset, (), value, lambda: planner.load_bytes(item, io.BytesIO(value)))

    key, target = item.storage_index.fqn, planner.resolve_tensor(item)
    target = target if target.is_quantized else target.detach()  # A detached one would take the scale for itself.
    if target.shape != torch.Size(item.lengths):
        why = f"the planner reads {list(item.lengths)} of {key!r} into {list(target.shape)}; make the shapes equal"
        raise error(Errc.invalid_argument, why)

    def finish(source: torch.Tensor) -> None:
        if source is not target:
            target.copy_(source)
        planner.commit_tensor(item, target)

    if place.encoding == _format.TORCH_SAVE:
        saved = bytearray(place.size)

        def unpack() -> None:
            tensor = _format.load_safely(repr(key), saved)
            for axis, (start, length) in enumerate(zip(item.storage_offsets, item.lengths, strict=True)):
                tensor = tensor.narrow(axis, start, length) if length < tensor.shape[axis] else tensor
            finish(tensor)

        return Read(place.offset, (), saved, unpack)

    dtype = _format.type_named(place.encoding)
    into = target if _takes_bytes(target, dtype) else torch.empty(target.shape, dtype=dtype, device="cpu")
    offset, dimensions = _runs(shape, item.storage_offsets, item.lengths, dtype.itemsize)
    return Read(place.offset + offset, dimensions, writable(into), lambda: finish(into))


def _takes_bytes(tensor: torch.Tensor, dtype: torch.dtype) -> bool:
    in_order = _is_plain(tensor) and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
    return in_order and tensor.dtype == dtype and current_stream(torch, tensor) is not None


def _runs(shape: torch.Size, start: torch.Size, lengths: torch.Size, element_size: int) -> tuple[int, Dimensions]:
    """Where a box is in a chunk. The last axis that is cut, and all after it, make one run."""
    strides = [math.prod(shape[axis + 1 :]) * element_size for axis in range(len(shape))]
    cut = max((axis for axis in range(len(shape)) if lengths[axis] != shape[axis]), default=0)
    offset = sum(at * stride for at, stride in zip(start, strides, strict=True))
    return offset, [(lengths[axis], strides[axis]) for axis in range(cut) if lengths[axis] != 1]

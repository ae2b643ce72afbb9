"""Describes the program's tensors to the library, by address. Whoever does so keeps them alive for the call."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _native
from .._arrays import current_stream
from .._errors import Errc, Error, error
from . import _dtensor
from ._frameworks import TORCH_F4, TYPE_NAMES

_DTYPES = {type_name: dtype for dtype, type_name in TYPE_NAMES.items()} | {TORCH_F4: "F4"}


class Described(NamedTuple):
    """As C++'s `Tensor`."""

    name: str
    dtype: str
    shape: Sequence[int]
    address: int
    size: int
    strides: Sequence[int] = ()
    start: Sequence[int] = ()
    step: Sequence[int] = ()
    whole: Sequence[int] = ()


def refusal(name: str, why: str, code: Errc = Errc.invalid_argument) -> Error:
    return error(code, f"tensor {name!r} {why}")


def describe_all(
    tensors: Mapping[str, Any], slices: Mapping[str, Any] | None, keep: list[Any], *, writable: bool
) -> Iterator[tuple[Described, Any]]:
    """Each tensor of which this process has a part, with its entry in `slices` or None. `keep` gets their memory."""
    if not isinstance(tensors, Mapping):
        raise TypeError(f"tensors must map names to tensors, as a state_dict does, not be {type(tensors).__name__}")
    slices = slices or {}
    for name in slices:
        if name not in tensors:
            raise refusal(name, "has a slice, but is not among the tensors")
    distributed = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of a tensor must be a string, not {type(name).__name__}")
        if not isinstance(tensor, distributed):
            yield describe(name, tensor, keep, writable=writable), slices.get(name)
        elif name in slices:
            raise refusal(name, "is a DTensor, which knows its slice; leave it out of slices")
        elif described := _describe_distributed(name, tensor, keep, writable):
            yield described, None


def describe(name: str, tensor: Any, keep: list[Any], *, writable: bool) -> Described:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        return _describe_torch(torch, name, tensor, keep, writable)
    return _describe_numpy(name, tensor, keep, writable)


def in_values(dtype: str, numbers: Sequence[int]) -> Sequence[int]:
    """A shape or a position of torch's as safetensors counts it."""
    return (*numbers[:-1], numbers[-1] * 2) if dtype == "F4" and numbers else numbers


@functools.cache
def _dtype_of(kind: object) -> str | None:
    return _DTYPES.get(str(kind).removeprefix("torch."))


def dtype_named(kind: object) -> str:
    """As safetensors names a type of torch's or numpy's, or the name of one."""
    name = str(getattr(kind, "__name__", kind))
    return _dtype_of(name.lower()) or name.upper()


def _dtype_or_refuse(name: str, kind: object) -> str:
    dtype = _dtype_of(kind)
    if dtype is None:
        raise refusal(name, f"has the type {kind}, which safetensors lacks")
    return dtype


def _reach(shape: Sequence[int], strides: Sequence[int], element_size: int) -> int:
    return element_size + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def _describe_torch(torch: Any, name: str, tensor: Any, keep: list[Any], writable: bool) -> Described:
    stream = current_stream(torch, tensor)
    if stream is None:
        why = f"is on device {tensor.device}, but only host and CUDA memory can be used"
        raise refusal(name, why, Errc.not_supported)
    if tensor.layout != torch.strided or tensor.is_nested:
        raise refusal(name, "is sparse or nested; use a dense tensor")
    dtype = _dtype_or_refuse(name, tensor.dtype)
    if tensor.is_conj() or tensor.is_neg():
        if writable:
            raise refusal(name, "is a conjugated or negated view; load into a plain tensor")
        tensor = tensor.resolve_conj().resolve_neg()
    shape, size = tuple(tensor.shape), tensor.nbytes
    if size == 0:
        return Described(name, dtype, in_values(dtype, shape), 0, 0)

    element_size = tensor.element_size()
    strides = [] if tensor.is_contiguous() else [stride * element_size for stride in tensor.stride()]
    if strides:
        size = _reach(shape, strides, element_size)
    try:
        # A tensor keeps its shape when its storage is shrunk, as FSDP does, and a wrapper has no storage of its own.
        storage = tensor.untyped_storage()
        has_memory = storage.data_ptr() != 0 and storage.nbytes() >= tensor.storage_offset() * element_size + size
    except RuntimeError:
        has_memory = False
    if not has_memory:
        raise refusal(name, f"({type(tensor).__name__}) has no memory of its own for its elements")
    keep.append(storage)
    address = tensor.data_ptr() if tensor.is_cpu else _native.on_gpu(tensor.data_ptr(), size, stream)
    return Described(name, dtype, in_values(dtype, shape), address, size, strides)


def _as_numpy(name: str, data: Any) -> Any:
    numpy = importlib.import_module("numpy")
    if isinstance(data, numpy.ndarray):
        return data
    if isinstance(data, numpy.generic):
        return numpy.broadcast_to(data, ())  # Read-only, as the scalar is.
    if hasattr(data, "__dlpack__"):
        return numpy.from_dlpack(data)
    try:
        return numpy.asarray(memoryview(data))
    except TypeError:
        raise TypeError(f"tensor {name!r} must be a tensor or an array, not {type(data).__name__}") from None


def _describe_numpy(name: str, data: Any, keep: list[Any], writable: bool) -> Described:
    array = _as_numpy(name, data)
    if writable and not array.flags.writeable:
        raise refusal(name, "is read-only")
    if not array.dtype.isnative or (not array.flags.c_contiguous and min(array.strides) < 0):
        if writable:
            raise refusal(name, "is reversed or big-endian; load into a plain array")
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    dtype = _dtype_or_refuse(name, array.dtype)
    keep.append(array)
    if array.flags.c_contiguous:
        return Described(name, dtype, array.shape, array.ctypes.data, array.nbytes)
    size = _reach(array.shape, array.strides, array.itemsize)
    return Described(name, dtype, array.shape, array.ctypes.data, size, array.strides)


def _describe_distributed(name: str, tensor: Any, keep: list[Any], writable: bool) -> Described | None:
    try:
        box = _dtensor.locate(tensor)
    except ValueError as why:
        raise refusal(name, str(why)) from None
    if box is None:
        return None
    start, shape = box
    with sys.modules["torch"].no_grad():
        local = tensor.to_local()
    if hasattr(local, "wait"):  # The result of a collective that may still be running.
        local = local.wait()
    described = describe(name, local, keep, writable=writable)
    if tuple(local.shape) != shape and (local.numel() > 0 or 0 not in shape):
        raise refusal(name, f"has the local shape {list(local.shape)}, but its placements give {list(shape)}")
    dtype = described.dtype
    return described._replace(
        shape=in_values(dtype, shape), start=in_values(dtype, start), whole=in_values(dtype, tuple(tensor.shape))
    )

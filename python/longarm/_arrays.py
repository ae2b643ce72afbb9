"""Any array as a contiguous buffer of plain bytes, with no copy, or else an error that says why not.

numpy and torch are never imported here: an object can only be theirs if the program has imported them.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Protocol, TypeAlias

from . import _native
from ._errors import Errc, Error, error


class SupportsBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Data: TypeAlias = SupportsBuffer | SupportsDLPack


def readable(data: Any, *, copy: bool = True, lasting: bool = False) -> Any:
    """The bytes of `data` in C order. If it isn't contiguous they are a copy, or if `copy` is False, refused.

    `lasting` says that the program runs on while the bytes are in use.
    """
    if type(data) is bytes:
        return data
    if _native.is_plain(data, False):
        return _on_current_stream(data) if isinstance(data, _native.Block) else data
    return _convert(data, "the data", copy, lasting)


def writable(data: Any, *, lasting: bool = False) -> Any:
    """The bytes of `data` themselves, which are about to be written."""
    memory = lendable(data, lasting=lasting)
    note_write(getattr(data, "_tensor", data))
    return memory


def note_write(data: Any) -> None:
    """Tells autograd, so that a backward pass that has saved this tensor fails rather than use the new values."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor) and not data.is_inference():
        torch.autograd.graph.increment_version(data)


def lendable(data: Any, *, lasting: bool = False) -> Any:
    """The bytes of `data` themselves, which may be written some time."""
    if type(data) is bytearray:
        return data
    if _native.is_plain(data, True):
        return _on_current_stream(data) if isinstance(data, _native.Block) else data
    converted = _convert(data, "the destination", False, lasting)
    if not _native.is_plain(converted, True):
        raise _refusal("the destination", data, "is read-only; use a bytearray, or an array that can be written")
    return converted


def payload(data: Any, *, lasting: bool = False) -> Any:
    """As `readable`, for a part of a call: text is sent as UTF-8, and None as nothing."""
    if data is None:
        return b""
    return data.encode() if isinstance(data, str) else readable(data, lasting=lasting)


def size_of(prepared: Any) -> int:
    """In bytes, for what the functions above return."""
    return len(prepared) if isinstance(prepared, _native.Block) else memoryview(prepared).nbytes


def _refusal(role: str, data: object, why: str, code: Errc = Errc.invalid_argument) -> Error:
    return error(code, f"{role} ({type(data).__name__}) {why}")


def _not_contiguous(role: str, data: object) -> Error:
    return _refusal(role, data, "is not C-contiguous; use a contiguous copy of it")


def _convert(data: Any, role: str, copy: bool, lasting: bool) -> Any:
    if isinstance(data, _native.Block) and data._gpu() is not None:
        return data
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor):
        return _from_torch(torch, data, role, copy, lasting)
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(data, numpy.ndarray):
        return _from_numpy(numpy, data, role, copy)
    try:
        view = memoryview(data)
    except TypeError:
        return _from_dlpack(data, role)
    with view:
        if any("O" in types for types in view.format.split(":")[::2]):
            raise _refusal(role, data, "holds Python objects, not plain data")
        if view.c_contiguous:
            return data
        if not copy:
            raise _not_contiguous(role, data)
        return view.tobytes()


def _from_numpy(numpy: Any, array: Any, role: str, copy: bool) -> Any:
    if array.dtype.hasobject:
        raise _refusal(role, array, "holds Python objects, not plain data")
    if not array.flags.c_contiguous and not copy:
        raise _not_contiguous(role, array)
    # Some types, such as datetime64 and bfloat16, have no buffer of their own.
    return numpy.ascontiguousarray(array).reshape(-1).view(numpy.uint8)


def current_stream(torch: Any, tensor: Any) -> int | None:
    """The stream whose work comes before a transfer: 0 for host memory, and None for memory that can't be used."""
    if tensor.is_cuda and torch.version.hip is None:
        return int(torch.cuda.current_stream(tensor.device).cuda_stream)
    return 0 if tensor.is_cpu else None


def _on_current_stream(block: _native.Block) -> _native.Block:
    gpu = block._gpu()
    if gpu is None:
        return block
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return block._on_stream(0)
    return block._on_stream(torch.cuda.current_stream(gpu).cuda_stream)


def _from_torch(torch: Any, tensor: Any, role: str, copy: bool, lasting: bool) -> Any:
    stream = current_stream(torch, tensor)
    if stream is None:
        why = f"is on device {tensor.device}, but only host and CUDA memory can be used; use .cpu()"
        raise _refusal(role, tensor, why, Errc.not_supported)
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise _refusal(role, tensor, "is sparse, quantized or nested; use a dense tensor")
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        if not copy and (tensor.is_conj() or tensor.is_neg()):
            why = "is a conjugated or negated view; use .resolve_conj().resolve_neg(), which gives a plain tensor"
            raise _refusal(role, tensor, why)
        if not copy:
            raise _not_contiguous(role, tensor)
        tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    if tensor.numel() == 0:
        return bytearray()
    try:
        # A tensor keeps its shape when its storage is shrunk, as FSDP does, and a DTensor has no storage of its own.
        storage = tensor.untyped_storage()
        whole = storage.data_ptr() != 0 and (
            storage.nbytes() >= (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
        )
    except RuntimeError:
        whole = False
    if not whole:
        raise _refusal(role, tensor, "has no memory of its own for its elements; for a DTensor, use .to_local()")
    if lasting:
        forbid_resizing(storage)
    try:
        return _native.from_dlpack(torch.to_dlpack(tensor), stream)
    except (BufferError, RuntimeError):  # DLPack has no code for its type.
        return _native.from_dlpack(torch.to_dlpack(tensor.detach().reshape(-1).view(torch.uint8)), stream)


def forbid_resizing(storage: Any) -> None:
    """Resizing torch's storage would free the bytes under a transfer. A numpy view is the one way to forbid that."""
    torch = sys.modules.get("torch")
    if torch and isinstance(storage, torch.UntypedStorage) and storage.device.type == "cpu" and storage.resizable():
        with contextlib.suppress(RuntimeError):  # There is no numpy.
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def _from_dlpack(data: Any, role: str) -> Any:
    if not hasattr(data, "__dlpack__"):
        hint = "; use .encode()" if isinstance(data, str) else ""
        raise TypeError(f"{role} must have a buffer or DLPack, and {type(data).__name__} has neither{hint}")
    # Given no stream, an array on a GPU makes CUDA's default stream wait for its work, and the library waits for that.
    try:
        capsule = data.__dlpack__(max_version=(1, 0))
    except TypeError:  # It is from before DLPack had versions.
        capsule = data.__dlpack__()
    return _native.from_dlpack(capsule, 0)

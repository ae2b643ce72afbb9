"""Makes torch tensors and numpy arrays of safetensors' types. A framework is imported when it is first asked for."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from typing import Any

from .._errors import Errc, error

# torch, numpy and ml_dtypes agree on these names.
TYPE_NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
# The types smaller than a byte stay packed. Only torch has a type for one of them, whose element is two values.
PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
TORCH_F4 = "float4_e2m1fn_x2"


def packed_shape(dtype: str, shape: Sequence[int]) -> list[int]:
    """The shape in bytes of a type smaller than a byte: by rows if those are whole bytes, and otherwise flat."""
    bits = PACKED_BITS[dtype]
    return [*shape[:-1], shape[-1] * bits // 8] if shape[-1] * bits % 8 == 0 else [math.prod(shape) * bits // 8]


def _lacks(library: str, name: str, dtype: str, remedy: str) -> Exception:
    return error(Errc.not_supported, f"tensor {name!r} is {dtype}, which {library} lacks; {remedy}")


def _make_torch(name: str, dtype: str, shape: Sequence[int], buffer: Any, device: str) -> Any:
    torch = importlib.import_module("torch")
    if dtype in PACKED_BITS:
        kind = getattr(torch, TORCH_F4, torch.uint8) if dtype == "F4" else torch.uint8
    elif (kind := getattr(torch, TYPE_NAMES[dtype], None)) is None:
        raise _lacks("this torch", name, dtype, "upgrade it")
    if buffer is None:
        return torch.empty(shape, dtype=kind, device=device)
    return torch.frombuffer(buffer, dtype=kind).reshape(shape)


def _make_numpy(name: str, dtype: str, shape: Sequence[int], buffer: Any) -> Any:
    numpy = importlib.import_module("numpy")
    kind: Any = TYPE_NAMES.get(dtype, "uint8")
    if kind.startswith(("bfloat", "float8")):
        try:
            kind = getattr(importlib.import_module("ml_dtypes"), kind)
        except (ImportError, AttributeError):
            raise _lacks("numpy", name, dtype, 'install a recent ml_dtypes, or use framework="pt"') from None
    return numpy.empty(shape, kind) if buffer is None else numpy.frombuffer(buffer, kind).reshape(shape)


class Framework:
    """What `get_tensor` and `get_slice` return."""

    def __init__(self, framework: str, device: object) -> None:
        if framework not in ("pt", "torch", "pytorch", "np", "numpy"):
            raise error(Errc.invalid_argument, f'framework is {framework!r}, but it must be "pt" or "np"')
        self._is_numpy = framework in ("np", "numpy")
        self._device = f"cuda:{device}" if isinstance(device, int) else str(device).strip().lower()
        kind = self._device.partition(":")[0]
        self.on_gpu = kind == "cuda"
        if kind != "cpu" and (self._is_numpy or not self.on_gpu):
            why = f'device is {device!r}, but it must be "cpu", or with framework="pt", "cuda"'
            raise error(Errc.not_supported, why)

    def make(self, name: str, dtype: str, shape: Sequence[int], buffer: Any = None) -> Any:
        """A tensor on `buffer`, or else on new memory."""
        stored = packed_shape(dtype, shape) if dtype in PACKED_BITS else shape
        if self._is_numpy:
            return _make_numpy(name, dtype, stored, buffer)
        return _make_torch(name, dtype, stored, buffer, self._device)

"""A served model as frameworks take one: its small files in a directory, and its tensors read when they are indexed."""

from __future__ import annotations

import hashlib
import pathlib
import tempfile
from collections.abc import Mapping
from typing import Any

from ._client import Client, split_location
from ._errors import Errc, Error, error
from ._replicas import Replicas
from .weights import TensorSlice
from .weights._frameworks import Framework

SCHEME = "longarm://"
# A snapshot often has its weights in several formats. The limit is for those not named here, and far above a tokenizer.
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".ot", ".onnx", ".onnx_data",
            ".tflite", ".mlmodel", ".npz")
_LARGEST_FILE = 128 << 20


def read_small_files(location: str, options: Any, endings: tuple[str, ...] = ("",)) -> dict[str, bytes]:
    """One version of the folder at `location`, without weights or a trainer's files, by the paths within it."""
    prefix = split_location(location)[1].rstrip("/") + "/"
    reads = {}
    with Client(**options) as client, Replicas(client, location) as folder:
        for region in folder.regions:
            name = region.name.removeprefix(prefix)
            is_small = region.size <= _LARGEST_FILE and not name.endswith(_WEIGHTS) and not name.startswith("rank-")
            if is_small and name.endswith(endings) and region.name.startswith(prefix):
                reads[name] = folder.async_read(region)
        return {name: read.wait() for name, read in reads.items()}


def as_directory(files: Mapping[str, bytes], parent: pathlib.Path) -> pathlib.Path:
    """A directory in `parent` that is named after its contents. Any number of processes may ask for it at once."""
    contents = sorted((name, hashlib.sha256(data).hexdigest()) for name, data in files.items())
    directory = parent / hashlib.sha256(repr(contents).encode()).hexdigest()[:32]
    if directory.is_dir():
        return directory
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        new = pathlib.Path(scratch, "new")
        new.mkdir()
        for name, data in files.items():
            if {"", ".", ".."} & set(name.split("/")):
                raise error(Errc.corrupt, f"the served file {name!r} has no path within its folder; rename it")
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(data)
        try:
            new.rename(directory)
        except OSError:
            if not directory.is_dir():
                raise
    return directory


class LazyTensor(TensorSlice):
    """As a slice of a mapped safetensors file: on the server's host, `[...]` is a view that is copied on writing."""

    @property
    def dtype(self) -> Any:
        return Framework("pt", "cpu").make(self._name, self._dtype, [0]).dtype

    def empty(self, device: str) -> Any:
        """A tensor to load all of it into."""
        return Framework("pt", device).make(self._name, self._dtype, self._shape)

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def __getitem__(self, index: Any) -> Any:
        if index is ... and self._weights.transport == "local" and self._weights.version is None:
            try:
                return self._weights.get_tensor(self._name, copy=False)
            except Error as refusal:
                if refusal.code is not Errc.not_supported:
                    raise
        return super().__getitem__(index)

"""What a run's folder holds. docs/guides/training-checkpoints.md describes it."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import pickle
import re
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import metadata as dcp

from .._errors import Errc, Error, error

VERSION = 1
# How a chunk is stored, if not as the plain elements of a type.
BYTES = "bytes"
TORCH_SAVE = "torch.save"

_NAME = re.compile(r"step-(0|[1-9][0-9]*)/(?:[0-9a-f]{32}\.(?:data|index)|([0-9]+)-[0-9a-f]{16}\.manifest)")


class Name(NamedTuple):
    step: int
    order: int | None  # Only a manifest has one. Of a step's saves, the one with the highest order counts.


def parse_name(name: str) -> Name | None:
    """None for a file that no writer has made."""
    found = _NAME.fullmatch(name)
    return Name(int(found[1]), int(found[2]) if found[2] else None) if found else None


def folder_of(step: int) -> str:
    return f"step-{step}"


def new_file(step: int, kind: str) -> str:
    """No name is used twice, so two saves never mix. A rank makes up its own, since a planner may cache its plan."""
    return f"{folder_of(step)}/{secrets.token_hex(16)}.{kind}"


def new_manifest(step: int, order: int) -> str:
    return f"{folder_of(step)}/{order}-{secrets.token_hex(8)}.manifest"


class Place(NamedTuple):
    """Where a chunk is."""

    file: str
    offset: int
    size: int
    encoding: str


class Manifest(NamedTuple):
    index_file: str
    sizes: dict[str, int]  # Of every file of the save, the index included.


class Index(NamedTuple):
    metadata: dcp.Metadata
    places: dict[dcp.MetadataIndex, tuple[Place, torch.Size]]  # With the chunk's shape.


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def type_named(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        why = f"the checkpoint has the type {name!r}, which torch {torch.__version__} lacks; upgrade torch"
        raise error(Errc.not_supported, why)
    return dtype


@contextlib.contextmanager
def _parsing(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, EOFError) as why:
        raise error(Errc.corrupt, f"{name} is malformed ({why!r}); remove its step, or give another step=") from why


def _encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def encode_manifest(manifest: Manifest) -> bytes:
    return _encode({"version": VERSION, "index": manifest.index_file, "files": manifest.sizes})


def decode_manifest(name: str, data: bytes) -> Manifest:
    with _parsing(name):
        fields = json.loads(data)
        if fields["version"] != VERSION:
            why = f"{name} has format version {fields['version']}, and this Longarm reads {VERSION}; upgrade Longarm"
            raise error(Errc.not_supported, why)
        sizes = {file: int(size) for file, size in fields["files"].items()}
        if fields["index"] not in sizes:
            raise ValueError("its index is not among its files")
        return Manifest(fields["index"], sizes)


def encode_index(metadata: dcp.Metadata, places: dict[dcp.MetadataIndex, Place]) -> bytes:
    files = {file: number for number, file in enumerate(dict.fromkeys(place.file for place in places.values()))}

    def place_of(key: str, start: torch.Size | None = None) -> list[Any]:
        place = places[dcp.MetadataIndex(key, start)]
        return [files[place.file], *place[1:]]

    def entry(key: str, stored: Any) -> dict[str, Any]:
        if isinstance(stored, dcp.BytesStorageMetadata):
            return {"place": place_of(key)}
        return {
            "dtype": type_name(stored.properties.dtype),
            "shape": stored.size,
            "requires_grad": stored.properties.requires_grad,
            "chunks": [[chunk.offsets, chunk.sizes, place_of(key, chunk.offsets)] for chunk in stored.chunks],
        }

    entries = {key: entry(key, stored) for key, stored in metadata.state_dict_metadata.items()}
    planner = io.BytesIO()
    torch.save(metadata.planner_data, planner)
    return _encode({"files": list(files), "entries": entries, "planner": base64.b64encode(planner.getvalue()).decode()})


def load_safely(what: str, data: bytes | bytearray) -> Any:
    try:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as why:
        remedy = "if you trust it, pass its classes to torch.serialization.add_safe_globals"
        raise error(Errc.not_supported, f"{what} holds more than plain data; {remedy}") from why


def decode_index(name: str, data: bytes, manifest: Manifest) -> Index:
    places: dict[dcp.MetadataIndex, tuple[Place, torch.Size]] = {}

    def note(key: str, start: list[int] | None, shape: list[int], stored: list[Any]) -> None:
        number, offset, size, encoding = stored
        place = Place(fields["files"][number], offset, size, encoding)
        if not 0 <= offset <= offset + size <= manifest.sizes[place.file]:
            raise ValueError(f"{key} lies outside its file")
        if encoding not in (BYTES, TORCH_SAVE) and size != torch.Size(shape).numel() * type_named(encoding).itemsize:
            raise ValueError(f"the size of {key} doesn't fit its shape")
        places[dcp.MetadataIndex(key, start)] = place, torch.Size(shape)

    def entry(key: str, stored: dict[str, Any]) -> Any:
        if "place" in stored:
            note(key, None, [], stored["place"])
            return dcp.BytesStorageMetadata()
        chunks = []
        for start, shape, place in stored["chunks"]:
            note(key, start, shape, place)
            chunks.append(dcp.ChunkStorageMetadata(torch.Size(start), torch.Size(shape)))
        properties = dcp.TensorProperties(type_named(stored["dtype"]), requires_grad=stored["requires_grad"])
        return dcp.TensorStorageMetadata(properties, torch.Size(stored["shape"]), chunks)

    with _parsing(name):
        fields = json.loads(data)
        entries = {key: entry(key, stored) for key, stored in fields["entries"].items()}
        planner = load_safely(f"the planner's data in {name}", base64.b64decode(fields["planner"]))
        return Index(dcp.Metadata(entries, planner), places)

"""Where a DTensor's local tensor lies in the whole."""

from __future__ import annotations

import functools
from typing import Any

# Indexes along one dimension, in the order in which a rank holds them.
_Runs = list[range]


def _chunk(runs: _Runs, count: int, index: int) -> _Runs:
    """One of `count` chunks, cut as by `torch.chunk`: all of one size, until nothing is left."""
    size = -(-sum(map(len, runs)) // count)
    first, chunk = size * index, []
    for run in runs:
        chunk.append(run[max(first, 0) : max(first + size, 0)])
        first -= len(run)
    return [run for run in chunk if run]


@functools.lru_cache(maxsize=1024)
def _locate(
    whole: tuple[int, ...], placements: tuple[Any, ...], mesh: tuple[int, ...], coordinate: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    held = [[range(length)] for length in whole]
    for placement, count, index in zip(placements, mesh, coordinate, strict=True):
        if placement.is_replicate():
            continue
        if not (placement.is_shard() or hasattr(placement, "split_factor")):
            raise ValueError(f"has the placement {placement}; redistribute it to Shard or Replicate")
        # FSDP on top of tensor parallelism takes its chunk from each of several parts.
        factor, runs = int(getattr(placement, "split_factor", 1)), held[placement.dim]
        parts = [_chunk(runs, factor, part) for part in range(factor)]
        held[placement.dim] = [run for part in parts for run in _chunk(part, count, index)]
    if any(runs[i].stop != runs[i + 1].start for runs in held for i in range(len(runs) - 1)):
        raise ValueError(f"has the placements {placements}, which don't give a rank one box; redistribute it")
    return tuple(runs[0].start if runs else 0 for runs in held), tuple(sum(map(len, runs)) for runs in held)


def locate(tensor: Any) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The start and the shape of this rank's box, or None if it isn't in the mesh. Raises `ValueError`."""
    mesh = tensor.device_mesh
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return None
    return _locate(tuple(tensor.shape), tuple(tensor.placements), tuple(mesh.shape), tuple(coordinate))

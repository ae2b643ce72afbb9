"""Python's indexes, such as `[:, 1024:2048]`, as boxes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._errors import Errc
from ._tensors import Described, refusal


class Selection(NamedTuple):
    """The first three have a number for each dimension of the whole tensor."""

    start: list[int]
    step: list[int]
    shape: list[int]
    result: list[int]  # The shape that indexing gives.
    kept: list[int | None]  # The dimension of `result` that each one became, unless an integer took it away.


def _expand(name: str, index: Any, dimensions: int) -> list[Any]:
    items = list(index) if isinstance(index, tuple | list) else [index]
    if isinstance(index, list) and not (items and all(isinstance(item, slice) for item in items)):
        raise TypeError(f"tensor {name!r} can't be indexed by a list of positions")
    ellipses = [at for at, item in enumerate(items) if item is ...]
    missing = dimensions - sum(item is not None and item is not ... for item in items)
    if missing < 0 or len(ellipses) > 1:
        raise refusal(name, f"has {dimensions} dimensions, which the index {index!r} doesn't fit")
    at = ellipses[0] if ellipses else len(items)
    return items[:at] + [slice(None)] * missing + items[at + 1 :]


def _position(name: str, item: Any, length: int) -> int:
    if isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "ndim", 0) != 0:
        raise TypeError(f"tensor {name!r} can be indexed by integers, slices, ... and None, not {type(item).__name__}")
    position = operator.index(item)
    if not -length <= position < length:
        raise refusal(name, f"has no index {position} in a dimension of {length}", Errc.out_of_range)
    return position % length


def select(name: str, whole: Sequence[int], index: Any) -> Selection:
    """As basic indexing in torch."""
    chosen = Selection([], [], [], [], [])
    for item in _expand(name, index, len(whole)):
        if item is None:
            chosen.result.append(1)
            continue
        length = whole[len(chosen.start)]
        if isinstance(item, slice):
            if item.step is not None and item.step < 1:
                raise refusal(name, f"can't be sliced with a step of {item.step}; a step is 1 or more")
            positions = range(length)[item]
            chosen.kept.append(len(chosen.result))
            chosen.result.append(len(positions))
        else:
            first = _position(name, item, length)
            positions = range(first, first + 1)
            chosen.kept.append(None)
        chosen.start.append(positions.start)
        chosen.step.append(positions.step if len(positions) > 1 else 1)
        chosen.shape.append(len(positions))
    return chosen


def as_target(tensor: Described, chosen: Selection) -> Described:
    """The memory for `whole[index]`."""
    if list(tensor.shape) != chosen.result:
        why = f"has a slice of the shape {chosen.result}, but the memory for it has {list(tensor.shape)}"
        raise refusal(tensor.name, why)
    strides = [0 if at is None else tensor.strides[at] for at in chosen.kept] if tensor.strides else ()
    return tensor._replace(shape=chosen.shape, strides=strides, start=chosen.start, step=chosen.step)


def as_share(tensor: Described, index: Any) -> Described:
    """A rank's `whole[index]`, where the shape of the whole isn't known."""
    start = []
    for at, item in enumerate(_expand(tensor.name, index, len(tensor.shape))):
        if not isinstance(item, slice) or item.step not in (None, 1) or (item.start or 0) < 0:
            raise refusal(tensor.name, f"has the index {item!r}, but a published slice is start:stop, from 0 or more")
        start.append(operator.index(item.start or 0))
        if item.stop is not None and item.stop - start[-1] != tensor.shape[at]:
            raise refusal(tensor.name, f"has {tensor.shape[at]} in dimension {at}, which {item!r} doesn't match")
    return tensor._replace(start=start)

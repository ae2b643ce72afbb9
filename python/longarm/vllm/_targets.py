"""Turns vLLM's plan, which says where a rank's part of each checkpoint tensor goes, into targets for a load."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import torch
from vllm.distributed.weight_transfer.base import ParamMeta
from vllm.model_executor.model_loader.reload import plan_loads
from vllm.model_executor.model_loader.reload.direct import mark_loaded

from .._model_files import LazyTensor
from .._process import logger
from ..weights import Weights

_CONVERTIBLE = {torch.float16, torch.bfloat16, torch.float32, torch.float64}


def make_plan(model: Any, served: Weights) -> Any:
    """None where vLLM has none, as under quantisation while loading."""
    tensors = {name: LazyTensor(served, name) for name in served}
    try:
        return plan_loads(model, [ParamMeta(name, each.dtype, each.get_shape()) for name, each in tensors.items()])
    except RuntimeError as refusal:
        logger.warning("each rank reads whole tensors, since vLLM has no plan for this model: %s", refusal)
        return None


def whole_tensors(served: Weights, names: Collection[str] | None = None) -> Iterator[tuple[str, torch.Tensor]]:
    """For vLLM's ordinary loading, one at a time."""
    for name in served if names is None else names:
        yield name, LazyTensor(served, name)[...]


def _as_target(view: torch.Tensor, shape: list[int], dtype: torch.dtype) -> torch.Tensor | None:
    """The view in the shape of its slice, if a load can write to it."""
    is_reachable = view.is_cpu or (view.is_cuda and torch.version.hip is None)
    if is_reachable and (view.dtype == dtype or {view.dtype, dtype} <= _CONVERTIBLE):
        with contextlib.suppress(RuntimeError):  # Its rows may be interleaved with another's.
            return view.view(shape)
    return None


class Targets:
    """`tensors`, `slices` and `sources` are for `load_into` or a `Subscriber`.

    Most tensors are views of the model's parameters, and `views` has those. The others, and those that `staged` names,
    are in host memory, and `finish` copies them into the model. `unplanned` names what vLLM must be given whole.
    """

    def __init__(self, plan: Any, staged: Collection[str] = ()) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.slices: dict[str, tuple[slice, ...]] = {}
        self.sources: dict[str, str] = {}
        self.views: dict[str, torch.Tensor] = {}
        self.unplanned = [name for name, entry in plan.entries.items() if entry.writes is None]
        self.parameters = {
            f"{write.module}.{write.tensor}".removeprefix(".")
            for entry in plan.entries.values()
            for write in entry.writes or ()
        }
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []

        for name, entry in plan.entries.items():
            for part, (box, view) in enumerate(plan.get_dest(name) or ()):
                key = f"{name} (part {part + 1})" if part else name
                shape = [stop - start for start, stop in box]
                target = None if key in staged else _as_target(view, shape, entry.dtype)
                if target is None:
                    target = torch.empty(shape, dtype=entry.dtype, device="cpu")
                    self._copies.append((view, target))
                else:
                    self.views[key] = target
                self.tensors[key], self.sources[key] = target, name
                self.slices[key] = tuple(slice(*bounds) for bounds in box)

    def finish(self, model: Any) -> None:
        """After `tensors` have been filled."""
        for view, staged in self._copies:
            view.copy_(staged.view(view.shape))
        for name in self.parameters:
            mark_loaded(model, name)

"""`--load-format longarm`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from vllm.model_executor.model_loader import BaseModelLoader, DefaultModelLoader
from vllm.model_executor.model_loader.reload import direct, lifecycle

from .. import weights
from .._errors import Errc, error
from ._ranks import on_all_ranks
from ._targets import Targets, make_plan, whole_tensors


@contextlib.contextmanager
def _as_in_a_reload(model: Any) -> Iterator[None]:
    """vLLM plans only reloads. A new model already has the layout that a reload restores, so it is marked as in one.

    The marks are then taken off, and vLLM processes the weights once, just as if they had come from a disk.
    """
    direct.record_checkpoint_layout(model)
    model._direct_reload_begun = True
    try:
        yield
    finally:
        for mark in ("_direct_reload_begun", "_required_params", "_ckpt_owner", "_ckpt_param_names", "_ckpt_modules"):
            vars(model).pop(mark, None)
        for _, tensor in direct.loadable_tensors(model):
            vars(tensor).pop("_ckpt", None)
        direct.track_loaded_params(model)


def _load_planned(model: Any, served: weights.Weights, plan: Any) -> set[str] | None:
    """Returns the names of the parameters that were loaded, if the model tells them."""
    targets = Targets(plan)
    served.load_into(targets.tensors, slices=targets.slices, sources=targets.sources, convert=True)
    targets.finish(model)
    if not targets.unplanned:
        return targets.parameters
    lifecycle._weight_update_active = True  # Or some models take these few tensors for the whole checkpoint.
    try:
        others = model.load_weights(whole_tensors(served, targets.unplanned))
    finally:
        lifecycle._weight_update_active = False
    return None if others is None else targets.parameters | set(others)


class LongarmLoader(BaseModelLoader):  # type: ignore[misc]
    """Its extra configuration is `location`, which is `ADDRESS/NAME`, and any option of `longarm.Client`."""

    def __init__(self, load_config: Any) -> None:
        super().__init__(load_config)
        self._options = dict(load_config.model_loader_extra_config)
        if "location" not in self._options:
            why = 'name the model longarm://ADDRESS/NAME, or give model_loader_extra_config a "location"'
            raise error(Errc.invalid_argument, f"the load format 'longarm' has nowhere to load from; {why}")
        self._location = self._options.pop("location")

    def _open(self, model: Any) -> weights.Weights:
        if getattr(model, "secondary_weights", ()):
            why = f"{type(model).__name__} takes weights from several repositories; use another load format"
            raise error(Errc.not_supported, why)
        served = weights.open(self._location, **self._options)
        if served.version is None:
            return served
        newest = max(number for _, number in on_all_ranks(lambda: served.version))
        if newest == served.version:
            return served
        served.close()
        return weights.open(f"{self._location}@{newest}", **self._options)

    def download_model(self, model_config: Any) -> None:
        """Nothing is kept on this host."""

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        speculation = vllm_config.speculative_config
        is_another = speculation and model_config.model != speculation.target_model_config.model
        if is_another and not speculation.draft_load_config:
            why = f"{self._location} is not the draft model {model_config.model}; give that a draft_load_config"
            raise error(Errc.invalid_argument, why)
        return super().load_model(vllm_config=vllm_config, model_config=model_config, prefix=prefix)

    def get_all_weights(self, model_config: Any, model: Any) -> Iterator[tuple[str, torch.Tensor]]:
        with self._open(model) as served:
            yield from whole_tensors(served)

    def load_weights(self, model: Any, model_config: Any) -> None:
        with self._open(model) as served, torch.no_grad():
            plan = None
            if direct.direct_reload_enabled() and not direct.reloads_directly(model):
                with _as_in_a_reload(model):
                    plan = make_plan(model, served)
            loaded = _load_planned(model, served, plan) if plan else model.load_weights(whole_tensors(served))
        if model_config.quantization is None and loaded is not None:
            DefaultModelLoader.track_weights_loading(self, model, set(loaded))

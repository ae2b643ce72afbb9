"""The workers' half of the weight-transfer backend `longarm`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed.weight_transfer.base import WeightTransferEngine, WeightTransferInitInfo, WeightTransferUpdateInfo
from vllm.model_executor.model_loader.reload import finish_reload, start_reload

from .. import weights
from .._errors import Errc, error
from ._ranks import on_all_ranks
from ._targets import Targets, make_plan, whole_tensors

_DEFAULT_TIMEOUT = 300  # vLLM's own clients wait as long for an update.
_MOST_ROUNDS = 10
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass
class InitInfo(WeightTransferInitInfo):  # type: ignore[misc]
    location: str
    options: dict[str, Any]


@dataclass
class UpdateInfo(WeightTransferUpdateInfo):  # type: ignore[misc]
    version: int | None = None


def _fingerprint(tensor: torch.Tensor) -> torch.Tensor:
    """The sums of its bits along each dimension, so that it also changes when the elements only move."""
    bits = torch.atleast_2d(tensor).view(_INTEGERS[tensor.element_size()])
    return torch.cat([bits.sum(dimension, dtype=bits.dtype).flatten() for dimension in (-2, -1)])


class _Following:
    """Keeps a rank's slices up with one run of a trainer, by patches.

    A patch is right only for memory that still holds the last version. vLLM may have rewritten that for a kernel, or
    have dropped it while asleep. A slice that has been found so is kept in host memory from then on.
    """

    def __init__(self, info: InitInfo, plan: Any) -> None:
        self._info = info
        self._plan = plan
        self._staged: set[str] = set()
        self._subscribe()

    def _subscribe(self) -> None:
        self._targets = targets = Targets(self._plan, self._staged)
        self._fingerprints: dict[str, torch.Tensor] = {}
        entries = [self._plan.entries[name] for name in targets.unplanned]
        self._whole = {entry.name: torch.empty(entry.shape, dtype=entry.dtype, device="cpu") for entry in entries}
        self._subscriber = weights.Subscriber(
            self._info.location,
            targets.tensors | self._whole,
            slices=targets.slices,
            sources=targets.sources,
            convert=True,
            **self._info.options,
        )

    def load(self, model: Any, version: int) -> weights.Version | None:
        views = self._targets.views
        if rewritten := [key for key, was in self._fingerprints.items() if not was.equal(_fingerprint(views[key]))]:
            self._staged.update(rewritten)
            self._subscriber.close()
            self._subscribe()
        held = self._subscriber.apply(version=version, timeout=self._info.options["timeout"])
        self._fingerprints = {key: _fingerprint(view) for key, view in self._targets.views.items()}
        self._targets.finish(model)
        if self._whole:
            model.load_weights((name, tensor.clone()) for name, tensor in self._whole.items())  # It may change them.
        return held

    def close(self) -> None:
        self._subscriber.close()


class LongarmEngine(WeightTransferEngine):  # type: ignore[misc]
    """`init_info` is `location` and any option of `longarm.Client`. `update_info` may have a `version` to wait for."""

    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    _info: InitInfo | None = None
    _run: str | None = None
    _following: _Following | None = None

    def parse_init_info(self, init_dict: dict[str, Any]) -> InitInfo:
        options = {"timeout": _DEFAULT_TIMEOUT, **init_dict}
        if "location" not in options:
            raise error(Errc.invalid_argument, 'init_info needs a "location", such as "@trainer/policy"')
        return InitInfo(options.pop("location"), options)

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        self.shutdown()
        self._info = init_info

    def start_weight_update(self) -> None:
        start_reload(self.model)

    def receive_weights(self, update_info: UpdateInfo) -> None:
        info = self._info
        if info is None:
            raise error(Errc.invalid_argument, "there is no trainer to follow; call init_weight_transfer_engine first")
        least = update_info.version
        for _ in range(_MOST_ROUNDS):  # A trainer that doesn't wait may publish while the ranks load.
            with torch.no_grad():
                held = on_all_ranks(lambda: self._load(info, least))
            if len(held) == 1:
                return
            least = max(number for _, number in held) if len({run for run, _ in held}) == 1 else None
        why = f"the ranks loaded different versions of {info.location} {_MOST_ROUNDS} times; publish less often"
        raise error(Errc.stale, why)

    def _load(self, info: InitInfo, least: int | None) -> weights.Version | None:
        with weights.open(info.location, wait=True, **info.options) as newest:
            if newest.version is None:
                raise error(Errc.invalid_argument, f"{info.location} is a checkpoint; name what a Publisher serves")
            number = max(newest.version, least or 0)
            if newest.version.run != self._run:  # A new run counts from 1 again, and may have other tensors.
                self._stop_following()
                plan = make_plan(self.model, newest)
                self._following = _Following(info, plan) if plan else None
                self._run = newest.version.run
        if self._following:
            return self._following.load(self.model, number)
        with weights.open(f"{info.location}@{number}", wait=True, **info.options) as served:
            self.model.load_weights(whole_tensors(served))
            return served.version

    def finish_weight_update(self) -> None:
        finish_reload(self.model, self.model_config, self.device)

    def _stop_following(self) -> None:
        if self._following:
            self._following.close()
        self._following = self._run = None

    def shutdown(self) -> None:
        self._stop_following()
        self._info = None

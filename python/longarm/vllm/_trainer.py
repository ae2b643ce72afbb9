"""The trainer's half of the weight-transfer backend `longarm`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from vllm.distributed.weight_transfer import WeightTransferTrainerFactory, base

from .._errors import Errc, error
from ..weights import Publisher


@dataclass
class TrainerInitInfo(base.TrainerInitInfo):  # type: ignore[misc]
    """For `WeightTransferTrainerFactory.trainer_init`, on every rank. It also takes the keyword `rank`.

    `publisher` is this rank's, and stays yours to close. `location` is where vLLM finds it, such as "@trainer/policy",
    and `client_options` are for vLLM's `longarm.Client`.
    """

    backend: ClassVar[str] = "longarm"

    publisher: Publisher
    location: str
    client_options: dict[str, Any] = field(default_factory=dict)


def _slice_of(meta: Any, rank: int) -> tuple[slice, ...]:
    """Where a rank's piece lies. Each axis of the mesh cuts what the outer ones have left, as `torch.chunk` does."""
    held = [range(length) for length in meta.shape]
    coordinate = torch.unravel_index(torch.tensor(meta.owners.index(rank)), meta.mesh_shape)
    for placement, count, index in zip(meta.placements, meta.mesh_shape, map(int, coordinate), strict=True):
        if isinstance(placement, base.Shard):
            size = -(-len(held[placement.dim]) // count)
            held[placement.dim] = held[placement.dim][index * size : (index + 1) * size]
    return tuple(slice(each.start, each.stop) for each in held)


class LongarmTrainerEngine(base.TrainerWeightTransferEngine):  # type: ignore[misc]
    """Each rank publishes what it holds, with no gathering if the source can give pieces. Rank 0 then tells vLLM."""

    init_info_cls = TrainerInitInfo

    def __init__(self, init_info: TrainerInitInfo, client: Any, source: Any) -> None:
        super().__init__(client=client, source=source, is_sender=init_info.is_sender, rank=init_info.rank)
        self._publisher = init_info.publisher
        self._names = set(source.owned_names(self.rank))
        self._slices = {}
        for at, meta in enumerate(source.metadata):
            if not source.implements_iter_local():
                owners = meta.owners or (0,)
                if owners[at % len(owners)] != self.rank:  # One copy of a whole tensor is enough.
                    self._names.discard(meta.name)
            elif meta.placements and meta.name in self._names:
                self._slices[meta.name] = _slice_of(meta, self.rank)

    @classmethod
    def trainer_init(cls, init_info: TrainerInitInfo, *, client: Any, source: Any = None) -> LongarmTrainerEngine:
        if source is None:
            raise error(Errc.invalid_argument, "the backend 'longarm' needs a source, such as ModuleSource(model)")
        engine = cls(init_info, client, source)
        if engine.is_sender:
            client.init_weight_transfer_engine({"location": init_info.location, **init_info.client_options})
        return engine

    def send_weights(self) -> None:
        source = self.source
        is_lasting = type(source) is base.ModuleSource  # Any other may reuse a tensor's memory for the next one.
        tensors = {
            name: tensor if is_lasting else tensor.detach().to("cpu", copy=True)
            for name, tensor in (source.iter_local() if source.implements_iter_local() else source.iter_full())
            if name in self._names
        }
        version = self._publisher.publish(tensors, slices=self._slices)
        if self.is_sender:
            self.client.start_weight_update()
            self.client.update_weights({"version": version})
            self.client.finish_weight_update(str(version))


# A trainer doesn't load vLLM's plug-ins, but it does import `TrainerInitInfo`.
WeightTransferTrainerFactory.register_engine("longarm", LongarmTrainerEngine)

"""The ranks of one model must hold the same version, and each of them looks for the newest by itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from vllm.distributed import get_pp_group, get_tp_group

from ..weights import Version


def _gather(outcome: object) -> list[Any]:
    outcomes = [outcome]
    for group in (get_tp_group(), get_pp_group()):
        if group.world_size > 1:
            gathered: list[Any] = [None] * group.world_size
            torch.distributed.all_gather_object(gathered, outcomes, group=group.cpu_group)
            outcomes = [outcome for each in gathered for outcome in each]
    return outcomes


def on_all_ranks(work: Callable[[], Version | None]) -> set[tuple[str, int]]:
    """The runs and numbers of the versions that the ranks have come to. If any of them fails, all raise."""
    try:
        version = work()
        assert version is not None
    except Exception as failure:
        _gather(str(failure))
        raise
    outcomes = _gather((version.run, int(version)))
    for outcome in outcomes:
        if isinstance(outcome, str):
            raise RuntimeError(f"another rank couldn't load the weights: {outcome}")
    return set(outcomes)

"""The checkpoint engine `longarm` for verl, which importing this module registers. See docs/guides/frameworks.md."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from typing import Any

import ray
import torch
from verl.checkpoint_engine import CheckpointEngine, CheckpointEngineRegistry
from verl.workers.rollout.utils import ensure_async_iterator

from . import weights as _weights
from ._errors import Errc, error
from ._model_files import LazyTensor
from ._server import Server

__all__ = ["LongarmCheckpointEngine"]

_LOCATION = "@actor/policy"  # In a registry that is this job's alone.


def _buckets(served: _weights.Weights, bucket_size: int) -> Iterator[dict[str, torch.Tensor]]:
    """Empty tensors for all that is served, on the GPU if there is one. A larger tensor has a bucket to itself."""
    device = "cuda" if torch.cuda.is_available() and torch.version.hip is None else "cpu"
    bucket, size = {}, 0
    for name in served:
        bucket[name] = LazyTensor(served, name).empty(device)
        size += bucket[name].nbytes
        if size >= bucket_size:
            yield bucket
            bucket, size = {}, 0
    if bucket:
        yield bucket


class LongarmCheckpointEngine(CheckpointEngine):  # type: ignore[misc]
    """Each rank of the actor serves a share of the tensors from host memory, and each rollout worker reads them all.

    The actor's first rank makes up a token and hosts the registry, and verl passes both to the others.

    Options:
        patches: if True, each rollout worker keeps a copy of the model in host memory, and reads only what has changed.
        host: the address to listen on; by default, the one that Ray knows this host by.
        timeout: how many seconds a rollout worker waits for the actor.
        transport, encrypt, network, limits: as for `longarm.Server` and `longarm.Client`.
    """

    def __init__(
        self,
        bucket_size: int,
        is_master: bool = False,
        patches: bool = False,
        host: str | None = None,
        timeout: float = 600,
        **options: Any,
    ) -> None:
        self._bucket_size = bucket_size
        self._is_master = is_master
        self._patches = patches
        self._host = host
        self._timeout = timeout
        self._options = options
        self._registry: Server | None = None
        self._job: dict[str, Any] = {}  # How to reach the actor: `token` and `registry`.
        self._version = 0
        self._rank, self._world_size = 0, 1
        self._publisher: _weights.Publisher | None = None
        self._subscriber: _weights.Subscriber | None = None
        self._copy: dict[str, torch.Tensor] = {}

    def _serve(self, **options: Any) -> Server:
        host = (self._host or ray.util.get_node_ip_address()).strip("[]")
        server = Server(f"[{host}]:0" if ":" in host else f"{host}:0", **options, **self._options)
        server.start()
        return server

    def prepare(self) -> dict[str, Any]:
        if not self._is_master:
            return {}
        if self._registry is None:
            token = secrets.token_hex(32)
            self._registry = self._serve(token=token, host_registry=True)
            self._job = {"token": token, "registry": f"longarm://{self._registry.addresses[0]}"}
        # `global_steps` can't be the version: it may be 0 or None, and it repeats after a failure.
        return {"job": self._job, "version": self._version + 1}

    @classmethod
    def build_topology(
        cls, actor_wg_world_size: int, rollout_world_size: int, metadata: list[dict[str, Any]]
    ) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
        actors, rollouts = ({key: [value] * count for key, value in metadata[0].items()}
                            for count in (actor_wg_world_size, rollout_world_size))
        return actors | {"share": [(rank, actor_wg_world_size) for rank in range(actor_wg_world_size)]}, rollouts

    def init_process_group(self, job: dict[str, Any], version: int, share: tuple[int, int] | None = None) -> None:
        if job != self._job:  # The actor has restarted.
            self._unsubscribe()
            self._publisher = None
        self._job, self._version = job, version
        if share is not None and self._publisher is None:
            self._rank, self._world_size = share
            server = self._serve(name="actor", **job)
            self._publisher = _weights.Publisher(
                server, "policy", rank=self._rank, world_size=self._world_size, run="verl", patches=self._patches
            )

    def finalize(self) -> None:
        """The servers and their memory stay, for the next version."""

    async def send_weights(self, weights: Any, global_steps: int | None = None) -> None:
        """Every rank is given every tensor, and keeps those for which it had the smallest share so far."""
        if self._publisher is None:
            raise error(Errc.invalid_argument, "this is no rank of the actor yet; call init_process_group first")
        mine, shares = {}, [0] * self._world_size
        async for name, tensor in ensure_async_iterator(weights):
            owner = shares.index(min(shares))
            shares[owner] += tensor.nbytes
            if owner == self._rank:
                mine[name] = tensor.detach().to("cpu", copy=True)  # The next one may reuse its memory.
        await asyncio.to_thread(self._publisher.publish, mine, version=self._version)

    async def receive_weights(self, global_steps: int | None = None) -> AsyncIterator[tuple[str, torch.Tensor]]:
        options = {**self._options, **self._job, "timeout": self._timeout}
        async with await _weights.async_open(f"{_LOCATION}@{self._version}", wait=True, **options) as served:
            if self._patches:
                await asyncio.to_thread(self._update_copy, served, options)
            for bucket in _buckets(served, self._bucket_size):
                if not self._patches:
                    await served.async_load_into(bucket)
                for name, tensor in bucket.items():
                    yield name, tensor.copy_(self._copy[name]) if self._patches else tensor

    def _update_copy(self, served: _weights.Weights, options: dict[str, Any]) -> None:
        if self._subscriber is None or self._copy.keys() != set(served):  # With LoRA, only the first has the base.
            self._unsubscribe()
            self._copy = {name: LazyTensor(served, name).empty("cpu") for name in served}
            self._subscriber = _weights.Subscriber(_LOCATION, self._copy, **options)
        self._subscriber.apply(version=self._version, timeout=self._timeout)

    def _unsubscribe(self) -> None:
        if self._subscriber is not None:
            self._subscriber.close()
        self._subscriber, self._copy = None, {}


CheckpointEngineRegistry.register("longarm")(LongarmCheckpointEngine)

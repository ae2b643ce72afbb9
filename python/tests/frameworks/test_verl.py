"""The checkpoint engine, made by verl's registry and set up by its manager. Plain objects stand in for Ray's actors."""

import asyncio
import types

import pytest
from manual import blocks


class Group:
    """As a `RayWorkerGroup`, which gives each worker its own item of each argument."""

    def __init__(self, engines):
        self.engines, self.world_size = engines, len(engines)

    def execute_checkpoint_engine(self, method, **arguments):
        return [
            getattr(engine, method[rank])(**{name: values[rank] for name, values in arguments.items()})
            for rank, engine in enumerate(self.engines)
        ]


class Job:
    """With the manual's own settings."""

    def __init__(self, **options):
        import yaml
        from verl.checkpoint_engine import CheckpointEngineManager
        from verl.workers.config import CheckpointEngineConfig

        self.config = CheckpointEngineConfig(**yaml.safe_load(blocks("yaml")[0])["checkpoint_engine"])
        self.config.engine_kwargs["longarm"].update(options, host="127.0.0.1", timeout=30, transport="tcp")
        self.manager = CheckpointEngineManager(self.config, None, [])
        self.start_actor()
        self.rollout = Group([self.make_engine(), self.make_engine()])

    def make_engine(self, **role):
        from verl.checkpoint_engine import CheckpointEngineRegistry

        backend, options = self.config.backend, self.config.engine_kwargs["longarm"]
        return CheckpointEngineRegistry.new(backend, bucket_size=100_000, **role, **options)

    def start_actor(self):
        self.manager.actor_wg = Group([self.make_engine(is_master=rank == 0) for rank in range(3)])

    def bytes_served(self):
        servers = [engine._publisher._server for engine in self.manager.actor_wg.engines]
        return [sum(use.read_bytes for use in server.status().use) for server in servers]

    def update(self, tensors):
        """Checks that every rollout worker gets just these tensors."""
        from verl.checkpoint_engine import CheckpointEngineWorker

        def gathered():
            for name, tensor in tensors.items():
                yield name, (scratch := tensor.clone())
                scratch.zero_()

        async def check(weights, **_):
            received = {name: tensor async for name, tensor in weights}
            assert received.keys() == tensors.keys()
            for name, tensor in received.items():
                assert tensor.dtype == tensors[name].dtype and tensor.equal(tensors[name]), name
                tensor.zero_()  # They are the worker's own.

        async def update():
            adapter = types.SimpleNamespace(update_weights=check)
            engines = self.rollout.engines
            workers = [types.SimpleNamespace(checkpoint_engine=each, server_adapter=adapter) for each in engines]
            await asyncio.gather(
                *(CheckpointEngineWorker.update_weights(worker, global_steps=0) for worker in workers),
                *(engine.send_weights(gathered(), global_steps=0) for engine in self.manager.actor_wg.engines),
            )

        self.manager.build_process_group(self.rollout)
        asyncio.run(update())
        for group in (self.manager.actor_wg, self.rollout):
            group.execute_checkpoint_engine(["finalize"] * group.world_size)


@pytest.fixture
def tensors(require, torch, monkeypatch):
    require("verl")
    monkeypatch.setattr("ray.get", lambda results: results)
    return {f"layers.{at}.weight": torch.randn(256, 128).bfloat16() for at in range(9)} | {"steps": torch.tensor(7)}


def step(tensors):
    for tensor in tensors.values():
        tensor.view(-1)[::100] += 1


@pytest.mark.parametrize("patches", [False, True])
def test_rollouts_get_each_version_from_all_of_the_actors_ranks(tensors, patches):
    job = Job(patches=patches)
    job.update(tensors)
    first = job.bytes_served()
    assert max(first) < 1.1 * min(first)
    step(tensors)
    job.update(tensors)
    assert (sum(job.bytes_served()) < 1.1 * sum(first)) == patches


@pytest.mark.parametrize("patches", [False, True])
def test_rollouts_may_join_the_actor_may_restart_and_the_tensors_may_change(tensors, patches):
    job = Job(patches=patches)
    job.update(tensors)
    job.rollout = Group([*job.rollout.engines, job.make_engine()])
    step(tensors)
    job.update(tensors)
    job.start_actor()
    step(tensors)
    job.update(tensors)
    job.update({"lora": tensors["layers.0.weight"]})  # Fewer than there are ranks.

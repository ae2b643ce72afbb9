"""Trains a small network on two ranks with FSDP, while three readers that are split differently follow it.

Each is a process on this host. At the end, each reader's tensors are compared with the trainer's.
"""

import multiprocessing
import os
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import longarm

RANKS = 2
STEPS = 40
# What each reader takes of each matrix. FSDP gives the ranks rows, so the last two cut across its shards.
READERS = {"everything": (...,), "the middle rows": (slice(3, -3),), "the right columns": (slice(None), slice(8, None))}


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(16, 65), torch.nn.Tanh(), torch.nn.Linear(65, 16))


def train(rank, folder, started, finished):
    dist.init_process_group("gloo", init_method=f"file://{folder}/ranks", rank=rank, world_size=RANKS)
    model = fully_shard(make_model(), mesh=init_device_mesh("cpu", (RANKS,)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    torch.manual_seed(1 + rank)

    with longarm.Server(listen="127.0.0.1:0", name="trainer") as server:
        publisher = longarm.weights.Publisher(server, "policy", rank=rank, world_size=RANKS)
        started.wait()
        for _ in range(STEPS):
            batch = torch.randn(64, 16)
            loss = torch.nn.functional.mse_loss(model(batch), batch.flip(1))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            version = publisher.publish(model.state_dict())
            if rank == 0 and version in (1, STEPS):
                print(f"version {version} has a loss of {loss.item():.3f}", flush=True)

        gathered = {name: tensor.full_tensor() for name, tensor in model.state_dict().items()}
        torch.save(gathered, f"{folder}/trained-{rank}.pt")
        finished.wait()
    dist.destroy_process_group()


def read(part, folder, started, finished):
    whole = make_model().state_dict()
    slices = {name: READERS[part] for name, tensor in whole.items() if tensor.ndim == 2}
    tensors = {name: tensor[slices.get(name, ...)].clone() for name, tensor in whole.items()}
    started.wait()

    loaded = 0
    with longarm.weights.Subscriber("@trainer/policy", tensors, slices=slices) as updates:
        while updates.version != STEPS:
            updates.apply(wait=True, timeout=120)
            loaded += 1

    finished.wait()
    for name, tensor in torch.load(f"{folder}/trained-0.pt").items():
        assert torch.equal(tensors[name], tensor[slices.get(name, ...)]), name
    print(f"the reader of {part} loaded {loaded} versions, and ends equal to the trainer", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(LONGARM_REGISTRY=f"{folder}/registry", GLOO_SOCKET_IFNAME="lo")
        fork = multiprocessing.get_context("fork")
        barriers = [fork.Barrier(RANKS + len(READERS), timeout=150) for _ in range(2)]
        roles = [(train, rank) for rank in range(RANKS)] + [(read, part) for part in READERS]
        processes = [fork.Process(target=role, args=(which, folder, *barriers)) for role, which in roles]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        raise SystemExit(any(process.exitcode for process in processes))

"""A trainer under torchrun and its followers, with no other process: rank 0's server hosts the registry.

On each node, with LONGARM_TOKEN_FILE set, and `head` for the node of rank 0:

    torchrun --nnodes 2 --node-rank N --master-addr head under_torchrun.py
    LONGARM_REGISTRY=longarm://head python under_torchrun.py follow

If LONGARM_REGISTRY is set for the trainer too, it uses that registry instead.
"""

import argparse
import os
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import longarm


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(16, 65), torch.nn.Tanh(), torch.nn.Linear(65, 16))


def checksum(tensors):
    return sum(tensor.double().sum().item() for tensor in tensors)


def train(steps, pause):
    dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    model = fully_shard(make_model(), mesh=init_device_mesh("cpu", (world_size,)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    torch.manual_seed(1 + rank)

    is_host = rank == 0 and "LONGARM_REGISTRY" not in os.environ
    os.environ.setdefault("LONGARM_REGISTRY", f"longarm://{os.environ['MASTER_ADDR']}")
    with longarm.Server("0.0.0.0" if is_host else "0.0.0.0:0", name="trainer", host_registry=is_host) as server:
        publisher = longarm.weights.Publisher(server, "policy", rank=rank, world_size=world_size)
        for _ in range(steps):
            batch = torch.randn(64, 16)
            torch.nn.functional.mse_loss(model(batch), batch.flip(1)).backward()
            optimizer.step()
            optimizer.zero_grad()
            version = publisher.publish(model.state_dict())
            whole = checksum(tensor.full_tensor() for tensor in model.state_dict().values())
            if rank == 0:
                print(f"version {version} sums to {whole}", flush=True)
            time.sleep(pause)
    dist.destroy_process_group()


def follow(steps):
    model = make_model()
    with longarm.weights.Subscriber("@trainer/policy", model) as updates:
        while (updates.version or 0) < steps:
            version = updates.apply(wait=True, timeout=120)
            print(f"version {version} sums to {checksum(model.state_dict().values())}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("role", nargs="?", choices=("train", "follow"), default="train")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--pause", type=float, default=0.25, help="seconds that stand in for a real step")
    args = parser.parse_args()
    train(args.steps, args.pause) if args.role == "train" else follow(args.steps)

"""Trains a small network with FSDP, keeps its checkpoints in three servers' memory, and resumes from the newest.

    longarm serve --bucket ckpt=1G --name keepers --listen 127.0.0.1:0 &    # three times
    torchrun --standalone --nproc-per-node 2 train.py @keepers/ckpt/run7

Kill it and any one server, and start it again on two or three ranks. It prints the losses of an unbroken run.
"""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from longarm.checkpoint import Reader, Writer

STEPS = 20
SAVE_EVERY = 5
BATCH = 48  # Of all ranks together, so that their number doesn't change the losses.


def state_of(model, optimizer):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "rng": torch.get_rng_state()}


def resume(location, model, optimizer):
    """Returns the last step that was done."""
    reader = Reader(location)
    if reader.step is None:
        return 0
    state = state_of(model, optimizer)
    dcp.load(state, storage_reader=reader)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    torch.set_rng_state(state["rng"])
    return reader.step


def train(location):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 65), torch.nn.Tanh(), torch.nn.Linear(65, 16))
    fully_shard(model, mesh=init_device_mesh("cpu", (ranks,)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    savers = dist.new_group(backend="gloo")  # A save's collectives run beside those of the training.
    saving = None

    for step in range(resume(location, model, optimizer) + 1, STEPS + 1):
        batch = torch.randn(BATCH, 16).chunk(ranks)[rank]
        loss = torch.nn.functional.mse_loss(model(batch), batch.flip(1))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

        total = loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print(f"step {step} has a loss of {total.item() / ranks:.6f}", flush=True)

        if step % SAVE_EVERY == 0:
            if saving:
                saving.result()
            writer = Writer(location, step=step, copies=2, keep=2)
            saving = dcp.async_save(state_of(model, optimizer), storage_writer=writer, process_group=savers)
    if saving:
        saving.result()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(sys.argv[1])
    dist.destroy_process_group()

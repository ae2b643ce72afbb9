"""Updates a running vLLM from two ranks with FSDP, by the manual's own code. Usage: fsdp_trainer.py LOCATION

After each update, it prints what the trainer's weights generate and what vLLM does, and the bytes read from rank 0.
"""

import copy
import json
import multiprocessing
import sys
import tempfile

import torch
import torch.distributed as dist
from manual import PROMPT, TOKENS, blocks, complete
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from longarm.vllm import TrainerInitInfo  # noqa: F401  Once, before the ranks are forked.

RANKS = 2


def train(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/ranks", rank=rank, world_size=RANKS)
    names = {"rank": rank, "world_size": RANKS}
    loading, updating = blocks("python", sys.argv[1])
    exec(loading, names)
    model, tokenizer = names["model"], names["tokenizer"]
    plain = copy.deepcopy(model) if rank == 0 else None
    fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))

    def report():
        for name, parameter in model.named_parameters():
            whole = parameter.detach().bfloat16().full_tensor()
            if rank == 0:
                plain.get_parameter(name).data.copy_(whole)
        if rank == 0:
            prompt = tokenizer(PROMPT, return_tensors="pt")
            tokens = plain.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)[0, prompt.input_ids.shape[1] :]
            served = sum(use.read_bytes for use in names["server"].status().use)
            print(json.dumps([tokens.tolist(), complete(), served]), flush=True)
        dist.barrier()

    batch = tokenizer(f"{PROMPT} to reach for it with a long arm, and take it.", return_tensors="pt").input_ids
    model(batch, labels=batch).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.02).step()
    exec(updating, names)
    report()

    with torch.no_grad():  # Few enough elements for patches, and enough to change the text.
        for parameter in model.parameters():
            if parameter.ndim == 2:
                parameter.to_local().view(-1)[::101] = 0
    names["engine"].send_weights()
    report()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=train, args=(rank, folder)) for rank in range(RANKS)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    sys.exit(any(process.exitcode for process in ranks))

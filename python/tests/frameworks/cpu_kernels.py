"""A plug-in that lets vLLM's official wheel, whose kernels are for CUDA, run on a CPU.

It replaces ten kernels with plain torch, for decoders and greedy sampling only. All that loads weights is vLLM's own.
In the functions on batches, `requests` gives the row of each request's state, and `starts` where its tokens start.
"""

import multiprocessing
import os

import torch

KERNELS = []


def kernel(function):
    KERNELS.append(function)
    return function


def spans(requests, starts):
    """Each request's place in the batch, its row, and the range of its tokens."""
    bounds = starts.tolist()
    return [(at, row, slice(bounds[at], bounds[at + 1])) for at, row in enumerate(requests.tolist())]


@kernel
def gather_block_table_cpu(table, gathered, requests, block_counts, _rows):
    for at, row in enumerate(requests.tolist()):
        gathered[at, : block_counts[row]] = table[row, : block_counts[row]]


@kernel
def compute_slot_mapping_cpu(table, slots, requests, starts, positions, block_size, enabled, padding):
    slots.fill_(padding)
    for _, row, span in spans(requests, starts) if enabled else ():
        slots[span] = table[row, positions[span] // block_size].long() * block_size + positions[span] % block_size


@kernel
def prepare_prefill_inputs_cpu(inputs, _next, requests, starts, tokens, prompt_lengths, computed):
    for _, row, span in spans(requests, starts):
        if computed[row] < prompt_lengths[row]:
            inputs[span] = tokens[row, computed[row] :][: span.stop - span.start]


@kernel
def prepare_pos_seq_lens_cpu(requests, starts, computed, positions, lengths):
    lengths[len(requests) :] = 0
    for at, row, span in spans(requests, starts):
        lengths[at] = computed[row] + span.stop - span.start
        positions[span] = torch.arange(int(computed[row]), int(lengths[at]))


@kernel
def combine_sampled_and_draft_tokens_cpu(inputs, requests, last_sampled, starts, lengths, prompt_lengths, *_):
    for at, row, span in spans(requests, starts):
        if lengths[at] > prompt_lengths[row]:
            inputs[span.stop - 1] = last_sampled.view(-1)[row]
    return starts[1 : len(requests) + 1].long() - 1


@kernel
def post_update_cpu(requests, computed, last_sampled, _bins, sampled, accepted, rejected, starts, tokens, totals):
    for at, row in enumerate(requests.tolist()):
        if row >= 0 and accepted[at]:
            last_sampled.view(-1)[row] = tokens[row, int(totals[row])] = int(sampled[at, 0])
            totals[row] += 1
        if row >= 0 and starts is not None:
            computed[row] += starts[at + 1] - starts[at] - rejected[at]


@kernel
def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


@kernel
def cpu_attn_get_scheduler_metadata(**_):
    return torch.empty(0)


@kernel
def cpu_attn_reshape_and_cache(keys, values, key_cache, value_cache, slots, *_, **__):
    """A cache is indexed by block, head, and position in the block."""
    (used,) = torch.where(slots >= 0)
    block_size = key_cache.shape[2]
    for cache, new in ((key_cache, keys), (value_cache, values)):
        cache[slots[used] // block_size, :, slots[used] % block_size] = new[used]


@kernel
def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_
):
    for at, length, span in spans(seq_lens, query_start_loc):
        if count := span.stop - span.start:
            blocks = block_table[at, : -(-length // key_cache.shape[2])].long()
            keys, values = (each[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for each in (key_cache, value_cache))
            causal = torch.ones(count, length, dtype=torch.bool).tril(length - count)
            attended = torch.nn.functional.scaled_dot_product_attention(
                query[span].transpose(0, 1), keys, values, causal, scale=scale, enable_gqa=True
            )
            output[span] = attended.transpose(0, 1).reshape(output[span].shape)


def install():
    from vllm.platforms import CpuArchEnum, PlatformEnum
    from vllm.platforms.cpu import CpuPlatform

    # On an unknown CPU, vLLM takes the model runner that needs no Triton.
    CpuPlatform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)
    torch.ops._C.init_cpu_memory_env = lambda _: None

    from vllm import _cpu_ops
    from vllm.model_executor.models import registry
    from vllm.utils import system_utils
    from vllm.v1.kv_offload.cpu.platforms.factory import DeviceRuntimeFactory

    for function in KERNELS:
        setattr(_cpu_ops, function.__name__, function)

    DeviceRuntimeFactory.register(PlatformEnum.CPU, "cpu_copies", "Runtime")

    # vLLM inspects each kind of model in a new interpreter, only to keep CUDA out of this one.
    registry._run_in_subprocess = lambda inspect: inspect()

    # On a CPU it would also start each worker so. A server's engine still is, and has to find the plug-ins by itself.
    if multiprocessing.parent_process():
        system_utils._maybe_force_spawn = lambda: os.environ.update(VLLM_WORKER_MULTIPROC_METHOD="fork")

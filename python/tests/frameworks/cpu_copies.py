"""What vLLM's offloading needs of a device, for a CPU: copies between the KV cache and the first tier."""

import ctypes

import numpy
from vllm.v1.kv_offload.cpu.engines.base import CopyBatch, CopyEngine, CopyStream
from vllm.v1.kv_offload.cpu.platforms.base import DeviceRuntime, RuntimeCapabilities


class Stream(CopyStream):
    """Each copy ends before `submit` returns, so there is never anything to wait for."""

    def submit(self, batch, num_ops):
        for copy in zip(*(each[:num_ops].tolist() for each in (batch.dst_ptrs, batch.src_ptrs, batch.sizes))):
            ctypes.memmove(*copy)

    def done(self):
        return True

    def synchronize(self, *_):
        pass

    wait_for = wait_for_compute = make_compute_wait = abort = elapsed_seconds = synchronize


class Engine(CopyEngine):
    def __init__(self, device_to_cpu):
        self.device_to_cpu = device_to_cpu

    def new_stream(self):
        return Stream()

    def new_batch(self, num_ops):
        return CopyBatch(*(numpy.empty(num_ops, kind) for kind in (numpy.uint64, numpy.uint64, numpy.int64)))


class Runtime(DeviceRuntime):
    capabilities = RuntimeCapabilities(cpu_offload=True, shared_region=True)

    def create_copy_engine(self, *, device_to_cpu, **_):
        return Engine(device_to_cpu)

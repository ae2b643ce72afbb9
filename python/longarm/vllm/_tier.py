"""A store as a secondary tier of vLLM's offloading."""

from __future__ import annotations

import concurrent.futures
import ctypes
import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from vllm.v1.kv_offload.async_lookup import AsyncLookupManager
from vllm.v1.kv_offload.base import Locality, LookupResult, Medium
from vllm.v1.kv_offload.tiering.base import JobResult, SecondaryTierManager, SecondaryTierRequestContext

from .._blocks import Blocks, memory_at
from ._identity import Identity, log

_ANSWERS = {True: LookupResult.HIT, False: LookupResult.MISS, None: LookupResult.RETRY}
_Move = Callable[[Sequence[tuple[bytes, memoryview]]], list[bool]]


class _Lookups(AsyncLookupManager):  # type: ignore[misc]
    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        super().__init__("longarm")

    def batch_lookup(self, keys: list[bytes], req_context: object) -> list[bool]:
        return self._blocks.contains(keys)


class LongarmTier(SecondaryTierManager):  # type: ignore[misc]
    """Its settings are `location`, which is `ADDRESS/STORE`, vLLM's `access_mode`, and any option of `longarm.Store`.

    The store has no locks, so a load may miss a block that a look-up found. vLLM then computes it.
    """

    medium = Medium.STORAGE

    def __init__(
        self,
        offloading_spec: Any,
        parent_ctx: Any,
        tier_type: str,
        backpressure_detector: object = None,
        access_mode: str = "readwrite",
        **settings: Any,
    ) -> None:
        super().__init__(offloading_spec, parent_ctx, tier_type, backpressure_detector, access_mode)
        self.locality = Locality.REMOTE
        view = parent_ctx.kv_view
        self._rows = memory_at(ctypes.addressof(ctypes.c_ubyte.from_buffer(view)), view.nbytes)
        self._blocks = Blocks(settings, [self._rows], self.block_size_bytes, log)
        self._identity = Identity(offloading_spec.config)
        self._lookups = _Lookups(self._blocks)
        # Requests wait for loads, so those don't queue behind stores.
        self._loaders, self._storers = ThreadPoolExecutor(2, "longarm-load"), ThreadPoolExecutor(2, "longarm-store")
        self._jobs: dict[Future[tuple[list[bool], float, float]], tuple[Any, list[bytes]]] = {}
        self._refused: list[JobResult] = []

    def on_new_request(self, req_context: Any) -> SecondaryTierRequestContext:
        return SecondaryTierRequestContext(receives_stores=self._identity.covers(req_context.req_id))

    def lookup(self, key: bytes, req_context: object) -> LookupResult:
        prefix = self._identity.prefix
        return _ANSWERS[self._lookups.lookup(prefix + key, req_context) if prefix else False]

    def on_schedule_end(self, context: object) -> None:
        self._lookups.flush()

    def on_request_finished(self, req_context: Any) -> None:
        self._lookups.cleanup(req_context.req_id)

    def submit_load(self, job_metadata: Any) -> None:
        self._submit(job_metadata, self._loaders, self._blocks.load)

    def submit_store(self, job_metadata: Any) -> None:
        self._submit(job_metadata, self._storers, self._blocks.save)

    def _submit(self, job: Any, threads: ThreadPoolExecutor, move: _Move) -> None:
        prefix, size = self._identity.prefix, self.block_size_bytes
        if prefix is None or not job.materialize():
            self._refused.append(JobResult(job.job_id, success=job.is_promotion))  # vLLM sees that nothing was loaded.
            return
        keys, rows = [prefix + key for key in job.keys], job.chunk_ids.tolist()

        def run() -> tuple[list[bool], float, float]:
            start = time.monotonic()
            moved = move([(key, self._rows[row * size :][:size]) for key, row in zip(keys, rows, strict=True)])
            return moved, start, time.monotonic()

        self._jobs[threads.submit(run)] = job, keys

    def get_finished_jobs(self) -> list[JobResult]:
        results, self._refused = self._refused, []
        for future in [each for each in self._jobs if each.done()]:
            job, keys = self._jobs.pop(future)
            moved, start, end = ([False] * len(keys), 0, 0) if future.cancelled() else future.result()
            self._lookups.mark_present(list(itertools.compress(keys, moved)))
            if job.is_promotion:  # Or vLLM would try to load them for ever.
                self._lookups.mark_miss([key for key, is_moved in zip(keys, moved, strict=True) if not is_moved])
            results.append(
                JobResult(
                    job.job_id,
                    success=all(moved),
                    successful_keys=list(itertools.compress(job.keys, moved)) if job.is_promotion else None,
                    transfer_time=end - start,
                    transfer_bytes=sum(moved) * self.block_size_bytes,
                    finished_at=end or None,
                )
            )
        return results

    def drain_jobs(self) -> None:
        concurrent.futures.wait([future for future in self._jobs if not future.cancel()])

    def shutdown(self) -> None:
        self._blocks.close()
        self._lookups.shutdown()
        for threads in (self._loaders, self._storers):
            threads.shutdown(cancel_futures=True)

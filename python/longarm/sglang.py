"""A store as the storage of SGLang's HiCache, which loads this module by its name. See docs/guides/kv-cache.md."""

from __future__ import annotations

import concurrent.futures
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import sglang
import torch
from sglang.srt.mem_cache.hicache_storage import HiCacheStorage, PoolName
from sglang.srt.mem_cache.pool_host import HostKVCache
from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater
from sglang.srt.runtime_context import get_lora, get_model, get_spec

from ._blocks import Blocks, digest, memory_at
from ._errors import Errc, error
from ._process import logger

__all__ = ["LongarmStorage"]

_SGLANGS_SETTINGS = ("backend_name", "module_path", "class_name", "interface_v1")
_MODEL = ("revision", "model_impl", "json_model_override_args", "context_length", "dtype", "quantization",
          "quantization_param_path", "modelopt_quant", "kv_cache_dtype")
_DRAFT = ("speculative_algorithm", "speculative_draft_model_path")
_PARALLEL = ("model_name", "is_mla_model", "tp_size", "pp_rank", "pp_size", "attn_cp_rank", "attn_cp_size")
_POOL = ("layout", "dtype", "page_size", "size_per_token", "start_layer", "end_layer")
_SCHEDULERS_PATIENCE = 0.02
_attached: weakref.WeakSet[LongarmStorage] = weakref.WeakSet()
_is_outdated: dict[str, bool] = {}  # By each name that this process has given its weights.


def _unsupported(what: str) -> NoReturn:
    raise error(Errc.not_supported, f"Longarm's storage for SGLang doesn't support {what}")


def _describe(source: object, names: Sequence[str]) -> dict[str, str]:
    return {name: str(getattr(source, name)) for name in names}


@functools.cache
def _watch_for_updates() -> None:
    """SGLang tells a back end nothing of updates, but asks this method before each of them."""
    load_rejection = WeightUpdater.load_rejection

    @functools.wraps(load_rejection)
    def before_update(updater: object, op: str) -> Any:
        rejection = load_rejection(updater, op)
        if rejection is None:
            _is_outdated.update(dict.fromkeys(_is_outdated, True))
        while rejection is None and _attached:
            _attached.pop()._is_current = False
            logger.warning('the weights are changing, so the cache is off until it is attached with new "weights"')
        return rejection

    WeightUpdater.load_rejection = before_update


class LongarmStorage(HiCacheStorage):  # type: ignore[misc]
    """Its settings are `location`, which is `ADDRESS/STORE`, `weights`, and any option of `longarm.Store`.

    `weights` names the version of the weights. It has no default, because a back end can't see them. SGLang moves pages
    on threads of its own, so those methods may wait. A decode server also looks pages up on its scheduler's thread.
    """

    def __init__(self, storage_config: Any, _keywords: object = None) -> None:
        extra = storage_config.extra_config
        if not extra.get("interface_v1"):
            raise error(Errc.invalid_argument, 'Longarm moves pages with no copy; add "interface_v1": 1')
        if not extra.get("weights"):
            why = 'the cache needs "weights": a name that no other version of the weights has, such as their hash'
            raise error(Errc.invalid_argument, why)
        if _is_outdated.setdefault(str(extra["weights"]), False):
            raise error(Errc.invalid_argument, 'the weights have changed since they had this name; give new "weights"')
        if get_lora().lora_paths:
            _unsupported("--lora-paths, which knows an adapter only by its path; load adapters once the server is up")
        self._settings = {name: value for name, value in extra.items() if name not in (*_SGLANGS_SETTINGS, "weights")}
        self._facts = [
            sglang.__version__,
            extra["weights"],
            _describe(get_model(), _MODEL),
            _describe(get_spec(), _DRAFT),
            _describe(storage_config, _PARALLEL),
            None if storage_config.is_rank_replicated else storage_config.tp_rank,
        ]
        self._blocks: Blocks | None = None
        self._is_current = True
        self._scheduler = threading.current_thread()
        self._looker = concurrent.futures.ThreadPoolExecutor(1, "longarm-look-up")
        _watch_for_updates()
        _attached.add(self)

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        pool = mem_pool_host
        if not isinstance(pool, HostKVCache) or not hasattr(pool, "get_hybrid_pool_buffer"):
            _unsupported(f"a host pool of the kind {type(pool).__name__}")
        super().register_mem_pool_host(pool)
        self._part_sizes = pool.get_page_buffer_meta(torch.arange(pool.page_size))[1]
        self._prefix = b"sglang/" + digest([self._facts, _describe(pool, _POOL), self._part_sizes])
        pools = [memory_at(each.data_ptr(), each.nbytes) for each in pool.get_hybrid_pool_buffer()]
        self._blocks = Blocks(self._settings, pools, max(self._part_sizes), logger)

    def register_mem_host_pool_v2(self, host_pool: object, host_pool_name: str) -> None:
        if host_pool_name != PoolName.KV:
            _unsupported(f"a model that has the further pool '{host_pool_name}'")

    def _by_page(self, keys: list[str], work: Callable[[Blocks, list[bytes]], list[bool]]) -> list[bool]:
        """A page lies in several parts, such as its keys and its values. Each is stored by itself, and all must do."""
        if self._blocks is None or not self._is_current:
            return [False] * len(keys)
        count = len(self._part_sizes)
        done = work(self._blocks, [self._prefix + f"{key}/{part}".encode() for key in keys for part in range(count)])
        return [all(done[at : at + count]) for at in range(0, len(done), count)]

    def _parts(self, keys: list[bytes], host_indices: object) -> list[tuple[bytes, memoryview]]:
        places = zip(keys, *self.mem_pool_host.get_page_buffer_meta(host_indices), strict=True)
        return [(key, memory_at(address, size)) for key, address, size in places]

    def batch_exists(self, keys: list[str], extra_info: object = None) -> int:
        if threading.current_thread() is not self._scheduler:
            return [*self._by_page(keys, Blocks.contains), False].index(False)
        look_up = self._looker.submit(self.batch_exists, keys)
        try:
            return look_up.result(_SCHEDULERS_PATIENCE)
        except TimeoutError:
            look_up.cancel()
            return 0

    def exists(self, key: str) -> bool:
        return self.batch_exists([key]) == 1

    def batch_get_v1(self, keys: list[str], host_indices: object, extra_info: object = None) -> list[bool]:
        return self._by_page(keys, lambda blocks, parts: blocks.load(self._parts(parts, host_indices)))

    def batch_set_v1(self, keys: list[str], host_indices: object, extra_info: object = None) -> list[bool]:
        return self._by_page(keys, lambda blocks, parts: blocks.save(self._parts(parts, host_indices)))

    def get(self, *_: object, **__: object) -> NoReturn:
        """SGLang requires these four, but doesn't call them with `interface_v1`."""
        _unsupported("the interface that copies pages")

    set = batch_get = batch_set = get

    def clear(self) -> None:
        logger.warning("the cache isn't cleared, since other engines share it; attach it with new \"weights\" instead")

    def close(self) -> None:
        _attached.discard(self)
        if self._blocks is not None:
            self._blocks.close()
        self._looker.shutdown()

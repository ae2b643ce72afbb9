"""Tells what computed an engine's blocks: a digest of its settings, and of the weights that its ranks hold now.

vLLM tells a tier only the model's name, and nothing of updates. So a few methods of the engine are wrapped, and only in
an engine that has the tier.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import types
from collections.abc import Callable
from typing import Any

import torch
import vllm
from vllm.model_executor.model_loader.weight_checksum import compute_tensor_digests
from vllm.v1.engine.core import EngineCore

from .._blocks import digest

log = logging.getLogger("vllm.longarm")  # vLLM shows only its own loggers.

# Any other call to the workers may change the weights.
_HARMLESS_CALLS = {
    "compute_weight_checksums", "flush_aux_output", "get_model_inspection", "has_incomplete_weight_update",
    "init_weight_transfer_engine", "notify_kv_cache_ready", "release_late_interaction_query_cache",
    "set_kv_cache_reclaimable", "shutdown_weight_transfer_engine", "synchronize_device",
}
_starting: list[Identity] = []


def _describe_model(model: torch.nn.Module) -> object:
    saved_buffers = [  # Such as the scales of a quantised KV cache.
        (f"{prefix}.{name}", buffer)
        for prefix, module in model.named_modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name not in module._non_persistent_buffers_set
    ]
    tensors = types.SimpleNamespace(named_parameters=lambda: itertools.chain(model.named_parameters(), saved_buffers))
    backends = [each.get_attn_backend().get_name() for each in model.modules() if hasattr(each, "get_attn_backend")]
    return compute_tensor_digests(tensors), backends


def _describe_rank(worker: Any) -> str | None:
    """Runs in each worker, where an exception would put the ranks' answers out of step."""
    try:
        models = worker.get_model(), worker.get_draft_model()
        return digest([_describe_model(model) for model in models if model is not None]).hex()
    except Exception:
        log.exception("the weights can't be hashed, so Longarm's tier is off")
        return None


def _describe_settings(config: Any, offloading: Any) -> object:
    model, media = config.model_config, config.model_config.multimodal_config
    layout = dataclasses.asdict(dataclasses.replace(offloading, extra_config={}))
    replica = dict.fromkeys(("data_parallel_index", "data_parallel_size", "data_parallel_rank_local"))
    unrelated = dict.fromkeys(("engine_id", "default_num_blocks", "enable_kv_cache_events"))
    return [
        vllm.__version__,
        model.compile_factors() | {"model": model.served_model_name, "model_weights": None},
        media and repr((media.mm_processor_kwargs, media.media_io_kwargs, media.video_pruning_rate)),
        config.cache_config.compile_factors(),
        config.attention_config.compile_factors(),
        layout | unrelated | {"parallel": layout["parallel"] | replica, "model": layout["model"] | {"name": None}},
    ]


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` is given the method, and then its arguments."""
    method = getattr(owner, name)
    setattr(owner, name, functools.wraps(method)(lambda *args, **keywords: wrapper(method, *args, **keywords)))


@functools.cache
def _watch_for_engines() -> None:
    def started(method: Callable[[Any], None], engine: Any) -> None:
        method(engine)
        while _starting:
            _starting.pop()._follow(engine)

    _wrap(EngineCore, "_set_kv_connector_handshake_metadata", started)  # The first call after the tier is made.


class Identity:
    """`prefix` starts each key. It is None while the engine may compute a block from those of other weights.

    That is so from a change of the weights until the engine's own caches are empty. The prefix changes only at the
    start of a step, so a block that is still on its way to the store goes under the weights that computed it.
    """

    def __init__(self, offloading: Any) -> None:
        self.prefix: bytes | None = None
        self._offloading = offloading
        self._in_doubt = True
        self._has_blocks = False
        self._with_adapters: set[str] = set()
        _watch_for_engines()
        _starting.append(self)

    def covers(self, request_id: str) -> bool:
        """Whether a request that is being added uses only these weights. vLLM knows a LoRA adapter only by its path."""
        return request_id not in self._with_adapters

    def _follow(self, engine: Any) -> None:
        self._engine = engine
        self._settings = _describe_settings(engine.vllm_config, self._offloading)
        _wrap(engine, "collective_rpc", self._on_call)
        _wrap(engine, "reset_prefix_cache", self._on_reset)
        _wrap(engine.scheduler, "add_request", self._on_request)
        _wrap(engine.scheduler, "schedule", self._on_step)
        self._check()

    def _on_call(self, call: Callable[..., Any], method: object, *args: Any, **keywords: Any) -> Any:
        self._in_doubt |= method not in _HARMLESS_CALLS
        return call(method, *args, **keywords)

    def _on_reset(
        self, reset: Callable[..., bool], reset_running_requests: bool = False, reset_connector: bool = False
    ) -> bool:
        self._in_doubt = True  # It is the only sign of a sleep, and of a trainer in this process that writes weights.
        succeeded = reset(reset_running_requests, reset_connector)
        self._has_blocks &= not (succeeded and reset_connector)
        return succeeded

    def _on_request(self, add: Callable[[Any], None], request: Any) -> None:
        self._with_adapters = {request.request_id} if request.lora_request else set()
        add(request)

    def _on_step(self, schedule: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        engine = self._engine
        # A paused engine has no unfinished requests, except running ones that it lets finish.
        if engine.scheduler.has_unfinished_requests() and not engine.model_executor.is_sleeping:
            if self._in_doubt and (self.prefix or not self._has_blocks):
                self._check()
            self._has_blocks = True
        return schedule(*args, **keywords)

    def _check(self) -> None:
        ranks = self._engine.model_executor.collective_rpc(_describe_rank)
        prefix = b"vllm/" + digest([self._settings, ranks]) if all(ranks) else None
        self._in_doubt = False
        if prefix and prefix != self.prefix:
            if self._has_blocks:
                prefix = None
                log.warning("the weights have changed, but vLLM still has blocks of the old ones; Longarm's tier is "
                            "off until the prefix cache is reset along with the connector")
            else:
                self._engine.scheduler.reset_encoder_cache()  # Blocks are computed from its images too.
                self._engine.model_executor.reset_encoder_cache()
                log.info("Longarm's tier shares blocks with engines whose digest is %s", prefix[-8:].hex())
        self.prefix = prefix

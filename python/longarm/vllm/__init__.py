"""Weights and a KV cache for vLLM. See docs/guides/frameworks.md and docs/guides/kv-cache.md."""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, Any

from .._errors import Errc, error
from .._process import logger

__all__ = ["LongarmTier", "TrainerInitInfo"]
_MODULES = {"LongarmTier": "._tier", "TrainerInitInfo": "._trainer"}

# vLLM's interfaces for loading change with each minor version.
_SUPPORTED = "0.36"


def _why_unsupported() -> str | None:
    version = importlib.import_module("vllm").__version__
    if version.startswith(f"{_SUPPORTED}."):
        return None
    return f"this Longarm works with vLLM {_SUPPORTED}, but {version} is installed; install 'vllm=={_SUPPORTED}.*'"


def _check_version(*_: object, **__: object) -> None:
    if why := _why_unsupported():
        raise error(Errc.not_supported, why)


def _register_refusals() -> None:
    from vllm.model_executor.model_loader import BaseModelLoader, register_model_loader

    methods = dict.fromkeys(("__init__", "download_model", "load_weights"), _check_version)
    register_model_loader("longarm")(type("UnsupportedLoader", (BaseModelLoader,), methods))

    from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory

    WeightTransferEngineFactory.register_engine("longarm", __name__, "_check_version")


@functools.cache
def register() -> None:
    """vLLM calls this in each of its processes, even if Longarm isn't used, so this must work in any version."""
    if why := _why_unsupported():
        logger.warning("the plug-in for vLLM is off: %s", why)
        try:
            _register_refusals()
        except Exception as failure:
            logger.debug("this vLLM takes no plug-ins as Longarm knows them: %s", failure)
        return

    from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory
    from vllm.model_executor.model_loader import register_model_loader

    from . import _addresses, _loader

    register_model_loader("longarm")(_loader.LongarmLoader)
    WeightTransferEngineFactory.register_engine("longarm", f"{__name__}._engine", "LongarmEngine")
    _addresses.install()


if TYPE_CHECKING:
    from ._tier import LongarmTier
    from ._trainer import TrainerInitInfo
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _check_version()
        return getattr(importlib.import_module(_MODULES[name], __name__), name)

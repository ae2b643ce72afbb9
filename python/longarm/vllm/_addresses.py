"""Lets vLLM take `longarm://ADDRESS/NAME` as a model or a tokenizer.

vLLM has no plug-in point for that. So, as it does itself for a bucket, the small files are put into a directory before
its arguments become a configuration.
"""

from __future__ import annotations

import functools
import json
import pathlib
from collections.abc import Callable
from typing import Any

from vllm import envs
from vllm.engine import arg_utils

from .. import weights
from .._model_files import SCHEME, as_directory, read_small_files


def _is_ours(name: object) -> bool:
    return isinstance(name, str) and name.startswith(SCHEME)


def _header(location: str, options: Any) -> bytes:
    """A safetensors file with no data. vLLM reads the header to see what is quantised, and what is tied."""
    with weights.open(location, **options) as served:
        tensors = {name: served.get_slice(name) for name in served}
    text = json.dumps({name: {"dtype": each.get_dtype(), "shape": each.get_shape()} for name, each in tensors.items()})
    return len(text).to_bytes(8, "little") + text.encode()


def _directory(files: dict[str, bytes]) -> str:
    """The path is the same at each start, since it is a part of the key of vLLM's cache of compiled code."""
    return str(as_directory(files, pathlib.Path(envs.VLLM_ASSETS_CACHE, "longarm")))


def _fetch_files(arguments: Any) -> None:
    if _is_ours(arguments.model) and arguments.load_format == "auto":
        arguments.load_format = "longarm"
    options = dict(arguments.model_loader_extra_config) if arguments.load_format == "longarm" else {}
    weights_at = options.pop("location", arguments.model)

    if _is_ours(arguments.model):
        files = read_small_files(arguments.model, options)
        if arguments.load_format == "longarm":
            files["header.safetensors"] = _header(weights_at, options)
            arguments.model_loader_extra_config = {"location": weights_at, **options}
        if arguments.tokenizer == arguments.model:
            arguments.tokenizer = None
        arguments.served_model_name = arguments.served_model_name or arguments.model
        arguments.model = _directory(files)
    if _is_ours(arguments.tokenizer):
        arguments.tokenizer = _directory(read_small_files(arguments.tokenizer, options))


def _after_fetching(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **keywords: Any) -> Any:
        _fetch_files(self)
        return method(self, *args, **keywords)

    return wrapper


def install() -> None:
    """Any other name goes the way that it went before."""
    is_cloud_storage = arg_utils.is_cloud_storage  # It keeps a name from being looked up on the hub.
    arg_utils.is_cloud_storage = lambda name: _is_ours(name) or is_cloud_storage(name)
    for name in ("create_engine_config", "create_model_config"):
        setattr(arg_utils.EngineArgs, name, _after_fetching(getattr(arg_utils.EngineArgs, name)))

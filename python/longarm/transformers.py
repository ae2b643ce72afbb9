"""Loads served models, tokenizers, processors and configurations into transformers. See docs/guides/frameworks.md."""

from __future__ import annotations

import atexit
import contextlib
import copy
import functools
import os
import pathlib
import shutil
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import weights as _weights
from ._errors import Errc, error
from ._model_files import SCHEME, LazyTensor, as_directory, read_small_files

if TYPE_CHECKING:
    from ._options import ClientOptions

__all__ = ["from_pretrained"]

# A configuration may have attributes of these names too, but they are meant for the model.
_FOR_THE_MODEL = ("dtype", "torch_dtype", "quantization_config", "distributed_config", "fusion_config")
_MODELS_FILES = ("config.json", ".py")


@functools.cache
def _scratch() -> pathlib.Path:
    """For the small files. They stay until the process exits, because a tokenizer reads them again when it is saved."""
    directory, owner = tempfile.mkdtemp(prefix="longarm-"), os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(directory, ignore_errors=True))
    return pathlib.Path(directory)


@contextlib.contextmanager
def _without_reading_ahead() -> Iterator[None]:
    """Otherwise transformers' threads read all the experts before it fuses any, and memory peaks far higher."""
    setting = "HF_DEACTIVATE_ASYNC_LOAD"
    with contextlib.ExitStack() as undo:
        if setting not in os.environ:
            os.environ[setting] = "1"
            undo.callback(os.environ.pop, setting, None)
        yield


def _with_configurations(cls: Any, folder: pathlib.Path, keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords, with the two configurations that transformers would have read beside the weights."""
    import transformers

    keywords = dict(keywords)
    config = keywords.pop("config", None)
    if not isinstance(config, transformers.PreTrainedConfig):
        kept = {name: keywords.pop(name) for name in _FOR_THE_MODEL if name in keywords}
        kept["trust_remote_code"] = keywords.get("trust_remote_code")
        reader = getattr(cls, "config_class", None) or transformers.AutoConfig
        config, keywords = reader.from_pretrained(str(config or folder), return_unused_kwargs=True, **keywords)
        keywords.pop("name_or_path", None)
        keywords.update(kept)

    if keywords.get("generation_config") is None:
        read = transformers.GenerationConfig.from_pretrained
        if (folder / "generation_config.json").exists():
            keywords["generation_config"] = read(folder)
        elif (folder / "config.json").exists():  # Older models have their settings for generation there.
            keywords["generation_config"] = read(folder, "config.json", _from_model_config=True)
    return {**keywords, "config": config}


def _resolve_auto(cls: Any, config: Any, trust_remote_code: bool | None) -> tuple[Any, Any]:
    """The class and configuration that an `Auto` class would load with. It takes no weights without a path itself."""
    import torch
    from transformers.models.auto.auto_factory import _get_model_class

    if type(config) in cls._model_mapping and cls.__name__ not in getattr(config, "auto_map", ()):
        chosen = _get_model_class(config, cls._model_mapping)
    else:  # It has code of its own, or transformers explains why it doesn't fit.
        with torch.device("meta"):
            chosen = type(cls.from_config(copy.deepcopy(config), trust_remote_code=trust_remote_code))
    if chosen.config_class is None or chosen.config_class is not config.sub_configs.get("text_config"):
        return chosen, config
    text = copy.deepcopy(config.get_text_config())
    if quantization := getattr(config, "quantization_config", None):
        text.quantization_config = quantization
    return chosen, text


def _open_weights(location: str, config: Any, variant: str | None, options: ClientOptions) -> _weights.Weights:
    if name := getattr(config, "transformers_weights", None):
        return _weights.open(f"{location}/{name}", **options)
    if variant is None:
        return _weights.open(location, **options)
    try:
        return _weights.open(f"{location}/model.{variant}.safetensors", **options)
    except FileNotFoundError:
        return _weights.open(f"{location}/model.safetensors.index.{variant}.json", **options)


def from_pretrained(
    cls: Any, location: str, *args: Any, client_options: ClientOptions | None = None, **keywords: Any
) -> Any:
    """As `cls.from_pretrained`, for the folder at `ADDRESS/NAME`. The weights are never written to a disk.

    `cls` is any class of transformers that has that method, such as `AutoModelForCausalLM` or `AutoTokenizer`.
    `client_options` are `longarm.Client`'s, and the other arguments are transformers' own. A trainer serves only
    weights, so a model that is loaded from one needs `config`.
    """
    import transformers
    from transformers.models.auto.auto_factory import _BaseAutoModelClass

    options = client_options or {}
    location = location.removeprefix(SCHEME).rstrip("/")
    if subfolder := keywords.pop("subfolder", None):
        location = f"{location}/{subfolder}"
    if not issubclass(cls, transformers.PreTrainedModel | _BaseAutoModelClass):
        folder = as_directory(read_small_files(location, options), _scratch())
        return cls.from_pretrained(str(folder), *args, **keywords)

    small_files = read_small_files(location, options, _MODELS_FILES)
    folder = as_directory(small_files, _scratch())
    if keywords.get("config") is None and not (folder / "config.json").exists():
        raise error(Errc.not_found, f"{location} has no config.json; pass config=, or serve the model's whole folder")
    keywords = _with_configurations(cls, folder, keywords)
    if issubclass(cls, _BaseAutoModelClass):
        cls, keywords["config"] = _resolve_auto(cls, keywords["config"], keywords.get("trust_remote_code"))
    with _open_weights(location, keywords["config"], keywords.pop("variant", None), options) as served:
        if read_small_files(location, options, _MODELS_FILES) != small_files:
            raise error(Errc.stale, f"{location} was replaced while it was being opened; load it again")
        tensors = {name: LazyTensor(served, name) for name in served}
        with _without_reading_ahead():
            loaded = cls.from_pretrained(None, *args, state_dict=tensors, **keywords)

    # Without the scheme, code that looks for the model's tokenizer would take this for a name on the hub.
    model = loaded[0] if keywords.get("output_loading_info") else loaded
    model.name_or_path = model.config.name_or_path = SCHEME + location
    return loaded

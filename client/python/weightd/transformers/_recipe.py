"""The class, config and dtype that transformers would choose for a call."""

import inspect
import json
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.models.auto.auto_factory import _get_model_class

from weightd._errors import InvalidError, UnsupportedError
from weightd._options import name_dtype
from weightd.transformers._checkpoint import Checkpoint

FLOATS = ("float64", "float32", "float16", "bfloat16")
_SHORT_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
# These choose code, so workers that differ in them can still share weights.
_NOT_ABOUT_WEIGHTS = ("attn_implementation", "experts_implementation")
# These only change what a call does. They are listed, since `output_dim` and the like give shapes.
_RUN_TIME_SETTINGS = (
    "cache_implementation",
    "chunk_size_feed_forward",
    "output_attentions",
    "output_hidden_states",
    "output_logits",
    "output_past",
    "output_router_logits",
    "output_scores",
    "return_dict",
    "return_dict_in_generate",
    "use_cache",
)
_PROVENANCE = ("_name_or_path", "_commit_hash")
# Options of the loader that reading a config would swallow, or obey.
_LOADER_OPTIONS = ("config", "gguf_file", "quantization_config", "transformers_weights")
# Options of the loader that make no difference to a folder that is already here.
_HARMLESS = ("force_download", "local_files_only", "low_cpu_mem_usage", "proxies", "token")


@dataclass(frozen=True)
class Recipe:
    model_class: Any
    config: Any
    dtype: torch.dtype
    overrides: dict[str, Any]
    constructor_arguments: dict[str, Any]
    generation_overrides: dict[str, Any]
    trust_remote_code: bool | None

    def identity(self) -> object:
        cls, overrides = self.model_class, sorted(_about_weights(self.overrides).items())
        return cls.__module__, cls.__qualname__, name_dtype(self.dtype), overrides

    def config_identity(self) -> object:
        return _about_weights(self.config.to_dict())


def _about_weights(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _about_weights(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key not in _RUN_TIME_SETTINGS + _PROVENANCE
    }


def read(checkpoint: Checkpoint, given_class: Any, dtype: Any, options: dict[str, Any]) -> Recipe:
    """Raises UnsupportedError for a call that only transformers' own loader can carry out."""
    overrides = {
        key: value for key, value in options.items() if not _changes_nothing(key, value, checkpoint)
    }
    trust_remote_code = overrides.pop("trust_remote_code", None)
    _refuse(overrides.keys() & _LOADER_OPTIONS)
    is_auto = given_class is None or hasattr(given_class, "_model_mapping")
    stored = json.loads((checkpoint.folder / "config.json").read_bytes())
    if is_auto and needs_own_code(stored, trust_remote_code):
        raise UnsupportedError("it has code of its own")
    read_config = (transformers.AutoConfig if is_auto else given_class.config_class).from_pretrained
    code = {"trust_remote_code": False} if is_auto else {}
    config, unused = read_config(checkpoint.folder, return_unused_kwargs=True, **code | overrides)
    for setting in ("quantization_config", "fusion_config"):
        if getattr(config, setting, None) or overrides.get(setting):
            raise UnsupportedError(f"it has a {setting}, which only transformers' loader applies")

    cls = choose_class(config, given_class) if is_auto else given_class
    if is_auto and cls.config_class is config.sub_configs.get("text_config"):
        config = config.get_text_config()
    if cls.from_pretrained.__func__ is not transformers.PreTrainedModel.from_pretrained.__func__:
        raise UnsupportedError(f"{cls.__name__} has a from_pretrained of its own")
    config.name_or_path = checkpoint.given
    overrides = {key: value for key, value in overrides.items() if key not in _NOT_ABOUT_WEIGHTS}
    return Recipe(
        cls,
        config,
        _choose_dtype(dtype, config, checkpoint),
        overrides,
        _constructor_arguments(cls, overrides, unused),
        {} if is_auto else overrides,
        trust_remote_code,
    )


def needs_own_code(config: dict[str, Any], trust_remote_code: bool | None) -> bool:
    """Unless it is trusted, a model's code gives way to a class that transformers has."""
    is_known = config.get("model_type") in transformers.CONFIG_MAPPING
    return bool(config.get("auto_map")) and (bool(trust_remote_code) or not is_known)


def in_full(dtype: Any) -> Any:
    return _SHORT_NAMES.get(dtype, dtype) if isinstance(dtype, str) else dtype


def _changes_nothing(option: str, value: Any, checkpoint: Checkpoint) -> bool:
    if option == "device_map":
        devices = value.values() if isinstance(value, dict) else [value]
        return value is None or all(str(device) == "cpu" for device in devices)
    if option == "use_safetensors":
        return value in (None, checkpoint.files[0].endswith(".safetensors"))
    if option in (*_LOADER_OPTIONS, "variant", "use_kernels", "output_loading_info"):
        return value is None or value is False
    return option in _HARMLESS or (option == "weights_only" and value is True)


def choose_class(config: Any, auto: Any) -> Any:
    if auto is None:
        for name in config.architectures or ():
            if named := getattr(transformers, name, None):
                return named
        auto = transformers.AutoModelForCausalLM
        if type(config) not in auto._model_mapping:
            auto = transformers.AutoModel
    if type(config) not in auto._model_mapping:
        raise InvalidError(
            f"{auto.__name__} has no model for a {type(config).__name__}; give another model_class"
        )
    return _get_model_class(config, auto._model_mapping)


def _choose_dtype(given: Any, config: Any, checkpoint: Checkpoint) -> torch.dtype:
    if isinstance(given, dict):
        raise UnsupportedError("it is to have a dtype for each part")
    if given in (None, "auto"):
        given = config.dtype or next(
            (each.dtype for each in checkpoint.stored.values() if each.dtype in FLOATS), "float32"
        )
    name = name_dtype(given).lower()
    dtype = getattr(torch, _SHORT_NAMES.get(name, name), None)
    if not isinstance(dtype, torch.dtype) or name_dtype(dtype) not in FLOATS:
        raise InvalidError(f"a model's dtype cannot be {given!r}; give one of {', '.join(FLOATS)}")
    return dtype


def _constructor_arguments(cls: Any, overrides: dict[str, Any], unused: Any) -> dict[str, Any]:
    left = {key: value for key, value in overrides.items() if key in unused}
    if left:
        _refuse(left.keys() - inspect.signature(cls.__init__).parameters.keys())
    return left


def _refuse(options: set[str]) -> None:
    if options:
        raise UnsupportedError(f"only transformers' own loader takes {', '.join(sorted(options))}")

"""Makes a model around shared tensors, by the first and last steps of transformers' loader.

Its public `state_dict` argument does the same, but works out every tensor's conversions again in
every worker, which takes most of the time that sharing saves.
"""

from typing import Any

import torch
from transformers import initialization
from transformers.core_model_loading import set_param_for_module
from transformers.modeling_utils import LoadStateDictConfig
from transformers.utils.loading_report import LoadStateDictInfo

import weightd
from weightd.transformers._checkpoint import Checkpoint
from weightd.transformers._planning import Placement
from weightd.transformers._recipe import Recipe


def make_skeleton(recipe: Recipe) -> Any:
    """The model's modules, with no memory behind their parameters."""
    with (
        torch.device("meta"),
        initialization.meta_device_safe_creation_ops(),
        initialization.no_init_weights(),
        initialization.no_tie_weights(),
    ):
        return recipe.model_class._from_config(
            recipe.config, dtype=recipe.dtype, **recipe.constructor_arguments
        )


def fill(
    model: Any, shared: weightd.Model, placement: Placement, checkpoint: Checkpoint, recipe: Recipe
) -> None:
    report = LoadStateDictInfo(
        missing_keys=set(model.state_dict(keep_vars=True)),
        unexpected_keys=set(placement.unexpected),
        mismatched_keys=set(),
        error_msgs=[],
        conversion_errors={},
        skipped_pp_keys=set(),
    )
    for target, name in placement.tensors.items():
        tensor = shared.get_tensor(name)
        if name in placement.permutations:
            tensor = tensor.permute(placement.permutations[name])
        set_param_for_module(model, target, tensor, report, None)

    # This ties weights and computes buffers. Without it the logits are silently wrong.
    load = LoadStateDictConfig(pretrained_model_name_or_path=checkpoint.given, dtype=recipe.dtype)
    model._finalize_model_loading(model, load, report)
    model.eval()
    model.set_use_kernels(False)
    if model.can_generate() and hasattr(model, "adjust_generation_fn"):
        model.adjust_generation_fn(
            generation_config=None,
            from_auto_class=False,
            from_pipeline=None,
            pretrained_model_name_or_path=str(checkpoint.folder),
            cache_dir=None,
            force_download=False,
            proxies=None,
            local_files_only=True,
            token=None,
            revision=None,
            subfolder="",
            trust_remote_code=recipe.trust_remote_code,
            **recipe.generation_overrides,
        )

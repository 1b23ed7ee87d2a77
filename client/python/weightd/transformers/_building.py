"""Has one worker load a model with transformers' own loader, and publishes what that made."""

import itertools
import json
from typing import Any

import torch

import weightd
from weightd import _memory
from weightd._options import Reach
from weightd.transformers._checkpoint import Checkpoint
from weightd.transformers._planning import Placement
from weightd.transformers._recipe import Recipe

_KEY = "weightd.transformers.key"
_PLACEMENT = "weightd.transformers.placement"
_PRIVATE = "weightd.transformers.private_bytes"  # The page cache would have shared the rest.


def get_or_build(
    name: str, key: str, checkpoint: Checkpoint, recipe: Recipe, reach: Reach
) -> weightd.Model:
    built = False

    def build() -> tuple[dict[str, torch.Tensor], dict[str, str]]:
        nonlocal built
        built = True
        tensors, placement = _take_apart(*_load_privately(checkpoint, recipe))
        checkpoint.require_unchanged()
        spans = [range(each.data_ptr(), each.data_ptr() + each.nbytes) for each in tensors.values()]
        private = sum(map(len, itertools.compress(spans, _memory.are_private(spans))))
        facts = {_KEY: key, _PLACEMENT: json.dumps(placement._asdict()), _PRIVATE: str(private)}
        return tensors, {"format": "pt", **facts}

    published = weightd.get_or_build(name, key, build, "pt", **reach)
    if built:
        _memory.give_back(collect=True)
    if private := (published.metadata() or {}).get(_PRIVATE):
        published.report_use(int(private))
    return published


def key_of(published: weightd.Model) -> str | None:
    return (published.metadata() or {}).get(_KEY)


def placement_of(published: weightd.Model) -> Placement:
    return Placement(**json.loads((published.metadata() or {})[_PLACEMENT]))


def _load_privately(checkpoint: Checkpoint, recipe: Recipe) -> Any:
    """Returns the model and the report on its loading."""
    attached = checkpoint.attached
    return recipe.model_class.from_pretrained(
        None if attached else checkpoint.folder,
        state_dict=attached.get_tensors() if attached else None,
        config=recipe.config,
        dtype=recipe.dtype,
        output_loading_info=True,
        **recipe.constructor_arguments,
    )


def _take_apart(model: Any, report: Any) -> tuple[dict[str, torch.Tensor], Placement]:
    """Leaves out what was not loaded: each worker ties or initialises that, as it would have."""
    state = model.state_dict(keep_vars=True)
    tied = {
        target
        for target, source in model.all_tied_weights_keys.items()
        if state.get(target) is state.get(source)
    }
    tensors: dict[str, torch.Tensor] = {}
    placement = Placement({}, sorted(report["unexpected_keys"]), {})
    first_names: dict[int, str] = {}
    for name, tensor in state.items():
        if name in tied or name in report["missing_keys"] or not isinstance(tensor, torch.Tensor):
            continue
        placement.tensors[name] = first_names.setdefault(id(tensor), name)
        if placement.tensors[name] != name:
            continue
        # Publishing packs a tensor, and a product's rounding depends on its operands' layout.
        if not tensor.is_contiguous():
            order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
            placement.permutations[name] = [order.index(axis) for axis in range(tensor.dim())]
            tensor = tensor.permute(order)
        tensors[name] = tensor.detach()
    return tensors, placement

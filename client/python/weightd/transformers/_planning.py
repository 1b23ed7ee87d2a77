"""Decides, from names and dtypes alone, whether transformers would use tensors as they are."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    build_glob_alternation,
    rename_source_key,
)

from weightd._options import name_dtype
from weightd.transformers._checkpoint import Stored
from weightd.transformers._recipe import FLOATS

_DAEMON_DTYPES = ("float32", "float16", "bfloat16")


class Placement(NamedTuple):
    tensors: dict[str, str]
    """For each of the model's parameters and buffers, the shared tensor that it is."""
    unexpected: list[str]
    """The checkpoint's tensors that the model has no use for."""
    permutations: dict[str, list[int]]
    """For the shared tensors that must be permuted, how."""


class Plan(NamedTuple):
    placement: Placement
    converts: bool
    """Whether the daemon must first convert the checkpoint to the model's dtype."""


def place_by_name(model: Any, names: Iterable[str]) -> Placement:
    """For a checkpoint whose names are the model's, with or without its base model's prefix."""
    slots = model.state_dict(keep_vars=True)
    prefix = model.base_model_prefix
    targets = {name: rename_source_key(name, [], [], prefix, slots)[0] for name in names}
    return _placement(targets, slots)


def plan(model: Any, stored: Mapping[str, Stored], dtype: torch.dtype) -> Plan | None:
    """None if loading makes tensors that neither the checkpoint nor a conversion of it holds."""
    slots = model.state_dict(keep_vars=True)
    targets = _find_targets(model, stored, slots)
    if targets is None:
        return None
    placement = _placement(targets, slots)
    if len(placement.tensors) != sum(target in slots for target in targets.values()):
        return None  # Two tensors want one place, and transformers must choose.

    wanted = _wanted_dtypes(model, dtype, {target: slots[target] for target in placement.tensors})
    pairs = [(stored[name], wanted[target]) for target, name in placement.tensors.items()]
    if all(have.dtype == want for have, want in pairs):
        return Plan(placement, converts=False)
    main = name_dtype(dtype)
    # The daemon is asked to convert every float, and packs what transformers would leave strided.
    convertible = (
        main in _DAEMON_DTYPES
        and not any(
            each.dtype.lower().startswith(("float8", "f4", "f6")) for each in stored.values()
        )
        and all(
            have.contiguous and want == (main if have.dtype in FLOATS else have.dtype)
            for have, want in pairs
        )
    )
    return Plan(placement, converts=True) if convertible else None


def _find_targets(model: Any, names: Iterable[str], slots: Any) -> dict[str, str] | None:
    transforms = get_model_conversion_mapping(model)
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    prefix = model.base_model_prefix
    targets = {}
    for name in names:
        target, converter = rename_source_key(name, renamings, converters, prefix, slots)
        if target not in slots and name in slots:
            target, converter = rename_source_key(name, [], [], prefix, slots)
        if target in slots and converter is not None:
            return None
        targets[name] = target
    return targets


def _placement(targets: dict[str, str], slots: Any) -> Placement:
    return Placement(
        {target: name for name, target in targets.items() if target in slots},
        sorted(target for target in targets.values() if target not in slots),
        {},
    )


def _wanted_dtypes(model: Any, dtype: torch.dtype, slots: dict[str, Any]) -> dict[str, str]:
    """Some modules stay in float32, whatever the model's dtype."""
    wanted = {name: slot.dtype for name, slot in slots.items()}
    if exceptions := model._get_dtype_plan(dtype):
        pattern, globs, _ = build_glob_alternation(list(exceptions))
        for name in slots:
            if found := pattern.search(name):
                wanted[name] = exceptions[globs[found.lastgroup]]
    return {name: name_dtype(each) for name, each in wanted.items()}

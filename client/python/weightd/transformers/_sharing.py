"""Checks that a finished model's parameters really are in the shared mapping."""

import warnings
from typing import Any

import torch

import weightd
from weightd.transformers._planning import Placement

_MOST_NAMED = 20


def check(model: Any, shared: weightd.Model, placement: Placement) -> None:
    ranges = shared._attached().address_ranges
    private = {
        name: parameter.nbytes
        for name, parameter in model.named_parameters()
        if parameter.nbytes
        and not any(parameter.data_ptr() in each for each in ranges)
        and not (name in placement.tensors and _restore(parameter, shared, placement.tensors[name]))
    }
    if not private:
        return
    largest = sorted(private, key=private.__getitem__, reverse=True)[:_MOST_NAMED]
    more = f" and {len(private) - len(largest)} more" if len(private) > len(largest) else ""
    warnings.warn(
        f"{sum(private.values()):,} bytes of parameters are private to this process, because "
        f"{shared.name!r} lacks them or the model changed them: {', '.join(largest)}{more}",
        weightd.NotSharedWarning,
        stacklevel=4,
    )


def _restore(parameter: torch.Tensor, shared: weightd.Model, name: str) -> bool:
    """Undoes a copy that changed nothing, as tying makes of an output layer's bias."""
    original = shared.get_tensor(name)
    same_layout = (original.dtype, original.stride()) == (parameter.dtype, parameter.stride())
    if not same_layout or not torch.equal(original, parameter):
        return False
    parameter.data = original
    return True

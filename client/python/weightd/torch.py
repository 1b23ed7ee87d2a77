"""Shares any module's weights, and stands in for `safetensors.torch.load_file`."""

from typing import Any, TypeVar

import torch

from weightd import _memory, _model, _own, _share, _storages
from weightd._errors import Error
from weightd._options import Path

__all__ = ["load_file", "share"]

Module = TypeVar("Module", bound=torch.nn.Module)


def share(module: Module) -> Module:
    """Moves the module's private storages into memory that this user's workers share, in place.

    Call it once the weights are final, and while no other thread uses them. A later write changes
    this process alone. What cannot be shared stays, and one line on standard error says why.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(
            f"{type(module).__name__} is not a torch.nn.Module; of a pipeline, share each of its "
            "components that is one"
        )
    try:
        _share.share(f"torch-{type(module).__name__}", _storages.find_private(module))
    except (Error, OSError) as failure:
        _own.explain(failure)
    _memory.give_back()
    return module


def load_file(filename: Path, device: object = "cpu", **options: Any) -> dict[str, torch.Tensor]:
    """Shared views of the tensors of a file, or of a name or source. Options are `open`'s.

    With a CUDA `device` they are uploaded to it. Pass them to `load_state_dict` with `assign=True`,
    or it copies them.
    """
    return _model.load_file(filename, "pt", device, **options)

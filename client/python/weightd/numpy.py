"""A stand-in for `safetensors.numpy.load_file`."""

from typing import Any

import numpy.typing as npt

from weightd import _model
from weightd._options import Path

__all__ = ["load_file"]


def load_file(filename: Path, **options: Any) -> dict[str, npt.NDArray[Any]]:
    """Shared views of the tensors of a file, or of a name or source. Options are `open`'s."""
    return _model.load_file(filename, "np", options.pop("device", "cpu"), **options)

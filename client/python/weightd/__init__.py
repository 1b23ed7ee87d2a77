"""Model weights that the weightd daemon keeps warm, shared by any number of processes.

with weightd.open("gpt2", framework="pt") as model:
    embedding = model.get_tensor("wte.weight")  # No copy, and valid after the block.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from weightd import _abi
from weightd._errors import (
    BadFileError,
    CancelledError,
    ConflictError,
    DeniedError,
    Error,
    InvalidError,
    NoRoomError,
    NotFoundError,
    NotSharedWarning,
    TimedOutError,
    UnavailableError,
    UnsupportedError,
)
from weightd._gpu import UploadResult
from weightd._model import Model, Slice, open
from weightd._publishing import get_or_build, publish
from weightd._tensor import RowRange, Tensor
from weightd._waiting import Progress

if TYPE_CHECKING:
    from weightd import numpy as numpy
    from weightd import onnxruntime as onnxruntime
    from weightd import torch as torch
    from weightd import transformers as transformers
else:

    def __getattr__(name: str) -> ModuleType:
        if name in ("numpy", "onnxruntime", "torch", "transformers"):
            return importlib.import_module(f"weightd.{name}")
        raise AttributeError(f"module 'weightd' has no attribute {name!r}")


__version__: str = _abi.library.weightd_version().decode()

__all__ = [
    "BadFileError",
    "CancelledError",
    "ConflictError",
    "DeniedError",
    "Error",
    "InvalidError",
    "Model",
    "NoRoomError",
    "NotFoundError",
    "NotSharedWarning",
    "Progress",
    "RowRange",
    "Slice",
    "Tensor",
    "TimedOutError",
    "UnavailableError",
    "UnsupportedError",
    "UploadResult",
    "get_or_build",
    "open",
    "publish",
]

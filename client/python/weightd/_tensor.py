"""A tensor's descriptor, and views of it for each framework."""

import importlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from weightd import _dlpack
from weightd._dtypes import DTYPES, TORCH_F4_PAIR, Dtype
from weightd._errors import UnsupportedError

if TYPE_CHECKING:
    import torch

Bytes = npt.NDArray[np.uint8]


class RowRange(NamedTuple):
    """Consecutive rows of a split matrix, and the NUMA node that they are on."""

    first_row: int
    row_count: int
    node: int


@dataclass(frozen=True, eq=False)
class Tensor:
    """One tensor in shared memory. It, and every view of it, keeps the model attached."""

    name: str
    dtype: str
    """As safetensors or ggml names it, such as "BF16" or "Q4_K"."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    contiguous: bool
    alignment: int
    scale: float
    """The real values are the stored ones times this. No view applies it."""
    row_ranges: tuple[RowRange, ...]
    raw: Bytes = field(repr=False)
    """Its bytes in place, from the first element to the end of the last, whatever the dtype."""

    def numpy(self) -> npt.NDArray[Any]:
        """A view. Dtypes that NumPy lacks, such as bfloat16, need ml_dtypes."""
        dtype = self._plain_dtype("NumPy", UnsupportedError)
        if dtype.in_numpy:
            return self._view(np.dtype(dtype.name))
        try:
            scalar = getattr(importlib.import_module("ml_dtypes"), dtype.name)
        except (ImportError, AttributeError):
            raise UnsupportedError(
                f"the tensor {self.name!r} is {self.dtype}, which NumPy lacks; "
                'run `pip install --upgrade ml_dtypes`, or use the framework "pt"'
            ) from None
        return self._view(np.dtype(scalar))

    def torch(self) -> "torch.Tensor":
        """A view, on a storage that covers this tensor alone.

        Of a model on a GPU it is a copy, since torch cannot be kept from writing.
        """
        import torch

        dtype, shape, strides = self._torch_layout()
        if self.raw.size == 0:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return torch.frombuffer(self._writable(), dtype=dtype).as_strided(shape, strides)

    def _torch_layout(self) -> tuple[Any, tuple[int, ...], tuple[int, ...]]:
        import torch

        shape, strides = self.shape, self.strides
        if self.dtype == "F4" and shape and shape[-1] % 2 == 0:
            name = TORCH_F4_PAIR
            shape = (*shape[:-1], shape[-1] // 2)
            strides = (*(stride // 2 for stride in strides[:-1]), 1)
        else:
            name = self._plain_dtype("torch", UnsupportedError).name
        dtype = getattr(torch, name, None)
        if dtype is None:
            raise UnsupportedError(
                f"the tensor {self.name!r} is {self.dtype}, which torch {torch.__version__} lacks; "
                "upgrade torch"
            )
        return dtype, shape, strides

    def _writable(self) -> Bytes:
        return self.raw if self.raw.flags.writeable else self.raw.copy()

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        dtype = self._plain_dtype("DLPack", BufferError)
        if dtype.dlpack_code is None:
            raise BufferError(f"the tensor {self.name!r} is {self.dtype}, which DLPack lacks")
        carrier = self._view(np.dtype(dtype.name if dtype.size > 8 else f"u{dtype.size}"))
        if not carrier.flags.writeable:  # torch ignores DLPack's flag, and would crash on a write.
            if copy is False:
                raise BufferError(f"the tensor {self.name!r} is read-only, so it must be copied")
            carrier = carrier.copy()
        request = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
        return _dlpack.export(carrier, dtype.dlpack_code, {**request, "copy": copy})

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CPU

    def _plain_dtype(self, framework: str, error: type[Exception]) -> Dtype:
        if self.dtype not in DTYPES:
            raise error(
                f"the tensor {self.name!r} is {self.dtype}, which {framework} cannot describe; "
                f"its bytes are in tensor({self.name!r}).raw"
            )
        return DTYPES[self.dtype]

    def _view(self, dtype: np.dtype[Any]) -> npt.NDArray[Any]:
        if self.raw.size == 0:
            return np.empty(self.shape, dtype)
        steps = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, self.raw, strides=steps)

"""Describes a caller's tensors as weightd_new_tensor, in place wherever their layout allows."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from weightd import _abi
from weightd._dtypes import BY_FRAMEWORK_NAME, DTYPES, TORCH_F4_PAIR
from weightd._errors import InvalidError, UnsupportedError
from weightd._options import name_dtype
from weightd._tensor import Tensor


def describe(name: str, value: object) -> tuple[_abi.NewTensor, object]:
    """Also returns the owner of the bytes, which must outlive their publication."""
    text = _abi.encode(name, "a tensor's name", counted=True)
    torch = sys.modules.get("torch")  # Whoever has its tensors has imported it.
    owner: object
    if isinstance(value, Tensor):
        described, owner = _describe_shared(value), value
    elif isinstance(value, np.ndarray | np.generic):
        described, owner = _describe_array(name, np.asarray(value))
    elif torch is not None and isinstance(value, torch.Tensor):
        described, owner = _describe_torch(name, value, torch)
    else:
        raise TypeError(
            f"the tensor {name!r} must be a NumPy array or a torch tensor, "
            f"not {type(value).__name__}"
        )
    described.name, described.name_bytes = text, len(text)
    return described, owner


def _describe_shared(tensor: Tensor) -> _abi.NewTensor:
    strides = None if tensor.contiguous else tensor.strides
    described = _new(tensor.dtype, tensor.raw.ctypes.data, tensor.raw.size, tensor.shape, strides)
    described.scale = 0 if tensor.scale == 1 else tensor.scale
    return described


def _describe_array(name: str, array: npt.NDArray[Any]) -> tuple[_abi.NewTensor, object]:
    dtype = _dtype_of(name, array.dtype.name)
    size = array.itemsize
    if not array.dtype.isnative or any(step < 0 or step % size for step in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    strides = [step // size for step in array.strides]
    return _new_strided(dtype, array.ctypes.data, array.shape, strides), array


def _describe_torch(name: str, tensor: Any, torch: Any) -> tuple[_abi.NewTensor, object]:
    if tensor.is_meta or tensor.layout != torch.strided or tensor.is_nested:
        raise InvalidError(f"the tensor {name!r} is meta, sparse or nested; publish dense data")
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.numel() != 0 and tensor.data_ptr() == 0:
        raise InvalidError(f"the tensor {name!r} only wraps others; publish those instead")
    torch_name = name_dtype(tensor.dtype)
    if torch_name == TORCH_F4_PAIR and tensor.dim() > 0:
        tensor = tensor.view(torch.uint8).contiguous()
        shape = (*tensor.shape[:-1], tensor.shape[-1] * 2)
        return _new("F4", tensor.data_ptr(), tensor.numel(), shape, None), tensor
    dtype = _dtype_of(name, torch_name)
    return _new_strided(dtype, tensor.data_ptr(), tensor.shape, tensor.stride()), tensor


def _dtype_of(name: str, framework_name: str) -> str:
    if framework_name not in BY_FRAMEWORK_NAME:
        raise UnsupportedError(
            f"the tensor {name!r} is {framework_name}, which weightd has no dtype for; "
            "publish it as integers"
        )
    return BY_FRAMEWORK_NAME[framework_name]


def _new_strided(
    dtype: str, address: int, shape: Sequence[int], strides: Sequence[int]
) -> _abi.NewTensor:
    if 0 in shape:
        return _new(dtype, address, 0, shape, None)
    span = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    return _new(dtype, address, span * DTYPES[dtype].size, shape, strides)


def _new(
    dtype: str, address: int, size: int, shape: Sequence[int], strides: Sequence[int] | None
) -> _abi.NewTensor:
    sizes = ctypes.c_int64 * len(shape)
    return _abi.NewTensor(
        struct_size=ctypes.sizeof(_abi.NewTensor),
        rank=len(shape),
        dtype=dtype.encode(),
        data=address,
        bytes=size,
        shape=sizes(*shape),
        strides=sizes(*strides) if strides else None,
    )

"""Finds the private storages of a torch module, and points them at other memory."""

import bisect
import ctypes
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from weightd import _memory
from weightd._tensor import Bytes

_SMALLEST_BYTES = 4096
# A product's rounding can depend on where in a cache line its operands start.
_LINE_BYTES = 64


@dataclass(eq=False)
class Block:
    """Memory that one or more storages have, and the tensors that were found on it."""

    addresses: range
    tensors: list[torch.Tensor] = field(default_factory=list)
    lies_in_file: bool = False  # That was mapped, and then written to.

    @property
    def phase(self) -> int:
        return self.addresses.start % _LINE_BYTES

    def whole_lines(self) -> Bytes:
        """From `phase` before it. That stays within its pages, and publishing keeps it aligned."""
        size = -(-(self.phase + len(self.addresses)) // _LINE_BYTES) * _LINE_BYTES
        lines = (ctypes.c_uint8 * size).from_address(self.addresses.start - self.phase)
        return np.frombuffer(lines, np.uint8)

    def move_to(self, shared: Bytes) -> None:
        storages = {each.untyped_storage()._cdata: each.untyped_storage() for each in self.tensors}
        old, *others = storages.values()
        new = torch.frombuffer(shared, dtype=torch.uint8).untyped_storage()
        # A swap takes along the views that we cannot find. It frees the old memory at once, which
        # NumPy may still point to if the storage is not resizable.
        if old.resizable() and not others and hasattr(old, "_swap_data_ptr_"):
            old._swap_data_ptr_(new)
            return
        self._rebind(new)
        # The file's other tensors keep its mapping, and with it the pages that were written.
        if self.lies_in_file and all(torch._C._storage_Use_Count(each) == 1 for each in storages):
            _memory.undo_writes(self.addresses)

    def _rebind(self, new: Any) -> None:
        for tensor in self.tensors:
            with torch.inference_mode(tensor.is_inference()):
                view = torch.empty(0, dtype=tensor.dtype, device="cpu")
                tensor.data = view.set_(new, tensor.storage_offset(), tensor.shape, tensor.stride())


def find_private(module: torch.nn.Module) -> list[Block]:
    blocks: dict[range, Block] = {}
    for tensor in filter(_is_movable, _tensors_of(module)):
        storage = tensor.untyped_storage()
        addresses = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        blocks.setdefault(addresses, Block(addresses)).tensors.append(tensor)
    large = [
        each for each in _apart(list(blocks.values())) if len(each.addresses) >= _SMALLEST_BYTES
    ]
    private = list(itertools.compress(large, _memory.are_private(each.addresses for each in large)))
    files = _memory.private_file_mappings()
    starts = [each.start for each in files]
    for block in private:
        nearest = files[bisect.bisect(starts, block.addresses.start) - 1]
        block.lies_in_file = block.addresses[0] in nearest and block.addresses[-1] in nearest
    return private


def _tensors_of(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    yield from module.parameters()
    yield from module.buffers()
    for part in module.modules():
        for value in vars(part).values():
            items = value if isinstance(value, list | tuple) else (value,)
            yield from (each for each in items if isinstance(each, torch.Tensor))


def _is_movable(tensor: torch.Tensor) -> bool:
    """Others have no plain storage, or one that another process or a GPU is meant to see."""
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not torch.nn.parameter.is_lazy(tensor)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and not (tensor.is_shared() or tensor.is_pinned())
    )


def _apart(blocks: list[Block]) -> list[Block]:
    """Without those that overlap in part, which would no longer see each other's writes."""
    groups: list[list[Block]] = []
    reached = 0
    for block in sorted(blocks, key=lambda each: each.addresses.start):
        if block.addresses.start >= reached:
            groups.append([])
        groups[-1].append(block)
        reached = max(reached, block.addresses.stop)
    return [group[0] for group in groups if len(group) == 1]

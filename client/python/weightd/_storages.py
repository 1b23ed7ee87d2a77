"""Finds the private storages of a torch module, and points them at other memory."""

import bisect
import ctypes
import itertools
import mmap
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
    # It lies in a mapped file that was written to. The file's other tensors would keep those pages
    # alive, so they are replaced where they are, and `addresses` has only the whole ones.
    stays_in_place: bool = False

    @property
    def phase(self) -> int:
        return self.addresses.start % _LINE_BYTES

    def whole_lines(self) -> Bytes:
        """From `phase` before it. That stays within its pages, and publishing keeps it aligned."""
        size = -(-(self.phase + len(self.addresses)) // _LINE_BYTES) * _LINE_BYTES
        lines = (ctypes.c_uint8 * size).from_address(self.addresses.start - self.phase)
        return np.frombuffer(memoryview(lines), np.uint8)

    def can_move(self) -> bool:
        """Without parting it from a view that was not found."""
        if self.stays_in_place or self._can_swap():
            return True
        storages = self._storages()
        users = sum(torch._C._storage_Use_Count(each._cdata) - 1 for each in storages)
        return users <= len({each._cdata for each in self.tensors})

    def move_to(self, shared: Bytes) -> None:
        old: Any = self._storages()[0]
        if self.stays_in_place:
            _memory.move_pages(shared.ctypes.data, self.addresses.start, shared.size)
            old.weightd_lease = shared
            return
        new = torch.frombuffer(shared, dtype=torch.uint8).untyped_storage()
        if self._can_swap():
            old._swap_data_ptr_(new)
            return
        for tensor in self.tensors:
            with torch.inference_mode(tensor.is_inference()):
                view = torch.empty(0, dtype=tensor.dtype, device="cpu")
                tensor.data = view.set_(new, tensor.storage_offset(), tensor.shape, tensor.stride())

    def _storages(self) -> list[Any]:
        storages = (each.untyped_storage() for each in self.tensors)
        return list({each._cdata: each for each in storages}.values())

    def _can_swap(self) -> bool:
        """That takes every view along. It frees the old memory at once, to which NumPy may still
        point if the storage is not resizable."""
        storage, *others = self._storages()
        return not others and storage.resizable() and hasattr(storage, "_swap_data_ptr_")


def find_private(module: torch.nn.Module) -> list[Block]:
    """Those that stay in place come first, so that they are published on whole pages."""
    blocks: dict[range, Block] = {}
    for tensor in filter(_is_movable, _tensors_of(module)):
        storage = tensor.untyped_storage()
        addresses = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        block = blocks.setdefault(addresses, Block(addresses))
        block.tensors += [tensor] if tensor._base is None else [tensor, tensor._base]
    apart = _apart(list(blocks.values()))
    files = _memory.private_file_mappings()
    starts = [each.start for each in files]
    for block in apart:
        start, end = block.addresses.start, block.addresses.stop
        nearest = files[bisect.bisect(starts, start) - 1]
        if nearest.start <= start and end <= nearest.stop:
            block.stays_in_place = True
            block.addresses = range(start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE)
    large = [each for each in apart if len(each.addresses) >= _SMALLEST_BYTES]
    private = itertools.compress(large, _memory.are_private(each.addresses for each in large))
    return sorted(private, key=lambda each: not each.stays_in_place)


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

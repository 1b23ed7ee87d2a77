"""A weightd_model, which stays attached for as long as anything refers to its memory."""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from weightd import _abi
from weightd._abi import library
from weightd._errors import NotFoundError
from weightd._tensor import Bytes, RowRange, Tensor


class _Lease:
    def __init__(self, handle: int | None) -> None:
        # Not at exit, when other threads and exit handlers may still read tensors.
        weakref.finalize(self, library.weightd_detach, handle).atexit = False


class _Mapping:
    """The base of every array in one file.

    The collector cannot see through an array, so the lease never looks like garbage while a tensor
    exists, not even to a `__del__` in a cycle. For the same reason this must refer to no array.
    """

    def __init__(self, lease: _Lease, address: int, size: int, read_only: bool) -> None:
        self.lease = lease
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, read_only),
        }


class Attachment:
    def __init__(self, handle: int | None, *, read_only: bool = False) -> None:
        self.handle = handle
        self._lease = _Lease(handle)
        self.bytes: int = library.weightd_model_bytes(handle)
        self.file_names: list[str] = []
        self.address_ranges: list[range] = []
        self._files: list[Bytes] = []
        for index in range(library.weightd_file_count(handle)):
            file = library.weightd_file_at(handle, index).contents
            self.file_names.append(file.name.decode(errors="replace"))
            if file.data:
                self.address_ranges.append(range(file.data, file.data + file.bytes))
                mapping = _Mapping(self._lease, file.data, file.bytes, read_only)
                self._files.append(np.asarray(mapping))
            else:
                self._files.append(np.empty(0, np.uint8))

    def names(self) -> list[str]:
        return [_abi.decode(each.name, each.name_bytes) for each in self._structs()]

    def tensors(self, file: int | None = None) -> list[Tensor]:
        return [self._describe(each) for each in self._structs() if file in (None, each.file)]

    def has(self, name: str) -> bool:
        return bool(self._find(name))

    def tensor(self, name: str) -> Tensor:
        return self._describe(self.pointer(name).contents)

    def pointer(self, name: str) -> Any:
        """To the library's own weightd_tensor."""
        if found := self._find(name):
            return found
        model = library.weightd_model_name(self.handle).decode()
        raise NotFoundError(f"the model {model!r} has no tensor {name!r}; keys() lists them")

    def metadata(self) -> dict[str, str]:
        count = library.weightd_metadata_count(self.handle)
        entries = (library.weightd_metadata_at(self.handle, i).contents for i in range(count))
        return {
            _abi.decode(each.key, each.key_bytes): _abi.decode(each.value, each.value_bytes)
            for each in entries
        }

    def _find(self, name: str) -> Any:
        text = _abi.encode(name, "a tensor's name", counted=True)
        return library.weightd_find_tensor_n(self.handle, text, len(text))

    def _structs(self) -> Iterator[_abi.Tensor]:
        for index in range(library.weightd_tensor_count(self.handle)):
            yield library.weightd_tensor_at(self.handle, index).contents

    def _describe(self, tensor: _abi.Tensor) -> Tensor:
        return Tensor(
            name=_abi.decode(tensor.name, tensor.name_bytes),
            dtype=tensor.dtype.decode(),
            shape=tuple(tensor.shape[: tensor.rank]),
            strides=tuple(tensor.strides[: tensor.rank]),
            contiguous=bool(tensor.contiguous),
            alignment=tensor.alignment,
            scale=tensor.scale,
            row_ranges=tuple(
                RowRange(each.first_row, each.row_count, each.node)
                for each in tensor.row_ranges[: tensor.row_range_count]
            ),
            raw=self._files[tensor.file][tensor.offset : tensor.offset + tensor.bytes],
        )

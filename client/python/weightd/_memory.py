"""This process's own memory: what of it is private, what it holds, and giving it back."""

import ctypes
import gc
import mmap
import os
from collections.abc import Iterable

import numpy as np

from weightd import _abi
from weightd._errors import UnsupportedError

_libc = ctypes.CDLL(None, use_errno=True)
_libc.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_libc.mremap.argtypes = (
    ctypes.c_void_p,
    ctypes.c_size_t,
    ctypes.c_size_t,
    ctypes.c_int,
    ctypes.c_void_p,
)
_libc.mremap.restype = ctypes.c_void_p

# The top three bits of an entry of pagemap: present, swapped, and a file's or shared.
_PRIVATE_STATES = (0b100, 0b010)


def are_private(ranges: Iterable[range]) -> list[bool]:
    """Whether most pages of each are this process's alone, as a file's are once written."""
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        return [bool(each) and _is_private(pagemap.fileno(), each) for each in ranges]


def _is_private(pagemap: int, addresses: range) -> bool:
    first, last = addresses[0] // mmap.PAGESIZE, addresses[-1] // mmap.PAGESIZE
    entries = np.frombuffer(os.pread(pagemap, 8 * (last + 1 - first), 8 * first), np.uint64)
    states = entries >> np.uint64(61)
    return 2 * int(np.isin(states, _PRIVATE_STATES).sum()) > len(states)


def digest(address: int, size: int) -> str:
    text = ctypes.create_string_buffer(33)
    _abi.check(_abi.library.weightd_digest(address, size, text))
    return text.value.decode()


def digest_of(data: bytes | mmap.mmap) -> str:
    array = np.frombuffer(data, np.uint8)
    return digest(array.ctypes.data, array.size)


def are_equal(first: int, second: int, size: int) -> bool:
    return bool(_libc.memcmp(first, second, size) == 0)


def private_file_mappings() -> list[range]:
    with open("/proc/self/maps", "rb") as lines:
        fields = (line.split() for line in lines)
        spans = [each[0].split(b"-") for each in fields if each[1] == b"rw-p" and each[4] != b"0"]
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def move_pages(source: int, target: int, size: int) -> None:
    """Puts the mapping of one range in the place of another, whose pages are freed."""
    may_move, fixed, leave_source_mapped = 1, 2, 4
    if _libc.mremap(source, size, size, may_move | fixed | leave_source_mapped, target) != target:
        cause = os.strerror(ctypes.get_errno())
        raise UnsupportedError(
            f"cannot replace the pages of a mapped file: {cause}; use Linux 5.13"
        )


def give_back(*, collect: bool = False) -> None:
    """glibc keeps freed blocks of up to 32 MiB. Collecting first is slow, but ends cycles."""
    if collect:
        gc.collect()
    if trim := getattr(_libc, "malloc_trim", None):
        trim(ctypes.c_size_t(0))

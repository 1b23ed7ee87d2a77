"""What the kernel says, so that no test has to take the daemon's word."""

import contextlib
import ctypes
import mmap
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

DISK = Path("/var/tmp")  # /tmp may be a tmpfs.
TMPFS = Path("/dev/shm")
NOBODY = 65534
HUGE_PAGE = 2 << 20

_PROCESS_MADVISE = 440
_MADV_PAGEOUT = 21
_MADV_POPULATE_READ = 22
_MADV_COLLAPSE = 25
_MAP_FIXED = 0x10
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="weightd-e2e-", dir=parent) as name:
        os.chmod(name, 0o755)
        yield Path(name)


def counter(pid: int, file: str, key: str) -> int:
    """One figure of /proc/PID/status or /proc/PID/io, with kB turned into bytes."""
    found = re.search(rf"^{key}:\s+(\d+)( kB)?", Path(f"/proc/{pid}/{file}").read_text(), re.M)
    assert found, f"/proc/{pid}/{file} has no {key}"
    return int(found[1]) * (1024 if found[2] else 1)


def mapped(pid: int, path: Path, key: str) -> int:
    """The sum, in bytes, of the smaps fields that match `key` over a process's maps of a file."""
    total = 0
    for area in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text()):
        if area.partition("\n")[0].endswith(f" {path.resolve()}"):
            total += sum(int(kib) * 1024 for kib in re.findall(rf"^{key}:\s+(\d+)", area, re.M))
    return total


def huge_mapped(pid: int, path: Path) -> int:
    return mapped(pid, path, "(?:File|Shmem)PmdMapped")


@contextlib.contextmanager
def _aligned_mapping(path: Path) -> Iterator[tuple[int, int]]:
    size = path.stat().st_size
    with path.open("rb") as file, mmap.mmap(-1, size + 2 * HUGE_PAGE) as room:
        start = ctypes.addressof(ctypes.c_char.from_buffer(room))
        start += -start % HUGE_PAGE
        flags = mmap.MAP_SHARED | _MAP_FIXED
        assert _libc.mmap(start, size, mmap.PROT_READ, flags, file.fileno(), 0) == start
        yield start, size


def cached_bytes(path: Path, offset: int = 0, count: int | None = None) -> int:
    """How many of a file's bytes, or of `count` bytes at `offset`, lie on pages in memory."""
    with _aligned_mapping(path) as (start, size):
        pages = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
        assert _libc.mincore(start, size, pages) == 0
    end = size if count is None else offset + count
    return sum(
        max(0, min(end, (i + 1) * mmap.PAGESIZE) - max(offset, i * mmap.PAGESIZE))
        for i, page in enumerate(pages.raw)
        if page & 1
    )


def read_exactly(path: Path, offset: int, count: int) -> None:
    """Brings a range into the page cache, without readahead."""
    with path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        assert len(os.pread(file.fileno(), count, offset)) == count


def page_out(pid: int, path: Path) -> bool:
    """Reclaims one process's mapping of one file, which evict() spares. False if not allowed."""
    pidfd = os.pidfd_open(pid)
    try:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if not line.endswith(f" {path.resolve()}"):
                continue
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            area = (ctypes.c_size_t * 2)(start, end - start)
            if _libc.syscall(_PROCESS_MADVISE, pidfd, area, ctypes.c_long(1), _MADV_PAGEOUT, 0) < 0:
                return False
        return True
    finally:
        os.close(pidfd)


def evict(path: Path) -> None:
    """Drops one file from the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cache_on_small_pages(path: Path) -> None:
    evict(path)
    with path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        while file.read(256 << 10):
            pass


def gives_huge_pages(backing: str) -> bool:
    """Tries the kernel's own route to huge pages for that backing, on a file of ours."""
    with scratch_folder(DISK if backing == "map" else TMPFS) as folder:
        path = folder / "probe"
        path.write_bytes(b"x" * 2 * HUGE_PAGE)
        evict(path)
        with _aligned_mapping(path) as (start, size):
            _libc.madvise(start, size, mmap.MADV_HUGEPAGE if backing == "map" else _MADV_COLLAPSE)
            _libc.madvise(start, size, _MADV_POPULATE_READ)
            return huge_mapped(os.getpid(), path) == size


def gives_direct_io(path: Path) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_DIRECT))
    except OSError:
        return False
    return True


def can_lock(size: int) -> bool:
    with mmap.mmap(-1, size) as memory:
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        return bool(_libc.mlock(ctypes.c_void_p(start), ctypes.c_size_t(size)) == 0)


def exchange(one: Path, other: Path) -> None:
    """Swaps two names in one step, whatever kinds of file they are."""
    assert _libc.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0

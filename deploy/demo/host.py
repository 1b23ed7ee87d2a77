"""This machine's memory and page cache."""

import os
from pathlib import Path

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def read_sizes(path: str) -> dict[str, int]:
    """The "Name: 12 kB" lines of a file in /proc, in bytes."""
    lines = (line.split() for line in Path(path).read_text().splitlines() if line.endswith(" kB"))
    return {name.removesuffix(":"): int(count) * KIB for name, count, _ in lines}


def available_memory() -> int:
    """What the host can spare, narrowed by the limit of every cgroup above this process."""
    room = [read_sizes("/proc/meminfo")["MemAvailable"]]
    own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
    for group in (Path("/sys/fs/cgroup", each) for each in (own, *own.parents)):
        try:
            limit = int((group / "memory.max").read_text())
            usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        except (OSError, ValueError):
            continue  # This group has no limit.
        room.append(limit - sum(int(usage[kind]) for kind in ("anon", "shmem", "unevictable")))
    return min(room)


def drop_from_cache(path: Path) -> None:
    """Drops the file's pages, but for those that some process maps."""
    with path.open("rb") as file:
        os.fsync(file.fileno())  # Dirty pages would stay.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm_by_reading(path: Path) -> None:
    """Leaves the file cached as `cat` would, whatever pages it was on before."""
    drop_from_cache(path)
    buffer = bytearray(128 * KIB)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass

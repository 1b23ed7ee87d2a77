"""A daemon whose system calls can be made to fail. Its other half is faults.cc."""

import contextlib
import ctypes
import enum
import mmap
from collections.abc import Iterator
from pathlib import Path

from harness import BUILD
from subject import Subject

# The kinds of call, as faults.cc names them. A "report" is the opening of a file of /proc or /sys.
CHANGES = (
    "mkdir",
    "create",
    "ftruncate",
    "fallocate",
    "write",
    "fsync",
    "chmod",
    "rename",
    "symlink",
    "remove",
)
OTHERS = (
    "open",
    "report",
    "stat",
    "statfs",
    "readlink",
    "list",
    "fcntl",
    "read",
    "fadvise",
    "mmap",
    "madvise",
    "mincore",
    "mlock",
    "clone",
)


class Mode(enum.IntEnum):
    ONCE = 1
    PERSISTENTLY = 2  # That call, and every later one of any kind.
    KILL = 3  # SIGKILL in place of the call.


class _Plan(ctypes.Structure):
    _fields_ = (
        ("mode", ctypes.c_uint8),
        ("calls_to_spare", ctypes.c_int32),
        ("kind", ctypes.c_char * 512),
        ("first_fault", ctypes.c_char * 512),
    )


class FaultyDaemon(Subject):
    def __init__(self, plan_file: Path) -> None:
        super().__init__()
        library = BUILD / "lib/libweightd_faults.so"
        assert library.exists(), f"{library} is missing; build it with tests/run.sh stress"
        self.variables = {"LD_PRELOAD": str(library), "WEIGHTD_FAULT_PLAN": str(plan_file)}
        # Or the arena that malloc reserves for each new thread would count among the steps.
        self.variables["MALLOC_ARENA_MAX"] = "1"
        plan_file.write_bytes(bytes(_Plan()))
        with plan_file.open("r+b") as file:
            self._plan = _Plan.from_buffer(mmap.mmap(file.fileno(), 0))

    @contextlib.contextmanager
    def failing(self, kind: str, number: int, mode: Mode) -> Iterator[None]:
        """Within the block, that call of its kind fails, counted from 1 over all threads."""
        self._plan.first_fault = b""
        self._plan.kind = kind.encode()
        self._plan.calls_to_spare = number - 1
        self._plan.mode = mode
        try:
            yield
        finally:
            self._plan.mode = 0

    @property
    def fault(self) -> str:
        """The call that the last `failing` hit first, such as "mkdir /path". Empty if none."""
        return self._plan.first_fault.decode()

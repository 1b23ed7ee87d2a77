"""What a run measures, and on which machine."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from demo.daemon import Daemon
from demo.host import MIB, available_memory, read_sizes
from demo.model import transformer_shapes, write_safetensors
from demo.programs import RunError, run
from demo.text import format_size

# The most that any section holds at once: both backings, and the file for plain mmap.
COPIES_IN_MEMORY = 3
DISK = Path("/var/tmp")  # /tmp may be a tmpfs.


@dataclass(frozen=True)
class Setup:
    bin_dir: Path
    data_dir: Path
    model_bytes: int
    rounds: int

    def check_room(self) -> None:
        needs = {
            "memory": (COPIES_IN_MEMORY * self.model_bytes, available_memory()),
            "/dev/shm": (self.model_bytes + 64 * MIB, shutil.disk_usage("/dev/shm").free),
        }
        for place, (needed, free) in needs.items():
            if needed > free:
                raise RunError(
                    f"this needs {format_size(needed)} of {place}, and {format_size(free)} is "
                    "free; pass a smaller --size"
                )

    def daemon(self, budget: int = 0) -> Daemon:
        """Not started yet. By default it has room for the model on both backings."""
        budget = budget or 2 * self.model_bytes + 256 * MIB
        return Daemon(self.bin_dir, "--budget", str(budget), disk=DISK)

    def generated(self, name: str, fill: Callable[[Path], object]) -> Path:
        """A folder that `fill` writes once, and that later runs find."""
        folder = self.data_dir / name
        if not folder.exists():
            print(f"Generating {folder}", file=sys.stderr)
            partial = self.data_dir / f"{name}.partial"
            partial.mkdir(parents=True, exist_ok=True)
            fill(partial)
            os.sync()  # Writing back would compete with what is measured next.
            partial.rename(folder)
        return folder

    def model(self) -> Path:
        return self._weights("model")

    def twin(self) -> Path:
        """The same bytes as `model` in another file, which has cached pages of its own."""
        return self._weights("twin")

    def _weights(self, role: str) -> Path:
        name = "model.safetensors"
        shapes = transformer_shapes(self.model_bytes)
        label = f"{role}-{self.model_bytes // MIB}MiB"
        return self.generated(label, lambda folder: write_safetensors(folder / name, shapes)) / name


def _huge_page_setting(name: str) -> str:
    path = Path("/sys/kernel/mm/transparent_hugepage", name)
    chosen = re.search(r"\[(.*)]", path.read_text()) if path.exists() else None
    return f"`{name}={chosen[1] if chosen else 'absent'}`"


def describe_hardware(data_dir: Path) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    mounts = run("findmnt", "--noheadings", "--output", "FSTYPE,SOURCE", "--target", data_dir)
    file_system, device = mounts.splitlines()[-1].split(maxsplit=1)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else platform.machine()}, "
        f"{format_size(read_sizes('/proc/meminfo')['MemTotal'])} of memory, "
        f"{file_system} on {device}, Linux {platform.release()}, transparent huge pages "
        f"{_huge_page_setting('enabled')} and {_huge_page_setting('shmem_enabled')}."
    )

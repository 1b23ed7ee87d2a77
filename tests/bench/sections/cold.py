"""Loading a model from the drive, beside what the drive can do and what people use instead."""

import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from demo.daemon import Daemon
from demo.host import MIB
from demo.programs import run

from bench.measure import BACKINGS, fallbacks, interleave, make_cold, timed, unload
from bench.report import Findings, Row, format_rate
from bench.setup import Setup

PIECE_BYTES = 16 * MIB
CEILING_THREADS = (4, 8)


def _read_buffer() -> mmap.mmap:
    buffer = mmap.mmap(-1, PIECE_BYTES, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # Huge pages let the drive take larger requests, where there are any.
        buffer.madvise(mmap.MADV_HUGEPAGE)
    buffer.write(bytes(PIECE_BYTES))  # Faults it in before the clock starts.
    return buffer


def read_directly(path: Path, threads: int) -> float:
    """Seconds to read the file with O_DIRECT and discard it. Reads run outside Python's lock."""
    offsets = iter(range(0, path.stat().st_size, PIECE_BYTES))
    buffers = [_read_buffer() for _ in range(threads)]
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)

    def drain(buffer: mmap.mmap) -> None:
        for offset in offsets:
            os.preadv(descriptor, [buffer], offset)

    try:
        with ThreadPoolExecutor(threads) as pool:
            return timed(lambda: list(pool.map(drain, buffers)))
    finally:
        os.close(descriptor)


def copy_into_tmpfs(path: Path) -> float:
    with TemporaryDirectory(prefix="weightd-bench-", dir="/dev/shm") as folder:
        return timed(lambda: run("cp", path, folder))


def measure(setup: Setup, daemon: Daemon) -> Findings:
    model = setup.model()
    lacks = []

    def load(backing: str) -> float:
        seconds = timed(lambda: daemon.serve(model, backing, "--backing", backing))
        lacks.extend(fallbacks(daemon))
        unload(daemon, backing)
        return seconds

    def rate_from_cold(work: Callable[[], float]) -> float:
        make_cold(model)
        return model.stat().st_size / work()

    direct = {f"{n} threads": partial(read_directly, model, n) for n in CEILING_THREADS}
    works: dict[str, Callable[[], float]] = {
        **{backing: partial(load, backing) for backing in BACKINGS},
        **direct,
        "vmtouch": lambda: timed(lambda: run("vmtouch", "-tq", "-m", "1024G", model)),
        "cp": lambda: copy_into_tmpfs(model),
    }
    samples = interleave({k: partial(rate_from_cold, w) for k, w in works.items()}, setup.rounds)
    rate = {name: median(each) for name, each in samples.items()}
    ceiling = max(rate[name] for name in direct)

    rows = [
        Row("cold load, `map`", rate["map"], "O_DIRECT", ceiling, format_rate, "≥", 0.8),
        Row("cold load, `map`", rate["map"], "`vmtouch -t`", rate["vmtouch"], format_rate, ">", 1),
        Row("cold load, `copy`", rate["copy"], "O_DIRECT", ceiling, format_rate, "≥", 0.6),
        Row("cold load, `copy`", rate["copy"], "`cp` to tmpfs", rate["cp"], format_rate, "≥", 2),
    ]
    spread = ", ".join(f"{k} {min(v) / 1e9:.2f}-{max(v) / 1e9:.2f}" for k, v in samples.items())
    note = (
        f"Cold load: median of {setup.rounds}, each after `POSIX_FADV_DONTNEED` and a check by "
        "`mincore`. Commands, `weightctl load` included, are timed from start to exit. O_DIRECT "
        f"discards 16 MiB reads, and is the better of {' and '.join(direct)}. "
        f"Ranges in GB/s: {spread}."
    )
    return Findings(rows, [note, *lacks])

"""What a daemon costs while nothing happens, and whether a vast model slows it down."""

import json
import os
import shutil
import struct
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from demo.daemon import Daemon
from demo.host import GIB, MIB, read_sizes
from demo.text import format_size, format_time

from bench.measure import timed, unload
from bench.report import Findings, Row
from bench.setup import DISK, Setup

SETTLING_SECONDS = 2
IDLE_SECONDS = 20
NOBODY = 65534
LOCK_LIMIT = 8 * MIB
VAST_BYTES = 1024 * GIB
VAST_BUDGET = 256 * MIB


def format_share(share: float) -> str:
    return f"{share:.3%} of a core"


def write_sparse_model(path: Path, size: int) -> Path:
    header = json.dumps({"zeros": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
    path.write_bytes(struct.pack("<Q", 1016) + header.encode().ljust(1016))
    os.truncate(path, 1024 + size)
    return path


def cpu_seconds(pid: int) -> float:
    """Of all its threads, dead ones too. This is the clock that clock_getcpuclockid(3) names."""
    return time.clock_gettime(~pid << 3 | 2)


def unprivileged_daemon(setup: Setup, folder: Path, budget: int) -> Daemon:
    """Runs as ourselves, or as nobody if we are root, with the usual lock limit."""
    shutil.copytree(setup.bin_dir.parent / "lib", folder / "lib")  # Where nobody can reach them.
    (folder / "bin").mkdir()
    for name in ("weightd", "weightctl"):
        shutil.copy(setup.bin_dir / name, folder / "bin")
    limits = {"memlock": LOCK_LIMIT}
    return Daemon(folder / "bin", f"--budget={budget}", user=os.getuid() or NOBODY, limits=limits)


def measure_idle(daemon: Daemon, source: Path, who: str) -> list[Row]:
    daemon.serve(source, "idle", "--backing", "map")
    pid = daemon.pid
    time.sleep(SETTLING_SECONDS)
    before = cpu_seconds(pid)
    seconds = timed(partial(time.sleep, IDLE_SECONDS))
    share = (cpu_seconds(pid) - before) / seconds
    sizes = read_sizes(f"/proc/{pid}/status")
    own = sizes["RssAnon"] + sizes["VmPTE"]
    kept = format_size(daemon.model("idle")["kept_bytes"])
    state = f"idle {who}, {kept} kept, {format_size(sizes['VmLck'])} locked"
    unload(daemon, "idle")
    return [
        Row(f"CPU, {state}", share, "limit", 0.005, format_share, "<", 1),
        Row(f"own memory, {state}", own, "limit", 40 * MIB, format_size, "<", 1),
    ]


def measure_vast(setup: Setup, folder: Path) -> list[Row]:
    loads, statuses = [], []
    with setup.daemon(VAST_BUDGET) as daemon:
        daemon.start()
        for _ in range(setup.rounds):
            source = write_sparse_model(folder / "vast.safetensors", VAST_BYTES)
            loads.append(timed(partial(daemon.serve, source, "vast")))
            statuses.append(timed(partial(daemon.model, "vast")))
            unload(daemon, "vast")
            source.unlink()
    return [
        Row("load a sparse 1 TiB model", median(loads), "limit", 2, format_time, "<", 1),
        Row("status of a sparse 1 TiB model", median(statuses), "limit", 1, format_time, "<", 1),
    ]


def measure(setup: Setup, daemon: Daemon) -> Findings:
    size = 2 * setup.model_bytes
    # Not in the data folder, which another user may be unable to reach.
    with TemporaryDirectory(prefix="weightd-", dir=DISK) as name:
        folder = Path(name)
        folder.chmod(0o755)
        source = write_sparse_model(folder / "idle.safetensors", size)
        source.chmod(0o644)
        rows = measure_idle(daemon, source, "daemon")
        with unprivileged_daemon(setup, folder, size + 16 * MIB) as unprivileged:
            rows += measure_idle(unprivileged.start(), source, "unprivileged daemon")
        rows += measure_vast(setup, folder)
    owner = "owns" if os.getuid() else "does not own"
    notes = [
        f"Idle: one mapped model of zeros and no client, over {IDLE_SECONDS} s. CPU is user and "
        "system time of all threads. Own memory is `RssAnon` plus `VmPTE` in `/proc/PID/status`: "
        "heap, stacks and page tables, but neither the weights nor the pages of code. The "
        f"unprivileged daemon may lock {format_size(LOCK_LIMIT)}, so it sweeps; it {owner} the "
        "file.",
        f"Sparse model: median of {setup.rounds} runs of `weightctl`, start to exit, with a budget "
        f"of {format_size(VAST_BUDGET)}, which each load fills.",
    ]
    return Findings(rows, notes)

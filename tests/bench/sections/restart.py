"""How soon a killed daemon serves again, and what it reads to get there."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from demo.daemon import Daemon, wait_until
from demo.host import GIB, drop_from_cache
from demo.model import write_safetensors
from demo.programs import RunError
from demo.text import format_size, format_time
from demo.workers import worker

from bench.measure import BACKINGS, timed
from bench.report import Findings, Row
from bench.sections.scale import MANY, write_shards
from bench.setup import Setup

MODELS = 200
LIMIT_SECONDS = 1
SETTLING_SECONDS = 1

Models = Mapping[str, tuple[Path, str]]  # A source and a backing for each name.


@dataclass(frozen=True)
class Restart:
    attach_seconds: float
    ready_seconds: float
    drive_bytes: int
    copied_bytes: int


def io_counter(daemon: Daemon, name: str) -> int:
    found = re.search(rf"^{name}: (\d+)", Path(f"/proc/{daemon.pid}/io").read_text(), re.M)
    assert found
    return int(found[1])


def restart(daemon: Daemon, name: str, checksum: int) -> Restart:
    daemon.kill()
    start = time.perf_counter()
    daemon.start()
    with worker(daemon, "attach", name) as client:
        attach_seconds = time.perf_counter() - start
        wait_until(lambda: daemon.status()["ready"], "weightd is ready", 0.05)
        ready_seconds = time.perf_counter() - start
        if client.checksum != checksum:
            raise RunError(f"{name} has other bytes after a restart")
    time.sleep(SETTLING_SECONDS)  # Reading in the background would count too.
    read, copied = io_counter(daemon, "read_bytes"), io_counter(daemon, "rchar")
    return Restart(attach_seconds, ready_seconds, read, copied)


def compare(setup: Setup, label: str, models: Models) -> tuple[list[Row], str]:
    for source, _ in models.values():
        for file in source.iterdir() if source.is_dir() else [source]:
            drop_from_cache(file)
    with setup.daemon(setup.model_bytes + GIB) as daemon:
        daemon.start()
        cold_seconds = sum(
            timed(partial(daemon.serve, source, name, "--backing", backing))
            for name, (source, backing) in models.items()
        )
        cold_bytes = io_counter(daemon, "read_bytes")
        *_, last = models
        with worker(daemon, "attach", last) as client:
            checksum = client.checksum
        restarts = [restart(daemon, last, checksum) for _ in range(setup.rounds)]
        if len(daemon.status()["models"]) != len(models):
            raise RunError(f"a restart lost some of: {label}")
    if not cold_bytes:
        raise RunError(f"the cold load read nothing: {setup.data_dir} must be on a drive")

    attach = median(each.attach_seconds for each in restarts)
    ready = median(each.ready_seconds for each in restarts)
    read = median(each.drive_bytes for each in restarts)
    work = f"restart, {label}"
    rows = [
        Row(f"{work}: first attach", attach, "cold load", cold_seconds, format_time, ">", 1, True),
        Row(f"{work}: ready", ready, "limit", LIMIT_SECONDS, format_time, "<", 1),
        Row(f"{work}: read from the drive", read, "cold load", cold_bytes, format_size, "≤", 0),
    ]
    most_read = format_size(max(each.drive_bytes for each in restarts))
    most_copied = format_size(max(each.copied_bytes for each in restarts))
    return rows, f"{label}: {most_read} and {most_copied}"


def write_small_models(folder: Path) -> None:
    for number in range(MODELS):
        shapes = {f"layers.{layer}.weight": (64, 64) for layer in range(300)}
        write_safetensors(folder / f"{number}.safetensors", shapes)


def measure(setup: Setup, _: Daemon) -> Findings:
    sharded = setup.generated(f"tensors-{MANY}", partial(write_shards, MANY))
    small = sorted(setup.generated(f"models-{MODELS}", write_small_models).iterdir())
    sources = {format_size(setup.model_bytes): setup.model(), f"{MANY:,} tensors": sharded}
    cases: dict[str, Models] = {
        f"{what}, `{backing}`": {"model": (source, backing)}
        for what, source in sources.items()
        for backing in BACKINGS
    }
    cases[f"{MODELS} models"] = {f"m{n}": (path, BACKINGS[n % 2]) for n, path in enumerate(small)}

    results = [compare(setup, label, models) for label, models in cases.items()]
    note = (
        f"Restart: median of {setup.rounds} after SIGKILL, from the daemon's exec until a fresh "
        "process has attached and touched the weights, and on until `weightctl status` says "
        f"`ready`. Each of the {MODELS} models has 300 tensors, and half are copies. Cold loads "
        f"are measured once. Bytes are the daemon's until {SETTLING_SECONDS} s after `ready`, the "
        "file system's own records included. The most in any restart, from the drive and through "
        f"`read` calls of any kind: {'; '.join(most for _, most in results)}."
    )
    return Findings([row for rows, _ in results for row in rows], [note])

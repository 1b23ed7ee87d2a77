"""Shows what four processes pay for one model, with weightd and without. See deploy/demo.sh."""

import argparse
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from demo.daemon import Daemon
from demo.host import GIB, available_memory, warm_by_reading
from demo.model import transformer_shapes, write_safetensors
from demo.programs import RunError, run_main
from demo.text import format_size, format_table, format_time
from demo.workers import served_files, worker

PROCESSES = 4
MODEL = "demo"


@dataclass(frozen=True)
class Cost:
    seconds: float
    private_bytes: int
    page_table_bytes: int
    checksum: int


def say(text: str) -> None:
    print(text, flush=True)


def generate(scratch: Path) -> Path:
    size = min(GIB, available_memory() // 6, shutil.disk_usage(scratch).free // 4)
    say(f"Generating a model of {format_size(size)}")
    path = scratch / "model.safetensors"
    write_safetensors(path, transformer_shapes(size))
    return path


def start_workers(
    stack: ExitStack, count: int, daemon: Daemon, way: str, *operands: str | Path
) -> list[Cost]:
    """They start one by one, so that their times do not depend on the number of cores."""
    held = [stack.enter_context(worker(daemon, way, *operands)) for _ in range(count)]
    return [Cost(w.seconds, w.private_bytes(), w.page_table_bytes(), w.checksum) for w in held]


def measure_without_daemon(daemon: Daemon, scratch: Path) -> dict[str, list[Cost]]:
    """Works on a duplicate, since weightd speeds up plain mmap of the files that it has loaded."""
    originals = served_files(daemon, MODEL)
    size = sum(path.stat().st_size for path in originals)
    if 2 * size > available_memory() or 2 * size > shutil.disk_usage(scratch).free:
        say(
            f"Leaving out plain mmap and private copies: comparing takes {format_size(2 * size)} "
            f"of free memory, and as much room in {scratch.parent}"
        )
        return {}
    say("Trying plain mmap and private copies, on a duplicate that is in the page cache")
    files = [scratch / f"duplicate-{number}" for number in range(len(originals))]
    for original, duplicate in zip(originals, files, strict=True):
        shutil.copyfile(original, duplicate)
        warm_by_reading(duplicate)
    with ExitStack() as stack:
        mapped = start_workers(stack, PROCESSES, daemon, "mmap", *files)
    copied = []
    for _ in range(PROCESSES):
        with ExitStack() as stack:  # One at a time, since four may not fit.
            copied += start_workers(stack, 1, daemon, "read", *files)
    return {"plain mmap": mapped, "private copies": copied}


def row_of(label: str, costs: Sequence[Cost]) -> list[str]:
    return [
        label,
        ", ".join(format_time(cost.seconds) for cost in costs),
        format_size(median(cost.private_bytes for cost in costs)),
        format_size(median(cost.page_table_bytes for cost in costs)),
    ]


def show(daemon: Daemon, source: str | Path, scratch: Path) -> None:
    say(f"Started a private daemon, with its store in {daemon.status()['store_dir']}")
    say(f"Loading {source}")
    daemon.serve(source, MODEL)
    baselines = measure_without_daemon(daemon, scratch)
    say(f"Attaching {PROCESSES} processes")
    with ExitStack() as stack:
        ways = {"weightd": start_workers(stack, PROCESSES, daemon, "attach", MODEL), **baselines}
        say(f"\n$ weightctl status {MODEL}\n{daemon.ctl('status', MODEL).stdout}")
    if len({cost.checksum for costs in ways.values() for cost in costs}) != 1:
        raise RunError("the processes did not all read the same bytes; did the source change?")

    say(f"{PROCESSES} processes each get the weights, and read a byte of every 64 KiB:\n")
    heading = ["", "Time for each", "Private memory each", "Page tables each"]
    say(format_table(heading, [row_of(label, costs) for label, costs in ways.items()]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="demo", description=__doc__)
    parser.add_argument("source", nargs="?", help="the model to load; default: a generated one")
    parser.add_argument("--bin-dir", type=Path, required=True, help="where the programs were built")
    parser.add_argument("--scratch-dir", type=Path, required=True, help="a folder on a drive")
    arguments = parser.parse_args()
    arguments.scratch_dir.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(prefix="demo-", dir=arguments.scratch_dir) as scratch,
        Daemon(arguments.bin_dir) as daemon,
    ):
        show(daemon.start(), arguments.source or generate(Path(scratch)), Path(scratch))


run_main("demo", main)

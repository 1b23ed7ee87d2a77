"""What llama.cpp, ONNX Runtime and torch prepare, shared beside stock."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from demo.daemon import Daemon
from demo.host import MIB, warm_by_reading
from demo.programs import RunError, run
from demo.text import format_size, format_time
from engines import workers
from huggingface_hub import hf_hub_download

from bench.measure import interleave, unload
from bench.report import Findings, Row
from bench.setup import Setup

TORCH_BYTES = 500 * MIB


def _compare(setup: Setup, daemon: Daemon, engine: str, model: Path, **options: Any) -> Any:
    """The medians of each kind of worker's report."""
    work: Callable[..., Any] = partial(workers.run, daemon, engine, model, **options)

    def first() -> Any:
        for build in daemon.status()["models"]:
            unload(daemon, build["name"])
        return work()

    # Apart, or a later worker would compete with the clearing up after a first one.
    stock: Callable[[], Any] = partial(work, shared=False)
    samples = interleave({"first": first, "stock beside first": stock}, setup.rounds)
    samples |= interleave({"later": work, "stock": stock}, 3 * setup.rounds)
    reports = [report for each in samples.values() for report in each]
    if len({report["output"] for report in reports}) != 1:
        raise RunError(f"the outputs of {engine} differ from stock's")
    if complaints := [line for report in reports for line in report["complaints"]]:
        raise RunError(complaints[0])
    figures = ("load_seconds", "growth", "tokens_per_second")
    return {
        kind: {figure: median(report[figure] for report in each) for figure in figures}
        for kind, each in samples.items()
    }


def _rows(name: str, medians: Any, weight_bytes: int, speedup: float | None) -> list[Row]:
    stock, first, later = (medians[kind] for kind in ("stock", "first", "later"))
    theirs, rate = stock["load_seconds"], "{:.1f}/s".format
    rows = [
        Row(
            f"{name}, a later worker's private memory (stock: {format_size(stock['growth'])})",
            later["growth"],
            "weights",
            weight_bytes,
            lambda size: format_size(int(size)),
            "<",
            0.02,
        ),
        Row(
            f"{name}, tokens",
            later["tokens_per_second"],
            "stock",
            stock["tokens_per_second"],
            rate,
            "≥",
            0.97,
        ),
    ]
    if speedup is None:
        return [
            *rows,
            Row(
                f"{name}, a later `share`", later["load_seconds"], "limit", 0.3, format_time, "<", 1
            ),
        ]
    return [
        *rows,
        Row(
            f"{name}, a later load",
            later["load_seconds"],
            "stock",
            theirs,
            format_time,
            "≥",
            speedup,
            as_speedup=True,
        ),
        Row(
            f"{name}, the first load",
            first["load_seconds"],
            "stock",
            medians["stock beside first"]["load_seconds"],
            format_time,
            "≤",
            1.5,
        ),
    ]


def measure(setup: Setup, daemon: Daemon) -> Findings:
    python = Path(os.environ["WEIGHTD_ENGINES_DIR"], "bin/python")
    writer = Path(workers.__file__).with_name("random_gguf.py")
    folder = setup.generated("llama-1b", lambda into: run(python, writer, into / "model.gguf"))
    gguf = folder / "model.gguf"
    graph = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for path in (gguf, graph):
        warm_by_reading(path)
    llama = _compare(setup, daemon, "llama", gguf, tokens=48)
    onnx = _compare(setup, daemon, "onnx", graph, runs=50, threads=len(os.sched_getaffinity(0)))
    torch = _compare(setup, daemon, "torch", Path())
    note = (
        f"Sharing: medians of {setup.rounds} first and {3 * setup.rounds} later processes, timed "
        "after their imports, with identical outputs. Private memory is all the anonymous memory "
        "that the load added, weights or not. llama-cpp-python repacks a random 1.1B Llama in "
        "Q4_0, with a context of 256; ONNX Runtime has all-MiniLM-L6-v2; torch has 125 linear "
        f"layers, whose first `share` took {format_time(torch['first']['load_seconds'])}."
    )
    rows = [
        *_rows("llama.cpp", llama, gguf.stat().st_size, 10),
        *_rows("ONNX Runtime", onnx, graph.stat().st_size, 3),
        *_rows("torch", torch, TORCH_BYTES, None),
    ]
    return Findings(rows, [note])

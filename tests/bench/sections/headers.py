"""How long a header with very many tensors takes to read, beside the safetensors package."""

import json
import sys
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

from demo.daemon import Daemon
from demo.model import write_safetensors
from demo.programs import RunError, run
from demo.text import format_time

from bench.measure import interleave
from bench.report import Findings, Row
from bench.sections.scale import FEW, MANY, expert_names
from bench.setup import Setup

SAMPLES_PER_ROUND = 3
# A quadratic step would show as 100. The margin is for a header that outgrows the CPU's caches.
LINEAR = 1.25 * MANY / FEW


def model(setup: Setup, tensors: int) -> Path:
    name = "model.safetensors"

    def fill(folder: Path) -> None:
        write_safetensors(folder / name, dict.fromkeys(expert_names(tensors), (8, 16)))

    return setup.generated(f"header-{tensors}", fill).absolute() / name


def read_header(setup: Setup, probe: Sequence[str | Path], tensors: int) -> float:
    report = json.loads(run(*probe, model(setup, 1), model(setup, tensors)))
    if report["tensors"] != tensors:
        raise RunError(f"{probe[-1]} found {report['tensors']} of {tensors} tensors")
    return float(report["seconds"])


def measure(setup: Setup, _daemon: Daemon) -> Findings:
    probes: dict[str, Sequence[str | Path]] = {
        "weightd": [setup.bin_dir / "weightd_header_probe"],
        "package": [sys.executable, "-B", "-m", "bench.header_probe"],
    }
    contenders = {
        (who, tensors): partial(read_header, setup, probe, tensors)
        for who, probe in probes.items()
        for tensors in (FEW, MANY)
    }
    count = setup.rounds * SAMPLES_PER_ROUND
    seconds = {key: median(each) for key, each in interleave(contenders, count).items()}

    def row(tensors: int, baseline_name: str, baseline: float, bound: float) -> Row:
        work = f"read a header of {tensors:,} tensors"
        figure = seconds["weightd", tensors]
        return Row(work, figure, baseline_name, baseline, format_time, "≤", bound)

    package = f"safetensors {version('safetensors')}"
    rows = [row(tensors, package, seconds["package", tensors], 1) for tensors in (FEW, MANY)]
    rows.append(row(MANY, f"{FEW:,} tensors", seconds["weightd", FEW], LINEAR))
    note = (
        f"Headers: median of {count} fresh processes, timed inside each after it has opened a "
        "file of one tensor. weightd opens one cached safetensors file and visits every name, "
        "dtype and shape; the package does `safe_open` and `keys`. Closing is not counted."
    )
    return Findings(rows, [note])

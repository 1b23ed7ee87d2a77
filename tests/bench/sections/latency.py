"""How long attach and status take while the daemon loads another model."""

import time
from collections.abc import Callable
from functools import partial
from math import ceil
from statistics import median

from demo.daemon import Daemon
from demo.text import format_time

from bench.measure import BACKINGS, interleave, make_cold, probe, unload
from bench.report import Findings, Row
from bench.setup import Setup

Samples = dict[str, list[float]]  # Seconds, by call.


def p99(samples: list[float]) -> float:
    return sorted(samples)[ceil(0.99 * len(samples)) - 1]


def measure(setup: Setup, daemon: Daemon) -> Findings:
    other = setup.twin()
    daemon.serve(setup.model(), "served", "--backing", "map")

    def sample_during(work: Callable[[], object]) -> Samples:
        return dict(probe(daemon, "latency", "served", work))

    def sample(backing: str | None) -> Samples:
        if backing is None:
            return sample_during(partial(time.sleep, 1))
        make_cold(other)
        samples = sample_during(partial(daemon.serve, other, "other", "--backing", backing))
        unload(daemon, "other")
        return samples

    runs = interleave({state: partial(sample, state) for state in (None, *BACKINGS)}, setup.rounds)

    def pooled(state: str | None, call: str) -> list[float]:
        return [seconds for run in runs[state] for seconds in run[call]]

    rows, tails = [], []
    for call in ("attach", "status"):
        idle = pooled(None, call)
        tails.append(f"{call} idle has a p99 of {format_time(p99(idle))}")
        for backing in BACKINGS:
            busy = pooled(backing, call)
            work = f"{call} p99 during a cold `{backing}` load"
            rows.append(Row(work, p99(busy), "idle median", median(idle), format_time, "<", 10))
            tails.append(f"the worst of {len(busy)} during `{backing}` is {format_time(max(busy))}")
    note = (
        "Latency: one process takes turns, 1 ms apart, at `weightd_attach` of a warm model of the "
        "same size and at `GetStatus` of all models over a kept gRPC channel, and times each call. "
        f"Samples are pooled over {setup.rounds} loads: {'; '.join(tails)}."
    )
    return Findings(rows, [note])

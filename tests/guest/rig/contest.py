"""Gives the same work to the plain page cache and to weightd, and counts what each reads."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from harness import MIB

from rig.machine import Machine
from rig.model import Model
from rig.programs import GuestDaemon, Workload


def mib(size: float) -> str:
    return f"{size / MIB:,.0f} MiB" if size >= 10 * MIB or not size else f"{size / MIB:.2f} MiB"


@dataclass
class Contender:
    """An engine, and the bytes read from the model's drive since its cache was cold."""

    engine: Workload
    daemon: GuestDaemon | None
    read_before: int  # By earlier contenders.
    warm_up: int = 0  # With the daemon's load.
    measured: int = 0

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """Whatever was read before this block is the warm-up."""
        before = self.engine.machine.bytes_read("model")
        self.warm_up = before - self.read_before
        yield
        self.measured = self.engine.machine.bytes_read("model") - before

    def __str__(self) -> str:
        return f"{mib(self.measured)} (warm-up {mib(self.warm_up)})"


@contextlib.contextmanager
def contender(
    machine: Machine, model: Model, budget: int | None = None, hints: bool = False
) -> Iterator[Contender]:
    """With no budget there is no daemon. With no hints the engine only ever calls mmap."""
    machine.drop_caches()
    read_before = machine.bytes_read("model")
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(GuestDaemon(machine, budget)) if budget else None
        if daemon:
            daemon.load(model, "--backing", "map")
        engine = stack.enter_context(Workload(machine))
        (engine.attach if hints else engine.map)(model)
        engine.open_stream()
        yield Contender(engine, daemon, read_before)

"""What each of many attached processes costs."""

from contextlib import ExitStack

from demo.daemon import Daemon
from demo.host import KIB, MIB
from demo.text import format_size
from demo.workers import worker

from bench.measure import BACKINGS, fallbacks, load_both_backings
from bench.report import Findings, Row
from bench.setup import Setup

CLIENTS = 32


def measure(setup: Setup, daemon: Daemon) -> Findings:
    load_both_backings(daemon, setup.model())
    rows = []
    for backing in BACKINGS:
        with ExitStack() as stack:
            held = [stack.enter_context(worker(daemon, "attach", backing)) for _ in range(CLIENTS)]
            private = max(client.private_bytes() for client in held)
            tables = max(client.page_table_bytes() for client in held)
        whose = f"each of {CLIENTS} clients, `{backing}`"
        rows += [
            Row(f"private memory, {whose}", private, "limit", MIB, format_size, "<", 1),
            Row(f"page tables, {whose}", tables, "limit", 128 * KIB, format_size, "<", 1),
        ]
    note = (
        f"Clients: the largest of {CLIENTS} whole processes, attached at once, after each has "
        "touched the model. Private memory is `Private_Clean` plus `Private_Dirty` in "
        "`/proc/PID/smaps_rollup`, so it includes the heap, the stack and libraries' data. Page "
        "tables are `VmPTE` in `/proc/PID/status`."
    )
    return Findings(rows, [note, *fallbacks(daemon)])

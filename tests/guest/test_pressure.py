"""The daemon yields to a process that needs memory, and not to one that only reads files."""

import time

from harness import MIB, wait_until
from rig.contest import mib
from rig.model import make_model
from rig.programs import GuestDaemon, Workload

STEP = 8 * MIB


def withheld(daemon):
    return daemon.status()["pressure"]["withheld_bytes"]


def test_memory_is_given_back_and_taken_again(machine, free, budget, report):
    model = make_model(machine, 0.75 * free)
    hot = model.tensors[-1]  # Where a daemon that ignored --hot would be likeliest to let go.

    def locked():
        return machine.counter("/proc/meminfo", "Mlocked")

    with GuestDaemon(machine, budget) as daemon, Workload(machine) as engine:
        daemon.load(model, "--backing", "map", "--hot", model.tensor_name(hot))
        engine.attach(model)  # A model with a client is not evicted whole.
        at_first = locked()
        assert at_first >= model.bytes

        engine.open_stream()
        for _ in range(3):
            engine.stream(machine.memory // 2)
            assert (withheld(daemon), locked()) == (0, at_first)

        # Twice what the model leaves, so that it is killed unless the daemon yields.
        wanted = 2 * (free - model.bytes)
        with Workload(machine) as other:
            for _ in range(wanted // STEP):
                other.take(STEP)
                time.sleep(0.25)
            squeezed, given_back = locked(), withheld(daemon)
            segments = daemon.segments(model)
            before = machine.bytes_read("model")
            engine.use([hot])
            hot_bytes_read = machine.bytes_read("model") - before

        assert squeezed <= free - wanted
        assert given_back > 0
        assert any(each["reason"] == "REASON_PRESSURE" for each in segments)
        for each in segments:
            assert each["locked"] or each["offset"] + each["bytes"] <= model.offset(hot)
        assert hot_bytes_read == 0

        wait_until(lambda: locked() == at_first, "all is locked again", interval=1)
        work = f"Locked before, while and after another takes {mib(wanted)}"
        report(work, ", ".join(map(mib, (at_first, squeezed, locked()))), target="0 OOM kills")
        wait_until(lambda: withheld(daemon) == 0, "nothing is withheld", interval=1)

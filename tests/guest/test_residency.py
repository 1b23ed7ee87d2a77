"""Queries, prefetch and the sweep, checked against what the drive really delivers."""

from harness import MIB, wait_until
from rig.contest import mib
from rig.model import make_model
from rig.programs import DEFAULT_LOCK_LIMIT, GuestDaemon, Workload

BLOCK = 2 * MIB  # Prefetch reads whole blocks.
SEGMENT = 16 * MIB


def topics(status):
    return [note["topic"] for note in status["notes"]]


def test_a_daemon_that_cannot_lock_sweeps_a_model_back_in(machine, free, budget, report):
    model = make_model(machine, free / 4)
    with (
        GuestDaemon(machine, budget, lock_limit=DEFAULT_LOCK_LIMIT) as daemon,
        Workload(machine) as engine,
    ):
        daemon.load(model, "--backing", "map")
        status = daemon.only_model()
        assert status["locked_bytes"] <= DEFAULT_LOCK_LIMIT
        assert "locking" in topics(status)

        # Neither a stream nor dropping caches evicts what the daemon maps and touches. A hog does.
        start = machine.bytes_read("model")
        with daemon.paused(), Workload(machine) as hog:
            hog.take(free - model.bytes * 2 // 5)
        wait_until(
            lambda: daemon.only_model()["resident_bytes"] == model.bytes,
            "the sweep has read the model again",
            interval=2,
        )
        swept = machine.bytes_read("model") - start
        engine.map(model)
        engine.use(model.tensors)
        faulted = machine.bytes_read("model") - start - swept

    work = f"Using {mib(model.bytes)} after its eviction, with no right to lock"
    report(work, f"{mib(faulted)} ({mib(swept)} swept in)", target="0")
    assert swept > model.bytes / 2, "too little was evicted to show anything"
    assert faulted == 0


def test_residency_of_another_users_file_is_an_estimate(machine, free, report):
    model = make_model(machine, free / 2, owner=0)
    with GuestDaemon(machine, model.bytes // 4) as daemon:
        daemon.load(model, "--backing", "map")
        machine.drop_caches()
        status = daemon.only_model()
        locked = machine.counter("/proc/meminfo", "Mlocked")

    work = f"Resident of root's {mib(model.bytes)}, with {mib(locked)} locked and no more"
    report(work, f"{mib(status['resident_bytes'])}, estimated", "mincore: all")
    assert status["resident_estimated"]
    assert status["locked_bytes"] == locked > 0
    assert locked <= status["resident_bytes"] < model.bytes / 2


def test_prefetch_reads_only_what_is_cold(machine, free, report):
    model = make_model(machine, free / 2)
    wanted, warm = model.tensors[8:16], model.tensors[8:16:2]
    with GuestDaemon(machine, 2 * SEGMENT) as daemon, Workload(machine) as engine:

        def bytes_read_by(work):
            before = machine.bytes_read("model")
            work()
            return machine.bytes_read("model") - before

        def prefetch():
            daemon.ctl("prefetch", model.name, *map(model.tensor_name, wanted))

        # The hot tensor fills the budget, so that nothing is read in order to be locked.
        daemon.load(model, "--backing", "map", "--hot", model.tensor_name(0))
        machine.drop_caches()
        engine.map(model)
        engine.use(warm)
        assert not daemon.only_model()["resident_estimated"]

        first, second = bytes_read_by(prefetch), bytes_read_by(prefetch)
        faulted = bytes_read_by(lambda: engine.use(wanted))

    cold_count = len(wanted) - len(warm)
    cold = cold_count * model.tensor_bytes
    work = f"Prefetching {mib(len(wanted) * model.tensor_bytes)}, half of it cold, twice"
    report(work, f"{mib(first)}, {mib(second)}", target=f"about {mib(cold)}, 0")
    assert abs(first - cold) <= cold_count * BLOCK
    assert (second, faulted) == (0, 0)

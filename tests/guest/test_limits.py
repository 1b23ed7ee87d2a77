"""Loads that do not fit. The `machine` fixture checks that nobody is killed."""

import pytest
from harness import MIB
from rig.contest import mib
from rig.model import make_model
from rig.programs import GuestDaemon, Workload

COPY = ("--backing", "copy")
ALL_HOT = ("--backing", "map", "--hot", "*")


def assert_refused(daemon, model, options, remedy):
    done = daemon.ctl("load", model.path, *options, check=False)
    assert done.returncode == 1
    assert "needs" in done.stderr
    assert remedy in done.stderr
    status = daemon.status()
    assert (status["models"], status["loading"], status["used_bytes"]) == ([], [], 0)


@pytest.fixture
def report_refusal(machine, report):
    def add(work):
        kills = machine.counter("/proc/vmstat", "oom_kill")
        report(work, f"refused, {kills} OOM kills", target="refused, 0")

    return add


def test_beyond_the_budget(machine, free, budget, report_refusal):
    model = make_model(machine, 1.25 * free)
    with GuestDaemon(machine, budget) as daemon:
        assert_refused(daemon, model, COPY, "--budget")
        assert_refused(daemon, model, ALL_HOT, "--budget")
    report_refusal("A copy, or --hot, beyond the budget")


def test_beyond_the_store(machine, free, budget, report_refusal):
    model = make_model(machine, free / 4)
    machine.run(f"mount -o remount,size={model.bytes // 2} /dev/shm")
    with GuestDaemon(machine, budget) as daemon:
        assert_refused(daemon, model, COPY, "--store-dir")
    report_refusal("A copy beyond the store")


def test_beyond_memory_max(machine, budget, report, report_refusal):
    limit = 192 * MIB
    model = make_model(machine, 1.5 * limit)
    with GuestDaemon(machine, budget, memory_max=limit) as daemon, Workload(machine) as engine:
        assert_refused(daemon, model, COPY, "cgroup")
        assert_refused(daemon, model, ALL_HOT, "cgroup")
        report_refusal("A copy, or --hot, beyond memory.max")

        daemon.load(model, "--backing", "map")
        engine.attach(model)
        served = engine.use(model.tensors)
        locked = daemon.only_model()["locked_bytes"]
        work = f"Mapping {mib(model.bytes)} under a memory.max of {mib(limit)}"
        report(work, f"served, {mib(locked)} locked", target="served")
        assert 0 < locked < limit
        assert machine.counter(f"{daemon.cgroup}/memory.events", "oom") == 0
    with Workload(machine) as plain:
        plain.map(model)
        assert plain.use(model.tensors) == served

"""Nodes that are short of memory. The `machine` fixture checks that nobody is killed."""

import pytest
from harness import MIB, wait_until
from rig.programs import GuestDaemon, Workload, in_cpuset
from rig.witness import look_once


def fill_node_1(machine, hog, left):
    """Taking memory makes the kernel shrink its own caches, so once may not be enough."""
    usable = ("MemFree", "Active(file)", "Inactive(file)")
    while (excess := sum(machine.node_counter(1, name) for name in usable) - left) > MIB:
        hog.take(excess)


def cache_on_node_1(machine, reader, free_below):
    """The kernel reclaims in bursts, and a stream may end just after a large one."""
    reader.open_stream()
    reader.stream(machine.node_counter(1, "MemTotal"))

    def is_full_after_more():
        reader.stream(4 * MIB)
        return machine.node_counter(1, "MemFree") < free_below

    wait_until(is_full_after_more, "the page cache fills node 1")


def test_a_node_that_is_too_small_is_refused(machine, model, daemon, report, assert_placed):
    def assert_refused(*arguments):
        done = daemon.ctl(*arguments, check=False)
        assert done.returncode == 1
        assert "node 1" in done.stderr

    with Workload(machine, in_cpuset(1)) as bystander:
        fill_node_1(machine, bystander, left=model.bytes * 9 // 10)
        # The host as a whole has plenty.
        assert machine.counter("/proc/meminfo", "MemAvailable") > 3 * model.bytes

        assert_refused("load", model.path, "--backing", "copy", "--numa", "bind:1")
        assert_refused("load", model.path, "--backing", "map", "--numa", "bind:1")
        assert_refused("load", model.path, "--numa", "replicate")
        status = daemon.status()
        assert (status["models"], status["loading"], status["used_bytes"]) == ([], [], 0)

        daemon.load(model, "--backing", "copy", "--numa", "bind:0")
        assert_refused("move", model.name, "bind:1")
        assert daemon.only_model()["numa"] == "bind:0"
        assert_placed("bind:0 after a refused move", look_once(machine, model), "bind:0", "copy")
        bystander.take(MIB)

    kills = machine.counter("/proc/vmstat", "oom_kill")
    report("Loads and a move to a full node", f"refused, {kills} OOM kills", target="refused, 0")


def test_what_is_taken_on_later_stops_at_a_full_node(machine, model):
    with (
        GuestDaemon(machine, model.bytes + 4 * MIB) as daemon,
        Workload(machine, in_cpuset(1)) as other,
    ):
        first = ("--name", "first", "--backing", "copy", "--numa", "bind:0", "--pin")
        daemon.ctl("load", model.path, *first)
        daemon.load(model, "--backing", "map", "--numa", "bind:1")
        # Beyond the node's reserve there is room for any one segment, but not for all together.
        fill_node_1(machine, other, left=(32 + 18) * MIB)
        daemon.ctl("unload", "first")

        def remedies():
            return [note["remedy"] for note in daemon.only_model()["notes"]]

        wait_until(lambda: any("a node is full" in each for each in remedies()), "it stops")
        assert daemon.only_model()["locked_bytes"] < model.bytes * 2 / 3
        other.take(MIB)


@pytest.mark.parametrize("backing", ["copy", "map"])
@pytest.mark.parametrize("way", ["load", "move"])
def test_a_node_full_of_page_cache_takes_a_model(machine, model, assert_placed, way, backing):
    with (
        GuestDaemon(machine, 2 * model.bytes) as daemon,
        Workload(machine, in_cpuset(1)) as reader,
    ):
        if way == "move":
            daemon.load(model, "--backing", backing, "--numa", "bind:0")
        cache_on_node_1(machine, reader, free_below=model.bytes)

        if way == "move":
            daemon.ctl("move", model.name, "bind:1")
        else:
            daemon.load(model, "--backing", backing, "--numa", "bind:1")
        sighting = look_once(machine, model)
    assert_placed(f"{way} to a node full of page cache, {backing}", sighting, "bind:1", backing)

"""A guest of its own, in which node 2 has a CPU and no memory, and node 3 memory and no CPU."""

import itertools

import pytest
from harness import MIB
from rig.machine import Machine, Node
from rig.programs import on_cpu, probe
from rig.witness import Witness, assert_status_agrees, look_once

NODES = [Node(256 * MIB), Node(256 * MIB), Node(0, near=1), Node(256 * MIB, has_cpu=False)]


@pytest.fixture(scope="module")
def guest(tmp_path_factory, model):
    with Machine(tmp_path_factory.mktemp("guest"), NODES, {model.name: model.drive}) as guest:
        lists = guest.run("cd /sys/devices/system/node && cat online has_cpu has_memory")
        assert lists.split() == ["0-3", "0-2", "0-1,3"]
        model.hand_to_user(guest)
        yield guest


def test_a_node_that_can_hold_nothing_is_named(model, daemon):
    for node, fault in {2: "has no memory", 4: "does not exist"}.items():
        done = daemon.ctl("load", model.path, "--numa", f"bind:{node}", check=False)
        assert done.returncode == 1
        assert f"node {node} {fault}" in done.stderr


@pytest.mark.parametrize(
    ("asked", "policy"), [("interleave", "interleave:0-1,3"), ("split", "split:0-1")]
)
def test_only_interleave_uses_memory_without_cpus(
    machine, model, daemon, assert_placed, asked, policy
):
    daemon.load(model, "--backing", "copy", "--numa", asked)
    status = daemon.only_model()
    sighting = look_once(machine, model)
    assert_placed(f"--numa {asked} on odd nodes, as {policy}", sighting, policy, "copy")
    assert status["numa"] == policy
    assert_status_agrees(status, sighting)


def test_a_cpu_without_memory_gets_the_nearest_replica(machine, model, daemon, assert_placed):
    daemon.load(model, "--numa", "replicate")
    status = daemon.only_model()
    assert status["numa"] == "replicate:0-1"
    assert [each["node"] for each in status["nodes"] if each["bytes"]] == [0, 1]
    with Witness(machine, model, on_cpu(2)) as client:
        view = client.attach()
        assert view.node == 1
        assert_placed("A replica for a node with no memory", client.look(view), "bind:1", "copy")


def test_the_probe_reads_from_each_cpu_to_each_memory(machine):
    rows = probe(machine, "--range", "64KiB", "--page-type", "small")
    pairs = {(row["cpu_node"], row["memory_node"]) for row in rows}
    assert pairs == set(itertools.product("012", "013"))

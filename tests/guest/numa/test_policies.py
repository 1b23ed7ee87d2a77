"""Where a load puts the pages, as a second process sees it."""

import pytest
from rig.programs import GuestDaemon, in_cpuset, on_cpu
from rig.witness import TARGET, Witness, assert_status_agrees, look_once

# What is asked for, and what that means here.
POLICIES = {
    "bind:0": "bind:0",
    "bind:1": "bind:1",
    "interleave": "interleave:0-1",
    "split": "split:0-1",
}


def cache_on(node, machine, model):
    with Witness(machine, model, on_cpu(node)) as engine:
        assert engine.look(engine.map(model.path)).share(f"bind:{node}") >= TARGET


@pytest.mark.parametrize("start", ["copy", "map-cold", "map-cached"])
@pytest.mark.parametrize("asked", POLICIES)
def test_a_policy_places_the_pages(machine, model, assert_placed, asked, start):
    policy, backing = POLICIES[asked], start.split("-")[0]
    wrong = int(asked == "bind:0")
    if start == "map-cached":
        cache_on(wrong, machine, model)
    # On the wrong node's CPU, so that the kernel's default cannot pass for placement.
    with GuestDaemon(machine, 2 * model.bytes, setup=on_cpu(wrong)) as daemon:
        before = machine.bytes_read(model.name)
        daemon.load(model, "--backing", backing, "--numa", asked)
        read = machine.bytes_read(model.name) - before
        status = daemon.only_model()
        sighting = look_once(machine, model)

    assert_placed(f"--numa {asked}, {start}", sighting, policy, backing)
    assert start == "map-cached" or read >= model.bytes
    assert bool(sighting.rows) == (asked == "split")
    assert_status_agrees(status, sighting)
    assert (status["numa"], status["locked_bytes"]) == (policy, model.bytes)
    assert status["misplaced_bytes"] <= (1 - TARGET) * model.bytes


@pytest.mark.quick
def test_each_client_gets_the_replica_on_its_node(machine, model, daemon, assert_placed):
    daemon.load(model, "--numa", "replicate")
    with (
        Witness(machine, model, on_cpu(0)) as first,
        Witness(machine, model, on_cpu(1)) as second,
    ):
        sightings = []
        for node, client in enumerate([first, second]):
            view = client.attach()
            assert view.node == node
            sightings.append(client.look(view))
            work = f"--numa replicate, a client on node {node}"
            assert_placed(work, sightings[-1], f"bind:{node}", "copy")

        status = daemon.status()
        (told,) = status["models"]
        assert_status_agrees(told, *sightings)
        assert sorted(client["node"] for client in told["clients"]) == [0, 1]
        assert [replica["node"] for replica in told["replicas"]] == [0, 1]
        assert told["bytes"] == told["locked_bytes"] == 2 * model.bytes
        assert status["used_bytes"] >= 2 * model.bytes

        # What is asked for wins over the CPU, and one process can hold both.
        views = [first.attach(node) for node in (1, 0)]
        assert [view.node for view in views] == [1, 0]
        assert [first.look(view) for view in views] == sightings[::-1]

        for node, engine in enumerate([second, first]):
            path = daemon.path(model.name, "--node", node)
            assert_placed(
                f"path --node {node}", engine.look(engine.map(path)), f"bind:{node}", "map"
            )
    daemon.ctl("verify", model.name)


def test_each_replica_counts_in_the_budget(machine, model):
    with GuestDaemon(machine, model.bytes * 3 // 2) as daemon:
        done = daemon.ctl("load", model.path, "--numa", "replicate", check=False)
        assert done.returncode == 1
        assert "--budget" in done.stderr
        daemon.load(model, "--numa", "replicate:1")


@pytest.mark.parametrize("backing", ["copy", "map"])
def test_an_evicted_model_comes_back_on_its_nodes(machine, model, daemon, assert_placed, backing):
    daemon.load(model, "--backing", backing, "--numa", "split")
    daemon.ctl("evict", model.name)
    model.make_cold(machine)
    before = machine.bytes_read(model.name)
    sighting = look_once(machine, model)
    assert machine.bytes_read(model.name) - before >= model.bytes
    assert_placed(f"--numa split, {backing}, after eviction", sighting, "split:0-1", backing)


def test_a_cpuset_is_respected(machine, model, assert_placed):
    with GuestDaemon(machine, 2 * model.bytes, setup=in_cpuset(1)) as daemon:
        done = daemon.ctl("load", model.path, "--numa", "bind:0", check=False)
        assert done.returncode == 1
        assert "node 0" in done.stderr
        assert "cpuset" in done.stderr

        daemon.load(model, "--backing", "copy", "--numa", "interleave")
        status = daemon.only_model()
        sighting = look_once(machine, model)
    assert_placed("--numa interleave in a cpuset of node 1", sighting, "bind:1", "copy")
    assert_status_agrees(status, sighting)
    assert "numa" in [note["topic"] for note in status["notes"]]

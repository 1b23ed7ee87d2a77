"""Moves of a model that a client is reading."""

import pytest
from rig.matrices import PAGE
from rig.programs import GuestDaemon, on_cpu
from rig.witness import TARGET, Witness, assert_status_agrees, look_once

COUNTS = ("moved_pages", "in_place_pages", "absent_pages", "stayed_pages")


def counts(result):
    return {name: result[name] for name in COUNTS if result[name]}


def assert_counted(result, before, after):
    """The result of a move that left nothing behind says what the witness saw change."""
    files = zip(before.files, after.files, strict=True)
    moved = sum(was != now for file in files for was, now in zip(*file, strict=True))
    assert result["page_bytes"] == PAGE
    assert [result[name] for name in COUNTS] == [moved, before.model.pages - moved, 0, 0]


def assert_locked(machine, sighting):
    """Nothing else in the guest locks memory."""
    for node in (0, 1):
        assert machine.node_counter(node, "Mlocked") == sighting.pages[node] * PAGE


@pytest.mark.parametrize("backing", ["copy", "map"])
def test_with_cap_sys_nice_pages_move_under_a_client(machine, model, assert_placed, backing):
    with (
        GuestDaemon(machine, 2 * model.bytes, capability="sys_nice") as daemon,
        Witness(machine, model) as client,
    ):
        daemon.load(model, "--backing", backing, "--numa", "bind:0")
        view = client.attach()
        sighting = client.look(view)
        client.keep_reading(view)
        read = machine.bytes_read(model.name)

        for policy in ("bind:1", "split:0-1"):
            exit_status, result = daemon.move(model, policy)
            before, sighting = sighting, client.look(view)
            # Only a new attach is given the new row ranges.
            described = client.look(client.attach()) if "split" in policy else sighting
            assert described.runs == sighting.runs
            assert_placed(f"move {policy} under a reader, {backing}", described, policy, backing)
            assert (exit_status, result["numa"]) == (0, policy)
            assert_counted(result, before, sighting)
            assert_locked(machine, sighting)

        assert client.passes() > 2
        assert machine.bytes_read(model.name) == read
        status = daemon.only_model()
    assert_status_agrees(status, sighting)
    assert (status["locked_bytes"], status["misplaced_bytes"]) == (model.bytes, 0)


@pytest.mark.parametrize("backing", ["copy", "map"])
def test_without_it_a_move_says_what_stayed(machine, model, daemon, report, assert_placed, backing):
    daemon.load(model, "--backing", backing, "--numa", "interleave")
    with Witness(machine, model) as client:
        view = client.attach()
        client.keep_reading(view)
        exit_status, result = daemon.move(model, "bind:1")
        stuck = client.look(view)
        status = daemon.only_model()
        client.passes()

    work = f"move under a reader without CAP_SYS_NICE, {backing}"
    report(work, f"{result['stayed_pages']} pages stayed", target=f"{stuck.pages[0]}, as seen")
    assert stuck.intact
    assert stuck.share("interleave:0-1") >= TARGET
    assert exit_status == 1
    assert counts(result) == {"stayed_pages": stuck.pages[0], "in_place_pages": stuck.pages[1]}
    assert result["stays"] == [{"cause": "CAUSE_SHARED", "pages": stuck.pages[0]}]
    assert "CAP_SYS_NICE" in str(result["notes"])
    assert_status_agrees(status, stuck)
    assert status["misplaced_bytes"] == status["nodes"][0]["bytes"] > 0

    exit_status, result = daemon.move(model, "bind:1")
    sighting = look_once(machine, model)
    assert_placed(f"The same once the reader has gone, {backing}", sighting, "bind:1", backing)
    assert exit_status == 0
    assert_counted(result, stuck, sighting)
    assert_locked(machine, sighting)


def test_a_mapped_model_beyond_the_budget_moves_too(machine, model, assert_placed):
    with (
        GuestDaemon(machine, model.bytes // 2, capability="sys_nice") as daemon,
        Witness(machine, model, on_cpu(0)) as client,
    ):
        daemon.load(model, "--backing", "map", "--numa", "bind:0")
        view = client.attach()
        before = client.look(view)  # Reads in what the daemon does not keep.
        locked = machine.node_counter(0, "Mlocked")
        read = machine.bytes_read(model.name)
        exit_status, result = daemon.move(model, "bind:1")
        sighting = client.look(view)

        assert_placed("move bind:1 of twice the budget", sighting, "bind:1", "map")
        assert before.share("bind:0") >= TARGET
        assert exit_status == 0
        assert_counted(result, before, sighting)
        assert 0 < locked <= model.bytes // 2
        assert [machine.node_counter(node, "Mlocked") for node in (0, 1)] == [0, locked]
        assert machine.bytes_read(model.name) == read

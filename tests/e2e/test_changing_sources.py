"""Sources that are replaced, overwritten or removed while they are served."""

import os
from pathlib import Path

import pytest
from harness import MIB, digests, tensor, wait_until, write_model, write_shards
from harness.rpc import enum_name, refused

OLD = {"a": tensor(3 * MIB), "b": tensor(1000)}
NEW = {"a": tensor(3 * MIB, seed=1), "b": tensor(1000, seed=1)}


def wait_for_note(daemon, words, name="m"):
    def found():
        return [note for note in daemon.notes(name, "source") if words in note.message]

    return wait_until(found, f"a note about the source says {words!r}")[0]


def wait_for_new_version(daemon, before):
    wait_until(lambda: daemon.model(before.name).version != before.version, "it is replaced")
    return daemon.model(before.name)


def test_a_replacement_serves_new_clients_and_old_ones_keep_theirs(daemon, folder, backing):
    source = write_model(folder / "m.safetensors", OLD)
    before = daemon.load(source, "m", backing, priority=2)
    holder = daemon.hold("m")
    write_model(folder / "next", NEW).replace(source)

    after = wait_for_new_version(daemon, before)
    assert (after.path, after.backing, after.priority) == (before.path, before.backing, 2)
    assert after.resident_bytes == after.bytes
    assert Path(after.path).read_bytes() == source.read_bytes()
    assert not daemon.notes("m", "source")
    assert daemon.digests("m") == digests(NEW)
    assert holder.digests() == digests(OLD)
    assert [each.version for each in daemon.status().retired] == [before.version]

    holder.detach()
    wait_until(lambda: not daemon.status().retired, "the old version is freed")


def test_an_incomplete_replacement_is_not_served_until_it_is_whole(daemon, folder, backing):
    source = write_model(folder / "m.safetensors", OLD)
    before = daemon.load(source, "m", backing)
    whole = write_model(folder / "next", NEW).read_bytes()
    os.truncate(folder / "next", MIB)
    (folder / "next").replace(source)

    wait_for_note(daemon, "cannot be loaded")
    assert daemon.digests("m") == digests(OLD)
    with source.open("ab") as file:
        file.write(whole[MIB:])
    wait_for_new_version(daemon, before)
    assert daemon.digests("m") == digests(NEW)


def test_old_and_new_shards_are_never_served_together(daemon, folder, backing):
    source = write_shards(folder / "m", OLD, 2)
    before = daemon.load(source, "m", backing)
    first, second = sorted(write_shards(folder / "next", NEW, 2).glob("*.safetensors"))

    first.replace(source / first.name)
    assert wait_for_note(daemon, "other shards").remedy
    assert daemon.digests("m") == digests(OLD)
    second.replace(source / second.name)
    wait_for_new_version(daemon, before)
    assert daemon.digests("m") == digests(NEW)


def test_a_removed_source_is_reported_and_still_served(daemon, folder):
    source = write_model(folder / "m.safetensors", OLD)
    daemon.load(source, "m", "map")
    source.unlink()
    wait_for_note(daemon, "is gone")
    assert daemon.digests("m") == digests(OLD)


def overwrite(source):
    with source.open("r+b") as file:
        file.write(write_model(source.with_name("next"), NEW).read_bytes())


def attach_error(daemon):
    with daemon.connect() as connection:
        connection.request("m")
        return connection.answer()[-1].error.message


def test_overwriting_a_mapped_file_is_reported_and_makes_a_new_version(daemon, folder):
    source = write_model(folder / "m.safetensors", OLD)
    before = daemon.load(source, "m", "map")
    lease = daemon.connect()  # A client of the library would be stopped.
    lease.request("m")
    lease.answer()
    events = daemon.admin.call("Models/Watch")
    next(each for each in events if enum_name(each, "kind") == "SYNCED")

    overwrite(source)
    assert "m.safetensors" in attach_error(daemon)
    changes = (each for each in events if enum_name(each, "kind") == "SOURCE_CHANGED")
    assert "overwritten" in next(changes).detail
    events.cancel()

    wait_for_new_version(daemon, before)
    assert daemon.digests("m") == digests(NEW)
    (retired,) = daemon.status().retired
    assert [note for note in retired.notes if note.topic == "source"]
    assert [enum_name(each, "reason") for each in retired.decisions] == ["STALE"]


@pytest.mark.parametrize("size", [0, MIB])
def test_truncating_a_mapped_file_stops_attaches_and_not_the_daemon(start_daemon, folder, size):
    tensors = {"a": tensor(20 * MIB), "b": tensor(20 * MIB, seed=1)}
    source = write_model(folder / "m.safetensors", tensors)
    daemon = start_daemon("--budget", "16MiB")
    daemon.load(source, "m", "map")
    os.truncate(source, size)

    # Each of these would touch pages that are no longer there.
    with refused():
        daemon.prefetch("m")
    for command in (["verify", "m"], ["cat", "m", "b"]):
        assert daemon.ctl(*command, check=False).returncode == 1, command
    assert sum(each.resident_bytes for each in daemon.tensors("m", residency=True)) <= 16 * MIB
    assert "m.safetensors" in attach_error(daemon)
    wait_for_note(daemon, "overwritten")
    wait_until(lambda: daemon.status().used_bytes == 0, "its share of the budget is free")
    assert set(daemon.reasons("m")) == {"STALE"}

    daemon.load(write_model(source, NEW), "m", "map")
    assert daemon.digests("m") == digests(NEW)


def test_a_copy_is_untouched_by_overwriting(daemon, folder):
    source = write_model(folder / "m.safetensors", OLD)
    before = daemon.load(source, "m", "copy")
    holder = daemon.hold("m")
    overwrite(source)

    assert wait_for_note(daemon, "overwritten").remedy
    assert daemon.model("m").version == before.version
    assert holder.digests() == daemon.digests("m") == digests(OLD)

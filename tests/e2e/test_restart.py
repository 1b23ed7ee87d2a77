"""What a new daemon takes over from the one before it."""

import os
import shutil
from pathlib import Path

import pytest
from harness import (
    MIB,
    SEGMENT,
    digests,
    host,
    segment_digests,
    tensor,
    wait_until,
    write_model,
    write_segments,
    write_shards,
)
from harness.builder import publish
from harness.rpc import enum_name, refused

TENSORS = {"a": tensor(40, 256, dtype="F32"), "b": tensor(10_000, seed=1)}
OTHER = {"a": tensor(5_000, seed=2)}

# What a restart may change of a model's status.
FLEETING = ("idle_seconds", "clients", "slices", "resident_bytes", "nodes")


@pytest.fixture
def source(folder):
    return write_model(folder / "m.safetensors", TENSORS, {"made": "here"})


def crash(daemon):
    daemon.kill()
    return daemon.start()


def described(daemon, name):
    daemon.settled()
    model = daemon.model(name)
    for field in FLEETING:
        model.ClearField(field)
    metadata = dict(daemon.admin.call("Models/GetMetadata", name=name).metadata)
    return str(model), str(daemon.tensors(name)), metadata


def names(daemon):
    return [model.name for model in daemon.settled().models]


def loaded_in_order(daemon, since):
    lines = daemon.log[since:].splitlines()
    return [line.split("'")[1] for line in lines if "info: loaded '" in line]


@pytest.mark.parametrize(
    "options",
    [
        {"backing": "map"},
        {"backing": "map", "hot": ["a"], "priority": 7, "idle_timeout_seconds": 900},
        {"backing": "copy", "pin": True, "numa": "interleave"},
        {"dtype": "bf16"},
        {"pad_rows": True},
        {"numa": "replicate"},
    ],
    ids=str,
)
def test_a_model_is_the_same_after_a_kill(daemon, source, options):
    path = Path(daemon.load(source, "m", **options).path)
    before, served, file = described(daemon, "m"), daemon.digests("m"), path.read_bytes()
    crash(daemon)

    assert daemon.digests("m") == served  # The very first request.
    assert described(daemon, "m") == before
    assert path.read_bytes() == file
    assert daemon.status().counters.loads == 0


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_no_weights_are_read_again(start_locking_daemon, folder, backing, how):
    daemon = start_locking_daemon("--keep-store")
    daemon.load(write_segments(folder / "m.safetensors", 4), "m", backing)
    holder = daemon.hold("m")
    getattr(daemon, how)()
    assert holder.digests() == segment_digests(4)

    status = daemon.start().settled()
    assert status.models[0].locked_bytes == status.used_bytes == 4 * SEGMENT
    assert host.counter(daemon.pid, "status", "VmLck") == 4 * SEGMENT
    # Its own libraries may have been cold.
    assert host.counter(daemon.pid, "io", "read_bytes") < SEGMENT
    assert host.counter(daemon.pid, "io", "rchar") < MIB
    assert holder.digests() == daemon.digests("m") == segment_digests(4)


def test_a_copy_needs_no_source(daemon, folder):
    source = write_shards(folder / "model", TENSORS, 2)
    (source / "config.json").write_text("{}")
    path = Path(daemon.load(source, "m", "copy").path)
    shutil.rmtree(source)

    for _ in range(2):
        assert crash(daemon).digests("m") == digests(TENSORS)
    assert (path / "config.json").read_text() == "{}"
    wait_until(lambda: daemon.notes("m", "source"), "status says that the source is gone")


def test_a_published_model_is_adopted_but_cannot_outlast_its_store(daemon):
    assert publish(daemon, TENSORS, name="p", key="k1").startswith("attached")
    assert crash(daemon).digests("p") == digests(TENSORS)
    assert daemon.model("p").key == "k1"

    daemon.stop()
    status = daemon.start().settled()
    assert not status.models
    assert not status.failed
    assert "'p' is gone until a client publishes it again" in daemon.log


def test_a_load_by_an_attach_is_saved_too(daemon, source):
    daemon.hold(str(source))
    assert names(crash(daemon)) == ["m"]


def test_two_names_still_share_one_version(daemon, source, backing):
    for name in ("one", "two"):
        daemon.load(source, name, backing)
    used = daemon.status().used_bytes
    assert crash(daemon).settled().used_bytes == used
    daemon.load(source, "three", backing)
    assert daemon.status().used_bytes == used


def test_every_change_is_saved_before_it_returns(daemon, source, folder):
    daemon.load(source, "pinned", "copy")
    daemon.pin("pinned")
    assert crash(daemon).model("pinned").pinned

    daemon.ctl("move", "pinned", "interleave")
    assert crash(daemon).model("pinned").numa.startswith("interleave")

    daemon.load(write_model(folder / "other.safetensors", OTHER), "pinned", "copy")
    assert crash(daemon).digests("pinned") == digests(OTHER)

    daemon.unload("pinned")
    crash(daemon).wait_until_empty()


def test_an_evicted_model_stays_evicted_and_can_be_warmed(daemon, source, backing):
    path = daemon.load(source, "m", backing).path
    daemon.evict("m")
    before = described(daemon, "m")
    assert described(crash(daemon), "m") == before
    assert daemon.status().used_bytes == 0
    assert daemon.digests("m") == digests(TENSORS)
    assert Path(path).read_bytes() == source.read_bytes()


def test_an_unloaded_copy_counts_for_as_long_as_it_is_mapped(daemon, source):
    size = daemon.load(source, "m", "copy").bytes
    holder = daemon.hold("m")
    daemon.unload("m")

    for _ in range(2):
        status = crash(daemon).settled()
        assert ([each.name for each in status.retired], status.used_bytes) == (["m"], size)
    assert holder.digests() == digests(TENSORS)
    holder.detach()
    daemon.wait_until_empty()


def test_an_adopted_copy_that_is_mapped_is_not_evicted(daemon, source):
    daemon.load(source, "m", "copy")
    holder = daemon.hold("m")
    crash(daemon).settled()
    with refused("open or mapped"):
        daemon.evict("m")
    holder.detach()
    assert daemon.evict("m").freed_bytes > 0


def test_what_is_half_written_or_damaged_is_removed(daemon, source):
    for name, options in {"short": {"backing": "copy"}, "garbled": {"dtype": "f16"}}.items():
        daemon.load(source, name, **options)
    served = daemon.digests("garbled")
    daemon.kill()
    short, garbled = ((daemon.store_dir / "models" / x).resolve() for x in ("short", "garbled"))
    for file in (short / "model.safetensors", daemon.store_dir / "records" / garbled.name):
        file.chmod(0o600)
        os.truncate(file, file.stat().st_size - 1)
    doomed = [
        short,
        garbled,
        write_model(daemon.store_dir / "staging/abc-7/model.safetensors", OTHER).parent,
        write_model(daemon.store_dir / "versions/abc-8/model.safetensors", OTHER).parent,
        write_model(daemon.store_dir / "records/abc-9", OTHER),
        daemon.store_dir / "records" / short.name,
        daemon.store_dir / "models/stray",
    ]
    doomed[-1].symlink_to("../versions/abc-8")

    assert names(daemon.start()) == ["garbled", "short"]
    assert not any(os.path.lexists(path) for path in doomed)
    assert daemon.digests("short") == digests(TENSORS)
    assert daemon.digests("garbled") == served


@pytest.mark.parametrize("change", ["replaced", "overwritten"])
def test_a_mapped_file_that_changed_meanwhile_is_loaded_anew(daemon, source, folder, change):
    daemon.load(source, "m", "map")
    daemon.kill()
    if change == "replaced":
        write_model(folder / "new", OTHER).rename(source)
    else:
        write_model(source, OTHER)
    assert daemon.start().digests("m") == digests(OTHER)


def test_old_and_new_shards_are_never_put_together(daemon, folder):
    source = write_shards(folder / "model", TENSORS, 2)
    daemon.load(source, "m", "map")
    daemon.stop()
    shard = source / "model-00002-of-00002.safetensors"
    write_model(folder / "new", {"b": tensor(10_000, seed=9)}).rename(shard)

    (failed,) = daemon.start().settled().failed
    assert "other shards have not" in failed.message
    assert "other shards have not" in daemon.ctl("cat", "m", "b", check=False).stderr
    daemon.load(source, "m", "map")
    assert not daemon.status().failed


def test_a_source_that_is_away_is_remembered_until_it_is_back(daemon, source, folder, backing):
    daemon.load(source, "m", backing, priority=3)
    daemon.load(write_model(folder / "other.safetensors", OTHER), "other", backing)
    daemon.stop()
    away = source.rename(folder / "away")

    for status in (daemon.start().settled(), crash(daemon).settled()):
        assert [each.name for each in status.models] == ["other"]
        (failed,) = status.failed
        assert (failed.name, enum_name(failed, "code")) == ("m", "NOT_FOUND")
    away.rename(source)
    wait_until(lambda: not daemon.status().failed, "it is tried again")
    assert daemon.model("m").priority == 3


def test_a_model_that_failed_to_come_back_can_be_unloaded(daemon, source):
    daemon.load(source, "m", "copy")
    daemon.stop()
    source.unlink()
    assert daemon.start().settled().failed
    daemon.unload("m")
    assert not crash(daemon).settled().failed


def test_a_client_with_a_new_source_takes_a_failed_models_name(daemon, source, folder):
    daemon.load(source, "m", "copy")
    daemon.stop()
    source.unlink()
    assert daemon.start().settled().failed

    connection = daemon.connect()
    other = write_model(folder / "other.safetensors", OTHER)
    connection.request("m", load={"source": {"location": str(other)}})
    assert connection.answer()[-1].attached.name == "m"
    assert not daemon.status().failed


def test_without_the_store_the_hottest_come_back_first(daemon, folder):
    options = {"low": {"priority": -1}, "pinned": {"pin": True}, "high": {"priority": 5}}
    for seed, name in enumerate(["used", "attached", "unused", "low", "pinned", "high"]):
        source = write_model(folder / f"{name}.safetensors", {"w": tensor(1000, seed=seed)})
        daemon.load(source, name, "copy", **options.get(name, {}))
    daemon.hold("attached")
    daemon.digests("used")
    daemon.stop()
    since = len(daemon.log)

    daemon.start().settled()
    assert loaded_in_order(daemon, since) == ["pinned", "high", "attached", "used", "unused", "low"]


@pytest.mark.parametrize("adopted", [True, False])
def test_the_segments_that_were_hot_are_the_ones_kept(start_daemon, folder, adopted):
    daemon = start_daemon("--budget", str(2 * SEGMENT))
    source = write_segments(folder / "m.safetensors", 5)
    daemon.load(source, "m", "map")

    def heat_up():
        daemon.prefetch("m", "s3", "s4")
        return daemon.kept("m") == [3, 4]

    wait_until(heat_up, "the used segments are kept", interval=0.1)
    daemon.stop()
    if not adopted:
        host.evict(source)

    assert daemon.start().settled().counters.loads == (0 if adopted else 1)
    assert daemon.kept("m") == [3, 4]
    assert host.cached_bytes(source, 3 * SEGMENT) == 2 * SEGMENT
    assert [each.heat > 0 for each in daemon.segments("m")][3:] == [True, True]


def test_a_smaller_budget_holds_for_what_is_adopted(daemon, folder):
    for name, priority in {"spare": 0, "needed": 1}.items():
        source = write_segments(folder / f"{name}.safetensors", 1)
        daemon.load(source, name, "copy", priority=priority)
    daemon.load(write_segments(folder / "mapped.safetensors", 2), "mapped", "map")
    daemon.flags += ["--budget", str(SEGMENT)]

    crash(daemon).settled()
    wait_until(lambda: daemon.status().used_bytes == SEGMENT, "the budget holds")
    assert daemon.evicted() == ["spare"]


def test_a_start_that_fails_loses_nothing(daemon, source):
    daemon.load(source, "m", "copy")
    daemon.kill()
    source.unlink()
    obstacle = daemon.runtime_dir / "status.sock"
    obstacle.unlink()
    obstacle.mkdir()
    assert "status.sock" in daemon.refusal()

    obstacle.rmdir()
    assert daemon.start().digests("m") == digests(TENSORS)


def test_a_start_without_enough_descriptors_keeps_the_copy(daemon, make_daemon, folder):
    tensors = {f"t{i}": tensor(8, seed=i) for i in range(100)}
    daemon.load(write_shards(folder / "model", tensors, 100), "m", "copy")
    daemon.kill()
    shutil.rmtree(folder / "model")
    cramped = make_daemon(limits={"nofile": 80})
    cramped.store_dir, cramped.state_dir = daemon.store_dir, daemon.state_dir
    assert "too many open files" in cramped.refusal()
    assert daemon.start().digests("m") == digests(tensors)


def test_a_start_on_another_store_loses_nothing_of_this_one(daemon, make_daemon):
    publish(daemon, TENSORS)
    daemon.kill()
    other = make_daemon()
    other.state_dir = daemon.state_dir
    assert not other.start().settled().models
    other.stop()
    assert daemon.start().digests("m") == digests(TENSORS)

"""Whole models making way: for a load, on request, and after lying idle."""

import contextlib
import ctypes
import mmap
import os
from pathlib import Path

import pytest
from harness import SEGMENT, host, segment_digests, wait_until, write_segments
from harness.rpc import enum_name, refused

DIGESTS = segment_digests(1)


@pytest.fixture
def load(folder):
    """Loads a new model of one segment, whose source is the file NAME.safetensors."""

    def load(daemon, name, backing="copy", **fields):
        source = write_segments(folder / f"{name}.safetensors", 1)
        return daemon.load(source, name, backing, **fields)

    return load


@contextlib.contextmanager
def only_mapped(path):
    """An unmodified engine: no lease and, unlike Python's mmap, no descriptor either."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    size = ctypes.c_size_t(SEGMENT)
    with Path(path).open("rb") as file:
        start = libc.mmap(
            None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), ctypes.c_long()
        )
    yield
    assert libc.munmap(ctypes.c_void_p(start), size) == 0


def test_the_lowest_priority_goes_first_and_then_the_least_recently_used(
    start_daemon, load, backing
):
    daemon = start_daemon("--budget", "48MiB")
    load(daemon, "used", backing)
    load(daemon, "unused", backing)
    load(daemon, "low", backing, priority=-1)
    daemon.digests("used")
    wait_until(lambda: not daemon.model("used").clients, "the lease has ended")

    for name, evicted in [("x", {"low"}), ("y", {"low", "unused"})]:
        load(daemon, name, backing)
        assert set(daemon.evicted()) == evicted
        assert daemon.status().used_bytes == 3 * SEGMENT


def test_a_higher_priority_is_not_evicted_for_a_lower(start_daemon, load):
    daemon = start_daemon("--budget", "16MiB")
    load(daemon, "high", priority=1)
    with refused("budget", "a higher priority", code="RESOURCE_EXHAUSTED"):
        load(daemon, "low")
    assert not daemon.evicted()


def test_nothing_is_evicted_for_a_load_that_would_still_not_fit(start_daemon, load, folder):
    daemon = start_daemon("--budget", "16MiB")
    load(daemon, "idle")
    with refused("32.0 MiB", code="RESOURCE_EXHAUSTED"):
        daemon.load(write_segments(folder / "large.safetensors", 2), "large", "copy")
    assert not daemon.evicted()


@pytest.mark.parametrize("use", ["client", "mapped"])
def test_a_copy_in_use_is_never_evicted(start_daemon, load, use):
    daemon = start_daemon("--budget", "16MiB")
    model = load(daemon, "m", priority=-1)
    with daemon.hold("m") if use == "client" else only_mapped(model.path):
        with refused("budget", code="RESOURCE_EXHAUSTED"):
            load(daemon, "next")
        with refused(use):
            daemon.evict("m")
        assert not daemon.evicted()

    wait_until(lambda: not daemon.model("m").clients, "the lease has ended")
    load(daemon, "next")
    assert daemon.evicted() == ["m"]


def test_a_model_that_cannot_be_rebuilt_is_never_evicted(start_daemon, load, folder, backing):
    daemon = start_daemon("--budget", "16MiB")
    load(daemon, "m", backing, priority=1)
    (folder / "m.safetensors").unlink()
    with refused("m.safetensors", "unload"):
        daemon.evict("m")
    if backing == "copy":
        with refused("budget", code="RESOURCE_EXHAUSTED"):
            load(daemon, "next", priority=2)
    else:
        load(daemon, "next", priority=2)  # Its segments yield, and its open file still serves.
    assert not daemon.evicted()
    assert daemon.digests("m") == DIGESTS


@pytest.mark.parametrize("wake", ["attach", "prefetch"])
def test_an_evicted_model_stays_known_and_is_warmed_again(daemon, load, folder, backing, wake):
    before = load(daemon, "m", backing, priority=4)
    assert daemon.evict("m").freed_bytes == SEGMENT

    model = daemon.model("m")
    assert enum_name(model, "state") == "EVICTED"
    assert (model.bytes, model.kept_bytes, model.locked_bytes) == (SEGMENT, 0, 0)
    assert [each.name for each in daemon.tensors("m")] == ["s0"]
    assert daemon.status().used_bytes == host.counter(daemon.pid, "status", "VmLck") == 0
    assert host.cached_bytes(folder / "m.safetensors") < SEGMENT // 8
    if backing == "copy":
        assert not [each for each in daemon.store_dir.rglob("*.safetensors") if each.exists()]

    daemon.hold("m") if wake == "attach" else daemon.prefetch("m")
    after = daemon.model("m")
    assert enum_name(after, "state") == "SERVING"
    for field in ("version", "backing", "path", "priority", "resident_bytes"):
        assert getattr(after, field) == getattr(before, field)
    assert daemon.digests("m") == DIGESTS


def test_two_models_take_turns_in_a_budget_for_one(start_daemon, load):
    daemon = start_daemon("--budget", "16MiB")
    load(daemon, "a")
    load(daemon, "b")
    for name, other in ["ab", "ba", "ab"]:
        assert daemon.digests(name) == DIGESTS
        assert daemon.evicted() == [other]
        wait_until(lambda name=name: not daemon.model(name).clients, "the lease has ended")


def test_attaching_to_an_evicted_model_whose_source_is_gone_names_the_file(daemon, load, folder):
    load(daemon, "m")
    daemon.evict("m")
    os.unlink(folder / "m.safetensors")
    connection = daemon.connect()
    connection.request("m")
    assert "m.safetensors" in connection.answer()[-1].error.message
    assert daemon.evicted() == ["m"]
    daemon.unload("m")
    daemon.wait_until_empty()


def test_a_pinned_model_stays_until_it_is_unpinned(start_locking_daemon, load, backing):
    daemon = start_locking_daemon("--budget", "16MiB")
    load(daemon, "m", backing)
    daemon.pin("m")
    assert daemon.model("m").pinned
    with refused("unpin"):
        daemon.evict("m")
    with refused("budget", code="RESOURCE_EXHAUSTED"):
        load(daemon, "next", priority=9)

    daemon.pin("m", False)
    load(daemon, "next")
    assert daemon.evicted() == ["m"]

    daemon.pin("m")
    assert daemon.evicted() == ["next"]
    assert daemon.model("m").locked_bytes == SEGMENT


def test_a_pin_that_cannot_be_kept_is_refused(start_locking_daemon, folder):
    daemon = start_locking_daemon("--budget", "16MiB")
    daemon.load(write_segments(folder / "m.safetensors", 2), "m", "map")
    with refused("budget", code="RESOURCE_EXHAUSTED"):
        daemon.pin("m")
    assert not daemon.model("m").pinned


def test_the_idle_timeout_takes_only_what_is_idle(start_daemon, load):
    daemon = start_daemon("--idle-timeout", "1s")
    load(daemon, "never", idle_timeout_seconds=0)
    load(daemon, "later", idle_timeout_seconds=3600)
    load(daemon, "leased")
    holder = daemon.hold("leased")
    with only_mapped(load(daemon, "mapped").path):
        assert load(daemon, "idle", "map").idle_timeout_seconds == 1
        wait_until(lambda: "idle" in daemon.evicted(), "the idle model is evicted")
        assert daemon.evicted() == ["idle"]
    holder.detach()
    wait_until(lambda: daemon.evicted() == ["idle", "leased", "mapped"], "the others follow")


def test_an_idle_timeout_that_is_no_duration_is_refused(make_daemon):
    assert "soon" in make_daemon("--idle-timeout", "soon").refusal()

"""What happens while a load is under way."""

import contextlib
import os
import shutil
import signal
import time

import grpc
import pytest
from harness import GIB, MIB, digests, host, tensor, wait_until, write_model, write_sparse_model
from harness.rpc import enum_name, refused


@pytest.fixture
def large(daemon, folder):
    """A source that takes long enough to load for a test to step in."""
    if min(daemon.status().budget_bytes, shutil.disk_usage(daemon.store_dir).free) <= GIB:
        pytest.skip(f"needs over 1 GiB of budget, and of room in {host.TMPFS}")
    return write_sparse_model(folder / "large.safetensors", GIB)


@contextlib.contextmanager
def midway(daemon):
    """Holds the daemon still with part of `large` in memory."""

    def loaded():
        return sum(host.counter(daemon.pid, "status", key) for key in ("RssFile", "RssShmem"))

    idle = loaded()
    wait_until(lambda: loaded() > idle + 16 * MIB, "the load has begun", interval=0.001)
    with daemon.paused():
        if loaded() > GIB // 2:
            pytest.skip("the load was nearly over before the test could step in")
        yield


def crawl(daemon):
    """Lets time pass with little loaded, as on a slow drive: the daemon polls for cancellation."""
    for _ in range(10):
        with daemon.paused():
            time.sleep(0.05)
        time.sleep(0.001)


def test_progress_rises_and_the_model_comes_last(daemon, large):
    *reports, last = daemon.start_load(large, "m")
    assert last.model.resident_bytes == large.stat().st_size

    reading = [each.progress for each in reports if enum_name(each.progress, "stage") == "READING"]
    done = [progress.done_bytes for progress in reading]
    assert {progress.total_bytes for progress in reading} == {last.model.bytes}
    assert done == sorted(done)
    assert done[-1] <= last.model.bytes


def test_a_cancelled_load_leaves_nothing(daemon, large, backing):
    load = daemon.start_load(large, "m", backing)
    with midway(daemon):
        load.cancel()
    crawl(daemon)
    daemon.wait_until_empty()


def test_a_load_goes_on_for_the_caller_that_remains(daemon, large):
    quitter = daemon.start_load(large, "quitter")
    stayer = daemon.start_load(large, "stayer")
    for load in (quitter, stayer):
        next(each for each in load if enum_name(each.progress, "stage") != "INSPECTING")
    quitter.cancel()
    crawl(daemon)
    *_, last = stayer
    assert last.model.resident_bytes == large.stat().st_size


def test_simultaneous_loads_read_the_source_once(daemon, folder, backing):
    tensors = {"w": tensor(64 * MIB)}
    source = write_model(folder / "m.safetensors", tensors)
    host.evict(source)
    daemon.status()  # Learns the services now: a paused daemon answers no reflection.
    before = host.counter(daemon.pid, "io", "read_bytes")
    with daemon.paused():
        loads = [daemon.start_load(source, name, backing) for name in ("m", "m", "m", "alias")]
    versions = {list(load)[-1].model.version for load in loads}

    assert len(versions) == 1
    assert host.counter(daemon.pid, "io", "read_bytes") - before < 96 * MIB
    assert 64 * MIB < daemon.status().used_bytes < 96 * MIB
    assert daemon.digests("m") == digests(tensors)


def test_a_source_truncated_during_the_load_is_an_error(daemon, large, backing):
    load = daemon.start_load(large, "m", backing)
    with midway(daemon):
        os.truncate(large, MIB)
    with refused(large.name):
        list(load)
    daemon.wait_until_empty()


def test_a_failed_replacement_keeps_the_old_version(daemon, large, folder):
    tensors = {"w": tensor(100)}
    old = daemon.load(write_model(folder / "old.safetensors", tensors), "m", "copy")
    load = daemon.start_load(large, "m", "copy")
    with midway(daemon):
        os.truncate(large, MIB)
    with refused(large.name):
        list(load)
    assert daemon.model("m").version == old.version
    assert daemon.digests("m") == digests(tensors)


def test_an_attach_can_cancel_its_load(daemon, large):
    client = daemon.connect()
    client.request("m", load={"source": {"location": str(large)}})
    with midway(daemon):
        client.send(client.encode(cancel={}))
    assert not any(each.HasField("attached") for each in client.drain())
    daemon.wait_until_empty()


def test_a_load_outlives_an_attach_that_merely_leaves(daemon, large):
    client = daemon.connect()
    client.request("m", load={"source": {"location": str(large)}})
    with midway(daemon):
        client.close()
    (model,) = wait_until(lambda: daemon.status().models, "the model is loaded")
    assert (model.name, list(model.clients)) == ("m", [])


def test_an_exit_during_a_load_is_clean(daemon, large):
    load = daemon.start_load(large, "m", "copy")
    with midway(daemon):
        os.kill(daemon.pid, signal.SIGTERM)
    with pytest.raises(grpc.RpcError):
        list(load)
    daemon.stop(signal.SIGCONT)  # A second SIGTERM could arrive after its handler is gone.
    assert daemon.store_entries() == []


def test_a_half_made_copy_is_cleared_after_a_crash(daemon, large):
    load = daemon.start_load(large, "m", "copy")
    with midway(daemon):
        assert [entry.parent.name for entry in daemon.store_entries()] == ["staging"]
        daemon.kill()
    load.cancel()
    daemon.start().wait_until_empty()

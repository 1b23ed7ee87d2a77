"""What happens on real hosts: servers hang, stores are emptied, links are switched."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import MIB, TIMEOUT, digests, tensor, wait_until, write_model, write_shards
from harness.rpc import enum_name, refused

OLD = {"a": tensor(MIB), "b": tensor(1000), "c": tensor(10)}
NEW = {"a": tensor(MIB, seed=1), "b": tensor(1000, seed=1), "c": tensor(10, seed=1)}


def wait_until_served(daemon, name, tensors):
    wait_until(lambda: daemon.digests(name) == digests(tensors), f"{name} is served anew", 0.2)


@contextlib.contextmanager
def mounted(origin, point):
    """Gives the server of a FUSE mount, which hangs while that process is stopped."""
    if not shutil.which("bindfs") or not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs bindfs, and access to /dev/fuse")
    point.mkdir()
    uncached = "attr_timeout=0,entry_timeout=0"
    with subprocess.Popen(
        ["bindfs", "-f", "--no-allow-other", "-o", uncached, origin, point]
    ) as it:
        wait_until(lambda: it.poll() is not None or point.is_mount(), "bindfs has mounted")
        if it.poll() is not None:
            pytest.skip("this user may not mount with FUSE")
        try:
            yield it
        finally:
            it.send_signal(signal.SIGCONT)
            it.terminate()
            it.wait(TIMEOUT)


def test_a_mount_that_hangs_delays_only_its_own_models(start_daemon, folder):
    daemon = start_daemon("--budget", "3584KiB")
    far = write_model(folder / "server/far.safetensors", OLD)
    near, other = (write_model(folder / f"{name}.safetensors", OLD) for name in ("near", "other"))
    with mounted(far.parent, folder / "mount") as server:
        (folder / "links").mkdir()
        (folder / "links" / far.name).symlink_to(folder / "mount" / far.name)
        daemon.load(folder / "mount" / far.name, "far", "copy")
        daemon.load(near, "near", "copy")
        server.send_signal(signal.SIGSTOP)
        loads = [daemon.start_load(folder / "links", f"late{i}") for i in range(40)]
        wait_until(lambda: len(daemon.status().loading) == len(loads), "they all wait")

        write_model(folder / ".next", NEW).replace(near)
        wait_until_served(daemon, "near", NEW)
        wait_until(lambda: daemon.notes("far", "source"), "status says that it does not answer")
        daemon.load(other, "other", "copy")
        daemon.load(write_model(folder / "last.safetensors", NEW), "last", "copy")
        assert daemon.evicted() == ["near"]  # The older one might not be rebuilt.
        assert daemon.digests("far") == digests(OLD)
        for load in loads:
            load.cancel()
        wait_until(lambda: not daemon.status().loading, "they are given up")


def test_a_link_that_was_switched_to_a_hung_mount_is_followed_back(daemon, folder):
    def switch(target):
        (folder / "next").symlink_to(target)
        (folder / "next").rename(folder / "current")

    switch(write_shards(folder / "v1", OLD, 2))
    daemon.load(folder / "current", "m")
    with mounted(folder / "v1", folder / "mount") as server:
        server.send_signal(signal.SIGSTOP)
        switch(folder / "mount")
        wait_until(lambda: daemon.notes("m", "source"), "status says that it does not answer")
        switch(write_shards(folder / "v2", NEW, 3))
        wait_until_served(daemon, "m", NEW)


def test_a_download_that_was_broken_off_is_not_followed(daemon, folder):
    source = write_model(folder / "m.safetensors", OLD)
    daemon.load(source, "m")
    broken = write_model(folder / ".next", NEW)
    for size in (MIB // 2, source.stat().st_size):
        os.truncate(broken, size)
    broken.replace(source)
    (note,) = wait_until(lambda: daemon.notes("m", "source"), "the change is seen")
    assert "holes" in note.message
    assert daemon.digests("m") == digests(OLD)


@pytest.mark.parametrize("what", ["its contents", "the folder", "one file"])
def test_paths_come_back_when_the_store_is_removed(daemon, folder, what):
    source = write_model(folder / "m.safetensors", OLD)
    paths = [Path(daemon.load(source, backing, backing).path) for backing in ("copy", "map")]
    if what == "one file":
        for path in paths:
            (path.parent.resolve() / path.name).unlink()
    else:
        depth = "1" if what == "its contents" else "0"
        subprocess.run(["find", daemon.store_dir, "-mindepth", depth, "-delete"])

    wait_until(lambda: all(path.exists() for path in paths), "the paths are back")
    assert {path.read_bytes() for path in paths} == {source.read_bytes()}
    daemon.kill()
    assert len(daemon.start().settled().models) == 2


@pytest.mark.parametrize("how", ["a link", "a rename"])
def test_a_folder_that_is_switched_for_one_of_other_shards_is_followed(
    daemon, folder, backing, how
):
    old, new = write_shards(folder / "v1", OLD, 2), write_shards(folder / "v2", NEW, 3)
    (folder / "current").symlink_to(old)
    daemon.load(folder / "current", "m", backing)
    if how == "a link":
        (folder / "next").symlink_to(new)
        (folder / "next").rename(folder / "current")
    else:
        old.rename(folder / "v0")
        new.rename(old)
    wait_until_served(daemon, "m", NEW)


def test_a_file_that_is_open_for_writing_is_not_loaded_until_it_is_closed(daemon, folder, backing):
    source = write_model(folder / "m.safetensors", OLD)
    daemon.load(source, "m", backing)
    with write_model(folder / ".next", NEW).open("r+b"):
        (folder / ".next").replace(source)
        with refused("open for writing"):
            daemon.load(source, "other", backing)
        wait_until(lambda: daemon.notes("m", "source"), "the change is seen")
        assert daemon.digests("m") == digests(OLD)
    wait_until_served(daemon, "m", NEW)


def test_a_mapped_file_on_overlayfs_is_in_use_while_it_is_mapped(start_daemon, folder):
    layers = {name: folder / name for name in ("lowerdir", "upperdir", "workdir", "merged")}
    for layer in layers.values():
        layer.mkdir()
    write_model(layers["lowerdir"] / "m.safetensors", OLD)
    merged = layers.pop("merged")
    options = ",".join(f"{name}={layer}" for name, layer in layers.items())
    if subprocess.run(["mount", "-t", "overlay", "-o", options, "overlay", merged]).returncode:
        pytest.skip("this user may not mount an overlay")
    try:
        daemon = start_daemon("--budget", "1536KiB")
        daemon.load(merged / "m.safetensors", "m", "map")
        daemon.hold("m")
        daemon.kill()  # The client now has only its mapping, and no lease.
        shutil.rmtree(daemon.runtime_dir / "alarms")
        daemon.start().settled()
        daemon.load(write_model(folder / "n.safetensors", NEW), "n", "map")
        assert enum_name(daemon.model("m"), "state") == "SERVING"
    finally:
        subprocess.run(["umount", "--lazy", merged], check=True)


def test_a_small_change_to_a_large_catalog_is_a_small_write_and_outlasts_a_crash(daemon, folder):
    source = write_model(folder / "m.safetensors", {"w": tensor(8)})
    names = {f"{i:03}{'-' * 190}" for i in range(100)}
    for name in names:
        daemon.load(source, name)
    daemon.kill()  # The next daemon starts a new base. After a stop, it would be saved mid-reload.
    daemon.start().settled()
    daemon.unload(names.pop())
    daemon.pin(pinned := min(names))
    daemon.load(source, "new")
    catalog, changes = daemon.state_dir / "catalog", daemon.state_dir / "changes"
    assert changes.stat().st_size < catalog.stat().st_size / 8
    daemon.kill()

    assert {model.name for model in daemon.start().settled().models} == names | {"new"}
    assert daemon.model(pinned).pinned


def test_unload_all(daemon, folder):
    for name in ("a", "b"):
        daemon.load(write_model(folder / f"{name}.safetensors", OLD), name)
    daemon.evict("b")
    for wrong in ([], ["a", "--all"]):
        assert "either" in daemon.ctl("unload", *wrong, check=False).stderr
    assert daemon.ctl("unload", "--all").stdout == "Unloaded a\nUnloaded b\n"
    daemon.wait_until_empty()
    assert daemon.json("unload", "--all") == {"still_in_use": False}

"""Memory is counted for as long as anyone uses it, and is never taken from a user."""

import contextlib
import mmap
import os
from pathlib import Path

import pytest
from harness import MIB, digests, tensor, wait_until, write_model
from harness.rpc import refused

OLD = {"w": tensor(4 * MIB)}
NEW = {"w": tensor(4 * MIB, seed=1)}


@pytest.fixture
def source(folder):
    return write_model(folder / "old.safetensors", OLD)


def pids(model):
    return {client.pid for client in model.clients}


def test_a_lease_names_its_process_and_ends_with_it(start_daemon, source, ordinary_user):
    daemon = start_daemon(user=ordinary_user)
    daemon.load(source, "m")
    killed, polite = daemon.hold("m"), daemon.hold("m")
    ours = daemon.connect()
    ours.request("m")
    ours.answer()
    assert {(client.pid, client.uid) for client in daemon.model("m").clients} == {
        (killed.pid, ordinary_user),
        (polite.pid, ordinary_user),
        (os.getpid(), os.getuid()),
    }
    assert any("weightd_holder" in client.command for client in daemon.model("m").clients)

    killed.kill()
    ours.close()
    wait_until(lambda: pids(daemon.model("m")) == {polite.pid}, "one lease is left")
    polite.detach()
    wait_until(lambda: not daemon.model("m").clients, "no lease is left")


def test_unloading_an_unused_model_frees_it(daemon, source, backing):
    daemon.load(source, "m", backing)
    assert not daemon.unload("m").still_in_use
    daemon.wait_until_empty()


def test_unloading_does_not_disturb_a_client(daemon, source, backing):
    model = daemon.load(source, "m", backing)
    holder = daemon.hold("m")
    used = daemon.status().used_bytes
    assert daemon.unload("m").still_in_use

    with refused(code="NOT_FOUND"):
        daemon.model("m")
    status = daemon.status()
    assert [(each.version, pids(each)) for each in status.retired] == [
        (model.version, {holder.pid})
    ]
    assert status.used_bytes == used >= model.bytes
    assert holder.digests() == digests(OLD)

    holder.kill()
    daemon.wait_until_empty()


def test_replacing_does_not_disturb_a_client(daemon, source, folder, backing):
    old = daemon.load(source, "m", backing)
    holder = daemon.hold("m")
    used = daemon.status().used_bytes
    daemon.load(write_model(folder / "new.safetensors", NEW), "m", backing)

    status = daemon.status()
    assert [each.version for each in status.retired] == [old.version]
    assert status.used_bytes == 2 * used
    assert holder.digests() == digests(OLD)
    assert daemon.digests("m") == digests(NEW)

    holder.detach()
    wait_until(lambda: daemon.status().used_bytes == used, "the old version is freed")
    assert not daemon.status().retired


def test_loading_a_retired_version_again_revives_it(daemon, source, backing):
    model = daemon.load(source, "m", backing)
    daemon.hold("m")
    used = daemon.status().used_bytes
    daemon.unload("m")

    assert daemon.load(source, "m", backing).version == model.version
    status = daemon.status()
    assert (status.used_bytes, list(status.retired)) == (used, [])
    assert Path(model.path).read_bytes() == source.read_bytes()


@pytest.mark.parametrize("use", ["open", "mapped"])
def test_a_copy_counts_while_an_unmodified_engine_uses_it(daemon, source, use):
    model = daemon.load(source, "m", "copy")
    with open(model.path, "rb") as file, contextlib.ExitStack() as stack:
        engine = file
        if use == "mapped":
            engine = stack.enter_context(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
            file.close()
        assert daemon.unload("m").still_in_use
        status = daemon.status()
        assert [each.version for each in status.retired] == [model.version]
        assert status.used_bytes >= model.bytes
        assert engine.read() == source.read_bytes()
    daemon.wait_until_empty()


def test_two_names_share_one_version(daemon, source, folder, backing):
    first = daemon.load(source, "first", backing)
    used = daemon.status().used_bytes
    (folder / "link").symlink_to(source)
    second = daemon.load(folder / "link", "second", backing)

    assert second.version == first.version
    assert Path(second.path).samefile(first.path)
    assert daemon.status().used_bytes == used

    daemon.unload("first")
    assert daemon.status().used_bytes == used
    assert daemon.digests("second") == digests(OLD)
    daemon.unload("second")
    daemon.wait_until_empty()


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_client_outlives_the_daemon(daemon, source, backing, end):
    daemon.load(source, "m", backing)
    holder = daemon.hold("m")
    getattr(daemon, end)()
    assert holder.digests() == digests(OLD)

"""Starting and stopping, and the folders that the daemon will and will not use."""

import contextlib
import os
import resource
import signal
import socket
from pathlib import Path

import pytest
from demo.daemon import SOCKETS
from harness import digests, host, tensor, wait_until, write_model

TENSORS = {"w": tensor(10_000)}
FOLDERS = ["runtime_dir", "store_dir"]


@pytest.fixture
def source(folder):
    return write_model(folder / "m.safetensors", TENSORS)


@pytest.mark.parametrize("shared", FOLDERS)
def test_a_second_daemon_is_refused(daemon, make_daemon, source, shared):
    model = daemon.load(source, "m", "copy")
    second = make_daemon()
    setattr(second, shared, getattr(daemon, shared))
    assert str(getattr(daemon, shared)) in second.refusal()

    assert daemon.digests("m") == digests(TENSORS)
    assert Path(model.path).read_bytes() == source.read_bytes()
    daemon.ctl("status", "m")


def test_a_dead_daemons_sockets_are_cleared(daemon, source, backing):
    daemon.load(source, "m", backing)
    daemon.kill()
    assert all((daemon.runtime_dir / name).is_socket() for name in SOCKETS)

    daemon.start().load(source, "m", backing)
    assert daemon.digests("m") == digests(TENSORS)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_clean_exit_empties_the_store(daemon, source, backing, how):
    daemon.load(source, "m", backing)
    assert daemon.store_entries()
    daemon.stop(how)

    assert daemon.store_entries() == []
    assert not any((daemon.runtime_dir / name).exists() for name in SOCKETS)
    assert source.exists()


def test_keep_store_leaves_the_path_working(start_daemon, source):
    daemon = start_daemon("--keep-store")
    path = Path(daemon.load(source, "m", "copy").path)
    daemon.stop()
    assert path.read_bytes() == source.read_bytes()

    assert daemon.start().load(source, "m", "copy").path == str(path)
    assert path.read_bytes() == source.read_bytes()


def test_the_daemon_deletes_only_its_own_entries(daemon):
    stranger = daemon.store_dir / "notes.txt"
    stranger.write_text("mine")
    daemon.stop()
    daemon.start().stop()
    assert stranger.read_text() == "mine"


def test_the_folders_are_private(daemon):
    for which in FOLDERS:
        assert getattr(daemon, which).stat().st_mode & 0o077 == 0


def test_an_unmarked_store_that_holds_files_is_refused(make_daemon):
    daemon = make_daemon()
    precious = write_model(daemon.store_dir / "versions/1/model.safetensors", TENSORS)
    daemon.store_dir.chmod(0o700)
    assert str(daemon.store_dir) in daemon.refusal()
    assert precious.exists()
    assert not (daemon.store_dir / ".weightd-store").exists()


@pytest.mark.parametrize("which", FOLDERS)
@pytest.mark.parametrize("fault", ["link", "group-writable", "world-writable", "another's", "file"])
def test_an_unsafe_folder_is_refused(make_daemon, which, fault):
    daemon = make_daemon()
    path = getattr(daemon, which)
    path.mkdir(0o700)
    match fault:
        case "link":
            path.symlink_to(path.rename(path.with_name("target")))
        case "group-writable":
            os.chown(path, -1, os.getgid() or host.NOBODY)
            path.chmod(0o770)
        case "world-writable":
            path.chmod(0o1777)
        case "another's":
            if os.getuid() != 0:
                pytest.skip("only root can give a folder to another user")
            os.chown(path, host.NOBODY, -1)
        case "file":
            path.rmdir()
            path.touch()
    assert str(path) in daemon.refusal()
    assert list(path.glob("*")) == []


def test_a_budget_that_is_no_size_is_refused(make_daemon):
    assert "plenty" in make_daemon("--budget", "plenty").refusal()


def test_every_socket_recovers_from_a_lack_of_descriptors(daemon):
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (0, limits[1]))
    with contextlib.ExitStack() as stack:
        for name in SOCKETS:
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(
                str(daemon.runtime_dir / name)
            )
        wait_until(lambda: daemon.log.count("cannot accept") == 3, "each has failed to accept")
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
    for command in (["unload", "m"], ["status", "m"], ["cat", "m", "w"]):
        assert "no model is named" in daemon.ctl(*command, check=False).stderr

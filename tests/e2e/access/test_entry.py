"""Who gets in, and what a member of the daemon's group may read and write, as real users."""

import fcntl
import mmap
import os
import socket
from pathlib import Path

import pytest
from demo.daemon import SOCKETS
from harness import (
    digests,
)
from harness.people import GROUP, MEMBER, OUTSIDER, OWNER, PRIMARY_MEMBER
from harness.rpc import enum_name, refused
from members import SECRET, TENSORS, denial, load_as

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can act as other users")


def can_connect(person, path):
    with person.acting(), socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@pytest.mark.parametrize("person", [MEMBER, PRIMARY_MEMBER], ids=["secondary", "primary"])
def test_a_member_reads_every_model(daemon, secret, person, backing):
    daemon.load(secret, "m", backing)
    assert person.ctl(daemon, "cat", "m", "the-secret").stdout == SECRET["the-secret"].data
    assert person.ctl(daemon, "status", "m").returncode == 0


def test_a_member_can_open_the_path_of_a_copy(daemon, secret):
    path = Path(daemon.load(secret.parent, "m", "copy").path)
    with MEMBER.acting():
        seen = {each.name: each.read_bytes() for each in path.iterdir()}
    assert seen == {each.name: each.read_bytes() for each in secret.parent.iterdir()}


@pytest.mark.parametrize("grouped", [True, False])
def test_nobody_else_gets_in(start, start_daemon, source, grouped):
    daemon = start() if grouped else start_daemon(user=OWNER, groups=[GROUP])
    person = OUTSIDER if grouped else MEMBER
    path = Path(daemon.load(source, "m", "copy").path)
    for each in (path, path.resolve()):
        with person.acting(), pytest.raises(PermissionError):
            each.read_bytes()

    daemon.runtime_dir.chmod(0o755)  # Each lock holds by itself.
    assert not any(can_connect(person, daemon.runtime_dir / name) for name in SOCKETS)
    (daemon.runtime_dir / "attach.sock").chmod(0o666)
    assert "serves only" in denial(load_as(person, daemon, source, "m"))


def test_a_store_that_was_open_is_closed(make_daemon):
    daemon = make_daemon()
    daemon.store_dir.mkdir(0o755)
    assert daemon.start().store_dir.stat().st_mode & 0o777 == 0o700


def test_a_group_that_the_daemon_is_not_in_is_refused(make_daemon):
    assert "a member" in make_daemon("--group", str(GROUP), user=OWNER).refusal()


def test_a_member_cannot_administer(daemon, source):
    daemon.load(source, "m")
    assert not can_connect(MEMBER, daemon.runtime_dir / "admin.sock")
    for command in (["unload", "m"], ["evict", "m"], ["pin", "m"], ["reload"]):
        assert MEMBER.ctl(daemon, *command).returncode != 0
    with refused(code="UNIMPLEMENTED"):
        daemon.read_only.channel.unary_unary("/weightd.v1.Admin/Unload")(b"\n\x01m")
    model = daemon.model("m")
    assert (enum_name(model, "state"), model.pinned) == ("SERVING", False)


def test_a_member_cannot_keep_the_next_daemon_from_starting(daemon):
    for place in (daemon.runtime_dir, daemon.store_dir, daemon.state_dir / "descriptors"):
        with MEMBER.acting(), pytest.raises(PermissionError):
            fcntl.flock(os.open(place, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)


def test_a_member_cannot_write_to_served_weights(daemon, source, backing):
    path = Path(daemon.load(source, "m", backing).path)
    connection = MEMBER.connect(daemon)
    connection.request("m")
    connection.answer()
    (fd,) = connection.descriptors
    attempts = [
        lambda: os.pwrite(fd, b"x", 0),
        lambda: os.ftruncate(fd, 0),
        lambda: os.fchmod(fd, 0o666),
        lambda: mmap.mmap(fd, 100, mmap.MAP_SHARED, mmap.PROT_WRITE),
        lambda: os.open(f"/proc/self/fd/{fd}", os.O_RDWR),
        lambda: path.write_bytes(b""),
        path.unlink,
        path.parent.unlink,
        (path.parent / "config.json").touch,
    ]
    for attempt in attempts:
        with MEMBER.acting(), pytest.raises(OSError, match=r"Bad file|Invalid arg|ermi"):
            attempt()
    assert daemon.digests("m") == digests(TENSORS)

"""Members beside operators: what they may load, and that they never get in the way."""

import contextlib
import fcntl
import os
import signal

import pytest
from harness import (
    SEGMENT,
    digests,
    tensor,
    wait_until,
    write_model,
    write_segments,
    write_shards,
)
from harness.builder import publish
from harness.people import GROUP, MEMBER, OWNER
from harness.rpc import enum_name
from members import COPY, LOWEST, SECRET, TENSORS, denial, load_as

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can act as other users")


def test_a_member_loads_beneath_the_roots_at_the_lowest_priority(daemon, source, root, backing):
    link = root / "link.safetensors"
    link.symlink_to(source)
    last, files = load_as(MEMBER, daemon, link, "m", backing=f"BACKING_{backing.upper()}")
    assert (last.attached.name, files) == ("m", [source.read_bytes()])
    daemon.kill()
    model = daemon.start().model("m")
    assert (model.priority, model.member_uid) == (LOWEST, MEMBER.uid)


@pytest.mark.parametrize(
    "option",
    [{"pin": True}, {"hot": ["w"]}, {"priority": 1}, {"verify": True}, {"idle_timeout_seconds": 0}],
    ids=str,
)
def test_a_member_gets_no_guarantee(daemon, source, option):
    assert f"--{next(iter(option))[:3]}" in denial(load_as(MEMBER, daemon, source, **option))
    assert not daemon.status().models


def test_a_member_never_takes_an_operators_name(daemon, source, root):
    daemon.load(source, "m")
    other = write_model(root / "other.safetensors", SECRET)
    assert load_as(MEMBER, daemon, other, "m")[1] == [source.read_bytes()]

    publish(daemon, TENSORS, name="published", key="operator's")
    connection = MEMBER.connect(daemon)
    connection.request("published", key="member's")
    assert "a member cannot replace" in connection.answer()[-1].error.message


def test_a_member_never_displaces_an_operators_model(start, root, backing):
    daemon = start("--budget", str(SEGMENT))
    theirs, ours = (write_segments(root / f"{name}.safetensors", 1) for name in ("a", "b"))
    daemon.load(ours, "operator", backing, priority=LOWEST)

    last, _ = load_as(MEMBER, daemon, theirs, **COPY)
    assert enum_name(last.error, "code") == "NO_ROOM"
    assert load_as(MEMBER, daemon, theirs, "member")[0].attached.name == "member"
    assert (daemon.model("operator").kept_bytes, daemon.model("member").kept_bytes) == (SEGMENT, 0)


@pytest.mark.parametrize("source_stays", [True, False])
def test_an_operator_displaces_a_members_model(start, root, source_stays):
    daemon = start("--budget", str(SEGMENT))
    theirs, ours = (write_segments(root / f"{name}.safetensors", 1) for name in ("a", "b"))
    load_as(MEMBER, daemon, theirs, "member", **COPY)
    if not source_stays:
        theirs.unlink()
    wait_until(lambda: not daemon.model("member").clients, "the member has left")
    daemon.load(ours, "operator", "copy", priority=-5)
    assert daemon.evicted() == ["member"]
    if not source_stays:
        assert MEMBER.ctl(daemon, "cat", "member", "s0").returncode != 0
        assert daemon.evicted() == []  # Its name is free again.


def take_turn(connection, name):
    connection.request(name, key="k")
    while not connection.receive().HasField("build"):
        pass
    return connection


def offer(connection, data):
    offered = {"name": "w", "dtype": "U8", "shape": [len(data)], "bytes": len(data)}
    connection.send(connection.encode(offer={"tensors": [offered], "complete": True}))
    assert connection.receive().HasField("upload")


def upload(connection, data):
    """Gives the version that the builder ends up with."""
    offer(connection, data)
    os.write(connection.descriptors[0], data)
    last = connection.answer()[-1]
    assert last.HasField("attached"), last
    return last.attached.version


def test_what_a_member_published_makes_way_too(start, root):
    daemon = start("--budget", str(SEGMENT))
    with take_turn(MEMBER.connect(daemon), "member") as builder:
        upload(builder, b"weights")
    wait_until(lambda: not daemon.model("member").clients, "the member has left")
    daemon.load(write_segments(root / "m.safetensors", 1), "operator", "copy")
    assert [each.name for each in daemon.status().models] == ["operator"]


@pytest.mark.parametrize("first", ["member", "operator"])
def test_an_operators_workers_neither_wait_for_a_member_nor_get_its_build(daemon, first):
    member, operator = take_turn(MEMBER.connect(daemon), "m"), take_turn(daemon.connect(), "m")
    waiter = daemon.connect()
    waiter.request("m", key="k")
    assert waiter.receive().HasField("progress")

    if first == "member":
        upload(member, b"member's")
    version = upload(operator, b"operator's")
    assert waiter.answer()[-1].attached.version == version
    if first == "operator":
        assert upload(member, b"member's") == version


def test_members_uploads_that_stall_hold_up_no_operator(daemon):
    for number in range(6):
        offer(take_turn(MEMBER.connect(daemon), f"m{number}"), b"never sent")
    wait_until(lambda: len(daemon.status().loading) == 6, "all of them wait")
    assert publish(daemon, TENSORS).startswith("attached")
    assert len(daemon.status().loading) == 6


def test_a_members_second_name_does_not_keep_an_operators_model(daemon, source):
    daemon.load(source, "operator", "copy", idle_timeout_seconds=1)
    load_as(MEMBER, daemon, source, "member", **COPY)
    wait_until(lambda: "operator" in daemon.evicted(), "its idle timeout has passed")


def test_a_members_files_that_stall_hold_up_no_operator(daemon, source, root):
    previous = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGIO, previous)
        for number in range(6):
            stalling = write_model(root / f"{number}.safetensors", TENSORS)
            fcntl.fcntl(stack.enter_context(stalling.open()), fcntl.F_SETLEASE, fcntl.F_WRLCK)
            MEMBER.connect(daemon).request(load={"source": {"location": str(stalling)}})
        wait_until(lambda: len(daemon.status().loading) == 6, "all of them wait")
        daemon.load(source, "m")
        assert len(daemon.status().loading) == 6


def test_members_cannot_use_up_the_descriptors(start_daemon, root):
    flags = ("--group", str(GROUP), "--model-root", str(root))
    daemon = start_daemon(*flags, user=OWNER, groups=[GROUP], limits={"nofile": 256})
    tensors = {f"t{i}": tensor(8) for i in range(20)}
    first, second = (write_shards(root / name, tensors, 20) for name in ("first", "second"))
    assert len(load_as(MEMBER, daemon, first)[1]) == 20
    assert "32 files" in load_as(MEMBER, daemon, second)[0].error.message
    assert daemon.load(second).file_count == 20


def test_a_members_model_is_no_concern_of_the_operators(start_daemon, folder, source, root):
    file = folder / "weightd.toml"
    file.write_text(f'group = {GROUP}\nmodel_roots = "models"\n')
    daemon = start_daemon("--config", str(file), user=OWNER, groups=[GROUP])
    for name in ("squatter", "vanishing"):
        load_as(MEMBER, daemon, source, name)
    with file.open("a") as text:
        text.write('[[models]]\nname = "squatter"\nsource = "absent"')
    daemon.admin.call("Admin/Reload")
    assert [each.name for each in daemon.settled().models] == ["vanishing"]

    daemon.stop()
    source.unlink()
    assert [each.name for each in daemon.start().settled().failed] == ["squatter"]


def test_a_members_placement_leaves_an_operators_model_alone(daemon, source, backing):
    before = daemon.load(source, "operator", backing)
    load_as(MEMBER, daemon, source, "member", numa="interleave")
    assert daemon.model("operator").numa == "none"
    assert daemon.model("member").version != before.version


def test_members_cannot_take_the_last_connections(start_daemon, source):
    flags = ("--group", str(GROUP))
    daemon = start_daemon(*flags, user=OWNER, groups=[GROUP], limits={"nofile": 256})
    daemon.load(source, "m")
    for _ in range(128):
        connection = MEMBER.connect(daemon)
        connection.request("m")
        if (last := connection.answer()[-1]).HasField("error"):
            break
    assert enum_name(last.error, "code") == "NO_ROOM"
    assert daemon.digests("m") == digests(TENSORS)

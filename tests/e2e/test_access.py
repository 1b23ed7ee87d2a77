"""Who gets in, and what a member of the daemon's group can and cannot do, as real users."""

import contextlib
import fcntl
import itertools
import mmap
import os
import random
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from demo.daemon import SOCKETS
from harness import (
    SEGMENT,
    digests,
    host,
    tensor,
    wait_until,
    write_model,
    write_segments,
    write_shards,
)
from harness.builder import publish
from harness.people import GROUP, MEMBER, OUTSIDER, OWNER, PRIMARY_MEMBER
from harness.rpc import enum_name, refused

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can act as other users")

TENSORS = {"w": tensor(10_000)}
SECRET = {"the-secret": tensor(10_000, seed=5)}
LOWEST = -(2**31)
COPY = {"backing": "BACKING_COPY"}


@pytest.fixture
def root(folder):
    (folder / "models").mkdir()
    return folder / "models"


@pytest.fixture
def source(root):
    return write_model(root / "m.safetensors", TENSORS)


@pytest.fixture
def secret(folder):
    """A model that the daemon can read and members cannot, beside the root."""
    private = folder / "models-private"
    path = write_model(private / "model.safetensors", SECRET)
    (private / "config.json").write_text('{"the-secret": 1}')
    os.chown(private, OWNER, -1)
    private.chmod(0o700)
    return path


@pytest.fixture
def start(start_daemon, root):
    flags = ("--group", str(GROUP), "--model-root", str(root))
    return lambda *more: start_daemon(*flags, *more, user=OWNER, groups=[GROUP])


@pytest.fixture
def daemon(start):
    return start()


def load_as(person, daemon, location, name="", source=None, **fields):
    """The last frame of the answer, and the bytes of the files that came with it."""
    with person.connect(daemon) as connection:
        load = {"source": {"location": str(location), **(source or {})}, **fields}
        connection.request(name, load=load)
        last = connection.answer()[-1]
        files = [os.pread(fd, os.fstat(fd).st_size, 0) for fd in connection.descriptors]
        return last, files


def denial(answer):
    last, files = answer
    assert (enum_name(last.error, "code"), files) == ("DENIED", []), last
    assert "the-secret" not in last.error.message
    return last.error.message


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


def test_without_roots_a_member_loads_nothing(start_daemon, source):
    daemon = start_daemon("--group", str(GROUP), user=OWNER, groups=[GROUP])
    assert "it has none" in denial(load_as(MEMBER, daemon, source))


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


def test_a_root_that_a_member_turns_into_a_link_is_ignored(daemon, root, source, secret):
    root.rename(root.with_name("moved"))
    root.symlink_to(secret.parent)
    os.lchown(root, MEMBER.uid, -1)
    assert "ignored as unsafe" in denial(load_as(MEMBER, daemon, root / secret.name))
    with refused("model_roots"):
        daemon.load(root / secret.name)


def test_a_members_placement_leaves_an_operators_model_alone(daemon, source, backing):
    before = daemon.load(source, "operator", backing)
    load_as(MEMBER, daemon, source, "member", numa="interleave")
    assert daemon.model("operator").numa == "none"
    assert daemon.model("member").version != before.version


def test_no_path_leads_a_member_outside(daemon, root, secret):
    private = secret.parent
    (root / "file.safetensors").symlink_to(secret)
    (root / "folder").symlink_to(private)
    (root / "dangling").symlink_to(private / "absent")
    (root / "holds-a-link").mkdir()
    (root / "holds-a-link/model.safetensors").symlink_to(secret)
    (root / "magic").symlink_to(f"/proc/self/root{secret}")
    ways = [
        secret,
        private,
        private / "absent",
        f"{root}/../{private.name}/{secret.name}",
        f"{root}/absent/../../{private.name}/{secret.name}",
        root / "folder" / secret.name,
        root / "folder/absent",
        *(root / name for name in ("file.safetensors", "folder", "dangling", "magic")),
    ]
    for raw in (False, True):
        for way in ways:
            message = denial(load_as(MEMBER, daemon, way, source={"raw": raw}))
            # The same words whether or not something is there.
            assert message.startswith(f"{way}: it does not lead to anything beneath"), message
    denial(load_as(MEMBER, daemon, root / "holds-a-link"))
    assert not daemon.status().models


def test_a_cache_is_inside_or_outside_like_any_folder(daemon, root, secret):
    for cache in (root, secret.parent):
        snapshot = cache / "models--org--name/snapshots/abc"
        blob = write_model(snapshot.parents[1] / "blobs/1", TENSORS)
        snapshot.mkdir(parents=True)
        (snapshot / "model.safetensors").symlink_to("../../blobs/1")
    inside = load_as(MEMBER, daemon, "hf:org/name", source={"cache_dir": str(root)})
    assert inside[1] == [blob.read_bytes()]
    for location in ("hf:org/name", "hf:org/absent", "ollama:name"):
        denial(load_as(MEMBER, daemon, location, source={"cache_dir": str(secret.parent)}))


@pytest.mark.parametrize("options", [COPY, {"dtype": "f16"}], ids=str)
def test_a_side_file_that_leads_outside_fails_the_load(daemon, root, secret, options):
    model = write_shards(root / "model", {"w": tensor(8, 8, dtype="F32")}, 1)
    (model / "config.json").symlink_to(secret.with_name("config.json"))
    (model / "tokenizer.json").write_text("{}")
    assert "config.json" in denial(load_as(MEMBER, daemon, model, "m", **options))
    assert not daemon.status().models

    excluding = {"source": {"exclude": ["config.json"]}, **options}
    assert load_as(MEMBER, daemon, model, "m", **excluding)[0].attached.name == "m"
    copy = Path(daemon.model("m").path)
    assert (copy / "tokenizer.json").exists()
    assert not any(b"the-secret" in each.read_bytes() for each in copy.iterdir())


def test_an_index_that_leads_outside_is_not_read(daemon, root, secret):
    model = write_shards(root / "model", TENSORS, 1, index=False)
    secret.with_name("index").write_text('{"weight_map": {"w": "the-secret.safetensors"}}')
    (model / "model.safetensors.index.json").symlink_to(secret.with_name("index"))
    last, _ = load_as(MEMBER, daemon, model, "m")
    assert "the-secret" not in str(last) + str(daemon.status())


@pytest.mark.parametrize("swapped", ["model.safetensors", "config.json", ""], ids=repr)
def test_a_link_swapped_in_during_loads_reveals_nothing(daemon, root, secret, swapped):
    model = write_model(root / "model/model.safetensors", TENSORS).parent
    (model / "config.json").write_text("{}")
    (root / "spare").symlink_to(secret.parent / swapped)
    for place in (root, model):
        place.chmod(0o777)  # The thread is the member whenever this process is.
    resting, done = threading.Event(), threading.Event()

    def swap():
        chance = random.Random(0)
        while not done.is_set():
            host.exchange(root / "spare", model / swapped)
            if resting.is_set():
                time.sleep(10 ** chance.uniform(-4, -1.5))

    def is_served(name):
        last, files = load_as(MEMBER, daemon, model, name, **COPY)
        assert "the-secret" not in str(last)
        assert not any(b"the-secret" in data for data in files)
        if files:
            with daemon.paused():
                copies = (daemon.store_dir / "models" / name).iterdir()
                assert not any(b"the-secret" in each.read_bytes() for each in copies)
            daemon.unload(name)  # Or the next would share it, and copy nothing.
        return bool(files)

    swapper = ThreadPoolExecutor().submit(swap)
    names = (f"m{number}" for number in itertools.count())
    try:
        for _ in range(200):
            is_served(next(names))
        resting.set()  # At full speed the swaps can spoil every load before it copies anything.
        for _ in range(20):
            wait_until(lambda: is_served(next(names)), "a load has got through")
    finally:
        done.set()
        swapper.result()


@pytest.mark.parametrize("by", ["member", "operator", "operator, through a link from outside"])
@pytest.mark.parametrize("restart", [False, True], ids=["patrol", "restart"])
def test_a_link_put_there_later_is_not_followed(daemon, source, root, secret, by, restart):
    named = source
    if "link" in by:
        named = root.with_name("m.safetensors")
        named.symlink_to(source)
    if by == "member":
        load_as(MEMBER, daemon, named, "m")
    else:
        daemon.load(named, "m", "map")
    if restart:
        daemon.stop()
    (root / "next").symlink_to(secret)
    (root / "next").rename(source)

    if restart:
        assert not daemon.start().settled().models
        assert re.search("load failed 'm': .*model_roots", daemon.log)
    else:
        wait_until(lambda: daemon.notes("m", "source"), "the daemon has noticed")
        assert daemon.digests("m") == digests(TENSORS)
    with refused("model_roots"):
        daemon.load(named, "again")


def test_a_reload_changes_the_roots(start_daemon, folder, source, root):
    file = folder / "weightd.toml"
    file.write_text(f"group = {GROUP}")
    daemon = start_daemon("--config", str(file), user=OWNER, groups=[GROUP])
    denial(load_as(MEMBER, daemon, source))
    (folder / "link").symlink_to(root)
    file.write_text(f'group = {GROUP}\nmodel_roots = ["link"]')
    daemon.admin.call("Admin/Reload")
    assert load_as(MEMBER, daemon, source)[1] == [source.read_bytes()]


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

"""The attach protocol, and clients that break it: each loses only its own connection."""

import contextlib
import fcntl
import os
import random
import struct

import pytest
from harness import MIB, Tensor, digests, tensor, wait_until, write_model, write_shards
from harness.attach import frame
from harness.rpc import enum_name

TENSORS = {"a": tensor(1000), "b": tensor(3, 7, dtype="F32")}


@pytest.fixture
def source(folder):
    return write_model(folder / "m.safetensors", TENSORS, {"format": "pt"})


@pytest.fixture
def served(daemon, source):
    """A daemon whose model "m" has a client, which must come through the test unharmed."""
    daemon.load(source, "m")
    bystander = daemon.hold("m")
    yield daemon
    assert bystander.pid in {client.pid for client in daemon.model("m").clients}
    assert bystander.digests() == daemon.digests("m") == digests(TENSORS)


def of_kind(frames, kind):
    return [getattr(each, kind) for each in frames if each.HasField(kind)]


def errors(frames):
    return [enum_name(error, "code") for error in of_kind(frames, "error")]


def open_files(daemon):
    return len(os.listdir(f"/proc/{daemon.pid}/fd"))


def test_an_attach_brings_descriptors_and_a_read_only_file(daemon, source, backing):
    model = daemon.load(source, "m", backing)
    client = daemon.connect()
    client.request("m")
    frames = client.answer()

    assert (frames[-1].attached.name, frames[-1].attached.version) == ("m", model.version)
    assert [t for each in of_kind(frames, "tensors") for t in each.tensors] == daemon.tensors("m")
    assert [(each.key, each.value) for each in of_kind(frames, "metadata")] == [("format", "pt")]
    (entry,) = of_kind(frames, "files")[0].entries
    assert entry.file.bytes == model.bytes
    assert [(part.offset, part.bytes) for part in entry.resident] == [(0, model.bytes)]
    (file,) = client.descriptors
    assert fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    assert os.pread(file, MIB, 0) == source.read_bytes()


def test_clients_do_not_share_a_file_offset(served, source):
    for client in (served.connect(), served.connect()):
        client.request("m")
        client.answer()
        assert os.read(client.descriptors[0], MIB) == source.read_bytes()


def test_an_attach_loads_on_demand_but_never_replaces(daemon, source, folder):
    versions = set()
    for location in (source, write_model(folder / "other.safetensors", TENSORS)):
        client = daemon.connect()
        client.request("m", load={"source": {"location": str(location)}})
        versions.add(client.answer()[-1].attached.version)
    assert versions == {daemon.model("m").version}
    assert daemon.model("m").source.location == str(source)


def test_an_error_ends_the_connection(served):
    client = served.connect()
    client.request("absent")
    frames = client.drain()
    assert errors(frames) == ["NOT_FOUND"]
    assert "absent" in frames[0].error.message


def test_a_request_may_arrive_in_pieces_after_a_frame_from_the_future(served):
    client = served.connect()
    unknown_field = bytes([15 << 3, 1])
    for byte in frame(unknown_field) + client.encode(attach={"protocol": 99, "name": "m"}):
        client.send(bytes([byte]))
    assert client.answer()[-1].HasField("attached")


@pytest.mark.parametrize(
    "nonsense",
    [b"GET / HTTP/1.1\r\n\r\n", struct.pack("<I", 64 * 1024 + 1), frame(b"\xff" * 100)],
    ids=["another protocol", "oversized frame", "not protobuf"],
)
def test_nonsense_is_a_protocol_error(served, nonsense):
    client = served.connect()
    client.send(nonsense)
    assert errors(client.drain()) == ["PROTOCOL"]


def test_random_frames_leak_nothing(served):
    generator = random.Random(1)
    before = open_files(served)
    for _ in range(200):
        with served.connect() as client:
            request = bytearray(client.encode(attach={"protocol": 1, "name": "m"}))
            request[generator.randrange(len(request))] = generator.randrange(256)
            client.send(request + generator.randbytes(generator.randrange(20)))
    assert served.digests("m") == digests(TENSORS)
    wait_until(lambda: open_files(served) <= before, "the connections are closed")


def test_a_flood_of_requests_is_cut_off(served):
    client = served.connect()
    client.send(client.encode(attach={"protocol": 1, "name": "m"}) * 100_000)
    assert len(of_kind(client.drain(), "attached")) <= 1


def test_a_crowd_of_idle_connections_keeps_nobody_out(served):
    for _ in range(300):
        served.connect()
    assert served.digests("m") == digests(TENSORS)


def test_the_daemon_recovers_from_running_out_of_descriptors(start_daemon, source):
    daemon = start_daemon(limits={"nofile": 128})
    daemon.load(source, "m")
    with contextlib.ExitStack() as crowd:
        for _ in range(150):
            crowd.enter_context(daemon.connect())
        assert daemon.model("m").tensor_count == len(TENSORS)
    wait_until(lambda: daemon.ctl("cat", "m", "a", check=False, text=False).stdout, "it serves")
    assert daemon.digests("m") == digests(TENSORS)


def test_a_client_that_does_not_read_delays_nobody(served, folder):
    many = {f"{i:0200}": Tensor("U8", [1], b"x") for i in range(10_000)}
    served.load(write_model(folder / "many.safetensors", many), "many")
    stalled = served.connect()
    stalled.request("many")  # The answer is several times a socket's buffer.
    assert served.digests("many") == digests(many)
    stalled.close()
    wait_until(lambda: not served.model("many").clients, "its lease has ended")


def test_silent_clients_are_dropped_but_a_lease_is_not(served):
    silent, halting = served.connect(), served.connect()
    halting.send(halting.encode(attach={"protocol": 1, "name": "m"})[:-1])
    assert served.digests("m") == digests(TENSORS)
    for client in (silent, halting):
        assert not of_kind(client.drain(), "attached")


def test_stalled_clients_of_a_sharded_model_leave_descriptors_for_others(
    start_daemon, ordinary_user, folder
):
    daemon = start_daemon(user=ordinary_user, limits={"nofile": 4096})
    tensors = {f"t{n}": tensor(4, seed=n) for n in range(300)}
    daemon.load(write_shards(folder / "shards", tensors, 300), "shards")
    for _ in range(20):
        daemon.connect().request("shards")
    wait_until(lambda: len(daemon.model("shards").clients) == 20, "all have asked")
    assert daemon.digests("shards") == digests(tensors)

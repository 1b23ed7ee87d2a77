"""The TCP listeners: what they serve, TLS, their limits, and reloads."""

import contextlib
import os
import select
import socket
import ssl
import struct
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import KIB, TIMEOUT, digests, tensor, wait_until, write_model
from harness.rpc import enum_name, refused
from harness.tcp import (
    LOOPBACK,
    Identity,
    TcpRpc,
    client_context,
    connect,
    free_ports,
    get,
    listens,
    table,
)

TENSORS = {"w": tensor(64, 64)}
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
# A listener has one connection for each 32 files that the daemon may open.
FEW_FILES = {"nofile": 256}
FEW_CONNECTIONS = 8


@pytest.fixture
def config(folder):
    return folder / "weightd.toml"


@pytest.fixture
def configured(make_daemon, config):
    def make(text, **options):
        config.write_text(text)
        return make_daemon("--config", str(config), **options)

    return make


@pytest.fixture
def port():
    return free_ports(1)[0]


@pytest.fixture
def ca(folder):
    return Identity.make(folder, "ca")


@pytest.fixture
def server(folder, ca):
    return Identity.make(folder, "server", ca)


@pytest.fixture
def weak(folder):
    """Well formed, so that only the listener refuses it."""
    return Identity.make(folder, "weak", algorithm="rsa:512")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as opened:
        yield opened


def ask(kind, port, ca=None, own=None):
    """Whether a new client of that listener gets an answer."""
    try:
        if kind == "metrics":
            return get(port, "/healthz", ca, own) == (200, "ok\n")
        with TcpRpc(port, ca, own).channel as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            answer = check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT)
            return answer.status == answer.SERVING
    except (OSError, grpc.RpcError):
        return False


def watch(rpc):
    stream = rpc.call("Models/Watch")
    while enum_name(next(stream), "kind") != "SYNCED":
        pass
    return stream


def descriptors(daemon):
    found = []
    for link in Path(f"/proc/{daemon.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append(os.readlink(link))
    # TSan opens that one itself, to match a race inside gRPC with its suppression.
    return [each for each in found if each != f"/proc/{daemon.pid}/maps"]


def tcp_sockets(daemon):
    tables = [Path(f"/proc/{daemon.pid}/net/{name}") for name in ("tcp", "tcp6")]
    rows = [row for each in tables if each.exists() for row in each.read_text().splitlines()[1:]]
    return {f"socket:[{row.split()[9]}]" for row in rows} & set(descriptors(daemon))


def readable(sockets):
    return select.select(sockets, [], [], 0)[0]


# What is served.


def test_tcp_is_off_by_default(daemon, configured, port):
    assert not tcp_sockets(daemon)
    assert len(tcp_sockets(configured(table("grpc", port)).start())) == 1


def test_tcp_reads_but_cannot_administer(configured, port, folder):
    daemon = configured(table("grpc", port)).start()
    many = {f"{'layer' * 20}.{i}": tensor(4) for i in range(5000)}
    daemon.load(write_model(folder / "m.safetensors", many), "m")
    rpc = TcpRpc(port)
    assert [model.name for model in rpc.call("Models/GetStatus").models] == ["m"]
    page = rpc.call("Models/ListTensors", name="m", page_size=len(many))
    assert {each.name for each in page.tensors} == many.keys()
    assert ask("grpc", port)

    assert "weightd.v1.Admin" not in rpc.reflection.get_services()
    with refused(code="UNIMPLEMENTED"):
        rpc.call("Admin/Unload", name="m")
    with refused(code="UNIMPLEMENTED"):
        rpc.call("Admin/Reload")
    assert daemon.model("m")


@pytest.mark.parametrize("kind", ["grpc", "metrics"])
def test_a_taken_port_is_an_error_even_if_its_owner_would_share(configured, kind):
    with socket.create_server((LOOPBACK, 0), reuse_port=True) as owner:
        port = owner.getsockname()[1]
        said = configured(table(kind, port)).refusal()
    assert f"[{kind}]: cannot listen at {LOOPBACK}:{port}: Address already in use" in said


def test_the_daemon_stops_under_its_peers_and_gets_its_ports_again(configured, stack):
    grpc_port, metrics_port = free_ports(2)
    daemon = configured(table("grpc", grpc_port) + table("metrics", metrics_port)).start()
    stream = watch(TcpRpc(grpc_port))
    stack.enter_context(connect(metrics_port))
    assert ask("metrics", metrics_port)
    daemon.stop()
    with refused(code="UNAVAILABLE"):
        next(stream)
    daemon.start()
    assert ask("grpc", grpc_port)
    assert ask("metrics", metrics_port)


# TLS.


@pytest.mark.parametrize("kind", ["grpc", "metrics"])
def test_tls_is_the_only_way_in(configured, kind, port, ca, server):
    configured(table(kind, port, server)).start()
    assert not ask(kind, port)
    assert ask(kind, port, ca)


@pytest.mark.parametrize("kind", ["grpc", "metrics"])
def test_only_a_certificate_of_the_clients_ca_gets_in(configured, kind, port, folder, ca, server):
    clients_ca = Identity.make(folder, "clients-ca")
    configured(table(kind, port, server, clients_ca)).start()
    assert not ask(kind, port, ca)
    assert not ask(kind, port, ca, Identity.make(folder, "self-signed"))
    assert not ask(kind, port, ca, Identity.make(folder, "of-the-servers-ca", ca))
    assert ask(kind, port, ca, Identity.make(folder, "client", clients_ca))


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion:DeprecationWarning")
def test_tls_starts_at_version_1_2(configured, port, ca, server):
    configured(table("metrics", port, server)).start()

    def negotiate(version):
        context = client_context(ca)
        context.set_ciphers("ALL:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = version
        with context.wrap_socket(connect(port), server_hostname=LOOPBACK) as secured:
            return secured.version()

    assert negotiate(ssl.TLSVersion.TLSv1_2) == "TLSv1.2"
    with pytest.raises(ssl.SSLError, match="ALERT"):
        negotiate(ssl.TLSVersion.TLSv1_1)


def test_a_weak_certificate_is_refused(configured, port, weak):
    said = configured(table("grpc", port, weak)).refusal()
    assert "its key or signature is too weak" in said


@pytest.mark.parametrize("secure", [True, False])
def test_bad_handshakes_do_not_flood_the_log(configured, port, ca, server, secure):
    daemon = configured(table("grpc", port, server if secure else None)).start()
    daemon.status()
    before = len(daemon.log.splitlines())
    for _ in range(50):
        with connect(port) as peer, contextlib.suppress(ConnectionResetError):
            peer.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            while peer.recv(KIB):
                pass
    assert ask("grpc", port, ca if secure else None)
    assert len(daemon.log.splitlines()) - before <= 2
    assert daemon.log.count(f"a TLS handshake of {LOOPBACK}") == secure


# Limits.


def test_a_large_request_is_refused(configured, port):
    configured(table("grpc", port)).start()
    rpc = TcpRpc(port)
    with refused(code="NOT_FOUND"):
        rpc.call("Models/GetStatus", name="x" * (63 * KIB))
    with refused(code="RESOURCE_EXHAUSTED"):
        rpc.call("Models/GetStatus", name="x" * (65 * KIB))


def test_a_connection_is_told_how_many_calls_it_may_have(configured, port):
    configured(table("grpc", port)).start()
    with connect(port) as peer, peer.makefile("rb") as frames:
        peer.sendall(HTTP2_GREETING)
        length = int.from_bytes(frames.read(9)[:3])
        settings = dict(struct.iter_unpack(">HI", frames.read(length)))
    max_concurrent_streams = 3
    assert settings[max_concurrent_streams] == 64


def test_tcp_watchers_leave_seats_for_local_ones(configured, port):
    daemon = configured(table("grpc", port)).start()
    rpc = TcpRpc(port)
    remote = [watch(rpc) for _ in range(32)]
    with refused("32 watches", code="RESOURCE_EXHAUSTED"):
        watch(TcpRpc(port))
    local = [watch(daemon.read_only) for _ in range(100 - len(remote))]
    assert rpc.call("Models/GetStatus").pid == daemon.pid

    def gets_a_seat():
        with contextlib.suppress(grpc.RpcError):
            return watch(rpc)

    remote[0].cancel()
    for stream in (wait_until(gets_a_seat, "the seat is free"), *remote, *local):
        stream.cancel()


@pytest.mark.parametrize("where", ["tcp", "status.sock"])
def test_peers_cannot_use_up_the_descriptors(configured, port, folder, stack, where):
    daemon = configured(table("grpc", port), limits=FEW_FILES).start()
    daemon.status()
    before = len(descriptors(daemon))

    def greet():
        if where == "tcp":
            peer = stack.enter_context(connect(port))
        else:
            peer = stack.enter_context(socket.socket(socket.AF_UNIX))
            peer.connect(str(daemon.runtime_dir / where))
        peer.sendall(HTTP2_GREETING)
        return peer

    peers = [greet() for _ in range(100)]
    wait_until(lambda: "which is its limit" in daemon.log, "the listener is full")
    wait_until(lambda: len(readable(peers)) >= FEW_CONNECTIONS, "the first are served")
    assert len(descriptors(daemon)) <= before + 3 * FEW_CONNECTIONS + 1
    daemon.load(write_model(folder / "m.safetensors", TENSORS), "m")
    assert daemon.digests("m") == digests(TENSORS)
    assert readable(peers) == peers[:FEW_CONNECTIONS]

    peers.pop(0).close()
    wait_until(lambda: readable(peers) == peers[:FEW_CONNECTIONS], "the next one is served")
    stack.close()
    daemon.unload("m")
    wait_until(lambda: len(descriptors(daemon)) <= before, "the descriptors are given back")
    assert daemon.log.count("which is its limit") == 1


@pytest.mark.parametrize("kind", ["grpc", "metrics"])
def test_silent_peers_give_way(configured, kind, port, ca, server, stack):
    configured(table(kind, port, server), limits=FEW_FILES).start()
    silent = [stack.enter_context(connect(port)) for _ in range(FEW_CONNECTIONS)]
    assert ask(kind, port, ca)
    assert readable(silent) == silent[:1]
    assert silent[0].recv(1) == b""


# Reloads.


def reload(daemon, config, text):
    config.write_text(text)
    return [line for line in daemon.admin.call("Admin/Reload").changes if "listens" in line]


def test_a_reload_starts_moves_and_stops_only_what_changed(configured, config):
    grpc_port, first, second = free_ports(3)
    unchanged = table("grpc", grpc_port)
    daemon = configured(unchanged).start()
    stream = watch(TcpRpc(grpc_port))

    (line,) = reload(daemon, config, unchanged + table("metrics", first))
    assert line == f"[metrics] listens at {LOOPBACK}:{first}, without TLS"
    assert ask("metrics", first)
    reload(daemon, config, unchanged + table("metrics", second))
    assert ask("metrics", second)
    assert not listens(first)
    assert reload(daemon, config, unchanged) == ["[metrics] no longer listens"]
    assert not listens(second)
    assert reload(daemon, config, unchanged) == []

    daemon.load(write_model(config.with_name("m.safetensors"), TENSORS), "m")
    assert next(stream).name == "m"


def test_a_reload_can_swap_the_ports(configured, config):
    first, second = free_ports(2)
    daemon = configured(table("grpc", first) + table("metrics", second)).start()
    assert len(reload(daemon, config, table("grpc", second) + table("metrics", first))) == 2
    assert ask("grpc", second)
    assert ask("metrics", first)


@pytest.mark.parametrize("kind", ["grpc", "metrics"])
def test_a_reload_takes_a_renewed_certificate(configured, config, kind, port, folder, ca, server):
    text = table(kind, port, server)
    daemon = configured(text).start()
    next_ca = Identity.make(folder, "next-ca")
    assert Identity.make(folder, "server", next_ca) == server
    assert ask(kind, port, ca)
    assert len(reload(daemon, config, text)) == 1
    assert ask(kind, port, next_ca)
    assert not ask(kind, port, ca)


@pytest.mark.parametrize("fault", ["Address already in use", "too weak"])
def test_a_failed_reload_leaves_every_listener_as_it_was(configured, config, weak, fault):
    grpc_port, metrics_port, moved, taken = free_ports(4)
    text = table("grpc", grpc_port) + table("metrics", metrics_port)
    daemon = configured(text).start()
    stream = watch(TcpRpc(grpc_port))

    bad = table("metrics", taken, weak if fault == "too weak" else None)
    with socket.create_server((LOOPBACK, taken)), refused(fault):
        reload(daemon, config, table("grpc", moved) + bad)
    assert not listens(moved)
    assert ask("grpc", grpc_port)
    assert ask("metrics", metrics_port)
    daemon.load(write_model(config.with_name("m.safetensors"), TENSORS), "m")
    assert next(stream).name == "m"
    assert reload(daemon, config, text) == []

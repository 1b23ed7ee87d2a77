"""The gRPC endpoints, through a client that knows only what reflection tells it."""

import gc
import itertools
import weakref

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import TIMEOUT, tensor, write_model
from harness.rpc import enum_name, refused

TENSORS = {f"layer.{i}.{part}": tensor(8) for i in range(5) for part in ("weight", "bias")}


@pytest.fixture
def source(folder):
    return write_model(folder / "m.safetensors", TENSORS)


def take(watch, count):
    return [(enum_name(event, "kind"), event.name) for event in itertools.islice(watch, count)]


def test_the_harness_keeps_message_classes_from_the_garbage_collector(daemon, source):
    daemon.load(source, "m")
    status = daemon.admin.call("Models/GetStatus")
    classes = [weakref.ref(type(each)) for each in (status, status.models[0])]
    del status
    gc.collect()
    assert all(each() for each in classes)


def test_both_sockets_are_healthy(daemon):
    for rpc in (daemon.admin, daemon.read_only):
        health = health_pb2_grpc.HealthStub(rpc.channel)
        answer = health.Check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT)
        assert answer.status == health_pb2.HealthCheckResponse.SERVING


def test_the_status_socket_reads_but_cannot_administer(daemon, source):
    daemon.load(source, "m")
    assert {"weightd.v1.Models", "weightd.v1.Admin"} <= set(daemon.admin.reflection.get_services())
    assert "weightd.v1.Admin" not in daemon.read_only.reflection.get_services()
    with refused(code="UNIMPLEMENTED"):
        daemon.read_only.call("Admin/Unload", name="m")

    status = daemon.read_only.call("Models/GetStatus")
    assert [model.name for model in status.models] == ["m"]
    assert (status.pid, status.store_dir) == (daemon.pid, str(daemon.store_dir))


def test_an_unknown_model_is_not_found(daemon):
    for method in ("Models/GetStatus", "Models/ListTensors", "Models/GetMetadata", "Admin/Unload"):
        with refused("absent", code="NOT_FOUND"):
            daemon.admin.call(method, name="absent")


def test_tensors_come_in_pages(daemon, source):
    daemon.load(source, "m")
    pages = list(daemon.pages("m", page_size=4))
    assert [len(page.tensors) for page in pages] == [4, 4, 2]
    assert [found.name for page in pages for found in page.tensors] == list(TENSORS)

    biases = daemon.tensors("m", page_size=2, glob="layer.?.b*")
    assert [found.name for found in biases] == [f"layer.{i}.bias" for i in range(5)]


def test_a_page_stays_within_what_grpc_receives(daemon, folder):
    tensors = {f"{i:060000}": tensor(1) for i in range(100)}
    daemon.load(write_model(folder / "m.safetensors", tensors), "m")
    assert [found.name for found in daemon.tensors("m")] == list(tensors)


def test_a_page_token_holds_for_one_version(daemon, source, folder):
    daemon.load(source, "m")
    token = next(daemon.pages("m", page_size=4)).next_page_token
    daemon.load(write_model(folder / "next.safetensors", TENSORS), "m")
    with refused(code="ABORTED"):
        daemon.admin.call("Models/ListTensors", name="m", page_token=token)
    with refused(code="INVALID_ARGUMENT"):
        daemon.admin.call("Models/ListTensors", name="m", page_token="nonsense")


def test_a_watch_follows_a_models_life(daemon, source, folder):
    daemon.load(write_model(folder / "old.safetensors", TENSORS), "old")
    watch = daemon.read_only.call("Models/Watch")
    assert take(watch, 2) == [("PRESENT", "old"), ("SYNCED", "")]

    daemon.load(source, "m")
    assert take(watch, 2) == [("LOADING", "m"), ("LOADED", "m")]
    daemon.hold("m").detach()
    assert take(watch, 2) == [("ATTACHED", "m"), ("DETACHED", "m")]
    daemon.unload("m")
    assert take(watch, 1) == [("UNLOADED", "m")]

    with refused():
        daemon.load(folder / "absent", "bad")
    failure = next(event for event in watch if enum_name(event, "kind") != "LOADING")
    assert (enum_name(failure, "kind"), failure.name) == ("LOAD_FAILED", "bad")
    assert "absent" in failure.detail


def test_a_watch_of_one_name_hears_of_no_other(daemon, source):
    daemon.load(source, "other")
    watch = daemon.read_only.call("Models/Watch", name="m")
    assert take(watch, 1) == [("SYNCED", "")]
    daemon.unload("other")
    daemon.load(source, "m")
    assert take(watch, 2) == [("LOADING", "m"), ("LOADED", "m")]


def test_an_open_watch_does_not_hold_up_an_exit(daemon):
    watch = daemon.read_only.call("Models/Watch")
    assert take(watch, 1) == [("SYNCED", "")]
    daemon.stop()


def test_watchers_cannot_take_every_thread(daemon):
    watches = [daemon.admin.call("Models/Watch") for _ in range(100)]
    for watch in watches:
        assert take(watch, 1) == [("SYNCED", "")]
    with refused("limit", code="RESOURCE_EXHAUSTED"):
        next(daemon.admin.call("Models/Watch"))
    assert daemon.status().pid == daemon.pid

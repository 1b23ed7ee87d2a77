"""Get-or-build with real processes, and the examples that use variants and publishing."""

import contextlib
import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors
from harness import (
    MIB,
    TIMEOUT,
    Tensor,
    digests,
    program,
    tensor,
    wait_until,
    write_model,
    write_sparse_model,
)
from harness.builder import Builder, publish
from harness.rpc import enum_name, refused

SMALL = {"a": tensor(3, 5, dtype="BF16"), "b": tensor(1001), "c": tensor(64, 512, dtype="F32")}
OTHER = {"a": tensor(9, seed=1)}
LARGE = {"w": tensor(20 * MIB)}  # More than a socket holds, and more than a segment.


@pytest.fixture
def start():
    """Starts a builder, and expects its first answer."""
    with contextlib.ExitStack() as stack:

        def start(daemon, answer, **options):
            builder = stack.enter_context(Builder(daemon, **options))
            heard = builder.hear()
            assert heard.startswith(answer), heard
            return builder

        yield start


def stall(daemon, builder):
    """Leaves it in the middle of an upload."""
    builder.add(LARGE)
    assert builder.ask("stall") == "stalled"
    wait_until(daemon.store_entries, "the daemon has begun the copy")


def offer_by_hand(daemon, *tensors):
    """Gives the connection, and the frame that answers the offer."""
    client = daemon.connect()
    client.request("m", key="k")
    assert client.receive().HasField("build")
    client.send(client.encode(offer={"tensors": tensors, "complete": True}))
    return client, client.receive()


def test_racers_build_once_and_share_one_copy(daemon):
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(Builder(daemon)) for _ in range(6)]
        first = [racer.hear() for racer in racers]
        assert sorted(first) == ["building"] + ["waiting"] * 5
        winner = racers.pop(first.index("building"))
        answer = winner.publish(SMALL)
        model = daemon.model("m")
        assert answer == f"attached {model.version} {model.path}"
        assert [racer.hear() for racer in racers] == [answer] * 5
        assert stack.enter_context(Builder(daemon)).hear() == answer
        assert len(daemon.model("m").clients) == 7
        assert (model.key, daemon.status().used_bytes) == ("k", model.bytes)


def test_the_copy_outlives_its_builder_and_its_buffers(daemon, start):
    builder = start(daemon, "building", numa="bind:0")
    assert builder.publish(SMALL | LARGE, {"by": "us"}).startswith("attached")  # And scribbles.
    assert daemon.digests("m") == digests(SMALL | LARGE)
    builder.kill()
    model = daemon.model("m")
    stored = safetensors.deserialize(Path(model.path).read_bytes())
    assert {name: each["data"] for name, each in stored} == {
        name: each.data for name, each in (SMALL | LARGE).items()
    }
    assert model.numa == "bind:0"
    assert "with the key 'k'" in daemon.ctl("status").stdout
    assert ["Key", "k"] in [line.split() for line in daemon.ctl("status", "m").stdout.splitlines()]


@pytest.mark.parametrize("when", ["building", "uploading"])
def test_a_killed_builder_passes_the_turn_on(daemon, start, when):
    builder = start(daemon, "building")
    waiter = start(daemon, "waiting")
    if when == "uploading":
        stall(daemon, builder)
    builder.kill()
    assert waiter.hear() == "building"
    daemon.wait_until_empty()
    assert waiter.publish(OTHER).startswith("attached")
    assert daemon.digests("m") == digests(OTHER)


def test_a_builder_that_is_gone_after_its_last_byte_leaves_all_or_nothing(daemon, start):
    client, _ = offer_by_hand(daemon, {"name": "a", "dtype": "U8", "shape": [9], "bytes": 9})
    waiter = start(daemon, "waiting")
    with daemon.paused():
        os.write(client.descriptors[0], OTHER["a"].data)
        client.close()
    if waiter.hear() == "building":
        daemon.wait_until_empty()
        waiter.publish(OTHER)
    assert daemon.digests("m") == digests(OTHER)
    waiter.end()
    daemon.unload("m")
    daemon.wait_until_empty()


def test_an_upload_that_ends_short_is_refused(daemon):
    client, _ = offer_by_hand(daemon, {"name": "a", "dtype": "U8", "shape": [9], "bytes": 9})
    os.write(client.descriptors[0], b"1234")
    os.close(client.descriptors.pop())
    assert "5 B short" in client.answer()[-1].error.message
    daemon.wait_until_empty()


def test_a_cancelled_upload_passes_the_turn_on(daemon, start):
    builder = start(daemon, "building")
    waiter = start(daemon, "waiting")
    stall(daemon, builder)
    assert builder.ask("cancel").startswith("WEIGHTD_CANCELLED")
    assert waiter.hear() == "building"
    daemon.wait_until_empty()


def test_a_forked_child_neither_keeps_nor_ends_the_turn(daemon, start):
    builder = start(daemon, "building")
    waiter = start(daemon, "waiting")
    builder.ask("fork_holder")
    assert builder.ask("abandon") == "abandoned"
    assert waiter.hear() == "building"
    assert "a forked child cannot publish" in waiter.ask("fork_publisher")
    assert waiter.hear() == "building"
    assert waiter.publish(OTHER).startswith("attached")


def test_a_wait_can_time_out_and_leaves_the_queue(daemon, start):
    builder = start(daemon, "building")
    answer = start(daemon, "waiting", timeout_ms=1000).hear()
    assert answer.startswith("WEIGHTD_TIMEOUT")
    assert "still building" in answer
    builder.ask("abandon")
    start(daemon, "building")


def test_it_counts_in_the_budget_and_is_never_evicted(start_daemon, start, folder):
    daemon = start_daemon("--budget", "32MiB")
    assert publish(daemon, LARGE).startswith("attached")
    used = daemon.status().used_bytes
    assert used > 20 * MIB

    builder = start(daemon, "building", name="second")
    waiter = start(daemon, "waiting", name="second")
    answer = builder.publish(LARGE)
    assert answer.startswith("WEIGHTD_NO_ROOM")
    assert "budget" in answer
    assert waiter.hear() == "building"

    with refused(code="RESOURCE_EXHAUSTED"):
        daemon.load(write_sparse_model(folder / "s.safetensors", 20 * MIB), "s", "copy", priority=9)
    wait_until(lambda: not daemon.model("m").clients, "the builder's lease has ended")
    with refused("published", "unload"):
        daemon.evict("m")
    assert (daemon.status().used_bytes, daemon.evicted()) == (used, [])
    assert daemon.digests("m") == digests(LARGE)


def test_it_cannot_take_an_operators_name(daemon, start, folder):
    early = start(daemon, "building")
    waiter = start(daemon, "waiting")
    daemon.load(write_model(folder / "m.safetensors", SMALL), "m")
    for answer in (early.publish(OTHER), waiter.hear()):
        assert answer.startswith("WEIGHTD_CONFLICT")
    start(daemon, f"WEIGHTD_CONFLICT the name 'm' belongs to a model loaded from {folder}")
    assert daemon.digests("m") == digests(SMALL)
    daemon.unload("m")
    daemon.wait_until_empty()


def test_it_cannot_take_the_name_of_a_load_under_way(daemon, folder):
    source = write_sparse_model(folder / "m.safetensors", 256 * MIB)
    client = daemon.connect()
    client.encode(attach={})  # Has the reflection done before the load starts.
    load = daemon.start_load(source, "m", "copy")
    next(load)
    client.request("m", key="k")
    assert enum_name(client.receive().error, "code") == "CONFLICT"
    load.cancel()


def test_an_operator_can_take_its_name(daemon, folder):
    publish(daemon, OTHER)
    old = daemon.hold("m")
    model = daemon.load(write_model(folder / "m.safetensors", SMALL), "m")
    assert not model.HasField("key")
    assert (daemon.digests("m"), old.digests()) == (digests(SMALL), digests(OTHER))


def test_a_new_key_replaces_and_old_clients_keep_theirs(daemon, start):
    publish(daemon, SMALL, key="")
    start(daemon, "attached", key="").end()
    old = daemon.hold("m")
    publish(daemon, OTHER, key="2")
    assert (daemon.digests("m"), old.digests()) == (digests(OTHER), digests(SMALL))
    old.detach()
    wait_until(lambda: daemon.status().used_bytes == daemon.model("m").bytes, "the old one is gone")
    start(daemon, "building", key="")


def test_a_stalled_publisher_disturbs_no_load(daemon, start, folder):
    builder = start(daemon, "building")
    stall(daemon, builder)
    daemon.load(write_model(folder / "s.safetensors", SMALL), "s", "copy")
    assert publish(daemon, OTHER, name="other").startswith("attached")
    assert daemon.digests("s") == digests(SMALL)
    assert builder.ask("resume").startswith("attached")
    assert daemon.digests("m") == digests(LARGE)


def test_a_daemon_that_stops_fails_builders_and_waiters(daemon, start):
    builder = start(daemon, "building")
    waiter = start(daemon, "waiting")
    stall(daemon, builder)
    daemon.stop()
    assert builder.ask("resume").startswith("WEIGHTD_UNAVAILABLE")
    assert waiter.hear().startswith("WEIGHTD_UNAVAILABLE")
    assert not daemon.store_entries()


def test_every_kind_of_tensor_and_long_metadata(daemon, start):
    tensors = {
        "": tensor(7),
        "a\0b \u00e9": tensor(2, dtype="I64"),
        "n" * 16384: tensor(1),
        "scalar": tensor(dtype="F32"),
        "empty": tensor(0, 3, dtype="F16"),
        "nibbles": tensor(2, 3, dtype="F4"),
        "blocks": Tensor("Q4_K", [3, 256], tensor(3 * 144).data),
        "opaque": Tensor("OPAQUE", [5, 5], tensor(13).data),
    }
    metadata = {"long": "x\u20ac" * 100_000, "empty": "", "": "unnamed"}
    builder = start(daemon, "building")
    builder.add({"scaled": tensor(4, dtype="I8")}, scale=0.5)
    assert builder.publish(tensors, metadata).startswith("attached")

    tensors["scaled"] = tensor(4, dtype="I8")
    assert daemon.digests("m") == digests(tensors)
    served = daemon.tensors("m")
    assert {each.name: (each.dtype, list(each.shape)) for each in served} == {
        name: (each.dtype, list(each.shape)) for name, each in tensors.items()
    }
    assert {each.name: each.scale for each in served if each.HasField("scale")} == {"scaled": 0.5}
    assert all(each.alignment >= each.element_bytes for each in served)
    assert json.loads(daemon.ctl("metadata", "m", "--json").stdout)["metadata"] == metadata


def test_only_empty_tensors(daemon):
    assert publish(daemon, {"e": tensor(0)}).startswith("attached")


def test_20_000_tensors(daemon):
    tensors = {
        f"t.{i}": Tensor("U32", [i % 9], struct.pack("<I", i) * (i % 9)) for i in range(20_000)
    }
    assert publish(daemon, tensors).startswith("attached")
    assert daemon.digests("m") == digests(tensors)


def test_strided_tensors_are_packed(daemon, start):
    base = np.arange(300 * 500, dtype=np.uint32).reshape(300, 500)
    views = {
        "transposed": base.T,
        "columns": base[:, :77],
        "stepped": base[::3, ::2],
        "broadcast": np.broadcast_to(base[0], (4, 500)),
        "prefix": base[:2],
    }
    builder = start(daemon, "building")
    for name, view in views.items():
        strides = [step // 4 for step in view.strides]
        assert builder.add({name: Tensor("U32", view.shape, base.tobytes())}, strides) == "building"
    assert builder.ask("publish").startswith("attached")
    packed = {name: Tensor("U32", view.shape, view.tobytes()) for name, view in views.items()}
    assert daemon.digests("m") == digests(packed)


def test_a_refused_tensor_leaves_the_claim_usable(daemon, start):
    builder = start(daemon, "building")
    builder.add(OTHER)
    builder.add_metadata("k", "v")
    for answer, words in [
        (builder.add(OTHER), "two tensors are named 'a'"),
        (builder.add({"x": Tensor("F32", [2], b"1234")}), "make 8 bytes, but it has 4"),
        (builder.add({"x": Tensor("U8", [2], b"123")}), "make 2 bytes, but it has 3"),
        (builder.add({"x": Tensor("U8", [-1], b"")}), "negative"),
        (builder.add({"x": Tensor("U8", [2**62, 4], b"")}), "too large"),
        (builder.add({"x": Tensor("U8", [1] * 33, b"1")}), "33 dimensions"),
        (builder.add({"x": Tensor("Q4_K", [100], b"")}), "whole blocks"),
        (builder.add({"x": tensor(2, 2)}, [3, 1]), "beyond its 4 bytes"),
        (builder.add({"x": tensor(2, 2)}, [2**62, 2**62]), "beyond its 4 bytes"),
        (builder.add({"x": tensor(2, 2)}, [-2, 1]), "negative"),
        (builder.add({"x": tensor(2, 2, dtype="F4")}, [1, 2]), "pack it first"),
        (builder.add({"\udcff": tensor(1)}), "not UTF-8"),
        (builder.add({"n" * 16385: tensor(1)}), "longer than"),
        (builder.add_metadata("k", "w"), "added already"),
        (builder.add_metadata("x", "\udcff"), "not UTF-8"),
    ]:
        assert answer.startswith("WEIGHTD_INVALID")
        assert words in answer
    assert builder.ask("publish").startswith("attached")
    assert daemon.digests("m") == digests(OTHER)


def test_the_daemons_refusals_reach_the_builder(daemon, start):
    many = {f"{i:01000}": tensor(1) for i in range(1000)}
    for tensors, words in [
        ({}, "no tensor"),
        ({"x": Tensor("F33", [1], b"1")} | many, "'F33' is not a dtype"),
        ({"__metadata__": tensor(1)} | LARGE, "reserves the name"),
    ]:
        answer = publish(daemon, tensors)
        assert answer.startswith("WEIGHTD_INVALID")
        assert words in answer
    start(daemon, "WEIGHTD_INVALID the key is longer", key="k" * 1025)
    start(daemon, "WEIGHTD_INVALID", name="n" * 1000)
    daemon.wait_until_empty()


def test_the_daemon_checks_an_offer_itself(daemon):
    one = {"name": "a", "dtype": "U8", "shape": [1], "bytes": 1}
    _, answer = offer_by_hand(daemon, one | {"bytes": 2})
    assert "make 1 bytes, but it has 2" in answer.error.message
    client, _ = offer_by_hand(daemon, one, one)
    assert "two tensors are named" in client.answer()[-1].error.message
    client = daemon.connect()
    client.send(client.encode(offer={"tensors": [one]}))
    assert "not this connection's turn" in client.receive().error.message
    daemon.wait_until_empty()


def test_a_variant_may_be_asked_for_without_a_source(daemon, folder):
    daemon.load(write_model(folder / "m.safetensors", SMALL), "m", dtype="f16")
    for name, dtype, code in [
        ("m", "f16", ""),
        ("m", "f32", "CONFLICT"),
        ("x", "f16", "NOT_FOUND"),
    ]:
        client = daemon.connect()
        client.request(name, load={"dtype": dtype})
        last = client.answer()[-1]
        assert enum_name(last.error, "code") == (code or "UNSPECIFIED"), last


def example(daemon, *command):
    pipe = subprocess.PIPE
    arguments = [program(command[0]), *map(str, command[1:])]
    return subprocess.Popen(arguments, env=daemon.env, stdout=pipe, stderr=pipe, text=True)


@pytest.mark.parametrize("options", [[], ["--pad-rows"]])
def test_the_matvec_example_goes_by_strides(daemon, folder, options):
    matrix = np.random.default_rng(0).integers(-9, 9, (16, 128)).astype(np.float32)
    x = np.arange(128)
    source = write_model(
        folder / "m.safetensors", {"w": Tensor("F32", [16, 128], matrix.tobytes())}
    )
    daemon.ctl("load", source, "--name", "m", *options)
    assert daemon.tensors("m")[0].strides[0] == (144 if options else 128)
    output, errors = example(daemon, "matvec", "m", "w", *x).communicate(timeout=TIMEOUT)
    assert list(map(float, output.split())) == list(matrix @ x), errors


def test_the_fusing_example_builds_once(daemon, folder):
    parts = {name: tensor(4, 8, dtype="BF16", seed=i) for i, name in enumerate("qkv")}
    daemon.load(write_model(folder / "m.safetensors", parts | {"odd": tensor(3)}), "m")
    failed = example(daemon, "fuse_tensors", "m", "q", "odd").communicate(timeout=TIMEOUT)
    assert "odd differs" in failed[1]
    workers = [example(daemon, "fuse_tensors", "m", *parts) for _ in range(4)]
    outputs = sorted(worker.communicate(timeout=TIMEOUT)[0] for worker in workers)
    assert outputs == ["building\nm-fused: 192 bytes\n"] + ["m-fused: 192 bytes\n"] * 3
    fused = Tensor("BF16", [3, 4, 8], b"".join(part.data for part in parts.values()))
    assert daemon.digests("m-fused") == digests({"fused": fused})

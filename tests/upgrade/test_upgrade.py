"""What a release stored opens whole, and its client library still attaches."""

import os
from pathlib import Path

import pytest
from harness import MIB, digests, tensor, wait_until, write_model, write_shards
from harness.daemon import RpcDaemon
from harness.holder import Holder

RELEASED = Path(os.environ["WEIGHTD_RELEASED_BIN"])
TENSORS = {"a": tensor(3 * MIB), "b": tensor(100, 10, dtype="F32")}
OTHERS = {"a": tensor(3 * MIB, seed=1), "b": tensor(100, 10, dtype="F32", seed=1)}


@pytest.fixture
def daemon():
    with RpcDaemon("--keep-store") as made:
        yield made


def start_released(daemon):
    today, daemon.bin_dir = daemon.bin_dir, RELEASED
    daemon.spawn()
    wait_until(lambda: not daemon.ctl("wait", check=False).returncode, "the release is ready")
    return today


def released_client(daemon, name):
    return Holder(name, daemon.env, binary=RELEASED / "weightd_holder")


@pytest.mark.parametrize("backing", ["map", "copy"])
def test_a_released_client_attaches(daemon, folder, backing):
    daemon.start().load(write_shards(folder / "m", TENSORS, 2), "m", backing)
    with released_client(daemon, "m") as client:
        assert client.digests() == digests(TENSORS)
        assert [each.pid for each in daemon.model("m").clients] == [client.pid]


def test_models_and_their_clients_carry_on(daemon, folder):
    today = start_released(daemon)
    mapped = write_model(folder / "mapped.safetensors", TENSORS)
    daemon.serve(mapped, "mapped")
    daemon.serve(write_model(folder / "copied.safetensors", TENSORS), "copied", "--backing", "copy")
    before = {
        each["name"]: (each["version"], each["path"]) for each in daemon.json("status")["models"]
    }
    with released_client(daemon, "mapped") as first, released_client(daemon, "copied") as second:
        daemon.stop()
        daemon.bin_dir = today
        status = daemon.start().settled()
        assert {each.name: (each.version, each.path) for each in status.models} == before
        assert status.counters.loads == 0
        assert first.digests() == second.digests() == daemon.digests("copied") == digests(TENSORS)

    # What was adopted is guarded as well as what is loaded today.
    client = daemon.hold("mapped")
    write_model(mapped, OTHERS)
    wait_until(lambda: not Path(f"/proc/{client.pid}/exe").exists(), "its client is stopped")
    client.kill()


@pytest.mark.parametrize("source_is_gone", [False, True])
def test_a_copy_of_part_of_a_folder_is_completed_or_reported(daemon, folder, source_is_gone):
    source = write_shards(folder / "m", TENSORS, 2)
    (source / "spm.model").write_text("pieces")
    today = start_released(daemon)
    daemon.serve(source, "m", "--backing", "copy")
    path = daemon.path("m")
    assert not (path / "spm.model").exists()
    daemon.stop()
    if source_is_gone:
        source.rename(folder / "elsewhere")
    daemon.bin_dir = today
    daemon.start().settled()

    if not source_is_gone:
        wait_until((path / "spm.model").exists, "the copy is completed")
        daemon.settled()
    assert bool(daemon.notes("m", "incomplete")) == source_is_gone
    assert daemon.digests("m") == digests(TENSORS)

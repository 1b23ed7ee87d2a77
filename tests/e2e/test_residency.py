"""What the daemon says is in memory, beside what the kernel tells the test."""

import os
from pathlib import Path

import pytest
from harness import (
    GIB,
    KIB,
    MIB,
    SEGMENT,
    host,
    tensor,
    wait_until,
    write_model,
    write_segments,
    write_shards,
    write_sparse_model,
)
from harness.rpc import enum_name, refused


@pytest.fixture
def source(folder):
    return write_segments(folder / "m.safetensors", 4)


def test_residency_is_the_kernels_at_the_time_of_asking(start_daemon, source):
    daemon = start_daemon("--budget", "16MiB")
    daemon.load(source, "m", "map")

    def check():
        segments = daemon.segments("m")
        cached = [host.cached_bytes(source, each.offset, each.bytes) for each in segments]
        assert [each.resident_bytes for each in segments] == cached
        for each in daemon.tensors("m", residency=True):
            assert each.resident_bytes == host.cached_bytes(source, each.offset, each.bytes)
        model = daemon.model("m")
        assert (model.resident_bytes, model.resident_estimated) == (sum(cached), False)
        return cached

    host.evict(source)
    assert check() == [SEGMENT, 0, 0, 0]
    host.read_exactly(source, 2 * SEGMENT - 12 * KIB, 5 * MIB)
    assert check() == [SEGMENT, 12 * KIB, 5 * MIB - 12 * KIB, 0]
    host.evict(source)
    assert check() == [SEGMENT, 0, 0, 0]
    assert not daemon.notes("m", "residency")


def test_tensors_that_share_pages_count_only_their_own_bytes(start_daemon, folder):
    small = {f"t{i}": tensor(size) for i, size in enumerate([1, 4095, 0, 10_001, 3, 70_000])}
    source = write_model(folder / "m.safetensors", {"first": tensor(2 * SEGMENT), **small})
    daemon = start_daemon("--budget", "16MiB")
    daemon.hold(daemon.load(source, "m", "map").name).detach()
    assert not any(each.HasField("resident_bytes") for each in daemon.tensors("m"))

    host.evict(source)
    host.read_exactly(source, 2 * SEGMENT + 5000, 20_000)
    for each in daemon.tensors("m", residency=True):
        assert each.resident_bytes == host.cached_bytes(source, each.offset, each.bytes), each.name


def test_segments_tile_every_file_and_come_in_pages(daemon, folder, backing):
    source = write_shards(folder, {"a": tensor(SEGMENT), "b": tensor(100)}, 2)
    first, second = (file.stat().st_size for file in sorted(source.glob("*.safetensors")))
    model = daemon.load(source, "m", backing)

    segments = daemon.segments("m", page_size=2)
    assert [(each.file, each.offset, each.bytes) for each in segments] == [
        (0, 0, SEGMENT),
        (0, SEGMENT, first - SEGMENT),
        (1, 0, second),
    ]
    assert [each.resident_bytes for each in segments] == [each.bytes for each in segments]
    assert daemon.reasons("m") == ["ROOM" if backing == "map" else "COPY"] * 3
    assert sum(each.bytes for each in model.decisions) == model.bytes
    assert {each.resident_percent for each in model.slices} == {100}
    with refused(code="INVALID_ARGUMENT"):
        daemon.admin.call("Models/ListSegments", name="m", page_token="nonsense")
    with refused("absent", code="NOT_FOUND"):
        daemon.segments("absent")


def test_residency_of_another_users_file_is_a_marked_estimate(start_unlocking_daemon, source):
    if os.getuid() != 0:
        pytest.skip("only root can run the daemon as a user who does not own the file")
    daemon = start_unlocking_daemon("--budget", "16MiB")
    daemon.load(source, "m", "map")
    host.evict(source)

    # mincore would tell this daemon that all of it is in memory.
    model = daemon.model("m")
    assert model.resident_estimated
    assert model.resident_bytes == pytest.approx(host.cached_bytes(source), abs=4 * MIB)
    assert model.resident_bytes < model.bytes // 2
    assert model.locked_bytes == host.counter(daemon.pid, "status", "VmLck")
    assert next(daemon.pages("m", residency=True)).resident_estimated
    assert next(daemon.pages("m", "ListSegments")).resident_estimated
    (note,) = daemon.notes("m", "residency")
    assert "hints" in note.message

    assert daemon.prefetch("m", "s3").cold_bytes == SEGMENT
    assert host.cached_bytes(source, 3 * SEGMENT, SEGMENT) == SEGMENT
    assert daemon.prefetch("m", "s3").cold_bytes == 0


def test_without_locks_the_sweep_reads_back_what_is_kept(
    start_unlocking_daemon, source, ordinary_user
):
    os.chown(source, ordinary_user, -1)
    daemon = start_unlocking_daemon("--budget", "32MiB")
    model = daemon.load(source, "m", "map")
    assert (model.kept_bytes, model.locked_bytes) == (2 * SEGMENT, 0)
    assert daemon.notes("m", "locking")

    with daemon.paused():
        if not host.page_out(daemon.pid, source):
            pytest.skip("reclaiming another process's pages needs CAP_SYS_NICE")
        host.evict(source)
        assert host.cached_bytes(source) < SEGMENT
    wait_until(lambda: host.cached_bytes(source, 0, 2 * SEGMENT) == 2 * SEGMENT, "it is read back")
    assert host.cached_bytes(source, 3 * SEGMENT, SEGMENT) == 0
    assert daemon.kept("m") == [0, 1]


def test_a_sparse_terabyte_loads_and_reports(start_daemon, folder):
    daemon = start_daemon("--budget", "32MiB")
    source = write_sparse_model(folder / "m.safetensors", 1024 * GIB)
    model = daemon.load(source, "m", "map")

    assert model.bytes == source.stat().st_size
    assert 2 * SEGMENT - MIB < model.kept_bytes <= 2 * SEGMENT
    assert model.kept_bytes <= model.resident_bytes < 256 * MIB
    assert len(model.slices) == 256
    assert (model.slices[0].resident_percent, model.slices[128].resident_percent) == (1, 0)
    assert {enum_name(each, "reason") for each in model.decisions} == {"ROOM", "BUDGET"}
    assert len(daemon.segments("m")) == 65_537
    assert Path(model.path).samefile(source)
    assert daemon.hold("m").tensor_count == 1

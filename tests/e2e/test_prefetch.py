"""Prefetching, over gRPC and over attach.sock, counted as bytes read from the drive."""

import pytest
from harness import MIB, SEGMENT, host, wait_until, write_segments
from harness.rpc import enum_name, refused

SLACK = MIB  # The file system's own blocks, and pages of the daemon's code.
HUGE = 2**64 - 1


@pytest.fixture
def source(folder):
    return write_segments(folder / "m.safetensors", 4)


@pytest.fixture
def daemon(start_daemon, source):
    """Serves "m", all of it cold but the first segment, which is kept."""
    daemon = start_daemon("--budget", "16MiB")
    daemon.load(source, "m", "map")
    host.evict(source)
    if host.cached_bytes(source) != SEGMENT:
        pytest.skip(f"files in {host.DISK} cannot be dropped from the page cache")
    return daemon


def drive_bytes(daemon):
    return host.counter(daemon.pid, "io", "read_bytes")


def cached(source):
    return [host.cached_bytes(source, i * SEGMENT, SEGMENT) for i in range(4)]


def test_only_what_is_named_and_cold_is_read(daemon, source):
    host.read_exactly(source, 2 * SEGMENT + 4 * MIB, 6 * MIB)
    before = drive_bytes(daemon)
    done = daemon.prefetch("m", "s0", "s2")

    assert (done.tensor_count, done.cold_bytes) == (2, 10 * MIB)
    assert done.bytes == sum(each.bytes for each in daemon.tensors("m")[::2])
    assert drive_bytes(daemon) - before == pytest.approx(10 * MIB, abs=SLACK)
    assert cached(source) == [SEGMENT, 0, SEGMENT, 0]


def test_a_warm_model_costs_no_reading(daemon, source):
    assert daemon.prefetch("m").cold_bytes == 3 * SEGMENT
    assert cached(source) == [SEGMENT] * 4
    before = drive_bytes(daemon)
    assert daemon.prefetch("m").cold_bytes == 0
    assert drive_bytes(daemon) - before < SLACK


def test_overlapping_globs_count_a_tensor_once(daemon):
    done = daemon.prefetch("m", "s?", "s3", "*3")
    assert (done.tensor_count, done.cold_bytes) == (4, 3 * SEGMENT)


def test_without_waiting_the_reading_follows(daemon, source):
    done = daemon.prefetch("m", "s3", wait=False)
    assert (done.tensor_count, done.bytes, done.cold_bytes) == (1, SEGMENT, 0)
    wait_until(lambda: cached(source) == [SEGMENT, 0, 0, SEGMENT], "the tensor is read")


def test_a_name_that_matches_nothing_is_refused_before_any_reading(daemon, source):
    with refused("nothing*"):
        daemon.prefetch("m", "s1", "nothing*")
    with refused("absent", code="NOT_FOUND"):
        daemon.prefetch("absent")
    assert cached(source) == [SEGMENT, 0, 0, 0]


def prefetch_by_socket(daemon, version, ranges):
    with daemon.connect() as connection:
        connection.send(connection.encode(prefetch={"version": version, "ranges": ranges}))
        return connection.answer()[-1]


def test_a_connection_of_its_own_is_answered_once_the_bytes_are_in(daemon, source):
    ranges = [{"offset": 3 * SEGMENT + 2 * MIB - 1, "bytes": 2}]
    assert prefetch_by_socket(daemon, daemon.model("m").version, ranges).HasField("prefetched")
    assert cached(source) == [SEGMENT, 0, 0, 4 * MIB]
    assert not daemon.model("m").clients


def test_an_unknown_version_is_an_error(daemon):
    answer = prefetch_by_socket(daemon, "absent", [{"bytes": 1}])
    assert enum_name(answer.error, "code") == "NOT_FOUND"


NONSENSE = [
    {"file": 1, "bytes": SEGMENT},
    {"file": 2**32 - 1, "bytes": HUGE},
    {"offset": 4 * SEGMENT, "bytes": 1},
    {"offset": HUGE, "bytes": HUGE},
    {"offset": HUGE - SEGMENT, "bytes": 3 * SEGMENT},
    {"offset": SEGMENT, "bytes": 0},
]
PAST_THE_END = {"offset": 3 * SEGMENT, "bytes": HUGE}


def test_ranges_outside_the_files_are_ignored(daemon, source):
    version = daemon.model("m").version
    for ranges in ([], NONSENSE, [PAST_THE_END]):
        assert cached(source) == [SEGMENT, 0, 0, 0]
        assert prefetch_by_socket(daemon, version, ranges).HasField("prefetched")
    assert cached(source) == [SEGMENT, 0, 0, SEGMENT]


def test_a_lease_survives_nonsense_and_gets_no_answer(daemon, source):
    lease = daemon.connect()
    lease.request("m")
    assert lease.answer()[-1].HasField("attached")
    lease.send(200 * lease.encode(prefetch={"version": "other", "ranges": NONSENSE}))
    lease.send(lease.encode(prefetch={"ranges": [PAST_THE_END]}))

    wait_until(lambda: cached(source) == [SEGMENT, 0, 0, SEGMENT], "the hint is followed")
    assert len(daemon.model("m").clients) == 1
    lease.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        lease.socket.recv(1)

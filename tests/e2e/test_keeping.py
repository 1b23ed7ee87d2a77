"""Which segments of mapped models get the budget: guarantees, then priority, then heat."""

import itertools
import mmap
import time

import pytest
from harness import SEGMENT, TIMEOUT, host, segment_digests, wait_until, write_segments
from harness.rpc import refused

SAMPLING_SECONDS = 0.6  # A little over the daemon's slowest pace.


@pytest.fixture
def source(folder):
    return write_segments(folder / "m.safetensors", 4)


@pytest.fixture
def other(folder):
    return write_segments(folder / "other.safetensors", 2)


def locked(daemon, name):
    return [i for i, segment in enumerate(daemon.segments(name)) if segment.locked]


def fault_in(source, segment):
    """As an engine that has never heard of weightd does."""
    with source.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as engine:
        engine.madvise(mmap.MADV_RANDOM)
        engine.madvise(mmap.MADV_WILLNEED, segment * SEGMENT, SEGMENT)
        assert all(engine[segment * SEGMENT : (segment + 1) * SEGMENT : mmap.PAGESIZE])


def be_seen_using(daemon, source, *segments):
    """Turns segments from cold to warm, as often as it takes for the daemon to see it once."""

    def heats():
        return [each.heat for i, each in enumerate(daemon.segments("m")) if i in segments]

    before = heats()
    deadline = time.monotonic() + TIMEOUT
    for warm in itertools.cycle([False, True]):
        assert time.monotonic() < deadline, "the daemon saw no fault"
        for segment in segments:
            fault_in(source, segment) if warm else host.evict(source)
        time.sleep(SAMPLING_SECONDS)
        if heats() != before:
            return


def test_a_model_over_the_budget_is_served_whole_with_its_hot_part_locked(
    start_locking_daemon, source
):
    daemon = start_locking_daemon("--budget", "32MiB")
    model = daemon.load(source, "m", "map", hot=["s3"])
    assert (model.bytes, model.locked_bytes) == (4 * SEGMENT, 2 * SEGMENT)
    assert list(model.hot) == ["s3"]
    assert daemon.reasons("m") == ["ROOM", "BUDGET", "BUDGET", "HOT"]
    assert host.counter(daemon.pid, "status", "VmLck") == daemon.status().used_bytes == 2 * SEGMENT

    host.evict(source)
    cached = [host.cached_bytes(source, i * SEGMENT, SEGMENT) for i in range(4)]
    assert cached == [SEGMENT, 0, 0, SEGMENT]
    assert daemon.digests("m") == segment_digests(4)


def test_a_guarantee_beyond_the_budget_is_refused(start_locking_daemon, source):
    daemon = start_locking_daemon("--budget", "32MiB")
    with refused("48.0 MiB", "32.0 MiB", "budget", code="RESOURCE_EXHAUSTED"):
        daemon.load(source, "m", "map", hot=["s0", "s2", "s3"])
    with refused("64.0 MiB", "32.0 MiB", code="RESOURCE_EXHAUSTED"):
        daemon.load(source, "m", "map", pin=True)
    daemon.wait_until_empty()


def test_a_refused_guarantee_leaves_the_loaded_model_as_it_was(start_locking_daemon, source):
    daemon = start_locking_daemon("--budget", "32MiB")
    daemon.load(source, "m", "map", hot=["s3"])
    with refused("budget", code="RESOURCE_EXHAUSTED"):
        daemon.load(source, "m", "map", hot=["s*"])
    assert list(daemon.model("m").hot) == ["s3"]
    assert locked(daemon, "m") == [0, 3]


def test_a_hot_glob_that_matches_nothing_is_refused(start_locking_daemon, source, backing):
    daemon = start_locking_daemon()
    with refused("attn.*"):
        daemon.load(source, "m", backing, hot=["s0", "attn.*"])
    daemon.wait_until_empty()


def test_a_guarantee_is_refused_where_locking_is_not_allowed(start_unlocking_daemon, source):
    daemon = start_unlocking_daemon()
    with refused("lock", "ulimit -l"):
        daemon.load(source, "m", "map", hot=["s1"])
    daemon.wait_until_empty()


def test_loading_again_moves_the_guarantee_and_keeps_the_version(start_locking_daemon, source):
    daemon = start_locking_daemon("--budget", "16MiB")
    before = daemon.load(source, "m", "map", hot=["s1"])
    after = daemon.load(source, "m", "map", hot=["s2"], priority=3)
    assert (after.version, after.priority) == (before.version, 3)
    assert locked(daemon, "m") == [2]
    assert host.counter(daemon.pid, "status", "VmLck") == SEGMENT


def test_a_guarantee_outranks_any_priority(start_locking_daemon, source, other):
    daemon = start_locking_daemon("--budget", "32MiB")
    daemon.load(other, "high", "map", priority=9)
    daemon.hold("high")
    daemon.load(source, "m", "map", hot=["s2"], priority=-9)
    assert (locked(daemon, "m"), len(locked(daemon, "high"))) == ([2], 1)


@pytest.mark.parametrize(("priority", "shares"), [(1, (0, 3)), (0, (2, 1)), (-1, (2, 1))])
def test_only_a_higher_priority_takes_from_a_model_in_use(
    start_daemon, source, other, priority, shares
):
    daemon = start_daemon("--budget", "48MiB")
    daemon.load(other, "first", "map")
    holder = daemon.hold("first")
    daemon.load(source, "second", "map", priority=priority)

    assert (len(daemon.kept("first")), len(daemon.kept("second"))) == shares
    assert daemon.status().used_bytes == 3 * SEGMENT
    assert holder.digests() == segment_digests(2)
    daemon.unload("second")
    wait_until(lambda: daemon.kept("first") == [0, 1], "the first has its share again")


def test_two_names_for_one_version_count_once(start_daemon, other):
    daemon = start_daemon("--budget", "32MiB")
    daemon.load(other, "a", "map")
    daemon.load(other, "b", "map")
    assert daemon.kept("a") == daemon.kept("b") == [0, 1]
    assert daemon.status().used_bytes == 2 * SEGMENT


def test_hints_move_the_lock_but_never_a_guarantee(start_locking_daemon, source):
    daemon = start_locking_daemon("--budget", "32MiB")
    daemon.load(source, "m", "map", hot=["s1"])
    assert locked(daemon, "m") == [0, 1]
    for _ in range(4):
        daemon.prefetch("m", "s2", "s3")
        daemon.prefetch("m", "s3")

    wait_until(lambda: locked(daemon, "m") == [1, 3], "the hinted segment is locked")
    assert daemon.reasons("m") == ["BUDGET", "HOT", "BUDGET", "HEAT"]
    assert host.counter(daemon.pid, "status", "VmLck") == 2 * SEGMENT


def test_hints_on_a_lease_give_heat(start_daemon, source):
    daemon = start_daemon("--budget", "16MiB")
    daemon.load(source, "m", "map")
    lease = daemon.connect()
    lease.request("m")
    assert lease.answer()[-1].HasField("attached")
    lease.send(3 * lease.encode(prefetch={"ranges": [{"offset": 2 * SEGMENT, "bytes": SEGMENT}]}))
    wait_until(lambda: daemon.kept("m") == [2], "the hinted segment is kept")


def test_repeated_faults_win_a_place_and_a_single_pass_does_not(start_daemon, source):
    daemon = start_daemon("--budget", "16MiB")
    daemon.load(source, "m", "map")
    be_seen_using(daemon, source, 1, 2, 3)
    time.sleep(SAMPLING_SECONDS)
    assert daemon.kept("m") == [0]

    # The kept segment is presumed as hot as the others' mean, and must be beaten twice over.
    for _ in range(6):
        be_seen_using(daemon, source, 2)
        time.sleep(SAMPLING_SECONDS)
        if daemon.kept("m") != [0]:
            break
    wait_until(lambda: daemon.kept("m") == [2], "the segment that keeps faulting is kept")
    assert daemon.reasons("m")[2] == "HEAT"

"""Huge pages, locks and the budget, checked against the kernel's own accounts."""

import mmap
import os
import resource
import shutil
from pathlib import Path

import pytest
from harness import KIB, MIB, digests, host, tensor, wait_until, write_model, write_sparse_model
from harness.rpc import refused

SIZE = 48 * MIB
TENSORS = {"w": tensor(SIZE)}


@pytest.fixture
def source(folder):
    return write_model(folder / "m.safetensors", TENSORS)


def notes(model, topic):
    return [note for note in model.notes if note.topic == topic]


@pytest.mark.parametrize(
    "prepare",
    [lambda path: None, host.cache_on_small_pages, host.evict],
    ids=["just written", "cached on small pages", "cold"],
)
def test_clients_get_huge_pages(daemon, source, backing, prepare):
    if not host.gives_huge_pages(backing):
        pytest.skip(f"this kernel and file system give no huge pages to a {backing} backing")
    prepare(source)
    model = daemon.load(source, "m", backing)
    holder = daemon.hold("m")

    # The client has read nothing yet: what is resident is mapped up front.
    assert host.huge_mapped(holder.pid, Path(model.path)) >= SIZE
    assert model.huge_page_bytes >= SIZE
    assert not notes(model, "huge-pages")
    assert holder.digests() == digests(TENSORS)


def test_status_says_whether_a_plain_mapping_gets_huge_pages(daemon, source, backing):
    model = daemon.load(source, backing=backing)
    path = Path(model.path)
    with path.open("rb") as file:
        # Two, since one may be aligned by chance.
        mappings = [mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) for _ in range(2)]
    for mapping in mappings:
        mapping[::MIB]
    assert model.path_gets_huge_pages == (host.huge_mapped(os.getpid(), path) >= 2 * SIZE)


def test_status_admits_to_small_pages(daemon, source):
    host.cache_on_small_pages(source)
    with source.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as engine:
        engine.madvise(mmap.MADV_RANDOM)
        assert engine[-SIZE:] == TENSORS["w"].data  # Mapped pages cannot be dropped and read anew.
        model = daemon.load(source, "m", "map")
        holder = daemon.hold("m")
        assert holder.digests() == digests(TENSORS)
        if host.huge_mapped(holder.pid, source) >= SIZE:
            pytest.skip("this kernel gave huge pages even to a file that was already mapped")
    assert model.huge_page_bytes < SIZE
    assert [note for note in notes(model, "huge-pages") if note.remedy]


def test_clients_share_one_copy(daemon, source, backing):
    path = Path(daemon.load(source, "m", backing).path)
    holders = [daemon.hold("m") for _ in range(4)]
    for holder in holders:
        assert holder.digests() == digests(TENSORS)
    for holder in holders:
        assert host.mapped(holder.pid, path, "Shared_(?:Clean|Dirty)") >= SIZE
        assert host.mapped(holder.pid, path, "Anonymous") == 0


def test_a_map_warms_the_users_own_file(daemon, source):
    host.evict(source)
    model = daemon.load(source, "m", "map")
    assert host.cached_bytes(source) == source.stat().st_size
    assert Path(model.path).samefile(source)


def test_a_copy_leaves_no_second_copy_in_the_page_cache(daemon, source):
    host.evict(source)
    if host.cached_bytes(source):
        pytest.skip(f"files in {host.DISK} cannot be dropped from the page cache")
    model = daemon.load(source, "m", "copy")

    assert host.cached_bytes(source) <= 256 * KIB  # The header.
    assert bool(notes(model, "direct-io")) != host.gives_direct_io(source)


def test_weights_are_locked(daemon, source, backing):
    if not host.can_lock(2 * SIZE):
        pytest.skip("this user may not lock that much memory; raise `ulimit -l`")
    model = daemon.load(source, "m", backing)
    assert model.locked_bytes == model.bytes
    assert host.counter(daemon.pid, "status", "VmLck") >= model.bytes
    assert not notes(model, "locking")

    daemon.unload("m")
    wait_until(lambda: host.counter(daemon.pid, "status", "VmLck") == 0, "nothing is locked")


def test_an_ordinary_user_is_served_and_told_how_to_lock(
    start_daemon, source, backing, ordinary_user
):
    limit = min(8 * MIB, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] % 2**64)
    daemon = start_daemon(user=ordinary_user, limits={"memlock": limit})
    model = daemon.load(source, "m", backing)
    assert model.resident_bytes == model.bytes
    assert daemon.digests("m") == digests(TENSORS)

    assert model.locked_bytes <= host.counter(daemon.pid, "status", "VmLck") <= limit
    (note,) = notes(model, "locking")
    assert note.remedy
    assert note.remedy in daemon.ctl("status", "m").stdout


def test_the_default_budget_is_at_most_half_of_memory(daemon):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert 0 < daemon.status().budget_bytes <= memory // 2


def test_a_load_over_the_budget_is_refused_with_the_figures(start_daemon, source):
    daemon = start_daemon("--budget", "32MiB")
    assert daemon.status().budget_bytes == 32 * MIB
    with refused("48.0 MiB", "32.0 MiB", "budget", code="RESOURCE_EXHAUSTED"):
        daemon.load(source, "m", "copy")
    daemon.wait_until_empty()


def test_a_model_in_use_keeps_its_share_of_the_budget(start_daemon, source, folder):
    daemon = start_daemon("--budget", "64MiB")
    second = write_sparse_model(folder / "second.safetensors", SIZE)
    daemon.load(source, "m", "copy")
    holder = daemon.hold("m")
    daemon.unload("m")
    with refused("budget", code="RESOURCE_EXHAUSTED"):
        daemon.load(second, "second", "copy")
    assert holder.digests() == digests(TENSORS)

    holder.detach()
    daemon.wait_until_empty()
    daemon.load(second, "second", "copy")


def test_a_load_beyond_the_stores_room_is_refused(start_daemon, folder):
    daemon = start_daemon("--budget", "1PiB")
    room = shutil.disk_usage(daemon.store_dir).total
    with refused("iB", code="RESOURCE_EXHAUSTED"):
        daemon.load(write_sparse_model(folder / "m.safetensors", 2 * room), "m", "copy")
    daemon.wait_until_empty()

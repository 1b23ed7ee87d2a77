"""weightctl probe. No test here depends on how fast anything is."""

import csv
import ctypes
import io
import json
import os
import platform
import re
import resource
import struct
import subprocess
from pathlib import Path

import pytest
from demo.programs import as_user
from harness import KIB, MIB, SEGMENT, TIMEOUT, host, program, tensor, write_model, write_segments
from harness.programs import assert_no_sanitizer_report

COLUMNS = (
    "host,device,device_name,cpu_node,memory_node,page_type,order,warmup,"
    "range_bytes,stride_bytes,iterations,cycles,ns_per_load"
)
BRIEF = ("--range", "4KiB", "--repeat", 1, "--csv")
NODES = Path("/sys/devices/system/node")
THP = Path("/sys/kernel/mm/transparent_hugepage/enabled")

one_node = pytest.mark.skipif(len(list(NODES.glob("node*"))) > 1, reason="expects one NUMA node")
libc = ctypes.CDLL(None)


def prctl(*arguments):
    assert libc.prctl(*(ctypes.c_ulong(each) for each in (*arguments, 0, 0, 0, 0)[:5])) == 0


def forbid_transparent_huge_pages():
    prctl(41, 1)  # PR_SET_THP_DISABLE


def forbid_placement():
    """As a container does: the four NUMA calls and perf_event_open give EPERM."""
    steps = [(0x20, 0, 0, 0)]
    for call in (237, 238, 239, 279, 298):
        steps += [(0x15, 0, 1, call), (0x06, 0, 0, 0x50001)]
    steps.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    header = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl(38, 1)  # PR_SET_NO_NEW_PRIVS
    prctl(22, 2, ctypes.addressof(header))  # PR_SET_SECCOMP


on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="filters x86 system calls")


def probe(*arguments, fails=False, user=None, **options):
    command = [program("weightctl", user), "--runtime-dir", "/nonexistent", "probe"]
    done = subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        **as_user(user),
        **options,
    )
    assert_no_sanitizer_report(done.stderr)
    assert done.returncode == int(fails), done.stderr
    assert bool(done.stdout) != fails
    return done


def rows(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


@one_node
@pytest.mark.parametrize("order", ["strided", "random"])
def test_csv_has_a_warmup_and_the_repeats_for_each_range_and_stride(order):
    done = probe(
        *("--range", "1K:4KiB", "--stride", "1024:2048", "--order", order, "--repeat", 2, "--csv"),
        *("--device", "cpu:0", "--memory-node", 0, "--page-type", "small"),
    )
    assert done.stdout.splitlines()[0] == COLUMNS
    assert [(int(r["range_bytes"]), int(r["stride_bytes"]), r["warmup"]) for r in rows(done)] == [
        (size * KIB, stride * KIB, warmup)
        for size, stride in [(1, 1), (2, 1), (2, 2), (4, 1), (4, 2)]
        for warmup in ("true", "false", "false")
    ]
    for row in rows(done):
        assert (row["host"], row["device"], row["order"]) == (platform.node(), "cpu:0", order)
        assert (row["cpu_node"], row["memory_node"], row["page_type"]) == ("0", "0", "small")
        assert row["device_name"] in Path("/proc/cpuinfo").read_text() + platform.machine()
        assert int(row["iterations"]) > 0
        assert float(row["ns_per_load"]) > 0
        assert not row["cycles"] or "cycles are unknown" not in done.stderr


def test_the_default_is_a_table_and_a_chart():
    output = probe("--range", "4K:64K", "--repeat", 1, env={"LC_ALL": "C"}).stdout
    assert re.search(r"^small +cpu:\d+ +[\d.]+ ns +[\d.]+ GB/s", output, re.M)
    charted = re.findall(r"^ *(\d+) KiB .* #", output, re.M)
    assert charted == ["4", "8", "16", "32", "64"]
    assert output.isascii()


def test_json_has_latency_and_bandwidth_from_only_our_cpus():
    cpu = max(os.sched_getaffinity(0))
    flags = ("--range", "1M", "--repeat", 1, "--page-type", "small", "--json")
    report = json.loads(probe(*flags, preexec_fn=lambda: os.sched_setaffinity(0, {cpu})).stdout)
    assert set(report["latency"][0]) | {"cycles"} == set(COLUMNS.split(","))
    assert [run["warmup"] for run in report["bandwidth"][:2]] == [True, False]
    for run in report["bandwidth"]:
        assert (run["threads"], run["range_bytes"]) == (1, str(MIB))
        assert run["bytes_per_second"] > 0


def test_transparent_huge_pages_are_used_where_the_kernel_has_them():
    if not THP.exists() or "[never]" in THP.read_text():
        pytest.skip("transparent huge pages are off")
    assert {row["page_type"] for row in rows(probe(*BRIEF))} >= {"small", "thp"}


def test_huge_pages_that_the_kernel_withholds_are_never_claimed():
    done = probe(*BRIEF, preexec_fn=forbid_transparent_huge_pages)
    assert "thp" not in {row["page_type"] for row in rows(done)}
    assert "skipped thp pages" in done.stderr
    done = probe(*BRIEF, "--page-type", "thp", fails=True, preexec_fn=forbid_transparent_huge_pages)
    assert "the kernel put 0 B of 2.00 MiB on huge pages" in done.stderr


def test_hugetlb_needs_reserved_pages():
    if not re.search(r"HugePages_Total: +0\n", Path("/proc/meminfo").read_text()):
        pytest.skip("this host has reserved huge pages")
    assert probe(*BRIEF).stderr.count("skipped hugetlb pages") == 1
    assert "vm.nr_hugepages" in probe(*BRIEF, "--page-type", "hugetlb", fails=True).stderr


def test_goes_on_past_the_lock_limit_and_says_so(ordinary_user):
    def limit():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))

    done = probe(*BRIEF, user=ordinary_user, preexec_fn=limit)
    assert rows(done)
    assert done.stderr.count("not locked: the lock limit is 0 B") == 1
    if host.can_lock(2 * MIB):
        assert "not locked" not in probe(*BRIEF).stderr


@on_x86
@one_node
def test_degrades_where_a_container_forbids_the_calls():
    done = probe(*BRIEF, preexec_fn=forbid_placement)
    assert {(row["memory_node"], row["cycles"]) for row in rows(done)} == {("0", "")}
    assert "cannot call set_mempolicy" in done.stderr
    assert "cycles are unknown" in done.stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--range 4KB:1MiB", "not a power of two; try 2048 or 4096"),
        ("--range 1M:4K", "runs backwards"),
        ("--range 4K:", "not a size"),
        ("--range 4K:8K:16K", "not a size"),
        ("--range 50%", "not a size"),
        ("--range 0:4K", "too small"),
        ("--range 4K:1024TiB", "to spare"),
        ("--range 4K:16384PiB", "not a size"),
        ("--stride 4", "too small"),
        ("--stride 48", "--stride: .* not a power of two"),
        ("--stride 8K --range 1K:4K", "does not fit"),
        ("--stride 4096PiB", "does not fit|to spare"),
        ("--repeat 0", "not from 1 to"),
        ("--device gpu:0 --model m", "from CPUs only"),
        ("--device cpu", "not a device"),
        ("--device cpu:4294967296", "not a device"),
        ("--device cpu:1023", "node 1023 does not exist"),
        ("--memory-node 1023", "node 1023 does not exist"),
        ("--memory-node x", "not a node"),
        ("--page-type large", "small, thp or hugetlb"),
        ("--order back", "strided or random"),
        ("--csv --json", "choose one"),
        ("--model m --range 4K", "leave out --range"),
        ("--model m", "/nonexistent"),
    ],
)
def test_bad_flags_get_a_cause(flags, complaint):
    assert re.search(complaint, probe(*flags.split(), fails=True).stderr)


def bytes_read(daemon, **options):
    done = daemon.ctl("probe", "--model", "m", "--repeat", 1, "--csv", **options)
    by_node = {row["memory_node"]: int(row["range_bytes"]) for row in rows(done)}
    assert all(row["model"] == "m" and int(row["bytes_per_second"]) > 0 for row in rows(done))
    assert "" not in by_node
    return sum(by_node.values()), done.stderr


def test_a_model_is_read_whole_and_left_as_it_was(daemon, folder, backing):
    source = write_model(folder / "m.safetensors", {"w": tensor(3 * MIB + 5)})
    daemon.load(source, "m", backing)
    before = daemon.digests("m")
    read, notes = bytes_read(daemon)
    assert read == source.stat().st_size
    assert "left out" not in notes
    table = daemon.ctl("probe", "--model", "m", "--repeat", 1).stdout
    assert re.search(r"^model +cpu:\d+ .* [\d.]+ GB/s", table, re.M)
    assert daemon.digests("m") == before
    assert "absent" in daemon.ctl("probe", "--model", "absent", check=False).stderr


@on_x86
@one_node
def test_a_model_is_read_where_a_container_forbids_the_calls(daemon, folder):
    source = write_model(folder / "m.safetensors", {"w": tensor(MIB)})
    daemon.load(source, "m")
    read, notes = bytes_read(daemon, preexec_fn=forbid_placement)
    assert read == source.stat().st_size
    assert "only node 0 has memory" in notes


def test_the_cold_part_of_a_model_is_left_out(start_daemon, folder):
    daemon = start_daemon("--budget", str(2 * SEGMENT))
    daemon.load(write_segments(folder / "m.safetensors", 4), "m", "map")
    read, notes = bytes_read(daemon)
    assert read == len(daemon.kept("m")) * SEGMENT < 4 * SEGMENT
    assert "left out" in notes

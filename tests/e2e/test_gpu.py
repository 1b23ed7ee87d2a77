"""Uploads from a real daemon, and the GPU probe, with no driver and with the double of one."""

import csv
import ctypes
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, MIB, ROOT, SEGMENT, TIMEOUT, program, write_segments
from harness.programs import assert_no_sanitizer_report

DOUBLE = {"LD_LIBRARY_PATH": str(BUILD / "double")}
BRIEF = ("probe", "--device", "gpu:1", "--page-type", "small", "--repeat", 1)


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


without_driver = pytest.mark.skipif(has_driver(), reason="this host has an NVIDIA driver")


def run(*command, env=DOUBLE, double="", check=True):
    env = os.environ | env | {"CUDA_DOUBLE": double}
    words = [str(word) for word in command]
    done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=3 * TIMEOUT)
    assert_no_sanitizer_report(done.stderr)
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    return done


def ctl(*arguments, **options):
    return run(program("weightctl"), *arguments, **options)


def upload(daemon, **options):
    env = daemon.env | DOUBLE
    return json.loads(
        run(program("weightd_uploads"), "m", 1, "careless", env=env, **options).stdout
    )


@without_driver  # A real one's version would count.
def test_a_locked_model_goes_directly(start_locking_daemon, folder, backing):
    daemon = start_locking_daemon()
    daemon.load(write_segments(folder / "m.safetensors", 5), "m", backing)
    report = upload(daemon)
    assert (report["staged_bytes"], report["why_staged"]) == (0, "")
    assert report["direct_bytes"] > 4 * SEGMENT


def test_an_older_driver_gets_only_a_copy_directly(start_locking_daemon, folder, backing):
    daemon = start_locking_daemon()
    daemon.load(write_segments(folder / "m.safetensors", 1), "m", backing)
    why = upload(daemon, double="version=12070")["why_staged"]
    assert "written out again" in why if backing == "map" else why == ""


@without_driver
def test_only_what_the_daemon_locked_goes_directly(start_locking_daemon, folder):
    daemon = start_locking_daemon("--budget", str(2 * SEGMENT))
    daemon.load(write_segments(folder / "m.safetensors", 5), "m", "map")
    report = upload(daemon)
    assert SEGMENT < report["direct_bytes"] <= daemon.model("m").locked_bytes == 2 * SEGMENT
    assert "has not locked" in report["why_staged"]


def test_a_daemon_that_may_not_lock_has_all_staged(start_unlocking_daemon, folder):
    daemon = start_unlocking_daemon()
    daemon.load(write_segments(folder / "m.safetensors", 2), "m", "map")
    assert upload(daemon)["direct_bytes"] == 0


@without_driver
def test_without_a_driver_the_errors_say_so():
    for done in (
        ctl(*BRIEF, env={}, check=False),
        run(program("weightd_uploads"), "m", 1, env={}, check=False),
    ):
        assert "there is no NVIDIA driver (libcuda.so.1: " in done.stderr
    assert "skipped: there is no NVIDIA driver" in run(ROOT / "tests/run.sh", "gpu", env={}).stdout


def test_nothing_links_a_cuda_library():
    for path in (program("weightd"), program("weightctl"), BUILD / "lib/libweightd.so"):
        needed = run("ldd", path).stdout
        assert "libc.so" in needed
        assert "libcud" not in needed
        assert "libnv" not in needed


def test_the_probe_s_rows_cover_each_memory_and_carry_the_clock():
    output = ctl(*BRIEF, "--range", "4KiB:4MiB", "--stride", "4KiB:8KiB", "--csv").stdout
    assert output.splitlines()[0].endswith(",ns_per_load,memory,sm_clock_mhz,throttle_reasons")
    rows = list(csv.DictReader(output.splitlines()))
    assert len(rows) == 3 * (1 + 2 * 10) * 2
    # The double's figures, which show that each row read the memory that it names.
    for row in rows:
        nanoseconds = {"device": 200, "managed": 300, "pinned": 1000}[row["memory"]]
        assert float(row["ns_per_load"]) == nanoseconds
        assert int(row["cycles"]) == 2 * nanoseconds * int(row["iterations"])
        assert (row["device"], row["device_name"]) == ("gpu:1", "Test double")
        assert row["page_type"] == ("small" if row["memory"] == "pinned" else "")
        assert row["sm_clock_mhz"] == "1410"
        assert row["throttle_reasons"] == "sw_power_cap+hw_thermal_slowdown"


def test_the_probe_s_tables():
    output = ctl(*BRIEF, "--range", "4KiB:8KiB").stdout
    assert "SM clock: 1410 MHz; throttling: sw_power_cap+hw_thermal_slowdown\n" in output
    assert "Uploading 8 KiB of pinned memory\n" in output
    assert " ".join(output.split("RANGE")[1].split()) == (
        "STRIDE device managed pinned small 4 KiB 64 B 200 300 1000 8 KiB 64 B 200 300 1000"
    )


def test_the_probe_takes_no_more_than_the_card_has_free():
    double = f"free={260 * MIB}"
    report = json.loads(ctl(*BRIEF, "--json", double=double).stdout)
    assert max(int(each["range_bytes"]) for each in report["latency"]) == 2 * MIB
    assert {each["range_bytes"] for each in report["bandwidth"]} == {str(2 * MIB)}
    assert any("the GPU has no room" in note["message"] for note in report["notes"])
    assert "lower --range" in ctl(*BRIEF, "--range", "4MiB", double=double, check=False).stderr


@pytest.mark.parametrize(
    ("double", "missing", "note"),
    [
        ("attribute89=0", "managed", "skipped managed memory"),
        ("cuMemHostRegister_v2=801", "pinned", "skipped small pages"),
    ],
)
def test_the_probe_says_what_it_skips(double, missing, note):
    done = ctl(*BRIEF, "--range", "4KiB", "--json", double=double)
    kinds = {each["memory"] for each in json.loads(done.stdout)["latency"]}
    assert kinds == {"device", "managed", "pinned"} - {missing}
    assert note in done.stderr
    assert "RANGE" in ctl(*BRIEF, "--range", "4KiB", double=double).stdout


@without_driver
def test_the_probe_does_without_nvml(folder):
    shutil.copy(BUILD / "double/libcuda.so.1", folder)
    done = ctl(*BRIEF, "--range", "4KiB", "--csv", env={"LD_LIBRARY_PATH": str(folder)})
    assert "libnvidia-ml.so.1" in done.stderr
    assert done.stdout.endswith(",pinned,,\n")


@pytest.mark.parametrize(
    ("double", "device", "message"),
    [
        ("cuInit=100", "gpu:0", "the NVIDIA driver does not start (cuInit: "),
        ("", "gpu:2", "there is no GPU 2"),
        ("cuModuleLoadData=222", "gpu:0", "CUDA error 222"),
        ("cuLaunchKernel=700", "gpu:0", "CUDA error 700"),
    ],
)
def test_the_probe_passes_on_the_driver_s_failures(double, device, message):
    done = ctl("probe", "--device", device, "--range", "4KiB", double=double, check=False)
    assert message in done.stderr
    assert done.stdout == ""


@pytest.mark.skipif(BUILD.name != "release", reason="only the release build is packed")
def test_the_packed_tier_is_small_and_brings_its_libraries(folder):
    archive = folder / "packed.tar.gz"
    run("bash", ROOT / "tests/gpu/pack.sh", BUILD, archive, env={})
    run("tar", "-C", folder, "-xf", archive)
    tree = folder / "weightd-gpu"
    assert sum(path.stat().st_size for path in tree.rglob("*")) < 50 * MIB
    for path in tree.glob("libexec/*"):
        found = run("ldd", path, env={"LD_LIBRARY_PATH": str(tree / "lib")}).stdout.splitlines()
        outside = {line.split()[0] for line in found if "=>" in line and str(tree) not in line}
        assert outside <= {"libc.so.6", "libm.so.6"}

    env = DOUBLE | {"PATH": f"{Path(sys._base_executable).parent}:/usr/bin:/bin"}
    done = run(tree / "run.sh", "--size-mib", 8, "--rounds", 1, env=env)
    assert "test_both_backings_go_directly" in done.stderr
    assert "Test double, 8 MiB in 300 tensors" in done.stdout

"""Fixtures for the guest tests, which tests/tiers/guest.sh runs."""

import os

# One command can read gigabytes, on an emulated processor.
os.environ.setdefault("WEIGHTD_TEST_TIMEOUT", "300")

import pytest
from demo.text import format_table
from harness import MIB
from rig import images
from rig.machine import Machine, Node

MEMORY = 768 * MIB

ROWS = pytest.StashKey[list[list[str]]]()


@pytest.fixture
def machine(tmp_path):
    """A guest for this test alone, in which the kernel must kill nobody."""
    drive = images.data_drive(2 * MEMORY)
    with Machine(tmp_path, [Node(MEMORY // 2)] * 2, {"model": drive, "stream": drive}) as machine:
        # Fewer requests emulate faster. The model's drive keeps the kernel's defaults.
        machine.run("echo 2048 >/run/drives/stream/queue/read_ahead_kb")
        yield machine
        assert machine.counter("/proc/vmstat", "oom_kill") == 0


@pytest.fixture
def free(machine):
    """The memory for the page cache, or else for the daemon and its models together."""
    machine.drop_caches()
    return machine.counter("/proc/meminfo", "MemAvailable")


@pytest.fixture
def budget(free):
    return free * 9 // 10


@pytest.fixture
def report(request):
    """Adds a row to the table of figures. Call it before asserting, so that a miss shows too."""
    rows = request.config.stash.setdefault(ROWS, [])
    return lambda work, figure, baseline="", target="": rows.append(
        [work, figure, baseline, target]
    )


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, []):
        terminalreporter.section(f"Linux {images.kernel_release()} with {MEMORY // MIB} MiB")
        terminalreporter.line(format_table(["Work", "weightd", "Page cache", "Target"], rows))

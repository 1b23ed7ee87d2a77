"""Fixtures for the stress tests. Run them with `tests/run.sh stress`."""

import pytest
from faults import FaultyDaemon
from subject import Subject


def pytest_addoption(parser):
    parser.addoption("--soak", type=float, default=20, help="seconds that the soak lasts")
    parser.addoption("--seed", type=int, default=1, help="of the random kills and the soak")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, value in report.user_properties:
            terminalreporter.write_line(f"{report.head_line}: {name}: {value}")


@pytest.fixture
def daemon():
    with Subject() as subject:
        yield subject.start()


@pytest.fixture
def faulty(folder):
    with FaultyDaemon(folder / "plan") as daemon:
        yield daemon.start()

"""Fails the system calls of a start in turn. What only the store holds must outlast that."""

import itertools
import signal

import pytest
from contents import Content
from faults import CHANGES, Mode
from harness import KIB

NAME = "m"


def assert_survives(daemon, content, kind, number, mode):
    daemon.kill()
    with daemon.failing(kind, number, mode):
        if daemon.try_to_start():
            daemon.end(signal.SIGKILL)
    daemon.start()
    assert daemon.served(NAME) == content.digests, f"lost to {kind} {number}: `{daemon.fault}`"


@pytest.fixture
def published(faulty, folder):
    content = Content.make("published", folder, 1, 12 * KIB)
    content.serve(faulty, NAME)
    return content


@pytest.mark.parametrize(
    ("mode", "kinds"), [(Mode.ONCE, (*CHANGES, "open")), (Mode.KILL, CHANGES)], ids=["once", "kill"]
)
def test_a_start_that_fails_at_any_step_loses_nothing(
    faulty, published, record_property, mode, kinds
):
    steps = 0
    for kind in kinds:
        for number in itertools.count(1):
            assert_survives(faulty, published, kind, number, mode)
            if not faulty.fault:
                break
            steps += 1
    record_property("steps", steps)
    assert steps


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_start_without_enough_threads_ends_and_loses_nothing(faulty, published, number):
    assert_survives(faulty, published, "clone", number, Mode.ONCE)
    assert faulty.fault

"""Fixtures for the end-to-end tests. WEIGHTD_BUILD_DIR names the build (default: build/release)."""

import contextlib
import os
import pty
import resource

import pytest
from harness import MIB, host
from harness.daemon import RpcDaemon


@pytest.fixture
def terminal():
    """The end that a test reads, and the end that a program writes."""
    screen, device = pty.openpty()
    yield screen, device
    os.close(screen)
    os.close(device)


@pytest.fixture
def make_daemon():
    """Makes daemons that are not started yet, and checks that each ends cleanly."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(RpcDaemon(*flags, **options))


@pytest.fixture
def start_daemon(make_daemon):
    """Like make_daemon, but each is ready to serve."""
    return lambda *flags, **options: make_daemon(*flags, **options).start()


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def ordinary_user():
    """A uid without privileges: our own, unless that is root's."""
    return os.getuid() or host.NOBODY


@pytest.fixture
def start_locking_daemon(start_daemon):
    """Like start_daemon, for tests that need real locks on up to 128 MiB."""

    def start(*flags):
        if not host.can_lock(128 * MIB):
            pytest.skip("this user may not lock 128 MiB; raise `ulimit -l`")
        return start_daemon(*flags)

    return start


@pytest.fixture
def start_unlocking_daemon(start_daemon, ordinary_user):
    """Like start_daemon, as an ordinary user whose lock limit is less than a segment."""

    def start(*flags):
        limit = min(8 * MIB, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] % 2**64)
        return start_daemon(*flags, user=ordinary_user, limits={"memlock": limit})

    return start

"""Fixtures for the end-to-end tests. WEIGHTD_BUILD_DIR names the build (default: build/release)."""

import contextlib
import os

# Children here only ever exec, and gRPC's fork handlers would log a line for each.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import pytest

pytest.register_assert_rewrite("harness")

from harness import Daemon, host  # noqa: E402


@pytest.fixture
def folder():
    """An empty folder on a disk. Unlike tmp_path, it is open to other users."""
    with host.scratch_folder(host.DISK) as path:
        yield path


@pytest.fixture
def make_daemon():
    """Makes daemons that are not started yet, and checks that each ends cleanly."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Daemon(*flags, **options))


@pytest.fixture
def start_daemon(make_daemon):
    """Like make_daemon, but each is ready to serve."""
    return lambda *flags, **options: make_daemon(*flags, **options).start()


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture(params=["map", "copy"])
def backing(request):
    return request.param


@pytest.fixture
def ordinary_user():
    """A uid without privileges: our own, unless that is root's."""
    return os.getuid() or host.NOBODY

"""What every tier in Python shares."""

import os

import pytest

# Children here only ever exec, and gRPC's fork handlers would log a line for each.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

pytest.register_assert_rewrite("harness", "contents", "rig", "subject", "wine")


@pytest.fixture
def folder():
    """An empty folder on a disk. Unlike tmp_path, it is open to other users."""
    from harness import host  # Late, since a tier may first set the harness's timeout.

    with host.scratch_folder(host.DISK) as path:
        yield path


@pytest.fixture(params=["map", "copy"])
def backing(request):
    return request.param

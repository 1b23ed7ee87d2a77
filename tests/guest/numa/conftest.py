import pytest
from harness import MIB
from rig import images
from rig.machine import Machine, Node
from rig.matrices import write_matrices
from rig.programs import GuestDaemon
from rig.witness import TARGET

NODE_MEMORY = 384 * MIB


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    return write_matrices(tmp_path_factory.mktemp("matrices"))


@pytest.fixture(scope="package")
def guest(tmp_path_factory, model):
    drives = {model.name: model.drive, "stream": images.data_drive(4 * NODE_MEMORY)}
    with Machine(tmp_path_factory.mktemp("guest"), [Node(NODE_MEMORY)] * 2, drives) as guest:
        guest.run("echo 2048 >/run/drives/stream/queue/read_ahead_kb")
        model.hand_to_user(guest)
        yield guest


@pytest.fixture
def machine(guest, model):
    """The shared guest with the model cold. The kernel must kill nobody during the test."""
    model.make_cold(guest)
    kills = guest.counter("/proc/vmstat", "oom_kill")
    yield guest
    assert guest.counter("/proc/vmstat", "oom_kill") == kills


@pytest.fixture
def daemon(machine, model):
    """It has no capability."""
    with GuestDaemon(machine, 4 * model.bytes) as daemon:
        yield daemon


@pytest.fixture
def assert_placed(report):
    """Checks a sighting against a policy that lists its nodes, and reports the figures."""

    def check(work, sighting, policy, backing):
        share = sighting.share(policy)
        figure = f"{share:.2%} placed" + (
            f", {sighting.huge:.0%} huge" if backing == "copy" else ""
        )
        report(work, figure, target=f"{TARGET:.0%}")
        assert share >= TARGET, sighting
        assert sighting.intact
        # This kernel gives files on ext4 only small pages.
        assert backing == "map" or sighting.huge_bytes == sighting.model.huge_bytes

    return check

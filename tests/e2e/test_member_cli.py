"""weightctl for a member of the daemon's group, and for someone outside it."""

import json
import os
import re
import signal
import socket
import subprocess

import pytest
from demo.programs import as_user
from harness import TIMEOUT, program, tensor, write_model
from harness.attach import frame
from harness.console import read_until
from test_cli_mocked import answer, serving

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can run as other users")

# Numeric ids need no accounts. The daemon's group is its user's own.
OPERATOR = GROUP = 64201
MEMBER = as_user(64202) | {"extra_groups": [GROUP]}
OUTSIDER = as_user(64203)
TENSORS = {"w": tensor(4096)}


@pytest.fixture
def shared(start_daemon, folder):
    """A daemon whose members may load from `folder / "root"`."""
    (folder / "root").mkdir()
    return start_daemon("--group", str(GROUP), "--model-root", str(folder / "root"), user=OPERATOR)


@pytest.fixture
def source(shared, folder):
    return write_model(folder / "root/tiny.safetensors", TENSORS)


def refusal(daemon, user, *arguments):
    done = daemon.ctl(*arguments, check=False, **user)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def test_a_member_loads_at_the_lowest_priority(shared, source, backing):
    loaded = shared.ctl("load", source, "--backing", backing, **MEMBER)
    assert re.match(rf"Loaded tiny: 1 tensor, [\d.]+ KiB, {backing} backing", loaded.stdout)
    assert shared.ctl("cat", "tiny", "w", text=False, **MEMBER).stdout == TENSORS["w"].data
    overview = shared.ctl("status", **MEMBER).stdout
    assert re.search(r"^tiny +serving +lowest ", overview, re.M)
    assert re.search(rf"^tiny +for the member '{MEMBER['user']}'$", overview, re.M)


def test_a_member_replaces_nothing(shared, source):
    before = shared.load(source, "tiny", "copy")
    (source.parent / "other").mkdir()
    other = write_model(source.parent / "other" / source.name, {"v": tensor(8)})
    assert "only an operator" in refusal(shared, MEMBER, "load", other, "--name", "tiny")
    assert shared.ctl("load", other, **MEMBER).stdout.startswith("Loaded tiny-2: ")
    again = shared.ctl("load", source, "--name", "tiny", "--backing", "map", "--json", **MEMBER)
    assert json.loads(again.stdout)["version"] == shared.model("tiny").version == before.version
    assert "loaded already, and keeps its options" in again.stderr


def test_the_daemons_refusals_reach_a_member(shared, source, folder):
    outside = write_model(folder / "outside.safetensors", TENSORS)
    assert "root" in refusal(shared, MEMBER, "load", outside).replace(str(folder), "")
    assert "pin" in refusal(shared, MEMBER, "load", source, "--pin")
    assert not shared.status().models


def test_a_member_waits_for_an_evicted_model(shared, source):
    shared.load(source, "m", "copy")
    shared.evict("m")
    assert "warming" in shared.ctl("wait", "m", **MEMBER).stderr
    assert shared.evicted() == []
    assert shared.ctl("wait", **MEMBER).stderr == ""


def test_a_member_is_told_who_may_administer(shared, source):
    shared.load(source, "m")
    changes = [[command, "m"] for command in ("unload", "evict", "pin", "prefetch", "verify")]
    for arguments in (*changes, ["move", "m", "none"], ["reload"]):
        assert f"only the daemon's user ('{OPERATOR}') and root" in refusal(
            shared, MEMBER, *arguments
        )
    report = shared.ctl("doctor", **MEMBER).stdout
    assert re.search(r"^ok +permissions +you are a member", report, re.M)


def test_an_outsider_is_told_to_join(shared, source):
    remedy = f"sudo usermod -aG {GROUP} {OUTSIDER['user']}"
    for arguments in (["status"], ["load", source], ["unload", "m"], ["cat", "m", "w"], ["wait"]):
        assert remedy in refusal(shared, OUTSIDER, *arguments)
    report = shared.ctl("doctor", check=False, **OUTSIDER)
    assert report.returncode == 1
    assert re.search(rf"^problem +permissions .*\n +fix: .*{remedy}", report.stdout, re.M)


def test_a_private_daemon_has_no_group_to_join(start_daemon):
    assert "serves only its own user" in refusal(start_daemon(user=OPERATOR), OUTSIDER, "status")


def test_ctrl_c_cancels_a_members_load(daemon, folder, terminal):
    """Against a mock, whose load lasts for as long as the test needs."""
    screen, device = terminal
    client_frame, daemon_frame = map(daemon.admin.message, ("ClientFrame", "DaemonFrame"))
    progress = {"stage": "STAGE_READING", "done_bytes": 50, "total_bytes": 100}
    command = [program("weightctl", MEMBER["user"]), "--runtime-dir", folder, "load", "/x"]

    def heed_ctrl_c():  # A shell starts its background jobs with SIGINT ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with (
        serving(folder / "status.sock", "Models", GetStatus=answer(daemon, "GetStatusResponse")),
        socket.create_server(str(folder / "admin.sock"), family=socket.AF_UNIX),
        socket.create_server(str(folder / "attach.sock"), family=socket.AF_UNIX) as listener,
    ):
        for name, mode in (("admin", 0o600), ("status", 0o660), ("attach", 0o660)):
            os.chown(folder / f"{name}.sock", -1, GROUP)
            os.chmod(folder / f"{name}.sock", mode)
        listener.settimeout(TIMEOUT)
        command += ["--numa", "bind:0"]
        with subprocess.Popen(command, stderr=device, preexec_fn=heed_ctrl_c, **MEMBER) as load:
            with listener.accept()[0] as peer:
                peer.settimeout(TIMEOUT)
                request = client_frame.FromString(peer.recv(4096)[4:]).attach.load
                assert (request.source.location, request.numa) == ("/x", "bind:0")
                peer.sendall(frame(daemon_frame(progress=progress).SerializeToString()))
                assert re.search(r"reading \[=+ +\] +50%", read_until(screen, b"%"))
                load.send_signal(signal.SIGINT)
                assert client_frame.FromString(peer.recv(4096)[4:]).HasField("cancel")
            assert load.wait(TIMEOUT) == -signal.SIGINT

"""The files that the daemon stores: old, damaged and newer ones, and ones that it cannot write."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, digests, host, program, tensor, wait_until, write_model
from harness.builder import publish
from harness.rpc import refused

TENSORS = {"w": tensor(10_000)}
FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture
def source(folder):
    return write_model(folder / "m.safetensors", TENSORS)


def contents(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files}


def rewrite(path, change):
    path.chmod(0o600)
    path.write_bytes(change(path.read_bytes()))


def limited_to(known, shown):
    """Later releases add fields."""
    if not isinstance(known, dict):
        return shown
    return {key: limited_to(value, shown.get(key)) for key, value in known.items()}


@pytest.mark.parametrize("fixture", ["state-1", "state-2"])
def test_what_an_earlier_release_stored_opens_whole(make_daemon, fixture):
    stored = FIXTURES / fixture
    daemon = make_daemon("--config", str(stored / "weightd.toml"))
    for name, place in {"state": daemon.state_dir, "store": daemon.store_dir}.items():
        shutil.copytree(stored / name, place, symlinks=True)
        for path in (place, *place.rglob("*/")):
            path.chmod(0o700)
    expected = json.loads((stored / "expected.json").read_text())

    for _ in ("as it was stored", "as this release stores it again"):
        status = daemon.start().settled()
        assert not status.notes
        assert sorted(each.name for each in status.failed) == expected["needs_its_source"]
        shown = json.loads(daemon.ctl("status", "--json").stdout)["models"]
        assert [each["name"] for each in shown] == sorted(expected["models"])
        for model in shown:
            name = model["name"]
            wanted = expected["models"][name]
            assert limited_to(wanted["status"], model) == wanted["status"]
            listed = [[each.name, each.dtype, list(each.shape)] for each in daemon.tensors(name)]
            assert listed == wanted["tensors"]
            if "digests" in wanted:
                assert daemon.digests(name) == wanted["digests"]
                assert Path(model["path"]).exists()
        incomplete = [each.name for each in status.models if daemon.notes(each.name, "incomplete")]
        assert incomplete == (
            ["converted", "org/sharded", "second-name"] if fixture == "state-1" else []
        )
        daemon.kill()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:10],
        lambda data: data[:-1],
        lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
        lambda data: bytes(len(data)),
        lambda data: data.replace(b" 2 ", b" 0 ", 1),
    ],
    ids=["empty", "cut in its header", "cut short", "a flipped bit", "zeros", "format 0"],
)
def test_a_damaged_catalog_is_set_aside_and_copies_are_recovered(daemon, source, damage):
    daemon.load(source, "mapped", "map")
    daemon.load(source, "first-name", "copy", priority=4)
    daemon.load(source, "org/100%+", "copy")
    daemon.unload("first-name")
    publish(daemon, TENSORS, name="published")
    daemon.kill()
    source.unlink()
    rewrite(daemon.state_dir / "catalog", damage)
    damaged = (daemon.state_dir / "catalog").read_bytes()

    status = daemon.start().settled()
    aside = daemon.state_dir / "catalog.damaged-1"
    assert aside.read_bytes() == damaged
    assert f"warning: the saved state is damaged, and was set aside as {aside}" in daemon.log
    assert [note.topic for note in status.notes] == ["damaged-state"]
    assert {each.name: each.priority for each in status.models} == {"org/100%+": 4, "published": 0}
    assert daemon.digests("org/100%+") == daemon.digests("published") == digests(TENSORS)


def test_a_second_damaged_catalog_does_not_replace_the_first(daemon):
    for text in ("first", "second"):
        daemon.stop()
        (daemon.state_dir / "catalog").write_text(text)
        daemon.start()
    aside = sorted(daemon.state_dir.glob("catalog.damaged-*"))
    assert [path.read_text() for path in aside] == ["first", "second"]


def test_damaged_descriptors_cost_only_a_load(daemon, source):
    daemon.load(source, "m", "map")
    daemon.kill()
    (descriptors,) = (daemon.state_dir / "descriptors").iterdir()
    rewrite(descriptors, lambda data: data[:-3])
    assert daemon.start().digests("m") == digests(TENSORS)
    assert f"{descriptors}: its checksum does not match" in daemon.log


@pytest.mark.parametrize("which", ["catalog", "record"])
def test_what_a_newer_daemon_wrote_is_left_alone(daemon, source, which):
    daemon.load(source, "mapped", "map")
    daemon.load(source, "m", "copy")
    daemon.kill()
    file = daemon.state_dir / "catalog"
    if which == "record":
        (file,) = (daemon.store_dir / "records").iterdir()
    rewrite(file, lambda data: f"weightd {which} 3\nwhatever comes then".encode())
    before = contents(daemon.state_dir, daemon.store_dir)

    said = daemon.refusal()
    assert f"{file}: it is in format 3" in said
    assert "run the newer weightd" in said
    assert contents(daemon.state_dir, daemon.store_dir) == before


def test_a_failure_to_save_is_shown_and_then_mended(daemon, source):
    daemon.load(source, "before", "copy")
    saved = (daemon.state_dir / "catalog").read_bytes()
    obstacle = daemon.state_dir / "catalog.new"
    obstacle.mkdir()

    model = daemon.load(source, "m", "copy")
    assert ["not saved" in note.message for note in model.notes if note.topic == "state"] == [True]
    assert [note.topic for note in daemon.status().notes] == ["state"]
    assert daemon.status().counters.failed_saves > 0
    assert (daemon.state_dir / "catalog").read_bytes() == saved
    assert daemon.digests("m") == digests(TENSORS)

    with refused("took effect", "not saved"):
        daemon.pin("m")

    obstacle.rmdir()
    daemon.pin("before")
    assert not daemon.status().notes
    daemon.kill()
    assert daemon.start().digests("m") == digests(TENSORS)


def test_a_copy_that_replaced_another_needs_no_save(daemon):
    newer = {"w": tensor(100, seed=1)}
    publish(daemon, TENSORS, key="1")
    (daemon.state_dir / "catalog.new").mkdir()
    publish(daemon, newer, key="2")
    wait_until(lambda: not daemon.status().retired, "the old one is freed")
    daemon.kill()
    assert daemon.start().digests("m") == digests(newer)


def test_the_state_is_private_and_holds_nothing_stale(daemon, source):
    daemon.load(source, "m", "map")
    assert len(list((daemon.state_dir / "descriptors").iterdir())) == 1
    assert all(path.stat().st_mode & 0o077 == 0 for path in daemon.state_dir.rglob("*"))
    daemon.unload("m")
    assert not list((daemon.state_dir / "descriptors").iterdir())


def test_two_daemons_cannot_share_a_state_folder(daemon, make_daemon):
    second = make_daemon()
    second.state_dir = daemon.state_dir
    assert "already running" in second.refusal()


def test_a_state_folder_that_others_can_write_is_refused(make_daemon):
    daemon = make_daemon()
    daemon.state_dir.mkdir()
    daemon.state_dir.chmod(0o777)
    assert f"'{daemon.state_dir}': other users can write" in daemon.refusal()


def test_without_a_home_it_runs_and_says_that_nothing_is_saved(folder):
    (folder / "home").touch()
    env = os.environ | {"HOME": f"{folder}/home", "WEIGHTD_RUNTIME_DIR": f"{folder}/run"}
    env.pop("XDG_STATE_HOME", None)

    def status():
        ask = [program("weightctl"), "status", "--json"]
        return subprocess.run(ask, env=env, capture_output=True).stdout

    with (
        host.scratch_folder(host.TMPFS) as memory,
        subprocess.Popen([program("weightd"), "--store-dir", memory], env=env) as process,
    ):
        try:
            (note,) = json.loads(wait_until(status, "the daemon answers"))["notes"]
        finally:
            process.terminate()
    assert "nothing is saved" in note["message"]
    assert process.returncode == 0

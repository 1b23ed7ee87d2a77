"""No path or link leads a member outside the model roots."""

import itertools
import os
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import (
    digests,
    host,
    tensor,
    wait_until,
    write_model,
    write_shards,
)
from harness.people import GROUP, MEMBER, OWNER
from harness.rpc import refused
from members import COPY, TENSORS, denial, load_as

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can act as other users")


def test_without_roots_a_member_loads_nothing(start_daemon, source):
    daemon = start_daemon("--group", str(GROUP), user=OWNER, groups=[GROUP])
    assert "it has none" in denial(load_as(MEMBER, daemon, source))


def test_a_root_that_a_member_turns_into_a_link_is_ignored(daemon, root, source, secret):
    root.rename(root.with_name("moved"))
    root.symlink_to(secret.parent)
    os.lchown(root, MEMBER.uid, -1)
    assert "ignored as unsafe" in denial(load_as(MEMBER, daemon, root / secret.name))
    with refused("model_roots"):
        daemon.load(root / secret.name)


def test_no_path_leads_a_member_outside(daemon, root, secret):
    private = secret.parent
    (root / "file.safetensors").symlink_to(secret)
    (root / "folder").symlink_to(private)
    (root / "dangling").symlink_to(private / "absent")
    (root / "holds-a-link").mkdir()
    (root / "holds-a-link/model.safetensors").symlink_to(secret)
    (root / "magic").symlink_to(f"/proc/self/root{secret}")
    ways = [
        secret,
        private,
        private / "absent",
        f"{root}/../{private.name}/{secret.name}",
        f"{root}/absent/../../{private.name}/{secret.name}",
        root / "folder" / secret.name,
        root / "folder/absent",
        *(root / name for name in ("file.safetensors", "folder", "dangling", "magic")),
    ]
    for raw in (False, True):
        for way in ways:
            message = denial(load_as(MEMBER, daemon, way, source={"raw": raw}))
            # The same words whether or not something is there.
            assert message.startswith(f"{way}: it does not lead to anything beneath"), message
    denial(load_as(MEMBER, daemon, root / "holds-a-link"))
    assert not daemon.status().models


def test_a_cache_is_inside_or_outside_like_any_folder(daemon, root, secret):
    for cache in (root, secret.parent):
        snapshot = cache / "models--org--name/snapshots/abc"
        blob = write_model(snapshot.parents[1] / "blobs/1", TENSORS)
        snapshot.mkdir(parents=True)
        (snapshot / "model.safetensors").symlink_to("../../blobs/1")
    inside = load_as(MEMBER, daemon, "hf:org/name", source={"cache_dir": str(root)})
    assert inside[1] == [blob.read_bytes()]
    for location in ("hf:org/name", "hf:org/absent", "ollama:name"):
        denial(load_as(MEMBER, daemon, location, source={"cache_dir": str(secret.parent)}))


@pytest.mark.parametrize("options", [COPY, {"dtype": "f16"}], ids=str)
def test_a_side_file_that_leads_outside_fails_the_load(daemon, root, secret, options):
    model = write_shards(root / "model", {"w": tensor(8, 8, dtype="F32")}, 1)
    (model / "config.json").symlink_to(secret.with_name("config.json"))
    (model / "tokenizer.json").write_text("{}")
    assert "config.json" in denial(load_as(MEMBER, daemon, model, "m", **options))
    assert not daemon.status().models

    excluding = {"source": {"exclude": ["config.json"]}, **options}
    assert load_as(MEMBER, daemon, model, "m", **excluding)[0].attached.name == "m"
    copy = Path(daemon.model("m").path)
    assert (copy / "tokenizer.json").exists()
    assert not any(b"the-secret" in each.read_bytes() for each in copy.iterdir())


def test_an_index_that_leads_outside_is_not_read(daemon, root, secret):
    model = write_shards(root / "model", TENSORS, 1, index=False)
    secret.with_name("index").write_text('{"weight_map": {"w": "the-secret.safetensors"}}')
    (model / "model.safetensors.index.json").symlink_to(secret.with_name("index"))
    last, _ = load_as(MEMBER, daemon, model, "m")
    assert "the-secret" not in str(last) + str(daemon.status())


@pytest.mark.parametrize("swapped", ["model.safetensors", "config.json", ""], ids=repr)
def test_a_link_swapped_in_during_loads_reveals_nothing(daemon, root, secret, swapped):
    model = write_model(root / "model/model.safetensors", TENSORS).parent
    (model / "config.json").write_text("{}")
    (root / "spare").symlink_to(secret.parent / swapped)
    for place in (root, model):
        place.chmod(0o777)  # The thread is the member whenever this process is.
    resting, done = threading.Event(), threading.Event()

    def swap():
        chance = random.Random(0)
        while not done.is_set():
            host.exchange(root / "spare", model / swapped)
            if resting.is_set():
                time.sleep(10 ** chance.uniform(-4, -1.5))

    def is_served(name):
        last, files = load_as(MEMBER, daemon, model, name, **COPY)
        assert "the-secret" not in str(last)
        assert not any(b"the-secret" in data for data in files)
        if files:
            with daemon.paused():
                copies = (daemon.store_dir / "models" / name).iterdir()
                assert not any(b"the-secret" in each.read_bytes() for each in copies)
            daemon.unload(name)  # Or the next would share it, and copy nothing.
        return bool(files)

    swapper = ThreadPoolExecutor().submit(swap)
    names = (f"m{number}" for number in itertools.count())
    try:
        for _ in range(200):
            is_served(next(names))
        resting.set()  # At full speed the swaps can spoil every load before it copies anything.
        for _ in range(20):
            wait_until(lambda: is_served(next(names)), "a load has got through")
    finally:
        done.set()
        swapper.result()


@pytest.mark.parametrize("by", ["member", "operator", "operator, through a link from outside"])
@pytest.mark.parametrize("restart", [False, True], ids=["patrol", "restart"])
def test_a_link_put_there_later_is_not_followed(daemon, source, root, secret, by, restart):
    named = source
    if "link" in by:
        named = root.with_name("m.safetensors")
        named.symlink_to(source)
    if by == "member":
        load_as(MEMBER, daemon, named, "m")
    else:
        daemon.load(named, "m", "map")
    if restart:
        daemon.stop()
    (root / "next").symlink_to(secret)
    (root / "next").rename(source)

    if restart:
        assert not daemon.start().settled().models
        assert re.search("load failed 'm': .*model_roots", daemon.log)
    else:
        wait_until(lambda: daemon.notes("m", "source"), "the daemon has noticed")
        assert daemon.digests("m") == digests(TENSORS)
    with refused("model_roots"):
        daemon.load(named, "again")


def test_a_reload_changes_the_roots(start_daemon, folder, source, root):
    file = folder / "weightd.toml"
    file.write_text(f"group = {GROUP}")
    daemon = start_daemon("--config", str(file), user=OWNER, groups=[GROUP])
    denial(load_as(MEMBER, daemon, source))
    (folder / "link").symlink_to(root)
    file.write_text(f'group = {GROUP}\nmodel_roots = ["link"]')
    daemon.admin.call("Admin/Reload")
    assert load_as(MEMBER, daemon, source)[1] == [source.read_bytes()]

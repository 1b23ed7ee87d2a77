"""A bad source gets an error with the file and the cause, and changes nothing."""

import json
import os
import struct
from pathlib import Path

import pytest
from harness import digests, encode, tensor, wait_until, write_model, write_shards
from harness.rpc import refused

GOOD = {"a": tensor(100), "b": tensor(200), "c": tensor(300)}


def entry(begin, end, **changes):
    return {"dtype": "U8", "shape": [end - begin], "data_offsets": [begin, end]} | changes


# The file's content, and a word of the cause.
BAD_FILES = {
    "empty": (b"", "empty"),
    "a web page": (b"<!DOCTYPE html><html>Sign in</html>", "web page"),
    "header past the end": (struct.pack("<Q", 5000) + b"{}", "header"),
    "header over the limit": (struct.pack("<Q", 100_000_001) + b"{}", "header"),
    "broken JSON": (encode(b'{"w": {'), "JSON"),
    "NUL padding": (encode(b"{}\0\0"), "JSON"),
    "deep nesting": (encode(b'{"w": {"x": ' + b"[" * 100_000), "JSON"),
    "truncated data": (encode({"w": entry(0, 8)}, bytes(7)), "last tensor"),
    "hole": (encode({"v": entry(0, 2), "w": entry(4, 8)}, bytes(8)), "hole"),
    "overlap": (encode({"v": entry(0, 6), "w": entry(4, 8)}, bytes(8)), "overlaps"),
    "wrong size": (encode({"w": entry(0, 8, shape=[3])}, bytes(8)), "needs 3 bytes"),
    "negative shape": (encode({"w": entry(0, 8, shape=[-8])}, bytes(8)), "negative"),
    "huge shape": (encode({"w": entry(0, 0, shape=[2**40, 2**40])}), "overflows"),
    "half a byte": (encode({"w": entry(0, 1, dtype="F4")}, bytes(1)), "whole number"),
    "no dtype": (encode({"w": {"shape": [0], "data_offsets": [0, 0]}}), "dtype"),
    "numeric metadata": (encode({"__metadata__": {"step": 1}}), "metadata"),
    "repeated name": (
        encode(
            f'{{"w": {json.dumps(entry(0, 1))}, "w": {json.dumps(entry(1, 2))}}}'.encode(), b"ab"
        ),
        "duplicate",
    ),
}


@pytest.fixture
def expect_refusal(daemon, folder, backing):
    """Has a source try to replace a model in use, and checks that it leaves no trace."""
    good = daemon.load(write_model(folder / "good.safetensors", GOOD), "m", backing)
    entries, used = daemon.store_entries(), daemon.status().used_bytes

    def expect(source, *words):
        with refused(*words):
            daemon.load(source, "m", backing)
        wait_until(lambda: daemon.store_entries() == entries, "the store is as it was")
        status = daemon.status()
        assert [model.version for model in status.models] == [good.version]
        assert (status.used_bytes, list(status.loading)) == (used, [])
        assert daemon.digests("m") == digests(GOOD)

    return expect


def test_malformed_files(expect_refusal, folder, subtests):
    source = folder / "bad.safetensors"
    for case, (content, cause) in BAD_FILES.items():
        with subtests.test(case):
            source.write_bytes(content)
            expect_refusal(source, source, cause)


def test_sources_that_are_no_files_of_weights(expect_refusal, folder):
    os.mkfifo(folder / "fifo")
    (folder / "dangling").symlink_to("nowhere")
    (folder / "loop").symlink_to("loop")
    (folder / "bare").mkdir()
    for name in ("absent", "fifo", "dangling", "loop", "bare"):
        expect_refusal(folder / name, folder / name)
    expect_refusal(Path("relative.safetensors"), "relative.safetensors", "absolute")


@pytest.mark.parametrize("index", [True, False])
def test_a_missing_shard(expect_refusal, folder, index):
    shard = write_shards(folder / "llm", GOOD, 3, index) / "model-00002-of-00003.safetensors"
    shard.unlink()
    expect_refusal(folder / "llm", shard.name, "missing")


def test_shards_that_repeat_a_tensor_with_no_index_to_decide(expect_refusal, folder):
    shards = write_shards(folder / "llm", GOOD, 3, index=False)
    shard = shards / "model-00003-of-00003.safetensors"
    write_model(shard, {"a": tensor(1)})
    expect_refusal(folder / "llm", shard, "duplicate")


def test_an_index_that_points_outside_its_folder(expect_refusal, folder):
    index = write_shards(folder / "llm", GOOD, 3) / "model.safetensors.index.json"
    for outside in ("../good.safetensors", str(folder / "good.safetensors")):
        index.write_text(json.dumps({"weight_map": {"a": outside}}))
        expect_refusal(folder / "llm", index, "outside")


def test_a_file_that_the_daemon_may_not_read(start_daemon, folder, ordinary_user):
    source = write_model(folder / "m.safetensors", GOOD)
    source.chmod(0)
    with refused(source, code="PERMISSION_DENIED"):
        start_daemon(user=ordinary_user).load(source)

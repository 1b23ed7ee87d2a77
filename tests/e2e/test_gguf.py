"""GGUF and .sbs files arrive unchanged through a real daemon."""

import hashlib
import os
import random
import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Ggml


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def blocks(kind, rows=3):
    """Random rows of two blocks each, as the bytes that the gguf package takes."""
    _, size = gguf.GGML_QUANT_SIZES[kind]
    data = random.Random(kind.name).randbytes(rows * 2 * size)
    return np.frombuffer(data, np.uint8).reshape(rows, -1)


def write_gguf(path, kinds, prepare=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    prepare(writer)
    for kind in kinds:
        writer.add_tensor(kind.name, blocks(kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_sbs(path, blobs, version):
    directory_size = 16 + 32 * len(blobs)
    file = bytearray(directory_size if version == 1 else 16)
    ranges = b""
    for data in blobs.values():
        file += bytes(-len(file) % 256)
        ranges += struct.pack("<QQ", len(file), len(data))
        file += data
    file += bytes(65536 - len(file))
    directory = b"".join(key.encode().ljust(16, b"\0") for key in blobs) + ranges
    header = b"SBS\n" + struct.pack("<IQ", len(blobs), len(file))
    if version == 1:
        file[:directory_size] = header + directory
    else:
        file[:16] = b"SBS\n" + struct.pack("<IQ", 0, 65536)
        file[-directory_size:] = directory + header
    path.write_bytes(file)
    return path


def metadata(daemon):
    return dict(daemon.admin.call("Models/GetMetadata", name="m").metadata)


def refusal(daemon, source):
    result = daemon.ctl("load", source, check=False)
    assert result.returncode > 0
    assert source.name in result.stderr
    return result.stderr


@pytest.mark.parametrize("alignment", [32, 64])
def test_every_type_of_the_gguf_package(daemon, folder, backing, alignment):
    # The package gives Q8_1 blocks of 40 bytes, and ggml gives them 36.
    kinds = [kind for kind in Ggml if kind != Ggml.Q8_1]
    source = write_gguf(folder / "m.gguf", kinds, lambda w: w.add_custom_alignment(alignment))
    model = daemon.load(source, backing=backing)

    assert model.format == "gguf"
    assert daemon.digests("m") == {kind.name: sha256(blocks(kind)) for kind in kinds}
    for found in daemon.tensors("m"):
        block, _ = gguf.GGML_QUANT_SIZES[Ggml[found.name]]
        assert (found.dtype, found.shape) == (found.name, [3, 2 * block])
        assert found.alignment >= alignment


def test_a_vocabulary_with_no_tensors(daemon, folder, backing):
    def prepare(writer):
        writer.add_block_count(2)
        writer.add_array("languages", ["en", "日本語"])
        writer.add_token_list([f"token {i}" for i in range(150_000)])
        writer.add_add_bos_token(True)

    assert daemon.load(write_gguf(folder / "m.gguf", [], prepare), "m", backing).tensor_count == 0
    assert metadata(daemon) == {
        "general.architecture": "llama",
        "llama.block_count": "2",
        "languages": '["en", "日本語"]',
        "tokenizer.ggml.tokens": "array of 150000 string",
        "tokenizer.ggml.add_bos_token": "true",
    }


def test_a_split_model_whose_first_part_has_no_tensors(daemon, folder, backing):
    kinds = [Ggml.F16, Ggml.Q4_K, Ggml.Q8_0]
    write_gguf(folder / "m.gguf", kinds, split_max_tensors=2, small_first_shard=True)
    assert daemon.load(folder / "m-00002-of-00003.gguf", "m", backing).file_count == 3
    assert daemon.digests("m") == {kind.name: sha256(blocks(kind)) for kind in kinds}


def test_an_unknown_type_and_an_empty_tensor_past_the_end(daemon, folder, backing):
    head = b"GGUF" + struct.pack("<IQQ", 3, 3, 0)
    for name, length, kind, offset in [(b"a", 32, 4, 0), (b"b", 3, 24, 32), (b"c", 0, 0, 64)]:
        head += struct.pack("<Q1sIQIQ", 1, name, 1, length, kind, offset)
    novel = bytes(range(32))
    (folder / "m.gguf").write_bytes(head + bytes(-len(head) % 32) + novel + b"xyz")

    model = daemon.load(folder / "m.gguf", "m", backing)
    assert "opaque" in {note.topic for note in model.notes}
    assert [found.dtype for found in daemon.tensors("m")] == ["OPAQUE", "I8", "F32"]
    assert daemon.digests("m") == {"a": sha256(novel), "b": sha256(b"xyz"), "c": sha256(b"")}


def test_a_big_endian_file_is_refused(daemon, folder):
    source = write_gguf(folder / "m.gguf", [], endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in refusal(daemon, source)


@pytest.mark.parametrize("version", [1, 2])
def test_sbs_with_scales_and_a_tokenizer(daemon, folder, backing, version):
    tensors = {"sfp0": random.Random(0).randbytes(15), "nuq0": random.Random(1).randbytes(183)}
    toc = struct.pack("<II4s5IfI", 9, 1, b"sfp0", 3, 1, 15, 3, 5, 2.5, 5)
    toc += struct.pack("<II4s5IfI", 9, 1, b"nuq0", 4, 1, 183, 7, 43, 1, 43)
    source = write_sbs(folder / "m.sbs", {**tensors, "tokenizer": b"words", "toc": toc}, version)

    assert daemon.load(source, backing=backing).format == "sbs"
    assert daemon.digests("m") == {name: sha256(data) for name, data in tensors.items()}
    assert {(t.dtype, tuple(t.shape), t.scale) for t in daemon.tensors("m")} == {
        ("SFP", (3, 5), 2.5),
        ("NUQ", (7, 43), 1),
    }
    offset, size = (int(metadata(daemon)[f"blob.tokenizer.{key}"]) for key in ("offset", "bytes"))
    assert source.read_bytes()[offset:][:size] == b"words"


def test_unfinished_downloads_are_refused(daemon, folder):
    for source in (
        write_gguf(folder / "m.gguf", [Ggml.Q4_K]),
        write_sbs(folder / "v1.sbs", {"Fa": b"abcd"}, 1),
        write_sbs(folder / "v2.sbs", {"Fa": b"abcd"}, 2),
    ):
        os.truncate(source, source.stat().st_size - 100)
        assert "truncated" in refusal(daemon, source)

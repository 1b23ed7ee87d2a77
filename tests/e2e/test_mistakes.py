"""Things handed over in place of weights. Each gets its own message, and a remedy."""

import bz2
import gzip
import io
import lzma
import os
import tarfile

import pytest
from harness import digests, tensor, write_model

TENSORS = {"a": tensor(100)}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 548105171\n" % (
    b"0" * 64
)


def tar():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.safetensors"))
    return stream.getvalue()


CONTENTS = {
    "pointer": (POINTER, ["523 MiB", "git lfs pull"]),
    "pointer from Windows": (POINTER.replace(b"\n", b"\r\n"), ["523 MiB", "git lfs pull"]),
    "page": (b"\xef\xbb\xbf\n  <!DOCTYPE HTML><html>", ["web page", "/resolve/"]),
    "page in UTF-16": ("<html><body>Sign in</body>".encode("utf-16"), ["web page"]),
    "server error": (b"Entry not found", ["'Entry not found'", "gated"]),
    "JSON error": (b'{"error":"Access denied"}', ["Access denied"]),
    "escape codes": (b"\x1b[2Jgotcha, terminal", ["\\x1b[2Jgotcha"]),
    "empty": (b"", ["empty"]),
    "five bytes": (b"\x90\x01\0\0\0", ["truncated"]),
    "preallocated": (bytes(4096), ["unfinished download"]),
    "gzip": (gzip.compress(bytes(99)), ["compressed archive (gzip)", "unpack"]),
    "xz": (lzma.compress(bytes(99)), ["compressed archive (xz)"]),
    "bzip2": (bz2.compress(bytes(99)), ["compressed archive (bzip2)"]),
    "zstd": (b"\x28\xb5\x2f\xfd" + bytes(range(99)), ["compressed archive (zstd)"]),
    "tar": (tar(), ["tar archive"]),
    "ggjt": (b"tjgg\x03\0\0\0" + bytes(range(99)), ["obsolete", "GGUF"]),
    "HDF5": (b"\x89HDF\r\n\x1a\n" + bytes(99), ["HDF5"]),
    "npy": (b"\x93NUMPY\x01\0v\0{'descr': '<f4'", [".npy"]),
    "ONNX": (b"\x08\x07\x12\x07pytorch\x1a\x052.1.0:\xff\x01", ["--raw"]),
}


def refusal(daemon, *arguments):
    done = daemon.ctl("load", *arguments, check=False)
    assert done.returncode == 1
    daemon.wait_until_empty()
    return done.stderr


def test_content_that_is_not_weights_is_named(daemon, folder):
    file = folder / "weights.safetensors"
    for kind, (content, words) in CONTENTS.items():
        file.write_bytes(content)
        message = refusal(daemon, file)
        assert [word for word in [str(file), *words] if word not in message] == [], kind


def test_any_of_it_can_be_served_raw(daemon, folder, backing):
    file = folder / "model.onnx.data"
    for content in (CONTENTS["ONNX"][0], b""):
        file.write_bytes(content)
        daemon.ctl("load", file, "--raw", "--name", "m", "--backing", backing)
        assert daemon.ctl("cat", "m", "data", text=False).stdout == content
        assert os.path.basename(daemon.model("m").path) == file.name


@pytest.mark.parametrize("suffix", [".incomplete", ".part", ".crdownload"])
def test_a_download_under_way_is_refused_though_it_would_parse(daemon, folder, suffix):
    file = write_model(folder / f"model.safetensors{suffix}", TENSORS)
    assert "unfinished download" in refusal(daemon, file)
    assert "unfinished download" in refusal(daemon, folder)


def test_aria2s_control_file_marks_its_download(daemon, folder):
    write_model(folder / "model.safetensors", TENSORS)
    (folder / "model.safetensors.aria2").touch()
    assert "model.safetensors.aria2" in refusal(daemon, folder)


def test_a_folder_without_weights_says_what_it_is(daemon, folder):
    assert "no weights" in refusal(daemon, folder)
    (folder / "checkpoint-500").mkdir()
    write_model(folder / "checkpoint-500/model.safetensors", TENSORS)
    assert "'checkpoint-500'" in refusal(daemon, folder)
    (folder / "data.pkl").touch()
    assert "unzipped" in refusal(daemon, folder)


def test_in_a_folder_content_settles_what_names_do_not(daemon, folder):
    write_model(folder / "weights.dat", TENSORS)
    (folder / "README").write_text("A model.")
    daemon.load(folder, "odd")
    assert daemon.digests("odd") == digests(TENSORS)

    (folder / "weights.dat").rename(folder / "net.safetensors")
    (folder / "tokenizer.bin").write_bytes(bytes(range(256)))
    daemon.load(folder, "mixed")
    assert daemon.digests("mixed") == digests(TENSORS)

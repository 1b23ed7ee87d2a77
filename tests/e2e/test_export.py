"""weightctl export, and the options of `load` that make variants."""

import json
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest
import safetensors
from harness import (
    GIB,
    MIB,
    TIMEOUT,
    Tensor,
    digests,
    host,
    program,
    tensor,
    wait_until,
    write_model,
    write_shards,
    write_sparse_model,
)
from harness.builder import Builder

VALUES = np.arange(-1024, 1024, dtype=np.float32).reshape(16, 128)
TENSORS = {
    "w": Tensor("F32", [16, 128], VALUES.tobytes()),
    "ids": tensor(5, dtype="I64"),
    "empty": tensor(0, 2),
}


@pytest.fixture
def source(folder):
    source = write_shards(folder / "source", TENSORS, 2)
    (source / "config.json").write_text('{"torch_dtype": "float32"}')
    (source / "merges.txt").write_text("a b")
    (source / "train.log").write_text("not for engines")
    return source


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def read(*paths):
    """As the safetensors package sees them."""
    return {
        name: Tensor(each["dtype"], each["shape"], bytes(each["data"]))
        for path in paths
        for name, each in safetensors.deserialize(path.read_bytes())
    }


def refusal(daemon, *arguments):
    done = daemon.ctl("export", *arguments, check=False)
    assert done.returncode == 1
    return done.stderr


def test_a_plain_model_is_saved_as_it_is(daemon, source, folder, backing):
    daemon.load(source, "m", backing)
    done = daemon.ctl("export", "m", "out/", cwd=folder, umask=0o027)
    assert done.stdout.startswith("Exported m to out/: 3 tensors")
    (source / "train.log").unlink()
    out = folder / "out"
    assert files(out) == files(source)
    assert sorted(folder.iterdir()) == [out, source]
    assert {path.stat().st_mode & 0o777 for path in out.iterdir()} == {0o640}
    assert out.stat().st_mode & 0o777 == 0o750


def test_a_converted_model(daemon, source, folder):
    loaded = daemon.ctl("load", source, "--name", "m", "--dtype", "f16").stdout
    assert loaded.startswith("Loaded m with --dtype f16:")
    assert "by --dtype f16" in daemon.ctl("status").stdout
    assert "Variant --dtype f16" in " ".join(daemon.ctl("status", "m").stdout.split())
    shutil.rmtree(source)
    out = folder / "out"
    assert daemon.ctl("export", "m", out, "-q").stdout == ""
    half = Tensor("F16", [16, 128], VALUES.astype(np.float16).tobytes())
    assert digests(read(*out.glob("*.safetensors"))) == digests(TENSORS | {"w": half})
    assert json.loads((out / "config.json").read_text())["torch_dtype"] == "float16"
    daemon.load(out, "again")
    assert daemon.digests("again") == daemon.digests("m")


@pytest.mark.parametrize("numa", ["none", "replicate"])
def test_padded_rows_are_written_packed(daemon, source, folder, numa):
    daemon.ctl("load", source, "--name", "m", "--pad-rows", "--numa", numa)
    out = folder / "out"
    daemon.ctl("export", "m", out)
    assert sorted(files(out)) == ["config.json", "merges.txt", "model.safetensors"]
    saved = read(out / "model.safetensors")
    assert digests(saved) == digests(TENSORS)
    assert saved["w"] == TENSORS["w"]


def test_a_pipeline_keeps_its_components(daemon, folder):
    weights = "diffusion_pytorch_model.safetensors"
    write_model(folder / "source/unet" / weights, TENSORS, {"part": "unet"})
    write_model(folder / "source/text_encoder/model.safetensors", {"w": tensor(3)})
    for name in ("model_index.json", "unet/config.json"):
        (folder / "source" / name).write_text("{}")
    daemon.ctl("load", folder / "source", "--name", "m", "--pad-rows")
    out = folder / "out"
    daemon.ctl("export", "m", out)
    assert sorted(files(out)) == sorted(files(folder / "source"))
    assert digests(read(out / "unet" / weights)) == digests(TENSORS)
    with safetensors.safe_open(out / "unet" / weights, "np") as saved:
        assert saved.metadata() == {"format": "pt", "part": "unet"}


def test_a_published_model_says_what_safetensors_cannot_hold(daemon, folder):
    blocks = tensor(2 * 144)
    with Builder(daemon) as builder:
        builder.hear()
        builder.add({"s": tensor(4, dtype="I8")}, scale=0.25)
        builder.publish({"q": Tensor("Q4_K", [2, 256], blocks.data), "w": TENSORS["w"]}, {"a": "b"})
    said = daemon.ctl("export", "m", folder / "out").stderr
    assert "stored as U8, since safetensors lacks their dtypes: 'q'" in said
    assert "stored unscaled, since safetensors has no scales: 's'" in said
    (path,) = (folder / "out").iterdir()
    assert read(path)["q"] == Tensor("U8", [288], blocks.data)
    assert digests(read(path)) == daemon.digests("m")
    with safetensors.safe_open(path, "np") as saved:
        metadata = saved.metadata()
    assert metadata["a"] == "b"
    assert json.loads(metadata["weightd.tensor.q"]) == {
        "dtype": "Q4_K",
        "shape": [2, 256],
        "scale": 1,
    }
    assert json.loads(metadata["weightd.tensor.s"])["scale"] == 0.25


def test_it_never_overwrites(daemon, source, folder):
    daemon.ctl("load", source, "--name", "m", "--repack")
    assert daemon.model("m").repack
    (folder / "empty").mkdir()
    (folder / "link").symlink_to("nowhere")
    before = sorted(folder.rglob("*"))
    for taken in ("empty", "link", "link/", "source/config.json", "."):
        assert "exists already" in refusal(daemon, "m", f"{folder}/{taken}")
    assert "no such file" in refusal(daemon, "m", folder / "absent/out")
    assert "absent" in refusal(daemon, "absent", folder / "out")
    assert sorted(folder.rglob("*")) == before


def test_a_write_that_fails_leaves_nothing(daemon, source, folder):
    daemon.load(source, "m")
    limit = ["prlimit", f"--fsize=4096:{resource.getrlimit(resource.RLIMIT_FSIZE)[1]}"]
    command = [*limit, program("weightctl"), "export", "m", folder / "out"]
    done = subprocess.run(command, env=daemon.env, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 1
    assert "file too large" in done.stderr
    assert list(folder.iterdir()) == [source]


def test_a_drive_without_room_is_refused_at_once(start_daemon, folder):
    size = shutil.disk_usage(host.TMPFS).total
    if not 0 < size <= 256 * GIB:
        pytest.skip(f"{host.TMPFS} has no limit that a test can exceed")
    daemon = start_daemon("--budget", "1MiB")
    daemon.load(write_sparse_model(folder / "m.safetensors", size), "m", "map")
    with host.scratch_folder(host.TMPFS) as small:
        assert "choose another drive" in refusal(daemon, "m", small / "out")
        assert not os.listdir(small)


@pytest.mark.parametrize("meanwhile", ["interrupted", "name taken", "unloaded"])
def test_what_happens_while_it_writes(daemon, folder, meanwhile):
    source = write_sparse_model(folder / "m.safetensors", 128 * MIB)
    daemon.load(source, "m", "copy")
    out = folder / "out"
    command = [program("weightctl"), "export", "m", out]
    with subprocess.Popen(command, env=daemon.env, stderr=subprocess.PIPE, text=True) as export:
        wait_until(lambda: len(os.listdir(folder)) > 1, "it writes", interval=0)
        export.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: out.exists() or is_stopped(export.pid), "it has stopped")
            if out.exists():
                pytest.skip("the export finished before it could be stopped")
            assert [client.pid for client in daemon.model("m").clients] == [export.pid]
            if meanwhile == "interrupted":
                export.terminate()
            elif meanwhile == "name taken":
                out.mkdir()
            else:
                daemon.unload("m")
        finally:
            export.send_signal(signal.SIGCONT)
        _, said = export.communicate(timeout=TIMEOUT)
    left = {str(path.relative_to(folder)) for path in folder.rglob("*")} - {source.name}
    assert (export.returncode, left) == {
        "interrupted": (-signal.SIGTERM, set()),
        "name taken": (1, {"out"}),
        "unloaded": (0, {"out", "out/model.safetensors"}),
    }[meanwhile], said


def is_stopped(pid):
    return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None

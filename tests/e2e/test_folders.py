"""A model is its whole folder: what copies, variants and exports hold, and how they follow it."""

import hashlib
import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from harness import GIB, KIB, MIB, digests, tensor, wait_until, write_model, write_sparse_model
from harness.people import GROUP
from harness.rpc import refused

OLD = {"w": tensor(64, dtype="F32")}
NEW = {"w": tensor(64, dtype="F32", seed=1)}
HELD = {
    "config.json": b'{"dtype": "float32"}',
    "spm.model": b"\n\x05piece",
    "__init__.py": b"",
    "templates/tool use.jinja": b"{{ tools }}",
    os.fsdecode(b"caf\xe9.txt"): b"not UTF-8",
    "large.dat": bytes(range(256)) * (17 * MIB // 256),
}
LEFT_OUT = {
    ".env": "a dot file",
    "optimizer.pt": "a trainer's state",
    "pytorch_model.bin": "another form of the same weights",
    "README.md": "excluded by '*.md'",
}


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def side_files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    files = {str(path.relative_to(folder)): path.read_bytes() for path in found}
    del files["model.safetensors"]
    return files


@pytest.fixture
def source(folder):
    write_model(folder / "m/model.safetensors", OLD)
    write_files(folder / "m", HELD)
    return folder / "m"


def copy(daemon, source, *flags):
    daemon.serve(source, "m", "--backing", "copy", *flags)
    return daemon.path("m")


@pytest.mark.parametrize(
    "flags", [["--backing", "copy"], ["--backing", "map"], ["--dtype", "f32"]], ids=str
)
def test_every_file_is_held_but_those_that_are_listed(daemon, source, folder, flags):
    write_files(source, dict.fromkeys(LEFT_OUT, b"x"))
    daemon.serve(source, "m", "--exclude", "*.md", *flags)
    daemon.ctl("export", "m", folder / "export")
    assert side_files(folder / "export") == HELD
    daemon.ctl("verify", "m")
    inspected = daemon.json("inspect", source, "--exclude", "*.md")
    assert {each["name"]: each["reason"] for each in inspected["left_out"]} == LEFT_OUT
    if "map" not in flags:
        assert side_files(daemon.path("m")) == HELD
        assert {each.name: each.reason for each in daemon.model("m").left_out} == LEFT_OUT
        assert "a trainer's state" in daemon.ctl("status", "m").stdout


def test_the_configuration_excludes_too(start_daemon, source, folder):
    entry = f'name = "m"\nsource = "{source}"\nbacking = "copy"\nexclude = ["*.dat", "templates"]'
    (folder / "weightd.toml").write_text(f"[[models]]\n{entry}\n")
    (model,) = start_daemon("--config", str(folder / "weightd.toml")).settled().models
    assert [each.name for each in model.left_out] == ["large.dat", "templates/"]


def test_links_are_followed_but_not_in_circles(daemon, source, folder):
    write_files(folder / "elsewhere", {"vocab.txt": b"a"})
    (source / "tokenizer").symlink_to(folder / "elsewhere")
    (source / "templates/up").symlink_to("..")
    (source / "gone").symlink_to("nowhere")
    os.mkfifo(source / "pipe")
    assert side_files(copy(daemon, source)) == HELD | {"tokenizer/vocab.txt": b"a"}
    assert [each.name for each in daemon.model("m").left_out] == ["gone", "pipe", "templates/up/"]


def test_ten_thousand_files_need_few_descriptors_and_one_more_is_refused(start_daemon, folder):
    write_model(folder / "model.safetensors", OLD)
    write_files(folder, {f"{n % 100}/{n}.txt": b"x" for n in range(10_000)})
    daemon = start_daemon(limits={"nofile": 256})
    held = [path.stat() for path in copy(daemon, folder).rglob("*.txt")]
    assert len(held) == 10_000
    assert max(each.st_blocks for each in held) * 512 <= 64 * KIB
    (folder / "more.txt").touch()
    with refused("10,000 files", "--exclude"):
        daemon.load(folder, "more", "copy")
    assert daemon.load(folder, "more", "map").tensor_count == 1


def test_a_gibibyte_beside_the_weights_is_refused_unless_it_is_weights(daemon, source):
    (source / "corpus.bin").touch()
    os.truncate(source / "corpus.bin", GIB)
    with refused("1.00 GiB", "--exclude"):
        daemon.load(source, "m", "copy")
    with refused("1.00 GiB", "--exclude"):
        daemon.load(source, "m", dtype="f16")
    assert side_files(copy(daemon, source, "--exclude", "corpus.bin")) == HELD
    write_sparse_model(source / "corpus.bin", GIB)
    assert "corpus.bin" in [each["name"] for each in daemon.json("inspect", source)["side_files"]]


def access_list(group, rights):
    """As the kernel stores one: the owner, the owning group, `group`, the mask and the others."""
    entries = [(1, 6, -1), (4, 0, -1), (8, rights, group), (16, 4, -1), (32, 4 - rights, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)


@pytest.mark.skipif(os.getuid() != 0, reason="giving files to another group takes root")
def test_a_copy_opens_to_the_group_only_what_the_source_does(start_daemon, source, folder):
    write_model(source / "adapter_model.safetensors", NEW)
    names = ["secret", "closed/inner", "ours", "theirs", "denied", "granted", "barred"]
    write_files(source, dict.fromkeys(names, b"x"))
    modes = {"secret": 0o600, "closed": 0o700, "ours": 0o640, "theirs": 0o640, "denied": 0o604}
    modes |= dict.fromkeys(["config.json", "spm.model", "adapter_model.safetensors"], 0o600)
    for name, mode in modes.items():
        (source / name).chmod(mode)
    for name in ("ours", "denied"):
        os.chown(source / name, -1, GROUP)
    for name, rights in {"granted": 4, "barred": 0}.items():
        os.setxattr(source / name, "system.posix_acl_access", access_list(GROUP, rights))

    daemon = start_daemon("--group", str(GROUP))
    path = copy(daemon, source)

    def is_readable(name):
        as_member = {"user": 54321, "group": GROUP, "extra_groups": []}
        return (
            subprocess.run(
                ["head", "-c1", path / name], capture_output=True, **as_member
            ).returncode
            == 0
        )

    closed = {name for name in side_files(path) if not is_readable(name)}
    assert closed == {"secret", "closed/inner", "theirs", "denied", "barred"}
    assert daemon.notes("m", "private-files")[0].remedy
    daemon.ctl("export", "m", folder / "export")
    assert (folder / "export/secret").stat().st_mode & 0o077 == 0


def replace(path, data):
    path.with_name(".new").write_bytes(data)
    path.with_name(".new").replace(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda source: replace(source / "spm.model", b"renamed"),
        lambda source: (source / "templates/tool use.jinja").write_bytes(b"written in place"),
        lambda source: write_files(source, {"templates/new/added.jinja": b"added"}),
        lambda source: (source / "spm.model").unlink(),
    ],
    ids=["replaced", "overwritten", "added", "removed"],
)
def test_a_change_to_any_file_is_followed_even_after_a_restart(daemon, source, change):
    path = copy(daemon, source)
    before = daemon.model("m").version
    daemon.kill()
    change(source)
    daemon.start()
    wait_until(lambda: daemon.model("m").version != before, "it is replaced")
    assert side_files(path) == side_files(source)


@pytest.mark.parametrize("first", ["weights", "tokenizer"])
def test_an_update_in_two_steps_ends_with_both(daemon, source, folder, first):
    def update_weights():
        data = write_model(folder / "new", NEW).read_bytes()
        (replace if first == "weights" else Path.write_bytes)(source / "model.safetensors", data)

    steps = [update_weights, lambda: (source / "spm.model").write_bytes(b"new")]
    path = copy(daemon, source)
    for step in steps if first == "weights" else reversed(steps):
        before = daemon.model("m").version
        step()
        wait_until(lambda old=before: daemon.model("m").version != old, "it is replaced")
    assert (daemon.digests("m"), (path / "spm.model").read_bytes()) == (digests(NEW), b"new")


def test_what_is_left_out_may_change_without_a_reload(daemon, source):
    copy(daemon, source)
    write_files(source, {".lock": b"", "train.log": b"", "checkpoint-2/config.json": b""})
    daemon.evict("m")  # Refused for a model whose source has changed.
    assert daemon.evicted() == ["m"]


@pytest.mark.parametrize("flags", [[], ["--dtype", "f16"]], ids=str)
def test_verify_covers_every_file(daemon, source, flags):
    damaged = copy(daemon, source, *flags) / "templates/tool use.jinja"
    damaged.chmod(0o600)
    damaged.write_bytes(b"{{ fools }}")
    done = daemon.ctl("verify", "m", check=False)
    assert done.returncode == 1
    assert "tool use.jinja: it differs" in done.stderr


def test_a_blob_that_repositories_share_keeps_its_digest(daemon, folder):
    """huggingface_hub links such a blob to one that is named after its Xet hash."""
    shared = write_model(folder / "blobs/ab" / ("ab" * 32), OLD)
    digest = hashlib.sha256(shared.read_bytes()).hexdigest()
    repository = folder / "models--org--m"
    links = {
        f"blobs/{digest}": f"../../blobs/ab/{shared.name}",
        "snapshots/0123/model.safetensors": f"../../blobs/{digest}",
    }
    for link, target in links.items():
        (repository / link).parent.mkdir(parents=True)
        (repository / link).symlink_to(target)
    daemon.ctl("load", "hf://org/m", env=daemon.env | {"HF_HUB_CACHE": str(folder)})
    (file,) = daemon.json("verify", "org/m")["files"]
    assert (file["digest"], file["sha256"]) == ("OUTCOME_MATCHES", digest)


def test_a_tensor_that_is_stored_wider_stays_so_unless_all_are_asked_for(daemon, folder):
    write_model(folder / "m", {"w": tensor(64, dtype="BF16"), "bias": tensor(8, dtype="F32")})

    def dtypes(*flags):
        daemon.serve(folder / "m", "m", "--dtype", "f16", *flags)
        return {each.name: each.dtype for each in daemon.tensors("m")}

    assert dtypes() == {"w": "F16", "bias": "F32"}
    assert "'bias'" in daemon.notes("m", "dtype")[0].message
    assert dtypes("--narrow-all") == {"w": "F16", "bias": "F16"}


def test_ranks_and_overlays_survive_conversion_and_export(daemon, folder):
    for rank, tensors in enumerate([OLD, NEW]):
        write_model(folder / f"ranks/model-rank-{rank}.safetensors", tensors)
    write_model(folder / "overlay/a.safetensors", OLD | {"v": OLD["w"]})
    write_model(folder / "overlay/b.safetensors", NEW)
    index = {"weight_map": {"v": "a.safetensors", "w": "b.safetensors"}}
    (folder / "overlay/model.safetensors.index.json").write_text(json.dumps(index))
    expected = {
        "ranks": {"model-rank-0.safetensors/w": OLD["w"], "model-rank-1.safetensors/w": NEW["w"]},
        "overlay": NEW | {"v": OLD["w"]},
    }
    for name, tensors in expected.items():
        for flags in ([], ["--dtype", "f32"]):
            daemon.serve(folder / name, "m", *flags)
            daemon.ctl("export", "m", folder / "export")
            daemon.serve(folder / "export", "again", "--backing", "copy")
            assert daemon.digests("m") == daemon.digests("again") == digests(tensors)
            shutil.rmtree(folder / "export")


def test_a_model_that_is_not_parsed_is_warm_and_served_by_path(
    start_locking_daemon, folder, backing
):
    files = {"model.bin": b"\6\0\0\0\x0c\0WhisperSpec\0" + bytes(MIB), "vocabulary.txt": b"a\n"}
    write_files(folder / "m", files)
    daemon = start_locking_daemon()
    model = daemon.load(folder / "m", "m", backing)
    assert (model.format, model.tensor_count, model.locked_bytes) == (
        "ctranslate2",
        0,
        len(files["model.bin"]),
    )
    daemon.ctl("export", "m", folder / "export")
    for place in (Path(model.path), folder / "export"):
        assert {path.name: path.read_bytes() for path in place.iterdir()} == files
    with refused("--dtype", "ctranslate2"):
        daemon.load(folder / "m", "half", dtype="f16")


def test_a_tensor_stays_wide_under_the_name_that_checkpoints_give_it(daemon, folder):
    wide = ["layers.0.hc_attn_fn", "layers.0.ffn.gate.bias", "layers.0.attn.compressor.ape"]
    write_model(folder / "m/model.safetensors", dict.fromkeys([*wide, "embed.weight"], OLD["w"]))
    (folder / "m/config.json").write_text('{"model_type": "deepseek_v4"}')
    daemon.serve(folder / "m", "m", "--dtype", "bf16")
    assert {each.name for each in daemon.tensors("m") if each.dtype == "F32"} == set(wide)


def test_an_export_keeps_private_what_a_closed_folder_holds(daemon, source, folder, backing):
    write_files(source, {"secrets/token.txt": b"x"})
    (source / "secrets").chmod(0o700)
    daemon.load(source, "m", backing)
    daemon.ctl("export", "m", folder / "export")
    assert (folder / "export/secrets/token.txt").stat().st_mode & 0o077 == 0


def test_a_variant_keeps_the_name_that_a_components_config_gives(daemon, folder):
    for name in ("text/model", "text/new", "unet/diffusion_pytorch_model.fp16"):
        write_model(folder / f"m/{name}.safetensors", OLD)
    config = b'{"transformers_weights": "new.safetensors"}'
    write_files(folder / "m", {"model_index.json": b"{}", "text/config.json": config})
    daemon.serve(folder / "m", "m", "--dtype", "f16")
    names = {path.stem for path in daemon.path("m").rglob("*.safetensors")}
    assert names == {"new", "diffusion_pytorch_model"}


def test_converted_weights_do_not_take_the_name_of_others(daemon, folder):
    write_model(folder / "m/llm.safetensors", OLD)
    other = write_model(folder / "m/model.safetensors", NEW).read_bytes()
    daemon.serve(folder / "m", "m", "--variant", "llm.safetensors", "--dtype", "f32")
    daemon.ctl("export", "m", folder / "export")
    assert daemon.digests("m") == digests(OLD)
    for place in (daemon.path("m"), folder / "export"):
        assert (place / "model.safetensors").read_bytes() == other


def test_a_quantisation_in_a_sub_folder_is_served_with_its_projector(daemon, folder, backing):
    def gguf(name):
        head = b"GGUF" + struct.pack("<IQQQ", 3, 1, 0, 1) + name + struct.pack("<IQIQ", 1, 8, 0, 0)
        return head.ljust(64, b"\0") + bytes(32)

    shared = {"mmproj-F16.gguf": gguf(b"p"), "template": b"x"}
    write_files(folder / "m", shared | {f"{q}/m-{q}.gguf": gguf(b"w") for q in ("Q4_0", "Q8_0")})
    daemon.serve(folder / "m", "m", "--variant", "Q4_0", "--backing", backing)
    daemon.ctl("export", "m", folder / "export")
    assert [each.name for each in daemon.tensors("m")] == ["w"]
    assert daemon.path("m").read_bytes() == gguf(b"w")
    assert (daemon.path("m").parents[1] / "mmproj-F16.gguf").read_bytes() == gguf(b"p")
    assert side_files(folder / "export") == shared

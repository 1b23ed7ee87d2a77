"""Models converted, repacked or padded once, checked with NumPy and the safetensors package."""

import hashlib
import json
import math
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import test_torch
from gguf import GGMLQuantizationType as Ggml
from harness import MIB, SEGMENT, Tensor, digests, tensor, write_model, write_shards
from harness.rpc import enum_name, refused
from test_gguf import metadata, write_gguf, write_sbs
from test_torch import FloatStorage, View, save_legacy, save_zip

stand_in_torch = test_torch.stand_in_torch

FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
TORCH_NAMES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def weights(*shape, dtype="F32"):
    """Of every size from those that vanish in F16 to those that overflow it, and none NaN."""
    random = np.random.default_rng(shape)
    values = random.normal(size=shape) * 2.0 ** random.integers(-30, 20, size=shape)
    with np.errstate(over="ignore"):
        return Tensor(dtype, shape, np.asarray(values).astype(FLOATS[dtype]).tobytes())


def converted(tensors, dtype):
    def convert(each):
        if each.dtype not in FLOATS:
            return each
        with np.errstate(over="ignore"):
            values = np.frombuffer(each.data, FLOATS[each.dtype]).astype(np.float32)
            return Tensor(dtype, each.shape, values.astype(FLOATS[dtype]).tobytes())

    return {name: convert(each) for name, each in tensors.items()}


def read(path):
    """By the safetensors package, which insists on a well-formed file."""
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["format"] == "pt"
    entries = safetensors.deserialize(Path(path).read_bytes())
    return {name: Tensor(e["dtype"], tuple(e["shape"]), bytes(e["data"])) for name, e in entries}


def listing(path):
    return {str(each.relative_to(path)) for each in Path(path).rglob("*") if each.is_file()}


@pytest.mark.parametrize("dtype", TORCH_NAMES)
def test_floats_are_converted_and_the_rest_left_alone(daemon, folder, dtype):
    tensors = {name: weights(33, 65, dtype=name) for name in FLOATS}
    tensors |= {name: tensor(5, dtype=name) for name in ("BOOL", "I64", "U8", "C64")}
    tensors |= {"scalar": weights(), "empty": weights(0, 3)}
    source = write_model(folder / "lone.safetensors", tensors, {"by": "me"}, misalign=1)
    model = daemon.load(source, "m", dtype=TORCH_NAMES[dtype], narrow_all=True)

    assert (model.dtype, model.format, enum_name(model, "backing")) == (
        dtype,
        "safetensors",
        "COPY",
    )
    assert Path(model.path).name == "model.safetensors"
    assert model.bytes == Path(model.path).stat().st_size
    assert read(model.path) == converted(tensors, dtype)
    assert daemon.digests("m") == digests(converted(tensors, dtype))
    assert metadata(daemon) == {"by": "me", "format": "pt"}


def test_shards_get_a_new_index_and_a_config_that_names_the_dtype(daemon, folder):
    tensors = {f"w{i}": weights(8, i + 1) for i in range(5)}
    write_shards(folder, tensors, 2)
    config = {
        "torch_dtype": "float32",
        "limit": math.inf,
        "id": 2**80,
        "text": {"dtype": "float32"},
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    (folder / "tokenizer_config.json").write_text('{"dtype": "float32"}')
    path = Path(daemon.load(folder, "m", dtype="bf16").path)

    assert listing(path) == listing(folder)
    assert (path / "tokenizer_config.json").read_text() == '{"dtype": "float32"}'
    expected = json.dumps(config, indent=2).replace("float32", "bfloat16")
    assert (path / "config.json").read_text() == expected
    index = json.loads((path / "model.safetensors.index.json").read_text())
    found = {name: read(path / file)[name] for name, file in index["weight_map"].items()}
    assert found == converted(tensors, "BF16")
    assert index["metadata"]["total_size"] == sum(len(each.data) for each in found.values())


def test_a_pipeline_keeps_its_folders_and_loses_its_tags(daemon, folder):
    tensors = {"w": weights(4, 4, dtype="F16")}
    write_model(folder / "unet/diffusion_pytorch_model.fp16.safetensors", tensors)
    for i in (1, 2):
        name = f"model.fp16-0000{i}-of-00002.safetensors"
        write_model(folder / "text_encoder" / name, {f"w{i}": tensors["w"]})
    (folder / "unet/config.json").write_text('{"_class_name": "UNet"}')
    (folder / "text_encoder/config.json").write_text('{"model_type": "clip"}')
    components = {"unet": ["diffusers", "UNet"], "text_encoder": ["transformers", "Clip"]}
    (folder / "model_index.json").write_text(json.dumps(components))
    path = Path(daemon.load(folder, "m", dtype="f32").path)

    assert listing(path) == {
        "model_index.json",
        "unet/config.json",
        "unet/diffusion_pytorch_model.safetensors",
        "text_encoder/config.json",
        "text_encoder/model.safetensors.index.json",
        "text_encoder/model-00001-of-00002.safetensors",
        "text_encoder/model-00002-of-00002.safetensors",
    }
    assert read(path / "unet/diffusion_pytorch_model.safetensors") == converted(tensors, "F32")
    assert json.loads((path / "text_encoder/config.json").read_text())["dtype"] == "float32"
    index = json.loads((path / "text_encoder/model.safetensors.index.json").read_text())
    assert index["weight_map"]["w2"] == "model-00002-of-00002.safetensors"
    assert set(daemon.digests("m")) == {"unet/w", "text_encoder/w1", "text_encoder/w2"}


@pytest.mark.parametrize("save", [save_zip, save_legacy])
def test_a_pytorch_checkpoint_is_repacked(daemon, folder, save):
    values = np.arange(48, dtype=np.float32).reshape(3, 16)
    storage = FloatStorage(values)
    whole = View(storage, 0, (3, 16), (16, 1))
    root = {
        "embed": (whole, values),
        "head": (whole, values),
        "turned": (View(storage, 0, (16, 3), (1, 16)), values.T),
        "expanded": (View(storage, 16, (2, 16), (0, 1)), values[[1, 1]]),
    }
    save(folder / "pytorch_model.bin", {name: view for name, (view, _) in root.items()})
    (folder / "pytorch_model.bin.index.json").write_text(
        json.dumps({"weight_map": dict.fromkeys(root, "pytorch_model.bin")})
    )
    (folder / "config.json").write_text('{"torch_dtype": "float16"}')
    path = Path(daemon.load(folder, "m", repack=True).path)

    assert listing(path) == {"config.json", "model.safetensors"}
    assert (path / "config.json").read_text() == '{"torch_dtype": "float16"}'
    expected = {name: Tensor("F32", a.shape, a.tobytes()) for name, (_, a) in root.items()}
    assert read(path / "model.safetensors") == expected
    assert {each.offset % 64 for each in daemon.tensors("m")} == {0}


@pytest.mark.parametrize(("dtype", "stride"), [("", 528), ("BF16", 544)])
def test_padded_rows_are_found_by_their_strides(daemon, folder, dtype, stride):
    tensors = {"bias": weights(7), "w": weights(1500, 512)}
    model = daemon.load(
        write_model(folder / "m.safetensors", tensors), "m", dtype=dtype, pad_rows=True
    )
    expected = converted(tensors, dtype or "F32")["w"]
    (w,) = [each for each in daemon.tensors("m") if each.name == "w"]
    assert (model.format, list(w.strides), w.offset % 64) == ("padded", [stride, 1], 0)

    rows = np.fromfile(model.path, FLOATS[w.dtype], 1500 * stride, offset=w.offset)
    rows = rows.reshape(1500, stride)
    assert rows[:, :512].tobytes() == expected.data
    assert not any(rows[:, 512:].tobytes())
    assert daemon.ctl("cat", "m", "w", text=False).stdout == expected.data
    assert daemon.digests("m")["w"] == hashlib.sha256(rows.tobytes()[: w.bytes]).hexdigest()

    assert "only clients of the library" in daemon.notes("m", "variant")[0].message
    with pytest.raises(safetensors.SafetensorError):
        safetensors.safe_open(model.path, "numpy")


def test_a_padded_sbs_keeps_its_scales_and_its_other_blobs(daemon, folder):
    w = weights(16, 256, dtype="BF16")
    toc = struct.pack("<II4s5IfI", 9, 1, b"w", 2, 2, 16 * 256, 16, 256, 1.5, 256)
    source = write_sbs(folder / "m.sbs", {"toc": toc, "tokenizer": b"words", "w": w.data}, 2)
    with refused("scale (1.5)", "--pad-rows"):
        daemon.load(source, "m", dtype="f32")

    file = Path(daemon.load(source, "m", pad_rows=True).path).read_bytes()
    (described,) = daemon.tensors("m")
    assert (described.scale, list(described.strides)) == (1.5, [288, 1])
    assert file[int(metadata(daemon)["blob.tokenizer.offset"]) :].startswith(b"words\0")


def test_a_gguf_of_plain_floats_is_converted_for_library_clients(daemon, folder):
    w = weights(3, 32, dtype="F16")
    values = np.frombuffer(w.data, np.float16).reshape(w.shape)
    source = write_gguf(folder / "m.gguf", [], lambda writer: writer.add_tensor("w", values))
    assert read(daemon.load(source, "m", dtype="f32").path) == converted({"w": w}, "F32")
    assert metadata(daemon)["general.architecture"] == "llama"
    assert "llama.cpp" in daemon.notes("m", "variant")[0].message


def test_two_names_share_a_variant_and_other_variants_stand_apart(daemon, folder):
    source = write_model(folder / "m.safetensors", {"w": weights(512, 512)})
    first = daemon.load(source, "a", dtype="bf16")
    used = daemon.status().used_bytes
    second = daemon.load(source, "b", dtype="bfloat16", repack=True)
    assert (second.version, daemon.status().used_bytes) == (first.version, used)
    assert Path(first.path).samefile(second.path)

    others = [{}, {"dtype": "f16"}, {"repack": True}, {"dtype": "bf16", "pad_rows": True}]
    versions = {daemon.load(source, f"c{i}", "copy", **o).version for i, o in enumerate(others)}
    assert len(versions | {first.version}) == 5


def test_an_evicted_variant_is_built_again(daemon, folder):
    tensors = {"w": weights(300, 700)}
    daemon.load(write_model(folder / "m.safetensors", tensors), "m", dtype="f16")
    daemon.evict("m")
    assert daemon.evicted() == ["m"]
    assert daemon.digests("m") == digests(converted(tensors, "F16"))
    assert (daemon.evicted(), daemon.model("m").dtype) == ([], "F16")


def test_verify_builds_the_variant_again_and_compares(daemon, folder):
    source = write_model(folder / "m.safetensors", {"w": weights(300, 700)})
    path = Path(daemon.load(source, "m", dtype="bf16", verify=True).path)
    daemon.ctl("verify", "m")
    path.chmod(0o600)
    with path.open("r+b") as file:
        file.seek(100_000)
        file.write(b"damage")
    done = daemon.ctl("verify", "m", check=False)
    assert done.returncode != 0
    assert "differs" in (done.stdout + done.stderr).lower()


def test_hot_tensors_are_found_in_the_new_layout(start_locking_daemon, folder):
    ones = np.ones(5 * MIB, np.float16).tobytes()
    tensors = {"cold": Tensor("F16", (5 * MIB,), ones), "hot": weights(16, dtype="F16")}
    daemon = start_locking_daemon()
    daemon.load(write_model(folder / "m.safetensors", tensors), "m", dtype="f32", hot=["hot"])
    assert [each.offset // SEGMENT for each in daemon.tensors("m")] == [0, 1]
    assert daemon.reasons("m") == ["COPY", "HOT"]
    assert daemon.digests("m") == digests(converted(tensors, "F32"))


def test_what_makes_no_sense_is_refused_by_name(daemon, folder):
    plain = write_model(folder / "plain.safetensors", {"w": weights(4, 4)})
    fp8 = write_model(folder / "fp8.safetensors", {"w8": tensor(4, dtype="F8_E4M3")})
    blocks = write_gguf(folder / "q.gguf", [Ggml.F32, Ggml.Q4_0])
    sbs = write_sbs(folder / "m.sbs", {"Fw": bytes(8)}, 1)
    vast = save_zip(folder / "vast.pt", {"big": View(FloatStorage([1]), 0, (2**40,), (0,))})
    gptq = write_shards(folder / "gptq", {"w": weights(4, 4)}, 1)
    (gptq / "config.json").write_text('{"quantization_config": {"bits": 4}}')
    cases = [
        (plain, {"dtype": "int8"}, ["int8", "f32, f16 or bf16"]),
        (plain, {"pad_rows": True}, ["nothing to pad", "without --pad-rows"]),
        (plain, {"dtype": "f16", "backing": "map"}, ["--dtype f16", "copy"]),
        (fp8, {"dtype": "bf16"}, ["w8", "F8_E4M3", "scales", "without --dtype"]),
        (blocks, {"dtype": "f16"}, ["block-quantised (Q4_0)", "without --dtype"]),
        (blocks, {"repack": True}, ["--repack", "dtype Q4_0"]),
        (blocks, {"pad_rows": True}, ["nothing to pad", "Q4_0"]),
        (sbs, {"dtype": "bf16"}, ["tokenizer", "--pad-rows"]),
        (vast, {"repack": True}, ["big", "4.00 TiB"]),
        (gptq, {"dtype": "f16"}, ["config.json", "quantization_config"]),
    ]
    for source, options, words in cases:
        with refused(*words, code="INVALID_ARGUMENT"):
            daemon.load(source, "m", **options)
    raw = {"location": str(plain), "raw": True}
    with refused("--raw", "--dtype f16"):
        list(daemon.admin.call("Admin/Load", name="m", source=raw, dtype="f16"))
    daemon.wait_until_empty()

    assert read(daemon.load(fp8, "m", repack=True).path) == {"w8": tensor(4, dtype="F8_E4M3")}

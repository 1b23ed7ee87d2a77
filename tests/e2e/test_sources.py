"""Whatever a source holds arrives unchanged, on both backings."""

import math
import os
from pathlib import Path

import pytest
from harness import DTYPE_BITS, MIB, Tensor, digests, encode, tensor, write_model, write_shards
from harness.rpc import enum_name, refused

LAYERS = {f"layer.{i}.weight": tensor(64, 33, dtype="BF16", seed=i) for i in range(9)}


def topics(model):
    return {note.topic for note in model.notes}


def test_a_model_of_several_segments(daemon, folder, backing):
    tensors = {"a": tensor(17 * MIB + 1), "b": tensor(3), "c": tensor(18 * MIB + 4093)}
    source = write_model(folder / "tiny-llm.safetensors", tensors)
    daemon.load(source, backing=backing)

    model = daemon.model("tiny-llm")
    assert enum_name(model, "backing") == backing.upper()
    assert (model.format, model.tensor_count, model.file_count) == ("safetensors", 3, 1)
    assert model.source.location == str(source)
    assert model.bytes == model.resident_bytes == source.stat().st_size
    assert daemon.digests("tiny-llm") == digests(tensors)


@pytest.mark.parametrize(("budget", "chosen"), [("1GiB", "COPY"), ("16", "MAP")])
def test_a_local_file_is_copied_by_default_if_it_fits(start_daemon, folder, budget, chosen):
    model = start_daemon("--budget", budget).load(write_model(folder / "m.safetensors", LAYERS))
    assert enum_name(model, "backing") == chosen
    assert "could be overwritten" in model.backing_reason


@pytest.mark.parametrize("misalign", [0, 3])
def test_every_dtype(daemon, folder, backing, misalign):
    tensors = {dtype: tensor(3, 5, 4, dtype=dtype) for dtype in DTYPE_BITS}
    source = write_model(folder / "m.safetensors", tensors, misalign=misalign)
    daemon.load(source, "m", backing)

    content = source.read_bytes()
    for found in daemon.tensors("m"):
        bits = DTYPE_BITS[found.name]
        assert (found.dtype, found.shape, found.strides) == (found.name, [3, 5, 4], [20, 4, 1])
        assert found.element_bytes == bits // 8
        assert found.alignment == math.gcd(found.offset, 4096)
        assert content[found.offset :][: found.bytes] == tensors[found.name].data
    assert daemon.digests("m") == digests(tensors)


def test_scalars_empty_tensors_odd_names_and_metadata(daemon, folder, backing):
    tensors = {
        "scalar": tensor(dtype="F64"),
        "empty": tensor(0, 4, dtype="F32"),
        'é "重み"\n\0': tensor(5),
        "empty at the end": tensor(0),
    }
    metadata = {"format": "pt", "note": "größe"}
    daemon.load(write_model(folder / "m.safetensors", tensors, metadata), "m", backing)

    assert daemon.digests("m") == digests(tensors)
    shapes = {found.name: tuple(found.shape) for found in daemon.tensors("m")}
    assert shapes == {name: each.shape for name, each in tensors.items()}
    assert dict(daemon.admin.call("Models/GetMetadata", name="m").metadata) == metadata


def test_a_file_of_no_tensors(daemon, folder, backing):
    (folder / "m.safetensors").write_bytes(encode(b" \t{}\r\n"))
    assert daemon.load(folder / "m.safetensors", "m", backing).tensor_count == 0
    assert daemon.digests("m") == {}


def test_an_unknown_dtype_and_trailing_bytes_are_served_with_notes(daemon, folder):
    tensors = {"new": Tensor("F3_E1M1", [8], b"abc")}
    source = write_model(folder / "m.safetensors", tensors)
    source.write_bytes(source.read_bytes() + b"tail")
    model = daemon.load(source, "m")

    assert "trailing-bytes" in topics(model)
    assert any("F3_E1M1" in note.message for note in model.notes)
    assert [found.dtype for found in daemon.tensors("m")] == ["OPAQUE"]
    assert daemon.digests("m") == digests(tensors)


@pytest.mark.parametrize(
    ("index", "given"),
    [
        (True, ""),
        (False, ""),
        (True, "model.safetensors.index.json"),
        (True, "model-00002-of-00003.safetensors"),
    ],
)
def test_shards(daemon, folder, backing, index, given):
    source = write_shards(folder / "llm", LAYERS, 3, index)
    model = daemon.load(source / given, backing=backing)

    assert (model.name, model.file_count) == ("llm", 3)
    assert [found.file for found in daemon.tensors("llm")] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert daemon.digests("llm") == digests(LAYERS)
    for file in source.iterdir():
        assert (Path(model.path) / file.name).read_bytes() == file.read_bytes()


def test_a_snapshot_of_links_in_a_hub_cache(daemon, folder, backing):
    blobs = folder / "models--org--llm/blobs"
    snapshot = folder / "models--org--llm/snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    for number, file in enumerate(sorted(write_shards(blobs, LAYERS, 3).iterdir())):
        blob = file.rename(blobs / f"{number:064x}")
        (snapshot / file.name).symlink_to(f"../../blobs/{blob.name}")
    model = daemon.load(snapshot, backing=backing)

    assert daemon.digests("org/llm") == digests(LAYERS)
    for file in snapshot.iterdir():
        assert (Path(model.path) / file.name).read_bytes() == file.read_bytes()


def test_a_pipeline_keeps_its_components_apart(daemon, folder, backing):
    unet, vae = tensor(100), tensor(200)
    (folder / "model_index.json").write_text("{}")
    write_model(folder / "unet/diffusion_pytorch_model.safetensors", {"weight": unet})
    write_model(folder / "vae/diffusion_pytorch_model.safetensors", {"weight": vae})
    (folder / "vae/config.json").write_text('{"vae": 1}')
    model = daemon.load(folder, "m", backing)

    assert daemon.digests("m") == digests({"unet/weight": unet, "vae/weight": vae})
    assert (Path(model.path) / "vae/config.json").read_text() == '{"vae": 1}'


def test_the_path_is_the_same_after_a_replacement(daemon, folder, backing):
    first = write_model(folder / "first.safetensors", {"w": tensor(10)})
    second = write_model(folder / "second.safetensors", {"w": tensor(20)})
    path = Path(daemon.load(first, "m", backing).path)
    assert path == daemon.store_dir / "models/m/model.safetensors"
    assert path.read_bytes() == first.read_bytes()

    for next_backing in ("copy", "map"):
        assert daemon.load(second, "m", next_backing).path == str(path)
        assert path.read_bytes() == second.read_bytes()

    daemon.unload("m")
    assert not path.exists()
    assert second.exists()


def test_a_copy_is_read_only_and_independent_of_its_source(daemon, folder):
    source = write_model(folder / "m.safetensors", LAYERS)
    model = daemon.load(source, "m", "copy")
    holder = daemon.hold("m")
    os.truncate(source, 0)
    source.unlink()

    assert Path(model.path).stat().st_mode & 0o222 == 0
    assert holder.digests() == daemon.digests("m") == digests(LAYERS)


def test_a_rewritten_source_is_a_new_version(daemon, folder, backing):
    source = write_model(folder / "m.safetensors", {"w": tensor(100)})
    before = daemon.load(source, "m", backing)
    rewritten = {"w": tensor(100, seed=1)}
    write_model(folder / "next", rewritten).replace(source)

    assert daemon.load(source, "m", backing).version != before.version
    assert daemon.digests("m") == digests(rewritten)


@pytest.mark.parametrize("name", ["..", "../outside", "nul\0"])
def test_a_name_that_is_no_place_in_the_store_is_refused(daemon, folder, name):
    with refused("name", code="INVALID_ARGUMENT"):
        daemon.load(write_model(folder / "m.safetensors", LAYERS), name)
    daemon.wait_until_empty()


def test_slashes_in_a_name_stay_inside_the_store(daemon, folder):
    source = write_model(folder / "m.safetensors", LAYERS)
    path = Path(daemon.load(source, "a/../../outside").path)
    assert path.parent.parent == daemon.store_dir / "models"
    assert path.read_bytes() == source.read_bytes()


def test_a_hundred_thousand_tensors_in_three_hundred_shards(daemon, folder, backing):
    tensors = {f"expert.{i}": Tensor("U32", [1], i.to_bytes(4, "little")) for i in range(100_000)}
    model = daemon.load(write_shards(folder, tensors, 300), "m", backing)

    assert (model.tensor_count, model.file_count) == (100_000, 300)
    assert [found.name for found in daemon.tensors("m")] == list(tensors)
    assert daemon.digests("m") == digests(tensors)

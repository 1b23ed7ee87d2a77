"""The Python package: opening models, and their tensors in NumPy and through DLPack."""

import ctypes
import gc
import json
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors
from harness import DTYPE_BITS, ROOT, Tensor, tensor, wait_until, write_model, write_shards
from harness.python import import_weightd

weightd = import_weightd()

TENSORS = {
    "w": tensor(6, 32, dtype="I32"),
    "scalar": tensor(dtype="I64"),
    "empty": tensor(0, 3, dtype="F32"),
    "a\0é": tensor(5),
}
# NumPy's type, and DLPack's code.
DTYPES = {
    "BOOL": (np.bool_, 6),
    **{f"I{bits}": (f"int{bits}", 0) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", 1) for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (f"float{bits}", 2) for bits in (16, 32, 64)},
    "C64": (np.complex64, 5),
    "BF16": (ml_dtypes.bfloat16, 4),
    "F8_E4M3": (ml_dtypes.float8_e4m3fn, 10),
    "F8_E4M3FNUZ": (ml_dtypes.float8_e4m3fnuz, 11),
    "F8_E5M2": (ml_dtypes.float8_e5m2, 12),
    "F8_E5M2FNUZ": (ml_dtypes.float8_e5m2fnuz, 13),
    "F8_E8M0": (ml_dtypes.float8_e8m0fnu, 14),
}


@pytest.fixture(autouse=True)
def _find_the_daemon(request, monkeypatch):
    if "daemon" in request.fixturenames:
        runtime_dir = request.getfixturevalue("daemon").runtime_dir
        monkeypatch.setenv("WEIGHTD_RUNTIME_DIR", str(runtime_dir))


@pytest.fixture
def path(daemon, folder):
    return write_model(folder / "m.safetensors", TENSORS, {"format": "np", "é": ""})


def file_behind(array):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return Path(line.split()[-1])


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


def unwrap(capsule, name, offset):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    found = DLTensor.from_address(address + offset)
    return found.data, found.code, found.bits, found.lanes


def test_the_ctypes_structs_are_the_header_s():
    structs = {
        "weightd_attach_options": weightd._abi.AttachOptions,
        "weightd_file": weightd._abi.File,
        "weightd_metadata": weightd._abi.Metadata,
        "weightd_new_tensor": weightd._abi.NewTensor,
        "weightd_progress": weightd._abi.Progress,
        "weightd_row_range": weightd._abi.RowRange,
        "weightd_tensor": weightd._abi.Tensor,
        "weightd_transfer": weightd._abi.Transfer,
        "weightd_upload_options": weightd._abi.UploadOptions,
        "weightd_upload_result": weightd._abi.UploadResult,
    }
    code = "#include <weightd/weightd.h>\n" + "".join(
        f"_Static_assert(offsetof({name}, {field}) == {getattr(struct, field).offset} && "
        f'sizeof((({name}*)0)->{field}) == {ctypes.sizeof(kind)}, "{name}.{field}");\n'
        for name, struct in structs.items()
        for field, kind in struct._fields_
    )
    command = ["cc", "-fsyntax-only", f"-I{ROOT}/client/include", "-xc", "-"]
    subprocess.run(command, input=code, text=True, check=True)


def test_it_reads_as_safetensors_does(daemon, path, backing):
    with (
        weightd.open(path, framework="numpy", device="cpu", backing=backing) as ours,
        safetensors.safe_open(path, framework="numpy", device="cpu") as theirs,
    ):
        assert ours.keys() == list(ours) == theirs.keys()
        assert ours.metadata() == theirs.metadata()
        for name in TENSORS:
            np.testing.assert_array_equal(
                ours.get_tensor(name), theirs.get_tensor(name), strict=True
            )
            assert ours.get_slice(name).get_shape() == theirs.get_slice(name).get_shape()
            assert ours.get_slice(name).get_dtype() == theirs.get_slice(name).get_dtype()
        part = ours.get_slice("w")[1:4, 8:]
        np.testing.assert_array_equal(part, theirs.get_slice("w")[1:4, 8:])
        assert file_behind(part) == Path(ours.path).resolve()
        assert ours.version == daemon.model(ours.name).version
        assert "w" in ours
        assert "x" not in ours


@pytest.mark.parametrize("misalign", [0, 1])
def test_every_dtype_is_a_view_in_numpy_and_dlpack(daemon, folder, misalign):
    tensors = {dtype: tensor(3, 4, dtype=dtype) for dtype in DTYPES}
    path = write_model(folder / "m.safetensors", tensors, misalign=misalign)
    model = weightd.open(path, backing="map")
    for name, (dtype, code) in DTYPES.items():
        array, described = model.get_tensor(name), model.tensor(name)
        assert (array.dtype, array.shape, array.tobytes()) == (dtype, (3, 4), tensors[name].data)
        assert file_behind(array) == path
        expected = (array.ctypes.data, code, DTYPE_BITS[name], 1)
        assert unwrap(described.__dlpack__(), b"dltensor", 0) == expected
        assert (
            unwrap(described.__dlpack__(max_version=(1, 0)), b"dltensor_versioned", 32) == expected
        )
    assert np.from_dlpack(model.tensor("F16")).tobytes() == tensors["F16"].data
    assert file_behind(np.from_dlpack(model.tensor("F16"), copy=True)) != path


def test_bfloat16_without_ml_dtypes_says_what_to_install(daemon, folder, monkeypatch):
    model = weightd.open(write_model(folder / "m.safetensors", {"w": tensor(2, dtype="BF16")}))
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(weightd.UnsupportedError, match=r"pip install .*ml_dtypes"):
        model.get_tensor("w")


def test_block_types_give_their_bytes(daemon, folder):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(np.arange(128, dtype=np.float32).reshape(2, 64), kind)
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama")
    writer.add_tensor("q", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    model = weightd.open(folder / "m.gguf")
    for each in (model, weightd.publish("again", "1", {"q": model.tensor("q")})):
        found = each.tensor("q")
        assert (found.dtype, found.shape, found.row_ranges) == ("Q8_0", (2, 64), ())
        assert found.raw.tobytes() == blocks.tobytes()
    with pytest.raises(weightd.UnsupportedError, match=r"Q8_0.*\.raw"):
        model.get_tensor("q")
    with pytest.raises(BufferError, match="Q8_0"):
        np.from_dlpack(model.tensor("q"))


def test_variants_have_their_dtype_and_strides(daemon, folder):
    values = np.linspace(-1, 1, 64 * 1024, dtype=np.float32).reshape(64, 1024)
    stored = Tensor("F32", values.shape, values.tobytes())
    path = write_model(folder / "m.safetensors", {"w": stored})
    for dtype in ("bf16", ml_dtypes.bfloat16):
        converted = weightd.open("half", source=path, dtype=dtype).get_tensor("w")
        assert converted.tobytes() == values.astype(ml_dtypes.bfloat16).tobytes()
    padded = weightd.open("padded", source=path, pad_rows=True)
    assert padded.tensor("w").strides[0] > 1024
    np.testing.assert_array_equal(padded.get_tensor("w"), values)
    np.testing.assert_array_equal(np.from_dlpack(padded.tensor("w")), values)
    assert weightd.open("packed", source=path, repack=True).tensor("w").contiguous
    assert daemon.model("packed").repack


def test_load_file_takes_a_relative_path_a_shard_or_a_name(daemon, folder, monkeypatch):
    monkeypatch.chdir(write_shards(folder, TENSORS, 2))
    assert list(weightd.numpy.load_file("model-00001-of-00002.safetensors")) == ["scalar", "w"]
    daemon.load(folder, "whole")
    loaded = weightd.numpy.load_file("whole")
    assert {name: each.tobytes() for name, each in loaded.items()} == {
        name: each.data for name, each in TENSORS.items()
    }


def test_a_variant_is_named_after_its_source_and_never_passes_for_it(daemon, folder):
    path = write_model(folder / "m.safetensors", {"w": tensor(16, 256, dtype="F32")})
    names = [weightd.open(path, **each).name for each in ({"dtype": "bf16"}, {"pad_rows": True})]
    assert names == ["m-bf16", "m-padded"]
    assert weightd.open(path).tensor("w").dtype == "F32"
    assert weightd.open("m-bf16").tensor("w").dtype == "BF16"
    with pytest.raises(weightd.ConflictError, match="m-bf16"):
        weightd.open("m-bf16", source=path)


def write_named_shards(folder, names):
    """Each holds one tensor, which has the file's name."""
    for name in names:
        write_model(folder / name, {name: tensor(4, dtype="F32")})
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {name: name for name in names}}))
    return index


@pytest.mark.parametrize("pattern", ["model-{:05}-of-00002", "model-{}-of-2"])
@pytest.mark.parametrize("first", [0, 1])
def test_load_file_converts_one_shard(daemon, folder, pattern, first):
    names = [pattern.format(number) + ".safetensors" for number in (first, first + 1)]
    index = write_named_shards(folder, names)
    for name in names:
        loaded = weightd.numpy.load_file(folder / name, dtype="f16")
        assert {key: each.dtype for key, each in loaded.items()} == {name: np.float16}
    assert list(weightd.numpy.load_file(index, dtype="f16")) == names


def test_load_file_refuses_to_convert_a_shard_with_no_number(daemon, folder):
    write_named_shards(folder, ["a.safetensors", "b.safetensors"])
    assert list(weightd.numpy.load_file(folder / "b.safetensors")) == ["b.safetensors"]
    with pytest.raises(weightd.UnsupportedError, match="give the folder"):
        weightd.numpy.load_file(folder / "b.safetensors", dtype="f16")


def test_a_paused_daemon_has_no_running_thread(daemon):
    for _ in range(20):
        with daemon.paused():
            threads = Path(f"/proc/{daemon.pid}/task").glob("*/status")
            assert all("State:\tT" in status.read_text() for status in threads)


def test_a_path_object_is_never_a_name(daemon, path, monkeypatch):
    daemon.load(write_model(path.with_name("other"), {"other": tensor(1)}), path.name)
    monkeypatch.chdir(path.parent)
    assert "other" in weightd.open(path.name)
    assert "w" in weightd.open(Path(path.name))


@pytest.mark.parametrize(
    "keep",
    [
        lambda model: model.get_tensor("w"),
        lambda model: model.get_slice("w")[:],
        lambda model: model.tensor("w").raw,
        lambda model: np.from_dlpack(model.tensor("w")),
    ],
    ids=["tensor", "slice", "raw", "dlpack"],
)
def test_a_tensor_holds_the_lease_and_no_longer(daemon, path, keep):
    gc.disable()  # The lease must not wait for the collector.
    try:
        with weightd.open("m", source=path, backing="copy") as model:
            array = keep(model)
            model.tensor("w").__dlpack__()  # A capsule that nobody takes.
        with pytest.raises(weightd.InvalidError, match="closed"):
            model.keys()
        assert len(daemon.model("m").clients) == 1
        daemon.unload("m")
        assert array.tobytes() == TENSORS["w"].data
        del array
        daemon.wait_until_empty()
    finally:
        gc.enable()


def test_a_write_is_private(daemon, path, backing):
    before = path.read_bytes()
    array = weightd.open(path, backing=backing).get_tensor("w")
    array[:] = 7
    assert (array == 7).all()
    assert weightd.open(path, backing=backing).get_tensor("w").tobytes() == TENSORS["w"].data
    assert path.read_bytes() == before


def test_a_pickle_attaches_the_same_version_or_fails(daemon, path, monkeypatch):
    monkeypatch.delenv("WEIGHTD_RUNTIME_DIR")
    pickled = pickle.dumps(weightd.open("m", source=path, runtime_dir=daemon.runtime_dir))
    assert TENSORS["w"].data not in pickled
    assert pickle.loads(pickled).get_tensor("w").tobytes() == TENSORS["w"].data
    daemon.load(write_model(path.with_name("new"), {"w": tensor(1)}), "m")
    with pytest.raises(weightd.ConflictError, match=r"pickled at version \w+, and is now at"):
        pickle.loads(pickled)


def test_progress_runs_on_the_calling_thread(path):
    seen = []
    weightd.open(path, progress=lambda now: seen.append((now.stage, threading.current_thread())))
    assert seen[0] == ("inspecting", threading.current_thread())


def test_prefetch_takes_names_globs_and_lists(path):
    model = weightd.open(path)
    model.prefetch()
    model.prefetch("w", ["sc*"], wait=True)
    for wait in (False, True):
        with pytest.raises(weightd.NotFoundError, match="nothing"):
            model.prefetch(["w", "nothing*"], wait=wait)


def test_a_timeout_leaves_nothing_attached(daemon, path):
    daemon.load(path, "m")
    with daemon.paused(), pytest.raises(TimeoutError, match="timed out after 50 ms"):
        weightd.open("m", timeout=0.05)
    wait_until(lambda: not daemon.model("m").clients, "no lease is left")


def test_mistakes_are_typed_and_explained(path):
    path.with_name("bad.safetensors").write_bytes(path.read_bytes()[:-1])
    for error, text, model, options in [
        (weightd.NotFoundError, "absent", "absent", {}),
        (weightd.BadFileError, "bad.safetensors", path.with_name("bad.safetensors"), {}),
        (weightd.UnavailableError, "nowhere", path, {"runtime_dir": path.parent / "nowhere"}),
        (weightd.UnsupportedError, 'framework "pt"', path, {"device": "cuda:0"}),
        (weightd.UnsupportedError, "'mps'", path, {"device": "mps"}),
        (weightd.UnsupportedError, "device 0", path, {"device": 0}),
        (weightd.InvalidError, "DLPack", path, {"framework": "flax"}),
        (weightd.InvalidError, "backing 'disk'", path, {"backing": "disk"}),
        (weightd.InvalidError, "f32, f16 or bf16", path, {"dtype": np.int8}),
        (weightd.InvalidError, "timeout", path, {"timeout": float("nan")}),
        (weightd.InvalidError, "node -1", path, {"node": -1}),
        (weightd.InvalidError, "NUL", f"{path}\0x", {}),
        (TypeError, "must be a str", None, {}),
    ]:
        with pytest.raises(error, match=text):
            weightd.open(model, **options)
    with pytest.raises(weightd.NotFoundError, match="no tensor 'x'"):
        weightd.open(path).get_tensor("x")


def test_publishing_packs_any_layout(daemon):
    base = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    tensors = {
        "plain": base,
        "transposed": base.T,
        "stepped": base[:, ::2, 1:],
        "reversed": base[::-1],
        "broadcast": np.broadcast_to(base[0, 0], (5, 4)),
        "big-endian": base.astype(">f4"),
        "field": np.ones(3, "u1,i4")["f1"],
        "bf16": base.astype(ml_dtypes.bfloat16),
        "scalar": np.float64(1.5),
        "empty": base[:0],
    }
    expected = {name: np.array(each, each.dtype.name) for name, each in tensors.items()}
    model = weightd.publish("made", "1", tensors, {"by": "é"})
    base[:] = 0
    for each in (model, weightd.open("made")):
        assert each.metadata() == {"by": "é"}
        for name, array in expected.items():
            np.testing.assert_array_equal(each.get_tensor(name), array, strict=True)
    assert file_behind(model.get_tensor("plain")).is_relative_to(daemon.store_dir)


def test_only_a_new_key_builds_again(daemon):
    first = weightd.get_or_build("made", "1", lambda: {"w": np.zeros(2)})
    assert weightd.get_or_build("made", "1", pytest.fail).version == first.version
    second = weightd.get_or_build("made", "2", lambda: ({"w": np.ones(2)}, {"a": "b"}))
    assert (first.get_tensor("w").sum(), second.get_tensor("w").sum()) == (0, 2)


def test_a_failed_build_gives_up_its_turn(daemon, path):
    kept = []  # As a debugger or a log would keep the tracebacks.
    for error, text, build in [
        (ZeroDivisionError, "division", lambda: 1 / 0),
        (TypeError, "dict of tensors", lambda: None),
        (TypeError, "'w' must be a NumPy array", lambda: {"w": [1]}),
        (TypeError, "metadata 'a' must be a str", lambda: ({"w": np.ones(1)}, {"a": 1})),
        (weightd.UnsupportedError, "'w' is object", lambda: {"w": np.array([None])}),
        (weightd.InvalidError, "no tensor", dict),
    ]:
        with pytest.raises(error, match=text) as raised:
            weightd.get_or_build("made", "1", build, timeout=30)
        kept.append(raised)
    daemon.load(path, "theirs")
    with pytest.raises(weightd.ConflictError, match="theirs"):
        weightd.publish("theirs", "1", {"w": np.ones(1)})

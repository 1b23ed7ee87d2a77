"""weightctl stats, checked against numpy and ml_dtypes."""

import json
import pickle
import re
import struct
import zipfile
from unittest.mock import ANY

import ml_dtypes
import numpy as np
import pytest
from harness import Tensor, tensor, write_model

SMALL = {
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
FLOATS = {"F64": np.float64, "F32": np.float32, **SMALL}

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in cast")


def stored(dtype, values):
    array = np.asarray(values).astype(FLOATS[dtype])
    return Tensor(dtype, array.shape, array.tobytes())


def decoded(each):
    return np.frombuffer(each.data, FLOATS[each.dtype]).astype(np.float64)


def expected(values):
    finite = values[np.isfinite(values)].astype(np.longdouble)
    counts = {
        "finite_count": str(finite.size),
        "nan_count": str(np.isnan(values).sum()),
        "infinity_count": str(np.isinf(values).sum()),
    }
    if not finite.size:
        return counts
    mean = pytest.approx(float(finite.mean()), abs=1e-12 * float(np.abs(finite).mean()))
    return counts | {"min": float(finite.min()), "mean": mean, "max": float(finite.max())}


@pytest.fixture
def stats(daemon):
    def run(source, *glob):
        daemon.load(source, "m")
        return json.loads(daemon.ctl("stats", "m", *glob, "--json").stdout, parse_int=float)

    return run


def values_of(report):
    return {each["name"]: each.get("values") for each in report["tensors"]}


@pytest.mark.parametrize("dtype", SMALL)
def test_every_bit_pattern(folder, stats, dtype):
    size = np.dtype(SMALL[dtype]).itemsize
    patterns = [bits.to_bytes(size, "little") for bits in range(256**size)]
    tensors = {each.hex(): Tensor(dtype, [], each) for each in patterns}
    values = decoded(Tensor(dtype, [], b"".join(patterns)))
    report = stats(write_model(folder / "m.safetensors", tensors))
    found = values_of(report)
    for name, value in zip(tensors, values.tolist(), strict=True):
        if np.isfinite(value):
            assert [found[name][key] for key in ("min", "mean", "max")] == [value] * 3, name
        else:
            assert found[name]["nan_count" if np.isnan(value) else "infinity_count"] == "1", name
    assert report["values"] == expected(values)


@pytest.mark.parametrize("misalign", [0, 1])
def test_agrees_with_numpy(folder, stats, misalign):
    random = np.random.default_rng(0)
    tensors = {}
    for dtype in FLOATS:
        for count in (0, 1, 7, 1_100_003):  # The last takes several threads.
            tensors[f"{dtype}.{count}"] = stored(dtype, random.normal(1, 2, count))
        tensors[f"{dtype}.noise"] = tensor(101, 997, dtype=dtype)
        tensors[f"{dtype}.odd"] = stored(dtype, [np.inf, np.nan, -np.inf, np.nan, np.inf])
    tensors["sum overflows"] = stored("F64", [np.finfo(np.float64).max] * 9)
    values = {name: decoded(each) for name, each in tensors.items()}
    report = stats(write_model(folder / "m.safetensors", tensors, misalign=misalign))
    assert values_of(report) == {name: expected(each) for name, each in values.items()}
    everything = np.concatenate(list(values.values()))
    assert report["values"] == expected(everything)
    assert report["weight_count"] == str(everything.size)


def write_torch_view(path, storage, view):
    """A checkpoint whose one tensor, "view", lies in `storage` as numpy's view of it does."""

    def text(value):
        return pickle.BINUNICODE + struct.pack("<I", len(value)) + value

    def number(value):
        return pickle.BININT + struct.pack("<i", value)

    def name(module, attribute):
        return pickle.GLOBAL + b"%s\n%s\n" % (module, attribute)

    def group(*items):
        return pickle.MARK + b"".join(items) + pickle.TUPLE

    kind = name(b"torch", b"FloatStorage")
    arguments = group(
        group(text(b"storage"), kind, text(b"0"), text(b"cpu"), number(storage.size)),
        pickle.BINPERSID,
        number((view.ctypes.data - storage.ctypes.data) // storage.itemsize),
        group(*map(number, view.shape)),
        group(*(number(stride // storage.itemsize) for stride in view.strides)),
        pickle.NEWFALSE,
        pickle.EMPTY_DICT,
    )
    rebuilt = name(b"torch._utils", b"_rebuild_tensor_v2") + arguments + pickle.REDUCE
    state = pickle.EMPTY_DICT + text(b"view") + rebuilt + pickle.SETITEM
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("m/data.pkl", pickle.PROTO + b"\x02" + state + pickle.STOP)
        archive.writestr("m/data/0", storage.tobytes())
        archive.writestr("m/version", "3\n")
    return path


@pytest.mark.parametrize(
    "select",
    [lambda a: a.T[1::3, ::2], lambda a: a[5:, 10:700], lambda a: np.broadcast_to(a[3], (9, 900))],
    ids=["transposed", "cropped", "repeated"],
)
def test_reads_only_what_the_strides_reach(folder, stats, select):
    storage = np.random.default_rng(1).normal(size=(2000, 900)).astype(np.float32)
    storage[0, 0] = np.nan
    view = select(storage)
    report = stats(write_torch_view(folder / "m.pt", storage, view))
    assert values_of(report) == {"view": expected(view.astype(np.float64))}


def write_scaled_sbs(path, values, scale):
    """A gemma.cpp file whose one F32 tensor is "w"."""
    toc = struct.pack(
        "<2I4s5IfI", 9, 1, b"w", 1, 4, values.size, 1, values.size, scale, values.size
    )
    head = struct.pack("<4sIQ16s16s", b"SBS\n", 2, 768, b"toc", b"w")
    head += struct.pack("<4Q", 256, len(toc), 512, values.nbytes)
    path.write_bytes(b"".join(part.ljust(256, b"\0") for part in (head, toc, values.tobytes())))
    return path


@pytest.mark.parametrize("scale", [2.5, -0.5])
def test_applies_the_scale(folder, stats, scale):
    values = np.array([-1, 0.25, 3, np.inf, np.nan], np.float32)
    report = stats(write_scaled_sbs(folder / "m.sbs", values, scale))
    assert values_of(report) == {"w": expected(values.astype(np.float64) * scale)}


@pytest.fixture
def mixed(folder):
    tensors = {
        "a.weight": stored("BF16", [[-2, 1], [4, np.nan]]),
        "a.bias": stored("F32", [np.inf]),
        "b.ids": tensor(5, dtype="I64"),
        "b\x1b.packed": tensor(6, dtype="F4"),
    }
    return write_model(folder / "m.safetensors", tensors)


def test_the_table_counts_what_it_skips(daemon, mixed):
    daemon.load(mixed, "m")
    assert re.sub(" +", " ", daemon.ctl("stats", "m").stdout).splitlines() == [
        "NAME DTYPE WEIGHTS MIN MEAN MAX NAN INF",
        "a.weight BF16 4 -2 1 4 1 0",
        "a.bias F32 1 - - - 0 1",
        "b.ids I64 5 skipped",
        r"b\x1b.packed F4 6 skipped",
        "",
        "Total: 16 weights in 4 tensors",
        "Skipped: 2 tensors, as not plain floats ('F4', 'I64')",
        "Overall: min -2, mean 1, max 4, 1 NaN, 1 infinite",
    ]


def test_a_glob_narrows_the_totals_too(daemon, stats, mixed):
    report = stats(mixed, "?.*i*s")
    assert values_of(report) == {"a.bias": ANY, "b.ids": None}
    assert (report["weight_count"], report["values"]) == ("6", expected(np.array([np.inf])))
    nothing = daemon.ctl("stats", "m", "z*")
    assert (nothing.stdout, nothing.stderr) == ("", "No tensor of 'm' matches 'z*'.\n")


def test_an_unknown_model_is_named(daemon):
    done = daemon.ctl("stats", "absent", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "absent" in done.stderr

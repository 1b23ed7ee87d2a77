"""PyTorch checkpoints, written by Python's own pickle and zipfile with stand-ins for torch."""

import argparse
import collections
import dataclasses
import io
import json
import os
import pickle
import struct
import sys
import types
import zipfile

import numpy as np
import pytest
from harness import GIB
from harness.rpc import refused

Pair = collections.namedtuple("Pair", "first second")


class FloatStorage:
    __module__ = "torch"

    def __init__(self, values, hole=0):
        """The storage starts with `hole` bytes of zeros, which take no room on disk."""
        self.data, self.hole = np.asarray(values, "<f4").tobytes(), hole
        self.key, self.count = str(id(self)), (hole + len(self.data)) // 4


def _rebuild_tensor_v2(*_):
    raise AssertionError("checkpoints are only written here")


_rebuild_tensor_v2.__module__ = "torch._utils"


@dataclasses.dataclass
class View:
    storage: FloatStorage
    offset: int
    shape: tuple
    strides: tuple

    def __reduce__(self):
        layout = (self.storage, self.offset, self.shape, self.strides)
        return _rebuild_tensor_v2, (*layout, False, collections.OrderedDict())


class Module:
    def __init__(self, modules=(), **parameters):
        self._parameters, self._modules, self.training = parameters, dict(modules), True
        for child in self._modules.values():
            child.parent = self


@pytest.fixture(autouse=True)
def stand_in_torch(monkeypatch):
    """The pickler checks that each global can be imported."""
    for thing in (FloatStorage, _rebuild_tensor_v2):
        module = types.ModuleType(thing.__module__)
        setattr(module, thing.__name__, thing)
        monkeypatch.setitem(sys.modules, thing.__module__, module)


def vector(*values):
    return View(FloatStorage(values), 0, (len(values),), (1,))


def pickled(root, protocol, *id_suffix):
    storages = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, FloatStorage):
                return None
            storages[value.key] = value
            return ("storage", FloatStorage, value.key, "cpu", value.count, *id_suffix)

    output = io.BytesIO()
    Pickler(output, protocol).dump(root)
    return output.getvalue(), storages


class SparseFile(io.FileIO):
    ZEROS = bytes(1 << 24)

    def write(self, data):
        if data is not self.ZEROS:
            return super().write(data)
        self.seek(len(data), os.SEEK_CUR)
        return len(data)


def save_zip(path, root, protocol=2, compression=zipfile.ZIP_STORED):
    data, storages = pickled(root, protocol)
    with SparseFile(path, "w") as file, zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("archive/data.pkl", data)
        for key, storage in storages.items():
            with archive.open(f"archive/data/{key}", "w", force_zip64=storage.hole > 0) as entry:
                for _ in range(storage.hole // len(file.ZEROS)):
                    entry.write(file.ZEROS)
                entry.write(storage.data)
        archive.writestr("archive/byteorder", "little")
    return path


def save_legacy(path, root, protocol=2):
    data, storages = pickled(root, protocol, None)
    with path.open("wb") as file:
        for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}):
            pickle.dump(part, file, protocol)
        file.write(data)
        pickle.dump(sorted(storages), file, protocol)
        for key in sorted(storages):
            file.write(struct.pack("<q", storages[key].count) + storages[key].data)
    return path


def values(daemon, name):
    return np.frombuffer(daemon.ctl("cat", "m", name, text=False).stdout, "<f4").tolist()


def served(daemon):
    return {tensor.name: values(daemon, tensor.name) for tensor in daemon.tensors("m")}


@pytest.fixture(params=[save_zip, save_legacy])
def save(request):
    return request.param


def test_views_share_their_storage(daemon, folder, backing, save):
    storage = FloatStorage(range(6))
    whole = View(storage, 0, (2, 3), (3, 1))
    root = {
        "embed": whole,
        "head": whole,
        "row": View(storage, 3, (3,), (1,)),
        "turned": View(storage, 0, (3, 2), (1, 3)),
    }
    daemon.load(save(folder / "m.pt", root), "m", backing)
    assert served(daemon) == {
        "embed": [0, 1, 2, 3, 4, 5],
        "head": [0, 1, 2, 3, 4, 5],
        "row": [3, 4, 5],
        "turned": [0, 3, 1, 4, 2, 5],
    }
    offsets = {tensor.name: tensor.offset for tensor in daemon.tensors("m")}
    assert offsets["embed"] == offsets["head"] == offsets["turned"] == offsets["row"] - 12


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_tensors_are_found_among_other_objects(daemon, folder, save, protocol):
    root = {
        "settings": argparse.Namespace(rate=0.1, seed=-(2**70), tags={"a"}, kinds=frozenset("b")),
        "noise": [np.float32(1), np.arange(3), b"\xff" * 300, bytearray(2), 2**3000, 1j, ...],
        "model": Module({"layer": Module(weight=vector(1), bias=None)}),
        "optimizer": collections.defaultdict(dict, {0: collections.OrderedDict(mean=vector(2))}),
        "history": collections.deque([None, vector(3)]),
    }
    expected = {"model.layer.weight": [1], "optimizer.0.mean": [2], "history.1": [3]}
    if protocol >= 2:  # Before that, a named tuple is one argument among others to a helper.
        root["pair"], expected["pair.1"] = Pair(0, vector(4)), [4]
    model = daemon.load(save(folder / "m.ckpt", root, protocol), "m")
    assert served(daemon) == expected
    assert any("NumPy arrays" in note.message for note in model.notes)


def test_nothing_is_executed(daemon, folder, save):
    witness = folder / "witness"

    class Command:
        def __reduce__(self):
            return os.system, (f"touch {witness}",)

    daemon.load(save(folder / "m.pt", {"hook": Command(), "w": vector(1)}), "m")
    assert served(daemon) == {"w": [1]}
    assert not witness.exists()


def test_a_zip_over_4_gib(daemon, folder):
    root = {"far": View(FloatStorage([1, 2], hole=4 * GIB), GIB, (2,), (1,)), "after": vector(3)}
    path = save_zip(folder / "m.pt", root)
    listing = daemon.ctl("inspect", path, "--json").stdout
    tensors = {tensor["name"]: tensor for tensor in json.loads(listing)["tensors"]}
    with path.open("rb") as file:  # Loading it would take 4 GiB of memory.
        for name, expected in (("far", [1, 2]), ("after", [3])):
            assert file.seek(int(tensors[name]["offset"])) > 4 * GIB
            assert np.frombuffer(file.read(int(tensors[name]["bytes"])), "<f4").tolist() == expected


def test_200_000_tensors(daemon, folder):
    storage = FloatStorage(range(200_000))
    root = {f"layers.{i}.weight": View(storage, i, (1,), (1,)) for i in range(storage.count)}
    daemon.load(save_zip(folder / "m.pt", root), "m")
    assert values(daemon, "layers.199999.weight") == [199_999]


def test_a_truncated_checkpoint_is_refused(daemon, folder, save):
    path = save(folder / "m.pt", {"w": vector(1, 2)})
    os.truncate(path, path.stat().st_size - 1)
    with refused("m.pt", "truncated"):
        daemon.load(path, "m")


def test_other_zips_and_pickles_are_named(daemon, folder):
    save_zip(folder / "deflated.pt", vector(1), compression=zipfile.ZIP_DEFLATED)
    save_zip(folder / "arguments.bin", argparse.Namespace(rate=0.1))
    np.savez(folder / "arrays.npz", w=np.arange(3))
    (folder / "plain.pkl").write_bytes(pickle.dumps({"w": [1.0]}))
    causes = {
        "deflated.pt": "zip -0",
        "arguments.bin": "no tensors",
        "arrays.npz": "NumPy",
        "plain.pkl": "plain Python pickle",
    }
    for name, cause in causes.items():
        with refused(name, cause):
            daemon.load(folder / name, "m")

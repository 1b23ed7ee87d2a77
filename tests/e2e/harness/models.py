"""Writes safetensors files, well formed or not."""

import hashlib
import itertools
import json
import math
import os
import random
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import host

SEGMENT = 16 << 20
_HEAD = 4096

DTYPE_BITS = {
    dtype: bits
    for bits, dtypes in {
        4: "F4",
        6: "F6_E2M3 F6_E3M2",
        8: "BOOL U8 I8 F8_E5M2 F8_E4M3 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
        16: "I16 U16 F16 BF16",
        32: "I32 U32 F32",
        64: "I64 U64 F64 C64",
    }.items()
    for dtype in dtypes.split()
}


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: Sequence[int]
    data: bytes


Tensors = Mapping[str, Tensor]


def tensor(*shape: int, dtype: str = "U8", seed: int = 0) -> Tensor:
    """Random bytes, which the arguments determine."""
    size = math.prod(shape) * DTYPE_BITS[dtype] // 8
    return Tensor(dtype, shape, random.Random(f"{dtype}{shape}{seed}").randbytes(size))


def digests(tensors: Tensors) -> dict[str, str]:
    """What Holder.digests() gives for a model of these tensors."""
    return {name: hashlib.sha256(each.data).hexdigest() for name, each in tensors.items()}


def encode(header: Mapping[str, Any] | bytes, data: bytes = b"", misalign: int = 0) -> bytes:
    """A file with any header at all, whose data starts `misalign` bytes past a multiple of 8."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * ((misalign - len(text)) % 8)
    return struct.pack("<Q", len(text)) + text + data


def write_model(
    path: Path, tensors: Tensors, metadata: Mapping[str, str] | None = None, misalign: int = 0
) -> Path:
    header: dict[str, Any] = {} if metadata is None else {"__metadata__": metadata}
    end = 0
    for name, each in tensors.items():
        begin, end = end, end + len(each.data)
        header[name] = {"dtype": each.dtype, "shape": each.shape, "data_offsets": [begin, end]}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(header, b"".join(each.data for each in tensors.values()), misalign))
    return path


def write_sparse_model(path: Path, size: int) -> Path:
    """One tensor, "zeros", of any size, which takes no time to write."""
    head = encode({"zeros": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
    path.write_bytes(head)
    os.truncate(path, len(head) + size)
    return path


def write_segments(path: Path, count: int) -> Path:
    """A cold file of `count` whole segments, in which the tensor "s0" ends the first, and so on."""
    ends = [i * SEGMENT - _HEAD for i in range(1, count + 1)]
    header: dict[str, Any] = {
        f"s{i}": {"dtype": "U8", "shape": [end - begin], "data_offsets": [begin, end]}
        for i, (begin, end) in enumerate(itertools.pairwise([0, *ends]))
    }
    with path.open("wb") as file:
        file.write(encode(json.dumps(header).encode().ljust(_HEAD - 8)))
        for i, entry in enumerate(header.values()):
            file.write(bytes([i + 1]) * entry["shape"][0])
    host.evict(path)
    return path


def segment_digests(count: int) -> dict[str, str]:
    """What Holder.digests() gives for a model from write_segments()."""
    sizes = [SEGMENT - _HEAD, *[SEGMENT] * (count - 1)]
    return {f"s{i}": hashlib.sha256(bytes([i + 1]) * n).hexdigest() for i, n in enumerate(sizes)}


def write_shards(folder: Path, tensors: Tensors, count: int, index: bool = True) -> Path:
    """Splits the tensors, in order, over model-00001-of-COUNT.safetensors and so on."""
    names = list(tensors)
    weight_map: dict[str, str] = {}
    for shard in range(count):
        file = f"model-{shard + 1:05}-of-{count:05}.safetensors"
        share = names[len(names) * shard // count : len(names) * (shard + 1) // count]
        write_model(folder / file, {name: tensors[name] for name in share})
        weight_map |= dict.fromkeys(share, file)
    if index:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder

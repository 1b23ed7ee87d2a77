"""Names an ONNX model by the content of its graph and of the external data that it points to."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from weightd import _memory
from weightd._errors import UnsupportedError

# A StringStringEntryProto's key, as protobuf encodes it, and the tag of its value.
_LOCATION = b"\x0a\x08location"
_VALUE = 0x12
_LONGEST_SHORT_VARINT = 127


class Source(NamedTuple):
    name: str
    digests: list[str] | None  # None if it may have files that were not found.
    bytes: int
    external_bytes: int


def examine(model: Any) -> Source:
    path = None if isinstance(model, bytes) else Path(model)
    graph = _map(path) if path else model
    if graph[4:8] == b"ORTM":
        raise UnsupportedError("a model in ORT format cannot be prepacked; give the .onnx file")
    locations = set(_locations(graph))
    name = path.name if path else "bytes"
    if None in locations or (locations and not path):
        return Source(name, None, len(graph), 0)
    files = [path.parent / each for each in sorted(filter(None, locations))] if path else []
    # Whatever only looks like a location leads to no file, or adds one that does no harm.
    data = [_map(each) if size_of(each) else b"" for each in files]
    external_bytes = sum(map(len, data))
    digests = [_memory.digest_of(each) for each in (graph, *data)]
    return Source(name, digests, len(graph) + external_bytes, external_bytes)


def size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _map(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)


def _locations(graph: bytes | mmap.mmap) -> Iterator[str | None]:
    """Searching finds those of subgraphs, functions and attributes alike. None is one not read."""
    at = 0
    while (at := graph.find(_LOCATION, at)) >= 0:
        at += len(_LOCATION)
        tag, size = graph[at : at + 2].ljust(2, b"\0")
        is_plain = tag == _VALUE and size <= _LONGEST_SHORT_VARINT
        yield os.fsdecode(graph[at + 2 : at + 2 + size]) if is_plain else None

"""Names an ONNX model by the content of its graph and of the external data that it points to."""

import mmap
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from weightd import _memory
from weightd._errors import UnsupportedError

# A StringStringEntryProto's key, as protobuf encodes it, and the tag of its value.
_LOCATION = b"\x0a\x08location"
_VALUE = 0x12
_LONGEST_SHORT_VARINT = 127


class Source:
    def __init__(self, model: Any) -> None:
        self._path = None if isinstance(model, bytes) else Path(model)
        self._graph = _map(self._path) if self._path else model
        if self._graph[4:8] == b"ORTM":
            raise UnsupportedError("a model in ORT format cannot be prepacked; give the .onnx file")
        self.name = self._path.name if self._path else "bytes"
        self.graph_bytes = len(self._graph)
        self.graph_digest = _memory.digest_of(self._graph)

    @cached_property
    def data_files(self) -> list[Path] | None:
        """None if there may be some that cannot be found. Finding them reads the whole graph."""
        locations = set(_locations(self._graph))
        if None in locations or (locations and not self._path):
            return None
        # Whatever only looks like a location leads to no file, or adds one that does no harm.
        folder = self._path.parent if self._path else Path()
        return [folder / each for each in sorted(filter(None, locations))]

    @cached_property
    def digests(self) -> list[str]:
        data = (_map(each) if size_of(each) else b"" for each in self.data_files or ())
        return [self.graph_digest, *map(_memory.digest_of, data)]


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

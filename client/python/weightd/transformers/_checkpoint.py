"""Picks a folder's weights as transformers would, and reads their headers, without loading them."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

import weightd
from weightd._dtypes import DTYPES
from weightd._errors import (
    BadFileError,
    ConflictError,
    NotFoundError,
    UnsupportedError,
)
from weightd._options import name_dtype

# In transformers' order of preference, which is also the daemon's.
_ENTRIES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_LARGEST_HEADER = 100_000_000


class Stored(NamedTuple):
    dtype: str  # As torch names it.
    contiguous: bool


class _Stamp(NamedTuple):
    content: tuple[str, int, int, int, int]
    changed_ns: int  # Shows a file that was moved away and back, but also moves with a chmod.


class Checkpoint:
    """`attached` is set if the user gave the daemon's name for it.

    The weights then come from that version alone: the folder may hold newer ones.
    """

    def __init__(self, given: str, folder: Path, attached: weightd.Model | None = None) -> None:
        self.given = given
        self.folder = folder = folder.resolve()
        self.attached = attached
        if (folder / "adapter_config.json").exists():
            raise UnsupportedError(
                "it has an adapter_config.json, which only transformers' own loader applies"
            )
        if not (folder / "config.json").is_file():
            raise UnsupportedError("it is not a folder with a config.json")
        self.files = attached._attached().file_names if attached else list_weights(folder)
        if not self.files:
            raise UnsupportedError(f"it holds none of {', '.join(_ENTRIES)}")

        self._stamps = [] if attached else _stamp(folder, self.files)

        in_hub_cache = folder.parent.name == "snapshots"
        home = folder.parent.parent if in_hub_cache else folder
        self.location = ("name", given) if attached else ("folder", str(home))
        """Outlasts new weights, and a new snapshot in the hub cache."""
        label = home.name.rpartition("--")[2] if in_hub_cache else home.name
        self.label = re.sub(r"[^\w.-]", "_", given if attached else label, flags=re.ASCII)[:64]

    def identity(self) -> object:
        """Changes whenever the weights do."""
        if self.attached:
            return self.attached.version
        return str(self.folder), [each.content for each in self._stamps]

    def require_unchanged(self) -> None:
        """Call it after reading the files, to know that they are those of `identity`."""
        if not self.attached and _stamp(self.folder, list_weights(self.folder)) != self._stamps:
            raise ConflictError(f"the files of {self.given!r} changed while it loaded; try again")

    @functools.cached_property
    def stored(self) -> dict[str, Stored]:
        """Starts with the first file's tensors, by name unless they were read from a pickle."""
        if self.attached:
            attachment = self.attached._attached()
            return {
                each.name: Stored(_in_torch(each.dtype), each.contiguous)
                for tensors in (attachment.tensors(0), attachment.tensors())
                for each in sorted(tensors, key=lambda each: each.name)
            }
        stored: dict[str, Stored] = {}
        for file in self.files:
            read = _read_safetensors if file.endswith(".safetensors") else _read_pytorch
            try:
                found = read(self.folder / file)
            except OSError:
                raise
            except Exception as error:  # An unpickler may raise anything.
                raise _malformed(self.folder / file) from error
            if stored.keys() & found.keys():
                raise UnsupportedError("two of its shards hold one tensor")
            stored |= found
        return stored


def _stamp(folder: Path, files: list[str]) -> list[_Stamp]:
    try:
        found = {file: os.stat(folder / file) for file in files}
    except FileNotFoundError as error:
        raise NotFoundError(f"{error.filename} is missing; finish the download") from None
    return [
        _Stamp((file, each.st_dev, each.st_ino, each.st_size, each.st_mtime_ns), each.st_ctime_ns)
        for file, each in found.items()
    ]


def list_weights(folder: Path) -> list[str]:
    entries: Sequence[str] = _ENTRIES
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if named := json.loads((folder / "config.json").read_bytes())["transformers_weights"]:
            entries = [named]
    entry = next((name for name in entries if (folder / name).is_file()), None)
    if entry is None:
        return []
    if not entry.endswith(".json"):
        return [entry]
    try:
        shards = set(json.loads((folder / entry).read_bytes())["weight_map"].values())
        return sorted(os.path.join(os.path.dirname(entry), shard) for shard in shards)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _malformed(folder / entry) from error


def _malformed(path: Path) -> BadFileError:
    return BadFileError(f"{path} is malformed; see `weightctl inspect`, or download it again")


def _in_torch(dtype: str) -> str:
    return DTYPES[dtype].name if dtype in DTYPES else dtype


def _read_safetensors(path: Path) -> dict[str, Stored]:
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(size, _LARGEST_HEADER)))
    header.pop("__metadata__", None)
    return {name: Stored(_in_torch(header[name]["dtype"]), True) for name in sorted(header)}


def _read_pytorch(path: Path) -> dict[str, Stored]:
    tensors = torch.load(path, map_location="meta", weights_only=True)
    return {
        name: Stored(name_dtype(tensor.dtype), tensor.is_contiguous())
        for name, tensor in tensors.items()
    }

"""Finds a model's files as transformers would, and reads their headers, without loading them."""

import contextlib
import functools
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import torch
from transformers.utils.hub import cached_file

import weightd
from weightd import _options
from weightd._dtypes import DTYPES
from weightd._errors import (
    BadFileError,
    ConflictError,
    InvalidError,
    NotFoundError,
    UnsupportedError,
)
from weightd._options import Reach, name_dtype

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
                f"{given!r} has an adapter_config.json, which only transformers' own loader "
                "applies; merge the adapter, or move it to a folder of its own and add it with PEFT"
            )
        if not (folder / "config.json").is_file():
            raise NotFoundError(
                f"{given!r} is not a folder with a config.json; "
                "give a transformers model, or use weightd.open for bare tensors"
            )
        self.files = attached._attached().file_names if attached else _list_weights(folder)
        if not self.files:
            raise NotFoundError(f"{given!r} holds none of {', '.join(_ENTRIES)}")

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
        if not self.attached and _stamp(self.folder, _list_weights(self.folder)) != self._stamps:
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
                stored |= read(self.folder / file)
            except OSError:
                raise
            except Exception as error:  # An unpickler may raise anything.
                raise _malformed(self.folder / file) from error
        return stored


def find(source_or_name: _options.Path, revision: str | None, reach: Reach) -> Checkpoint:
    text = _options.spell(source_or_name)
    if not isinstance(text, str):
        raise TypeError(f"the model must be a str or a path, not {type(text).__name__}")
    if text.startswith("ollama:"):
        raise UnsupportedError(f"{text!r} is GGUF, which transformers would dequantise")
    if text.startswith("hf:"):
        repository, _, pinned = text.removeprefix("hf:").partition("@")
        if folder := _find_in_hub_cache(repository, pinned or revision):
            return Checkpoint(repository, folder)
        raise NotFoundError(f"{text!r} is not in the cache; run `hf download {repository}`")
    if _options.looks_like_source(text):
        return Checkpoint(text, Path(os.path.expanduser(text)))
    if os.path.isdir(text):
        _refuse_namesake(text, reach)
        return Checkpoint(text, Path(text))

    # The daemon names models after their hub ids, and such a model may be a converted one.
    cached = _find_in_hub_cache(text, revision)
    if cached and ("/" in text or revision):
        return Checkpoint(text, cached)
    if not revision and (attached := open_if_loaded(text, reach)):
        if attached.path is None:
            raise InvalidError(f"{text!r} has no model folder; load it without --pad-rows")
        return Checkpoint(text, _folder_of(attached.path), attached)
    if cached:
        return Checkpoint(text, cached)
    raise NotFoundError(
        f"{text!r} is not a folder, a loaded model or in the Hugging Face cache, and weightd "
        f"downloads nothing; see `weightctl status`, or run `hf download {text}`"
    )


def open_if_loaded(name: str, reach: Reach) -> weightd.Model | None:
    with contextlib.suppress(NotFoundError):
        return weightd.open(name, "pt", **reach)
    return None


def _folder_of(path: str) -> Path:
    return Path(path) if os.path.isdir(path) else Path(path).parent


def _refuse_namesake(text: str, reach: Reach) -> None:
    """transformers would take the folder and `weightd.open` the model, so neither may win."""
    namesake = open_if_loaded(text, reach)
    if namesake is None:
        return
    with namesake:
        if _holds(namesake, Path(text), reach):
            return
    raise ConflictError(
        f"{text!r} is both a folder and a loaded model with other files; give {'./' + text!r} for "
        f"the folder; for the model, give {text!r} from another working directory, or load it "
        "under another --name"
    )


def _holds(model: weightd.Model, folder: Path, reach: Reach) -> bool:
    files = _list_weights(folder)
    if model.path is None or files != model._attached().file_names:
        return False
    served = _folder_of(model.path).resolve()
    if f"/{model.version}" not in str(served):  # The store names its folders after versions.
        return served == folder.resolve()
    with contextlib.suppress(FileNotFoundError):  # The daemon names a missing shard.
        if any(os.path.getsize(served / each) != os.path.getsize(folder / each) for each in files):
            return False
    # Only the daemon knows what a copy was made from.
    with weightd.open(folder, "pt", **reach) as stored:
        return stored.version == model.version


def _stamp(folder: Path, files: list[str]) -> list[_Stamp]:
    try:
        found = {file: os.stat(folder / file) for file in files}
    except FileNotFoundError as error:
        raise NotFoundError(f"{error.filename} is missing; finish the download") from None
    return [
        _Stamp((file, each.st_dev, each.st_ino, each.st_size, each.st_mtime_ns), each.st_ctime_ns)
        for file, each in found.items()
    ]


def _find_in_hub_cache(repository: str, revision: str | None) -> Path | None:
    with contextlib.suppress(OSError, ValueError):
        config = cached_file(repository, "config.json", revision=revision, local_files_only=True)
        return Path(config).parent if config else None
    return None


def _list_weights(folder: Path) -> list[str]:
    entry = next((name for name in _ENTRIES if (folder / name).is_file()), None)
    if entry is None:
        return []
    if not entry.endswith(".json"):
        return [entry]
    try:
        return sorted(set(json.loads((folder / entry).read_bytes())["weight_map"].values()))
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

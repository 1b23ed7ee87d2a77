"""Sharing tensors that a process has made itself."""

import ctypes
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from weightd import _abi, _offer, _options
from weightd._abi import library
from weightd._attachment import Attachment
from weightd._model import Model, Origin
from weightd._options import OnProgress, Path
from weightd._waiting import Waiter

Tensors = Mapping[str, Any]
Metadata = Mapping[str, str]


class _Claim:
    """The turn to build. Dropping it passes the turn on."""

    def __init__(self, handle: int | None) -> None:
        self._handle = handle
        self._owners: list[object] = []
        self._abandon = weakref.finalize(self, library.weightd_abandon, handle)
        self._abandon.atexit = False

    def add(self, built: object) -> None:
        tensors, metadata = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
        if not isinstance(tensors, Mapping) or not isinstance(metadata, Mapping | None):
            raise TypeError(
                "what is published must be a dict of tensors, with or without a dict of metadata"
            )
        for key, value in (metadata or {}).items():
            texts = _abi.encode(key, "a metadata key"), _abi.encode(value, f"the metadata {key!r}")
            _abi.check(library.weightd_add_metadata(self._handle, *texts))
        for name, tensor in tensors.items():
            if isinstance(tensor, os.PathLike):
                self._add_file(name, tensor)
                continue
            described, owner = _offer.describe(name, tensor)
            self._owners.append(owner)
            _abi.check(library.weightd_add_tensor(self._handle, described))

    def _add_file(self, name: str, path: os.PathLike[str]) -> None:
        data = np.memmap(os.fspath(path), mode="r")
        self._owners.append(data)
        text = _abi.encode(name, "a file's name")
        _abi.check(library.weightd_add_file(self._handle, text, data.ctypes.data, data.size))

    def publish(self) -> Attachment | None:
        """Of this and `abandon`, which may race, only the first has an effect."""
        if self._abandon.detach() is None:
            return None
        handle = ctypes.c_void_p()
        try:
            _abi.check(library.weightd_publish(self._handle, handle))
        finally:
            self._owners.clear()
        return Attachment(handle.value)

    def abandon(self) -> None:
        self._abandon()


def get_or_build(
    name: str,
    key: str,
    build: Callable[[], Tensors | tuple[Tensors, Metadata | None]],
    framework: str = "np",
    *,
    own: bool = False,
    numa: str | None = None,
    node: int | None = None,
    timeout: float | None = None,
    progress: OnProgress | None = None,
    runtime_dir: Path | None = None,
) -> Model:
    """Attaches what was published under `name` with `key`, which is built first if need be.

    Of all the processes that ask at once, one calls `build` and the rest wait. If it raises or
    dies, the next takes over.

    Args:
        key: At most 1,024 bytes that change whenever the tensors would. A new key replaces the
            model for later callers.
        build: Returns a dict of NumPy arrays or torch tensors, or that and a dict of metadata.
            The daemon copies them, so use the returned model's tensors instead. If the values are
            path objects, those files are published, and the first is the model's `path`.
        own: As WEIGHTD_ATTACH_OWN: for this user alone, in spare room, and gone when idle.
        timeout: Seconds to wait for another builder, and again for the daemon's copy.

    The other arguments are those of `open`.
    """
    origin = Origin.of(framework, node, runtime_dir)
    texts = _abi.encode(name, "the name"), _abi.encode(key, "the key")
    if not callable(build):
        raise TypeError(f"build must be callable, not {type(build).__name__}; see weightd.publish")
    waiter = Waiter(progress)
    options = _options.make_options(
        waiter, numa=numa, node=node, timeout=timeout, runtime_dir=runtime_dir
    )
    if own:
        options.flags |= _abi.ATTACH_OWN

    def attach_or_claim() -> Attachment | _Claim:
        attached, claim = ctypes.c_void_p(), ctypes.c_void_p()
        _abi.check(library.weightd_attach_or_claim(*texts, options, attached, claim))
        return Attachment(attached.value) if attached else _Claim(claim.value)

    turn = waiter.run(attach_or_claim)
    if isinstance(turn, Attachment):
        return Model(turn, origin)
    try:
        turn.add(build())
        published = waiter.run(turn.publish)
    finally:
        turn.abandon()
    assert published is not None
    return Model(published, origin)


def publish(
    name: str,
    key: str,
    tensors: Tensors,
    metadata: Metadata | None = None,
    framework: str = "np",
    **options: Any,
) -> Model:
    """`get_or_build` for tensors that exist. A model that has this name and key already stays."""
    return get_or_build(name, key, lambda: (tensors, metadata), framework, **options)

"""onnxruntime's InferenceSession, whose optimised and prepacked model all workers share."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from weightd import _memory, _own
from weightd._errors import ConflictError, UnsupportedError
from weightd._model import Model
from weightd.onnxruntime import _options
from weightd.onnxruntime._source import Source, size_of

__all__ = ["InferenceSession"]

_GRAPH = "model.onnx"
_WEIGHTS = "weightd.data"


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """Takes the same arguments and gives the same outputs.

    What cannot be shared runs as it would have, and one line on standard error says why.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        try:
            _options.require_shareable(sess_options, providers, kwargs)
            shared = _get_or_build(path_or_bytes, sess_options, providers, provider_options, kwargs)
            options = _options.for_loading(sess_options)
            super().__init__(shared.path, options, providers, provider_options, enable_fallback=0)
        except Exception as failure:  # If the model is at fault, onnxruntime is about to say so.
            cause = str(failure)
        else:
            self._shared = shared
            self._pose_as(path_or_bytes, sess_options, kwargs)
            _memory.give_back()
            return
        super().__init__(path_or_bytes, sess_options, providers, provider_options, **kwargs)
        _own.explain(cause)

    def _pose_as(self, model: Any, options: Any, kwargs: dict[str, Any]) -> None:
        """`set_providers` starts again from these, and other providers need the original."""
        is_bytes = isinstance(model, bytes)
        self._model_path = None if is_bytes else os.fspath(model)
        self._model_bytes = model if is_bytes else None
        self._sess_options_initial = options
        self._sess_options = options or onnxruntime.SessionOptions()
        if int(kwargs.get("enable_fallback", 1)) == 1:
            self.enable_fallback()


class _HasDataFilesError(Exception):
    pass


def _get_or_build(
    model: Any, options: Any, providers: Any, provider_options: Any, kwargs: dict[str, Any]
) -> Model:
    source = Source(model)
    settings = _options.describe(options, providers, provider_options, kwargs)
    with tempfile.TemporaryDirectory(prefix="weightd-") as folder:
        files = {name: Path(folder, name) for name in (_GRAPH, _WEIGHTS)}

        def save() -> dict[str, Path]:
            before = source.digests
            saving = _options.for_saving(options, files[_GRAPH], _WEIGHTS)
            arguments = kwargs | {"enable_fallback": 0}
            onnxruntime.InferenceSession(model, saving, providers, provider_options, **arguments)
            _memory.give_back()
            if Source(model).digests != before:
                raise ConflictError("the model's files changed while they were read")
            return {name: path for name, path in files.items() if size_of(path)}

        shared, data_bytes = _find(source, settings, save)
    if shared.path is None or not os.access(shared.path, os.R_OK):
        raise UnsupportedError(f"{shared.path} cannot be read here; mount the daemon's store")
    # onnxruntime maps a model's own external data, and holds only what it prepacks from that.
    prepacked_bytes = shared._attached().bytes - source.graph_bytes - data_bytes
    shared.report_use(max(prepacked_bytes, source.graph_bytes))
    return shared


def _find(
    source: Source, settings: str | None, save: Callable[[], dict[str, Path]]
) -> tuple[Model, int]:
    """By the quickest key that names all that it depends on. Gives its data files' size too."""

    def get(facts: object, size: int, build: Callable[[], dict[str, Path]]) -> Model:
        return _own.get(f"onnx-{source.name}", _memory.digest_of(repr(facts).encode()), size, build)

    def save_if_alone() -> dict[str, Path]:
        if source.data_files != []:
            raise _HasDataFilesError
        return save()

    if settings is not None:
        with contextlib.suppress(_HasDataFilesError):
            return get((source.graph_digest, settings), source.graph_bytes, save_if_alone), 0
    data_bytes = sum(map(size_of, source.data_files or ()))
    size = source.graph_bytes + data_bytes
    if settings is not None and source.data_files is not None:
        return get((source.digests, settings), size, save), data_bytes
    saved = save()  # Something that it depends on cannot be seen, so only the result can name it.
    return get(Source(saved[_GRAPH]).digests, size, lambda: saved), data_bytes

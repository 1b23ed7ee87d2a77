"""An attached model, with the methods of safetensors' `safe_open`."""

import ctypes
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from weightd import _abi, _gpu, _options
from weightd._abi import library
from weightd._attachment import Attachment
from weightd._errors import ConflictError, InvalidError, UnsupportedError
from weightd._options import OnProgress, Path
from weightd._tensor import Tensor
from weightd._waiting import Waiter


class Origin(NamedTuple):
    """What it takes, besides the name, to attach a model again in the same way."""

    framework: str
    node: int | None
    runtime_dir: str | None
    gpu: int | None

    @staticmethod
    def of(
        framework: str, node: int | None, runtime_dir: Path | None, device: object = None
    ) -> "Origin":
        folder = os.path.abspath(runtime_dir) if runtime_dir else None
        framework = _options.parse_framework(framework)
        return Origin(framework, node, folder, _gpu.parse_device(device, framework))


def _view(tensor: Tensor, framework: str) -> Any:
    return tensor.torch() if framework == "pt" else tensor.numpy()


class Slice:
    """A tensor that has not been looked at. Indexing goes by the framework's rules."""

    def __init__(self, tensor: Tensor, take: Callable[[Any], Any]) -> None:
        self._tensor = tensor
        self._take = take

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        return self._tensor.dtype

    def __getitem__(self, index: Any) -> Any:
        return self._take(index)


class Model:
    """Made by `open`, `get_or_build` and `publish`. Any thread may use it.

    So may a forked child, unless it was opened on a GPU.
    """

    def __init__(self, attachment: Attachment, origin: Origin) -> None:
        self._attachment: Attachment | None = attachment
        self._origin = origin
        handle = attachment.handle
        node = library.weightd_model_node(handle)
        self.name: str = library.weightd_model_name(handle).decode()
        self.version: str = library.weightd_model_version(handle).decode()
        """Names the content: models with one version share their memory."""
        self.format: str = library.weightd_model_format(handle).decode()
        self.path: str | None = os.fsdecode(library.weightd_model_path(handle)) or None
        """The path to give an engine that opens files itself, if there is one."""
        self.node: int | None = node if node >= 0 else None
        """The NUMA node of the attached replica, if it is on one node."""

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return sorted(self._attached().names())

    def get_tensor(self, name: str) -> Any:
        """A view in the model's framework. Writing to it copies the pages that are written.

        On a GPU it is a new tensor.
        """
        return self._deliver([self.tensor(name)])[name]

    def get_tensors(self) -> dict[str, Any]:
        """Every tensor, by name. On a GPU this is faster than taking them one by one."""
        return self._tensors_of()

    def get_slice(self, name: str) -> Slice:
        attachment, tensor, origin = self._attached(), self.tensor(name), self._origin
        if (gpu := origin.gpu) is not None:
            return Slice(tensor, lambda index: _gpu.fetch_slice(attachment, tensor, index, gpu))
        return Slice(tensor, lambda index: _view(tensor, origin.framework)[index])

    def upload(self, targets: Mapping[str, Any], *, staged: bool = False) -> _gpu.UploadResult:
        """Refills CUDA tensors, by name, on torch's current stream. They may still be under way.

        With `staged`, nothing is registered with the driver.
        """
        return _gpu.upload(self._attached(), targets, staged)

    def tensor(self, name: str) -> Tensor:
        """The descriptor, which also serves block types and DLPack."""
        return self._attached().tensor(name)

    def metadata(self) -> dict[str, str] | None:
        """None if there is none, as in safetensors."""
        return self._attached().metadata() or None

    def prefetch(self, *tensors: str | Iterable[str], wait: bool = False) -> None:
        """Says that these names or globs are about to be used. No argument means all of them.

        With `wait`, returns once they are in memory. Without, never blocks.
        """
        attachment = self._attached()
        names = [
            _abi.encode(name, "a tensor's name")
            for entry in tensors
            for name in ([entry] if isinstance(entry, str) else entry)
        ]
        if tensors and not names:
            return
        array = (ctypes.c_char_p * len(names))(*names)
        flags = _abi.PREFETCH_WAIT if wait else 0

        def call() -> None:
            _abi.check(library.weightd_prefetch(attachment.handle, array, len(names), flags))

        if wait:
            Waiter().run(call)
        else:
            call()

    def report_use(self, size: int) -> None:
        """For the daemon's `saved_bytes`: without this model, we would hold `size` bytes."""
        library.weightd_report_use(self._attached().handle, size)  # If it is gone, nobody counts.

    def close(self) -> None:
        """Lets go of the model. Its lease ends once its tensors are gone too."""
        self._attachment = None

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._attached().has(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __reduce__(self) -> tuple[Any, ...]:
        self._attached()
        return _attach_again, (self.name, self.version, *self._origin)

    def __repr__(self) -> str:
        state = "" if self._attachment else ", closed"
        return f"<weightd.Model {self.name!r}, version {self.version}{state}>"

    def _tensors_of(self, file: int | None = None) -> dict[str, Any]:
        return self._deliver(sorted(self._attached().tensors(file), key=lambda tensor: tensor.name))

    def _deliver(self, tensors: list[Tensor]) -> dict[str, Any]:
        if self._origin.gpu is not None:
            return _gpu.fetch(self._attached(), tensors, self._origin.gpu)
        return {tensor.name: _view(tensor, self._origin.framework) for tensor in tensors}

    def _attached(self) -> Attachment:
        if (attachment := self._attachment) is None:
            raise InvalidError(f"the model {self.name!r} is closed; open it again")
        return attachment


def open(
    model: Path,
    framework: str = "np",
    device: object = "cpu",
    *,
    source: Path | None = None,
    variant: str | None = None,
    backing: str | None = None,
    dtype: object = None,
    narrow_all: bool = False,
    pad_rows: bool = False,
    repack: bool = False,
    numa: str | None = None,
    node: int | None = None,
    timeout: float | None = None,
    progress: OnProgress | None = None,
    runtime_dir: Path | None = None,
    survive_overwrite: bool = False,
) -> Model:
    """Attaches a model, which the daemon loads first if it has to.

    Args:
        model: A name, or a source: a path object, a path that starts with "/", "./", "../" or
            "~", "hf:org/name" or "ollama:name".
        framework: "np" or "pt": what `get_tensor` and slices give.
        device: "cpu", or with "pt" a CUDA device such as "cuda:0", to upload tensors to.
        source: What to load under the name `model`, if no model has it. If another variant has
            it, that is a ConflictError.
        variant, backing, dtype, narrow_all, pad_rows, repack, numa: As `weightctl load` has them.
        node: The NUMA node whose replica to take, instead of the nearest.
        timeout: Seconds to wait at most. The load goes on afterwards.
        progress: Called on this thread during a load. If it raises, the load is given up.
        runtime_dir: The only folder to look for the daemon in.
        survive_overwrite: Go on with changed weights if a file that is mapped in place is
            overwritten. Otherwise that stops this process.
    """
    origin = Origin.of(framework, node, runtime_dir, device)
    spelled = _abi.encode(_options.spell(model), "the model")
    waiter = Waiter(progress)
    options = _options.make_options(
        waiter, numa=numa, node=node, timeout=timeout, runtime_dir=runtime_dir
    )
    if survive_overwrite:
        options.flags |= _abi.ATTACH_SURVIVE_OVERWRITE
    if origin.gpu is not None:
        _options.aim_at_gpu(options, origin.gpu)
    _options.add_load_options(
        options,
        source=source,
        variant=variant,
        backing=backing,
        dtype=dtype,
        narrow_all=narrow_all,
        pad_rows=pad_rows,
        repack=repack,
    )

    def attach() -> Attachment:
        handle = ctypes.c_void_p()
        _abi.check(library.weightd_attach(spelled, options, handle))
        return Attachment(handle.value, read_only=origin.gpu is not None)

    return Model(waiter.run(attach), origin)


def load_file(filename: Path, framework: str, device: object, **options: Any) -> dict[str, Any]:
    """As in safetensors, a relative path is a file, and a shard gives only its own tensors."""
    path = os.path.expanduser(filename)
    is_file = os.path.isfile(path)
    with open(
        os.path.abspath(path) if is_file else filename, framework, device, **options
    ) as model:
        files, shard = model._attached().file_names, os.path.basename(path)
        if not is_file or len(files) == 1 or shard.endswith(".json"):
            return model._tensors_of()
        # A variant numbers its files afresh, so one may have the name of another shard.
        is_variant = options.get("dtype") is not None or any(
            options.get(each) for each in ("pad_rows", "repack")
        )
        if shard in files and not is_variant:
            return model._tensors_of(files.index(shard))
        return model._tensors_of(_position_of(os.path.abspath(path), len(files)))


def _position_of(path: str, count: int) -> int:
    """Among `count` numbered shards, whose order a variant keeps."""
    folder, shard = os.path.split(path)
    if parts := re.fullmatch(r"(.*\D|)(\d+)(-of-\d+.*)", shard):
        pattern = rf"{re.escape(parts[1])}\d{{{len(parts[2])}}}{re.escape(parts[3])}"
        shards = sorted(name for name in os.listdir(folder) if re.fullmatch(pattern, name))
        if len(shards) == count:
            return shards.index(shard)
    raise UnsupportedError(
        f"{path} is one of {count} files that are not numbered as shards, so its tensors cannot be "
        "told from the others'; give the folder to get them all"
    )


def _attach_again(
    name: str,
    version: str,
    framework: str,
    node: int | None,
    runtime_dir: str | None,
    gpu: int | None,
) -> Model:
    model = open(name, framework, gpu, node=node, runtime_dir=runtime_dir)
    if model.version != version:
        model.close()
        raise ConflictError(
            f"the model {name!r} was pickled at version {version}, and is now at version "
            f"{model.version}; open it by name to use the new weights"
        )
    return model

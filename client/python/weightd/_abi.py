"""weightd.h in ctypes, which releases the GIL for each call."""

import ctypes
import os
from ctypes import (
    POINTER,
    c_char,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

from weightd import _errors

ATTACH_COPY_ON_WRITE = 1 << 0
ATTACH_NODE = 1 << 3
ATTACH_PAD_ROWS = 1 << 4
ATTACH_REPACK = 1 << 5
ATTACH_NEAR_GPU = 1 << 6
ATTACH_NARROW_ALL = 1 << 7
ATTACH_SURVIVE_OVERWRITE = 1 << 8
ATTACH_OWN = 1 << 9
UPLOAD_STAGED = 1 << 0
PATHS = {0: "none", 1: "direct", 2: "staged", 3: "mixed"}
PREFETCH_WAIT = 1 << 0
BACKINGS = {"auto": 0, "map": 1, "copy": 2}
STAGES = {1: "inspecting", 2: "reading", 3: "verifying", 4: "moving", 5: "waiting"}

_ERRORS = {
    1: _errors.InvalidError,
    2: _errors.NotFoundError,
    3: _errors.UnavailableError,
    4: _errors.DeniedError,
    5: _errors.BadFileError,
    6: _errors.NoRoomError,
    7: _errors.TimedOutError,
    8: _errors.CancelledError,
    9: _errors.ConflictError,
    10: _errors.UnsupportedError,
}


class Progress(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("stage", c_uint32),
        ("done_bytes", c_uint64),
        ("total_bytes", c_uint64),
    )


ProgressFunction = ctypes.CFUNCTYPE(c_int, POINTER(Progress), c_void_p)


class AttachOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("flags", c_uint32),
        ("runtime_dir", c_char_p),
        ("source", c_char_p),
        ("variant", c_char_p),
        ("backing", c_uint32),
        ("timeout_ms", c_uint32),
        ("progress", ProgressFunction),
        ("progress_user", c_void_p),
        ("required", POINTER(c_char_p)),
        ("required_count", c_size_t),
        ("numa", c_char_p),
        ("node", c_uint32),
        ("gpu", c_uint32),
        ("dtype", c_char_p),
    )


class RowRange(ctypes.Structure):
    _fields_ = (
        ("first_row", c_uint64),
        ("row_count", c_uint64),
        ("node", c_uint32),
        ("reserved", c_uint32),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("rank", c_uint32),
        ("name", c_void_p),
        ("name_bytes", c_size_t),
        ("dtype", c_char_p),
        ("data", c_void_p),
        ("bytes", c_uint64),
        ("packed_bytes", c_uint64),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("element_bytes", c_uint32),
        ("alignment", c_uint32),
        ("contiguous", c_uint32),
        ("scale", c_float),
        ("file", c_size_t),
        ("offset", c_uint64),
        ("row_ranges", POINTER(RowRange)),
        ("row_range_count", c_size_t),
    )


class Metadata(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("key", c_void_p),
        ("key_bytes", c_size_t),
        ("value", c_void_p),
        ("value_bytes", c_size_t),
    )


class File(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("name", c_char_p),
        ("data", c_void_p),
        ("bytes", c_uint64),
    )


class NewTensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("rank", c_uint32),
        ("name", c_char_p),
        ("name_bytes", c_size_t),
        ("dtype", c_char_p),
        ("data", c_void_p),
        ("bytes", c_uint64),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("scale", c_float),
    )


class Transfer(ctypes.Structure):
    _fields_ = (
        ("tensor", POINTER(Tensor)),
        ("destination", c_void_p),
        ("packed_offset", c_uint64),
        ("bytes", c_uint64),
    )


class UploadOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("flags", c_uint32),
        ("stream", c_void_p),
        ("threads", c_uint32),
        ("reserved", c_uint32),
    )


class UploadResult(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("path", c_uint32),
        ("direct_bytes", c_uint64),
        ("staged_bytes", c_uint64),
        ("why_staged", c_char * 512),
    )


_OUT = POINTER(c_void_p)
# The result, and then the arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "version": (c_char_p,),
    "attach": (c_int, c_char_p, POINTER(AttachOptions), _OUT),
    "detach": (None, c_void_p),
    "model_name": (c_char_p, c_void_p),
    "model_version": (c_char_p, c_void_p),
    "model_format": (c_char_p, c_void_p),
    "model_path": (c_char_p, c_void_p),
    "model_bytes": (c_uint64, c_void_p),
    "model_node": (c_int32, c_void_p),
    "tensor_count": (c_size_t, c_void_p),
    "tensor_at": (POINTER(Tensor), c_void_p, c_size_t),
    "find_tensor_n": (POINTER(Tensor), c_void_p, c_char_p, c_size_t),
    "prefetch": (c_int, c_void_p, POINTER(c_char_p), c_size_t, c_uint32),
    "upload": (
        c_int,
        c_void_p,
        POINTER(Transfer),
        c_size_t,
        POINTER(UploadOptions),
        POINTER(UploadResult),
    ),
    "metadata_count": (c_size_t, c_void_p),
    "metadata_at": (POINTER(Metadata), c_void_p, c_size_t),
    "file_count": (c_size_t, c_void_p),
    "file_at": (POINTER(File), c_void_p, c_size_t),
    "attach_or_claim": (c_int, c_char_p, c_char_p, POINTER(AttachOptions), _OUT, _OUT),
    "add_tensor": (c_int, c_void_p, POINTER(NewTensor)),
    "add_file": (c_int, c_void_p, c_char_p, c_void_p, c_uint64),
    "add_metadata": (c_int, c_void_p, c_char_p, c_char_p),
    "publish": (c_int, c_void_p, _OUT),
    "abandon": (None, c_void_p),
    "digest": (c_int, c_void_p, c_size_t, c_char_p),
    "report_use": (c_int, c_void_p, c_uint64),
}


def _load() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libweightd.so"))
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(loaded, f"weightd_{name}")
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"weightd cannot load its library: {error}; install the package with `pip install`, "
            "or build the project and import it from build/release/python"
        ) from error
    return loaded


library = _load()


def check(status: int) -> None:
    """Call it on the thread that got `status`, since the message is per thread."""
    if status != 0:
        message = library.weightd_last_error().decode(errors="replace")
        raise _ERRORS.get(status, _errors.Error)(message)


def encode(text: object, what: str, *, counted: bool = False) -> bytes:
    """Unless it is passed with its length, C would silently cut a string at a NUL."""
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if "\0" in text and not counted:
        raise _errors.InvalidError(f"{what} holds a NUL character: {text[:100]!r}")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise _errors.InvalidError(f"{what} is not UTF-8: {text[:100]!r}") from None


def decode(address: int | None, size: int) -> str:
    return ctypes.string_at(address, size).decode(errors="replace") if address else ""

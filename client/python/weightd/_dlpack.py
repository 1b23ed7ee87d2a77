"""DLPack capsules of dtypes that NumPy lacks.

A capsule's deleter may run on any thread, during an exception or after the interpreter has ended,
so it cannot be written in Python. NumPy makes the capsule, from integers of the right size, and we
correct the one byte that says what they are.
"""

import ctypes
from typing import Any

import numpy.typing as npt

CPU = (1, 0)

# Where DLTensor.dtype.code lies in DLManagedTensor and in DLManagedTensorVersioned.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

# Prototypes of our own, since those of ctypes.pythonapi are shared with other packages.
_get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(carrier: npt.NDArray[Any], code: int, request: dict[str, Any]) -> Any:
    # An older NumPy knows only `stream`. Its TypeError makes the consumer ask again with less.
    request = {key: value for key, value in request.items() if value is not None}
    if "max_version" in request:  # A later major version may move the byte.
        request["max_version"] = min(tuple(request["max_version"]), (1, 1))
    capsule = carrier.__dlpack__(**request)
    name = _get_name(capsule)
    ctypes.c_uint8.from_address(_get_pointer(capsule, name) + _CODE_OFFSETS[name]).value = code
    return capsule

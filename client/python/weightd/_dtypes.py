"""The dtypes whose elements have bytes of their own, as each framework names them."""

from typing import NamedTuple


class Dtype(NamedTuple):
    size: int
    name: str  # In torch, and in NumPy or ml_dtypes.
    in_numpy: bool
    dlpack_code: int | None


DTYPES = {
    "BOOL": Dtype(1, "bool", True, 6),
    "I8": Dtype(1, "int8", True, 0),
    "I16": Dtype(2, "int16", True, 0),
    "I32": Dtype(4, "int32", True, 0),
    "I64": Dtype(8, "int64", True, 0),
    "U8": Dtype(1, "uint8", True, 1),
    "U16": Dtype(2, "uint16", True, 1),
    "U32": Dtype(4, "uint32", True, 1),
    "U64": Dtype(8, "uint64", True, 1),
    "F16": Dtype(2, "float16", True, 2),
    "F32": Dtype(4, "float32", True, 2),
    "F64": Dtype(8, "float64", True, 2),
    "C32": Dtype(4, "complex32", False, 5),
    "BC32": Dtype(4, "bcomplex32", False, None),
    "C64": Dtype(8, "complex64", True, 5),
    "C128": Dtype(16, "complex128", True, 5),
    "BF16": Dtype(2, "bfloat16", False, 4),
    "F8_E4M3": Dtype(1, "float8_e4m3fn", False, 10),
    "F8_E4M3FNUZ": Dtype(1, "float8_e4m3fnuz", False, 11),
    "F8_E5M2": Dtype(1, "float8_e5m2", False, 12),
    "F8_E5M2FNUZ": Dtype(1, "float8_e5m2fnuz", False, 13),
    "F8_E8M0": Dtype(1, "float8_e8m0fnu", False, 14),
    "F8_E5M3FNU": Dtype(1, "float8_e5m3fnu", False, None),
}

BY_FRAMEWORK_NAME = {dtype.name: name for name, dtype in DTYPES.items()}

# torch counts F4 in pairs, so its last dimension is half as long.
TORCH_F4_PAIR = "float4_e2m1fn_x2"

"""Real clients and model files for the tests. What needs gRPC is imported by its module."""

from demo.daemon import TIMEOUT, wait_until

from harness.holder import Holder
from harness.models import (
    DTYPE_BITS,
    SEGMENT,
    Tensor,
    digests,
    encode,
    segment_digests,
    tensor,
    write_model,
    write_segments,
    write_shards,
    write_sparse_model,
)
from harness.programs import BUILD, ROOT, program

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

__all__ = [
    "BUILD",
    "DTYPE_BITS",
    "GIB",
    "KIB",
    "MIB",
    "ROOT",
    "SEGMENT",
    "TIMEOUT",
    "Holder",
    "Tensor",
    "digests",
    "encode",
    "program",
    "segment_digests",
    "tensor",
    "wait_until",
    "write_model",
    "write_segments",
    "write_shards",
    "write_sparse_model",
]

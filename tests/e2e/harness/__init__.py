"""Real daemons, clients and model files for the end-to-end tests."""

from harness.attach import AttachSocket, frame
from harness.daemon import Daemon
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
from harness.programs import BUILD, ROOT, TIMEOUT, program, wait_until
from harness.rpc import Rpc, refused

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
    "AttachSocket",
    "Daemon",
    "Holder",
    "Rpc",
    "Tensor",
    "digests",
    "encode",
    "frame",
    "program",
    "refused",
    "segment_digests",
    "tensor",
    "wait_until",
    "write_model",
    "write_segments",
    "write_shards",
    "write_sparse_model",
]

"""What a name can be made to serve: the bytes to expect, and the request that brings them."""

import json
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
from harness import Tensor, digests, write_model
from harness.builder import Builder
from harness.daemon import RpcDaemon

WEIGHTS = "model.safetensors"
KINDS = ("map", "copy", "variant", "published")

Digests = dict[str, str]


class Failed(Exception):
    """The daemon answered with an error."""


class Interrupted(Exception):
    """The daemon went away without an answer."""


def translate(error: grpc.RpcError) -> Exception:
    assert error.code() != grpc.StatusCode.DEADLINE_EXCEEDED, "the daemon hangs"
    return (Interrupted if error.code() == grpc.StatusCode.UNAVAILABLE else Failed)(error.details())


def _tensors(seed: int, elements: int, dtype: str) -> dict[str, Tensor]:
    # Whole numbers that both types hold exactly, so that no rule of rounding matters.
    random = np.random.default_rng(seed)
    stored = {"F32": "<f4", "F16": "<f2"}[dtype]
    return {
        name: Tensor(dtype, [count], random.integers(-2048, 2048, count).astype(stored).tobytes())
        for name, count in {"first": 100, "large": elements, "last": 7}.items()
    }


@dataclass(frozen=True)
class Content:
    kind: str
    source: Path
    tensors: dict[str, Tensor]
    digests: Digests

    @classmethod
    def make(cls, kind: str, parent: Path, seed: int, size: int) -> "Content":
        """About `size` bytes as served. Each seed gives other bytes."""
        source = parent / f"source-{seed}"
        elements = size // (2 if kind == "variant" else 4)
        tensors = _tensors(seed, elements, "F32")
        if kind != "published":
            write_model(source / WEIGHTS, tensors)
            (source / "config.json").write_text(json.dumps({"dtype": "float32"}))
        if kind == "variant":
            tensors = _tensors(seed, elements, "F16")
        return cls(kind, source, tensors, digests(tensors))

    def serve(self, daemon: RpcDaemon, name: str) -> list[str]:
        """Gives the topics of the notes that came with it, or raises Failed or Interrupted."""
        if self.kind == "published":
            self._publish(daemon, name)
            return []
        options = {"dtype": "f16"} if self.kind == "variant" else {"backing": self.kind}
        try:
            return [note.topic for note in daemon.load(self.source, name, **options).notes]
        except grpc.RpcError as error:
            raise translate(error) from None

    def _publish(self, daemon: RpcDaemon, name: str) -> None:
        with Builder(daemon, name, key=self.source.name) as builder:
            answer = builder.hear()
            if answer == "building":
                answer = builder.publish(self.tensors)
        status, _, message = answer.partition(" ")
        if status != "attached":
            raise (Interrupted if status == "WEIGHTD_UNAVAILABLE" else Failed)(message)

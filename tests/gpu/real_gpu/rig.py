"""What the tests and the benchmark share."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from demo.daemon import Daemon
from demo.host import MIB
from demo.model import transformer_shapes, write_safetensors
from demo.programs import run


@dataclass(frozen=True)
class Rig:
    """A daemon that has `source` loaded twice, as "map" and as "copy"."""

    daemon: Daemon
    source: Path

    def upload(self, model: str, rounds: int, *words: str) -> Any:
        """The report of uploads.cc, which fails if a byte is wrong."""
        program = self.daemon.bin_dir / "weightd_uploads"
        return json.loads(run(program, model, str(rounds), *words, env=self.daemon.env))


@contextmanager
def make_rig(bin_dir: Path, model_bytes: int) -> Iterator[Rig]:
    with (
        TemporaryDirectory(prefix="weightd-gpu-", dir="/var/tmp") as folder,
        Daemon(bin_dir, "--budget", str(3 * model_bytes + 256 * MIB)) as daemon,
    ):
        source = Path(folder, "model.safetensors")
        write_safetensors(source, transformer_shapes(model_bytes))
        os.sync()  # Writing back would compete with what is measured.
        daemon.start()
        for backing in ("map", "copy"):
            daemon.serve(source, backing, "--backing", backing)
        yield Rig(daemon, source)


def why_no_torch() -> str | None:
    try:
        import safetensors.torch  # noqa: F401
        import torch
    except ImportError as error:
        return f"{error}; install torch and safetensors"
    return None if torch.cuda.is_available() else "this torch cannot use CUDA"

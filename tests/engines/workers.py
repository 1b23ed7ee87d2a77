"""Starts worker.py as a user would start an engine, for the tests and the benchmark."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from demo.daemon import Daemon


@dataclass
class Worker:
    process: subprocess.Popen[str]
    _errors: IO[str]

    @cached_property
    def report(self) -> Any:
        """Waits for it."""
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line:
            raise ChildProcessError(f"it ended with {self.process.wait()}: {self.complaints}")
        return json.loads(line)

    @property
    def complaints(self) -> list[str]:
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode().splitlines()


@contextmanager
def start(
    daemon: Daemon, engine: str, model: object, *, shared: bool = True, **options: object
) -> Iterator[Worker]:
    launcher = [daemon.bin_dir / "weightctl", "run"] if shared and engine == "llama" else []
    python = Path(os.environ["WEIGHTD_ENGINES_DIR"], "bin/python")
    words = [engine, "shared" if shared else "stock", model, json.dumps(options, default=str)]
    command = [*launcher, python, "-BP", Path(__file__).with_name("worker.py"), *words]
    pipe = subprocess.PIPE
    with (
        TemporaryFile("w+") as errors,
        subprocess.Popen(
            list(map(str, command)),
            env=daemon.env | {"PYTHONPATH": str(daemon.bin_dir.parent / "python")},
            stdin=pipe,
            stdout=pipe,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            yield Worker(process, errors)
        finally:
            process.kill()


def run(daemon: Daemon, engine: str, model: object, **options: Any) -> Any:
    """The report of a worker that has ended, with its `complaints`."""
    with start(daemon, engine, model, **options) as worker:
        return worker.report | {"complaints": worker.complaints}

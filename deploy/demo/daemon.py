"""A daemon of our own, which no other client finds and which leaves nothing behind."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from demo.programs import RunError, run

PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Daemon:
    bin_dir: Path
    runtime_dir: Path

    @property
    def env(self) -> dict[str, str]:
        """The environment in which clients find this daemon."""
        return {**os.environ, "WEIGHTD_RUNTIME_DIR": str(self.runtime_dir)}

    def ctl(self, *arguments: str | Path) -> str:
        return run(self.bin_dir / "weightctl", *arguments, env=self.env)

    def load(self, source: str | Path, name: str, backing: str = "auto") -> None:
        self.ctl("load", "--name", name, "--backing", backing, "--", source)

    def status(self) -> Any:
        return json.loads(self.ctl("status", "--json"))

    def model(self, name: str) -> Any:
        return json.loads(self.ctl("status", name, "--json"))["models"][0]

    def answers(self) -> bool:
        command = [str(self.bin_dir / "weightctl"), "status"]
        asked = subprocess.run(command, env=self.env, capture_output=True, check=False)
        return asked.returncode == 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextmanager
def private_daemon(bin_dir: Path, *flags: str) -> Iterator[Daemon]:
    with (
        TemporaryDirectory(prefix="weightd-") as home,
        TemporaryDirectory(prefix="weightd-store-", dir="/dev/shm") as store,
    ):
        daemon = Daemon(bin_dir, Path(home, "run"))
        folders = ["--runtime-dir", f"{home}/run", "--state-dir", f"{home}/state"]
        log = Path(home, "log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                [bin_dir / "weightd", *folders, "--store-dir", store, *flags],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not daemon.answers():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RunError(f"weightd did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield daemon
        finally:
            _stop(process)

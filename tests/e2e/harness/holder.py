"""A process that is attached through libweightd.so. Its other half is holder.cc."""

import hashlib
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from demo.daemon import TIMEOUT
from demo.programs import as_user

from harness.programs import program


class Holder:
    def __init__(
        self,
        model: str,
        env: Mapping[str, str],
        user: int | None = None,
        binary: Path | None = None,
    ) -> None:
        pipe = subprocess.PIPE
        command = [str(binary or program("weightd_holder", user)), model]
        self._process = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, **as_user(user))
        assert self._process.stdin
        assert self._process.stdout
        self._commands, self._answers = self._process.stdin, self._process.stdout
        self.pid = self._process.pid
        greeting = self._answers.readline()
        assert greeting, f"could not attach to {model}: exit status {self._process.wait()}"
        self.tensor_count = int(greeting)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()

    def digests(self) -> dict[str, str]:
        """The SHA-256 of each tensor, as the process's mapping holds it now."""
        self._commands.write(b"\n")
        self._commands.flush()
        found = {}
        for _ in range(self.tensor_count):
            name_bytes, data_bytes = map(int, self._answers.readline().split())
            name = self._answers.read(name_bytes).decode()
            found[name] = hashlib.sha256(self._answers.read(data_bytes)).hexdigest()
        return found

    def detach(self) -> None:
        if self._process.returncode is None:
            self._process.communicate(timeout=TIMEOUT)
            assert self._process.returncode == 0

    def kill(self) -> None:
        self._process.kill()
        self._process.communicate()

"""A process that publishes through libweightd.so. Its other half is builder.cc."""

import select
import subprocess
from collections.abc import Mapping, Sequence
from typing import Self

from demo.daemon import TIMEOUT

from harness.daemon import RpcDaemon
from harness.models import Tensors
from harness.programs import program


def _bytes(value: bytes | str) -> bytes:
    data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
    return b"%d %b " % (len(data), data)


def _numbers(values: Sequence[int]) -> bytes:
    return b"".join(b"%d " % value for value in (len(values), *values))


class Builder:
    """Answers are "building", "attached VERSION PATH", "abandoned" or "WEIGHTD_STATUS message".

    "waiting" and "stalled" may come before one.
    """

    def __init__(
        self,
        daemon: RpcDaemon,
        name: str = "m",
        key: str = "k",
        timeout_ms: int = 0,
        numa: str = "",
    ) -> None:
        pipe = subprocess.PIPE
        command = [str(program("weightd_builder")), name, key, str(timeout_ms), numa]
        self._process = subprocess.Popen(command, 0, env=daemon.env, stdin=pipe, stdout=pipe)
        assert self._process.stdin
        assert self._process.stdout
        self._commands, self._answers = self._process.stdin, self._process.stdout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def hear(self) -> str:
        assert select.select([self._answers], [], [], TIMEOUT)[0], "the builder says nothing"
        line = self._answers.readline()
        assert line, f"the builder ended with status {self._process.wait()}"
        return line.decode().strip()

    def ask(self, command: str, arguments: bytes = b"") -> str:
        rest = memoryview(command.encode() + b" " + arguments)
        while rest:
            rest = rest[self._commands.write(rest) :]
        return self.hear()

    def add(self, tensors: Tensors, strides: Sequence[int] = (), scale: float = 0) -> str:
        entries = (
            _bytes(name)
            + _bytes(each.dtype)
            + _numbers(each.shape)
            + _numbers(strides)
            + b"%r " % scale
            + _bytes(each.data)
            for name, each in tensors.items()
        )
        return self.ask("tensors", b"%d " % len(tensors) + b"".join(entries))

    def add_metadata(self, key: str, value: str) -> str:
        return self.ask("metadata", _bytes(key) + _bytes(value))

    def publish(self, tensors: Tensors, metadata: Mapping[str, str] | None = None) -> str:
        assert self.add(tensors) == "building"
        for key, value in (metadata or {}).items():
            assert self.add_metadata(key, value) == "building"
        return self.ask("publish")

    def end(self) -> None:
        """Lets it exit, which is when a sanitizer looks for leaks."""
        self._process.communicate(timeout=TIMEOUT)
        assert self._process.returncode == 0

    def kill(self) -> None:
        if self._process.returncode is None:
            self._process.kill()
            self._process.communicate(timeout=TIMEOUT)


def publish(
    daemon: RpcDaemon,
    tensors: Tensors,
    metadata: Mapping[str, str] | None = None,
    name: str = "m",
    key: str = "k",
) -> str:
    """Builds a model in a process that then ends, and gives its last answer."""
    with Builder(daemon, name, key) as builder:
        assert builder.hear() == "building"
        answer = builder.publish(tensors, metadata)
        builder.end()
    return answer

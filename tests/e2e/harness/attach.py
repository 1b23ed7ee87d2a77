"""A client of attach.sock that can send anything. The protocol is in attach.proto."""

import contextlib
import os
import socket
import struct
from pathlib import Path
from typing import Any, Self

from demo.daemon import TIMEOUT

from harness.rpc import Rpc

_MAX_DESCRIPTORS = 64


def frame(payload: bytes) -> bytes:
    return struct.pack("<I", len(payload)) + payload


class AttachSocket:
    def __init__(self, path: Path, rpc: Rpc) -> None:
        self._client_frame = rpc.message("ClientFrame")
        self._daemon_frame = rpc.message("DaemonFrame")
        self.descriptors: list[int] = []  # All that have arrived. close() closes them.
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))  # With a timeout set, a full backlog would be an error.
        self.socket.settimeout(TIMEOUT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()
        while self.descriptors:
            os.close(self.descriptors.pop())

    def encode(self, **fields: Any) -> bytes:
        """A framed ClientFrame."""
        return frame(self._client_frame(**fields).SerializeToString())

    def send(self, data: bytes) -> None:
        """Sends as much as the daemon takes before it hangs up."""
        with contextlib.suppress(ConnectionError):
            self.socket.sendall(data)

    def request(self, name: str = "", protocol: int = 1, **fields: Any) -> None:
        self.send(self.encode(attach={"protocol": protocol, "name": name, **fields}))

    def receive(self) -> Any:
        """The next DaemonFrame, or None once the daemon has hung up."""
        try:
            (size,) = struct.unpack("<I", self._read(4))
            return self._daemon_frame.FromString(self._read(size))
        except (EOFError, ConnectionResetError):
            return None

    def answer(self) -> list[Any]:
        """The frames up to and including `attached`, `prefetched` or `error`."""
        frames: list[Any] = []
        last_kinds = ("attached", "prefetched", "error")
        while not frames or frames[-1].WhichOneof("kind") not in last_kinds:
            frames.append(self.receive())
            assert frames[-1] is not None, "the daemon hung up without an answer"
        return frames

    def drain(self) -> list[Any]:
        """Every frame until the daemon hangs up."""
        return list(iter(self.receive, None))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            piece, fds, _, _ = socket.recv_fds(self.socket, size - len(data), _MAX_DESCRIPTORS)
            self.descriptors += fds
            if not piece:
                raise EOFError
            data += piece
        return data

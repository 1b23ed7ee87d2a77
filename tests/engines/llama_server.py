"""llama.cpp's own server on a private socket, for the tests and the benchmark."""

import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

PATIENCE_SECONDS = 180


@dataclass(frozen=True)
class LlamaServer:
    pid: int
    address: Path

    def ask(self, route: str, request: object = None) -> Any:
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(PATIENCE_SECONDS)
            connection.sock.connect(str(self.address))
            body = json.dumps(request) if request else None
            connection.request("POST" if request else "GET", route, body)
            return json.load(connection.getresponse())

    def complete(self, tokens: int) -> Any:
        """The answer to a fixed prompt, with each token's probability, and timings."""
        prompt = "The capital of France is"
        choices = {"temperature": 0, "ignore_eos": True, "cache_prompt": False, "n_probs": 1}
        return self.ask("/completion", {"prompt": prompt, "n_predict": tokens, **choices})

    def is_ready(self) -> bool:
        with suppress(OSError):
            return bool(self.ask("/health").get("status") == "ok")
        return False


@contextmanager
def llama_server(
    prefix: Path,
    model: Path,
    threads: int,
    launcher: Sequence[object] = (),
    flags: Sequence[str] = (),
) -> Iterator[LlamaServer]:
    """`prefix` is the environment that has llama.cpp."""
    with TemporaryDirectory(prefix="weightd-llama-") as home, open(f"{home}/log", "w+") as log:
        address = Path(home, "llama.sock")
        command = [
            str(each) for each in (*launcher, prefix / "bin/llama-server", "--model", model, *flags)
        ]
        command += ["--host", str(address), "--threads", str(threads), "--ctx-size", "512"]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            try:
                server = LlamaServer(process.pid, address)
                deadline = time.monotonic() + PATIENCE_SECONDS
                while not server.is_ready():
                    if process.poll() is not None or time.monotonic() > deadline:
                        said = Path(log.name).read_text(errors="replace")
                        raise ChildProcessError(f"llama-server did not start:\n{said}")
                    time.sleep(0.05)
                yield server
            finally:
                process.kill()

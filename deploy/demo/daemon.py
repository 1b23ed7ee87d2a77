"""A daemon of our own, which no other client finds and which leaves nothing behind.

The demo, the benchmarks and the tests all start weightd through this class.
"""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, Self, TypeVar

from demo.programs import RunError, as_user

# Seconds. It only turns a hang into a failure: nothing waits this long when all is well.
TIMEOUT = float(os.environ.get("WEIGHTD_TEST_TIMEOUT", 60))
SOCKETS = ("attach.sock", "status.sock", "admin.sock")

T = TypeVar("T")


def wait_until(condition: Callable[[], T], what: str, interval: float = 0.01) -> T:
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise RunError(f"gave up waiting until {what}")
        time.sleep(interval)
    return value


def parse_json(text: str) -> Any:
    """What weightctl prints for --json. Protobuf's mapping has 64-bit numbers as strings."""

    def with_integers(message: dict[str, Any]) -> dict[str, Any]:
        counts = ("bytes", "offset", "pages")
        return message | {key: int(each) for key, each in message.items() if key.endswith(counts)}

    return json.loads(text, object_hook=with_integers)


class Process(Protocol):
    """What a daemon needs of subprocess.Popen."""

    @property
    def pid(self) -> int: ...
    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...
    def send_signal(self, number: int, /) -> None: ...


class Daemon:
    """Leaving its `with` block stops it, checks that it exits cleanly, and removes its folders.

    The flags, variables and folders may be changed before start(). `limits` takes prlimit's names,
    as in {"memlock": 8 * MIB}. The state is kept under `disk`, by default the temporary folder.
    """

    ctl_timeout: float | None = None  # A real model may take any time to load.

    def __init__(
        self,
        bin_dir: Path,
        *flags: str,
        user: int | None = None,
        groups: Sequence[int] = (),
        limits: Mapping[str, int] | None = None,
        disk: Path | None = None,
    ) -> None:
        self.bin_dir = bin_dir
        self.flags = list(flags)
        self.user = user
        self.variables: dict[str, str] = {}  # Added to its environment.
        self._groups = groups
        self._limits = limits or {}
        self._process: Process | None = None
        self._cleanup = ExitStack()
        self._home = self._make_folder(disk)
        self.runtime_dir = self._home / "run"
        self.state_dir = self._home / "state"
        self.store_dir = self._make_folder(Path("/dev/shm")) / "store"
        self._cleanup.callback(self._finish)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    # The process.

    @property
    def process(self) -> Process:
        assert self._process, "the daemon is not running"
        return self._process

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def env(self) -> dict[str, str]:
        """The environment in which a client finds this daemon and no other."""
        return {**os.environ, "WEIGHTD_RUNTIME_DIR": str(self.runtime_dir)}

    def spawn(self) -> Process:
        """Starts it, and waits for nothing."""
        limits = [f"--{name}={value}" for name, value in self._limits.items()]
        command = [
            *(["prlimit", *limits] if limits else []),
            str(self.bin_dir / "weightd"),
            *("--runtime-dir", str(self.runtime_dir)),
            *("--state-dir", str(self.state_dir)),
            *("--store-dir", str(self.store_dir)),
            *self.flags,
        ]
        self._process = self._popen(command)
        return self._process

    def try_to_start(self) -> bool:
        """Whether it got as far as listening, rather than ending."""
        process = self.spawn()
        wait_until(lambda: process.poll() is not None or self._listens(), "weightd listens", 0.002)
        if process.poll() is not None:
            self._process = None
        return self._process is not None

    def start(self) -> Self:
        if not self.try_to_start():
            raise RunError(f"weightd did not start:\n{self.log}")
        return self

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if status := self.end(how):
            raise RunError(f"weightd ended with status {status}:\n{self.log}")

    def kill(self) -> None:
        if (status := self.end(signal.SIGKILL)) != -signal.SIGKILL:
            raise RunError(f"weightd had already ended, with status {status}:\n{self.log}")

    def end(self, how: signal.Signals) -> int:
        """Sends the signal, and returns the exit status."""
        process, self._process = self.process, None
        process.send_signal(how)
        try:
            return process.wait(TIMEOUT)
        finally:
            process.send_signal(signal.SIGKILL)

    @contextmanager
    def paused(self) -> Iterator[None]:
        process = self.process
        process.send_signal(signal.SIGSTOP)
        try:
            wait_until(self._is_paused, "weightd has paused")  # A request can outrun the signal.
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    # weightctl.

    def ctl(
        self, *arguments: object, check: bool = True, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """Further options go to subprocess.run."""
        words = list(map(str, arguments))
        done = self._run([str(self.bin_dir / "weightctl"), *words], options)
        if check and done.returncode:
            raise RunError(f"`weightctl {words[0]}` gave status {done.returncode}:\n{done.stderr}")
        return done

    def json(self, *arguments: object) -> Any:
        return parse_json(self.ctl(*arguments, "--json").stdout)

    def serve(self, source: object, name: str, *flags: object) -> None:
        self.ctl("load", "--name", name, *flags, "--", source)

    def path(self, name: str, *flags: object) -> Path:
        return Path(self.ctl("path", name, *flags).stdout.removesuffix("\n"))

    def status(self) -> Any:
        return self.json("status")

    def model(self, name: str) -> Any:
        (model,) = self.json("status", name)["models"]
        return model

    # The machine that it runs on. The guest tests put another in its place.

    @property
    def log(self) -> str:
        log = self._home / "log"
        return log.read_text(errors="replace") if log.exists() else ""

    def _make_folder(self, parent: Path | None) -> Path:
        name = self._cleanup.enter_context(TemporaryDirectory(prefix="weightd-", dir=parent))
        os.chmod(name, 0o755)
        if self.user is not None:
            os.chown(name, self.user, -1)
        return Path(name)

    def _popen(self, command: list[str]) -> Process:
        options: dict[str, Any] = {"env": os.environ | self.variables, "stdin": subprocess.DEVNULL}
        options |= as_user(self.user) | ({"extra_groups": self._groups} if self._groups else {})
        with (self._home / "log").open("ab") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, **options)

    def _run(self, command: list[str], options: dict[str, Any]) -> subprocess.CompletedProcess[Any]:
        pipe = subprocess.PIPE
        usual: dict[str, Any] = {"env": self.env, "stdout": pipe, "stderr": pipe, "text": True}
        options = usual | as_user(self.user) | options
        return subprocess.run(command, timeout=self.ctl_timeout, **options)

    def _listens(self) -> bool:
        for name in SOCKETS:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(self.runtime_dir / name)) != 0:
                    return False
        return not (self.runtime_dir / "status.sock").stat().st_mode & 0o100  # Set after binding.

    def _is_paused(self) -> bool:
        """The kernel reports a stop once every thread has stopped."""
        return bool(os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))

    def _finish(self) -> None:
        if self._process:
            self.stop()

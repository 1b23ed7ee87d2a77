"""A fresh Windows, as far as Wine makes one, and our programs in it."""

import contextlib
import json
import os
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import BUILD, TIMEOUT, wait_until
from harness.rpc import Rpc

STOPPED, RUNNING = "1", "4"
STOP, PARAMCHANGE = 1, 6


def dos(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


class Holder:
    """See holder.cc."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        greeting = self._hear()
        assert greeting.isdigit(), greeting
        self.pid = int(greeting)

    def ask(self, command: str) -> str:
        assert self.process.stdin
        self.process.stdin.write(f"{command}\n".encode())
        self.process.stdin.flush()
        return self._hear()

    def digests(self) -> dict[str, str]:
        return dict(pair.split("=") for pair in self.ask("digests").split())

    def _hear(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline().decode().strip()


class Wine:
    """Nothing of ours is installed at first, but the zip is unpacked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.drive = folder / "prefix/drive_c"
        self.home = self.drive / "ProgramData/weightd"
        self.programs = self.drive / "Program Files/weightd"
        self._log = folder / "wine.log"
        self._env = {key: value for key, value in os.environ.items() if "WEIGHTD" not in key} | {
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
            "LC_ALL": "C.UTF-8",
            "DISPLAY": "",
        }
        with zipfile.ZipFile(os.environ["WEIGHTD_ZIP"]) as archive:
            archive.extractall(folder / "Downloads")
        (self.unpacked,) = (folder / "Downloads").iterdir()

    def boot(self) -> None:
        (self.folder / "prefix").mkdir(exist_ok=True)
        # Services inherit this output, and Wine's event log is no more than a trace.
        env = self._env | {"WINEDEBUG": "-all,+eventlog"}
        with self._log.open("ab") as log:
            # Any program boots it. wineboot would start a second service manager.
            for command in (["wineserver", "-p"], ["wine", "cmd", "/c", "exit"]):
                subprocess.run(command, env=env, stdout=log, stderr=log, check=True)

    def power_off(self) -> None:
        for flag in ("-k", "-w"):
            subprocess.run(["wineserver", flag], env=self._env, check=False, timeout=TIMEOUT)

    @property
    def events(self) -> str:
        return self._log.read_text(errors="replace")

    @contextlib.contextmanager
    def start(self, *command: object, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        """Kills it after the block, where Popen would wait without limit."""
        words = [dos(word) if isinstance(word, Path) else str(word) for word in command]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = self._env | options.pop("env", {})
        with subprocess.Popen(["wine", *words], env=env, **streams | options) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *command: object, fails: bool = False, **options: Any) -> bytes:
        """Gives its output, or if it `fails`, its errors."""
        with self.start(*command, **options) as process:
            output, errors = process.communicate(timeout=TIMEOUT)
        assert (process.returncode != 0) == fails, (output + errors).decode(errors="replace")
        return errors if fails else output

    def weightd(self, *arguments: object, **options: Any) -> str:
        return self.run(self.unpacked / "weightd.exe", *arguments, **options).decode()

    def ctl(self, *arguments: object, **options: Any) -> str:
        return self.run(self.unpacked / "weightctl.exe", *arguments, **options).decode()

    def status(self) -> Any:
        return json.loads(self.ctl("status", "--json"))

    def model(self, name: str) -> Any:
        (model,) = json.loads(self.ctl("status", name, "--json"))["models"]
        return model

    def examine(self, *arguments: object) -> dict[str, str]:
        """See examiner.cc."""
        lines = self.run(BUILD / "bin/weightd_examiner.exe", *arguments).decode().splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def await_state(self, state: str) -> None:
        wait_until(lambda: self.examine("state")["state"] == state, f"its state is {state}")

    def rpc(self, endpoint: str, token: str | None = None) -> Rpc:
        return Rpc((self.home / f"run/{endpoint}.address").read_text(), token)

    @contextlib.contextmanager
    def holding(self, *arguments: object, **options: Any) -> Iterator[Holder]:
        with self.start(BUILD / "bin/weightd_holder.exe", *arguments, **options) as process:
            yield Holder(process)

"""Programs that keep running in the guest: the daemon, and the workload."""

import csv
import shlex
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, Self, cast

from demo.daemon import Daemon, parse_json
from harness import MIB

from rig.machine import USER, Machine
from rig.matrices import Matrices
from rig.model import Model

RUNTIME_DIR = "/tmp/weightd"
AS_USER = (
    f"env WEIGHTD_RUNTIME_DIR={RUNTIME_DIR} "
    f"/usr/bin/setpriv --reuid={USER} --regid={USER} --clear-groups"
)
DEFAULT_LOCK_LIMIT = 8 * MIB


def on_cpu(cpu: int) -> str:
    """A `setup` for a process."""
    return f"taskset -p {1 << cpu:x} $$ >/dev/null"


def in_cpuset(node: int) -> str:
    """A `setup` for a process, which can then take memory only from that node."""
    group = f"/sys/fs/cgroup/node{node}"
    return (
        f"echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control && mkdir -p {group} && "
        f"echo {node} >{group}/cpuset.mems && echo $$ >{group}/cgroup.procs"
    )


class Process:
    """Runs as the unprivileged user, after root has run `setup` in the same process.

    It is handled like a subprocess.Popen. Leaving its `with` block checks that nothing has killed
    it, and ends it.
    """

    def __init__(
        self,
        machine: Machine,
        command: str,
        setup: str = "true",
        capability: str | None = None,
        user: str = AS_USER,
    ) -> None:
        self.machine = machine
        if capability:
            command = f"--inh-caps=+{capability} --ambient-caps=+{capability} {command}"
        self._home = machine.run("mktemp -d").strip()
        become = shlex.quote(f"echo $$ >pid && {setup} && cd / && exec {user} {command}")
        # The last command keeps the pipes open, so that whoever asks next hears of the exit.
        life = f"sh -c {become}; echo $? >status; echo exited; exec sleep 1d"
        machine.run(f"cd {self._home} && mkfifo in out && {{ ({life}) <>in 1<>out 2>log & }}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is TimeoutError:
            return  # The guest no longer answers.
        self.send_signal(signal.SIGTERM)
        status, log = self.wait(), self.log
        print(log)  # pytest shows it if the test failed.
        assert failure or status == -signal.SIGTERM, log

    @property
    def pid(self) -> int:
        return int(self._read("pid"))

    @property
    def log(self) -> str:
        return self._read("log")

    def poll(self) -> int | None:
        if not (status := self._read("status")):
            return None
        return int(status) if int(status) < 128 else 128 - int(status)

    def wait(self, timeout: float | None = None) -> int:
        """The machine has a timeout of its own."""
        self.machine.run(f"until [ -s {self._home}/status ]; do sleep 0.1; done")
        return cast(int, self.poll())

    def send_signal(self, number: int) -> None:
        self.machine.attempt(f"cd {self._home} && [ ! -s status ] && kill -{number} $(cat pid)")

    def _read(self, name: str) -> str:
        return self.machine.attempt(f"cat {self._home}/{name}").output

    def _ask(self, line: str) -> str:
        exchange = f'echo {shlex.quote(line)} 1<>in && read -r answer <>out && echo "$answer"'
        answer = self.machine.run(f"cd {self._home} && {exchange}").strip()
        assert answer != "exited", self.machine.run(f"cd {self._home} && cat log status")
        return answer


class Workload(Process):
    """Drives workload.cc, which describes the commands."""

    def __init__(self, machine: Machine, setup: str = "true") -> None:
        super().__init__(machine, "weightd_workload", setup)

    def map(self, model: Model) -> None:
        self._ask(f"map {model.path} {model.header_bytes} {model.tensor_bytes}")

    def attach(self, model: Model) -> None:
        self._ask(f"attach {model.name}")

    def use(self, tensors: Iterable[int], streaming: int = 0) -> int:
        """Returns a checksum of what it read."""
        return int(self._ask(f"use {streaming} {' '.join(map(str, tensors))}"))

    def copy(self) -> None:
        self._ask("copy")

    def open_stream(self) -> None:
        self._ask("open-stream /mnt/stream/data")

    def stream(self, size: int) -> None:
        self._ask(f"stream {size}")

    def take(self, size: int) -> None:
        self._ask(f"take {size}")


class GuestDaemon(Daemon):
    """Starts when its `with` block does. With `memory_max`, it runs in a cgroup of its own."""

    cgroup = "/sys/fs/cgroup/weightd"

    def __init__(
        self,
        machine: Machine,
        budget: int,
        lock_limit: int | None = None,
        memory_max: int | None = None,
        setup: str = "true",
        capability: str | None = None,
    ) -> None:
        setup += f" && ulimit -l {'unlimited' if lock_limit is None else lock_limit // 1024}"
        if memory_max:
            machine.run(f"mkdir -p {self.cgroup} && echo {memory_max} >{self.cgroup}/memory.max")
            setup += f" && echo $$ >{self.cgroup}/cgroup.procs"
        self._machine, self._setup, self._capability = machine, setup, capability
        super().__init__(Path("/build/bin"), "--budget", str(budget))
        self.runtime_dir = Path(RUNTIME_DIR)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is not TimeoutError:  # Or else the guest no longer answers.
            print(self.log)  # pytest shows it if the test failed.
            super().__exit__()

    def load(self, model: Model | Matrices, *flags: str) -> None:
        self.serve(model.path, model.name, *flags)

    def only_model(self) -> Any:
        (model,) = self.status()["models"]
        return model

    def segments(self, model: Model) -> Any:
        return self.json("segments", model.name)["segments"]

    def move(self, model: Matrices, policy: str) -> tuple[int, Any]:
        """The exit status, and the MoveResult."""
        done = self.ctl("move", model.name, policy, "--json", check=False)
        assert done.stdout, done.stderr
        return done.returncode, parse_json(done.stdout)

    @property
    def log(self) -> str:
        return self._spawned.log

    def _make_folder(self, parent: Path | None) -> Path:
        return Path(self._machine.run(f"{AS_USER} mktemp -d -p {parent or '/tmp'}").strip())

    def _popen(self, command: list[str]) -> Process:
        self._spawned = Process(self._machine, shlex.join(command), self._setup, self._capability)
        return self._spawned

    def _run(self, command: list[str], options: dict[str, Any]) -> CompletedProcess[str]:
        outcome = self._machine.attempt(f"{AS_USER} {shlex.join(command)}")
        return CompletedProcess(command, outcome.status, outcome.output, outcome.errors)

    def _listens(self) -> bool:
        time.sleep(0.2)  # Each question takes the emulated processor from the daemon.
        return " is ready " in self.log

    def _is_paused(self) -> bool:
        return "\nState:\tT" in self._machine.run(f"cat /proc/{self.pid}/status")


def probe(machine: Machine, *arguments: str) -> list[dict[str, str]]:
    """The rows of `weightctl probe --csv`, with one run after each warm-up."""
    output = machine.run(f"{AS_USER} weightctl probe --csv --repeat 1 {shlex.join(arguments)}")
    return list(csv.DictReader(output.splitlines()))

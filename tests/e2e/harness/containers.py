"""Runs a container of a Kubernetes manifest with util-linux, in place of a container engine.

It gets the manifest's command, environment, volumes, ids and capabilities, and mount, PID, IPC and
network namespaces of its own. There is no cgroup and no seccomp profile.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from demo.daemon import TIMEOUT, wait_until

from harness.programs import program

NAMESPACES = ("--mount", "--pid", "--ipc", "--net")


def obstacle() -> str | None:
    """Why no container can run here."""
    if os.getuid() != 0:
        return "only root can give containers their users and capabilities"
    if re.search(r"lib[at]san", " ".join(map(str, _libraries(program("weightd"))))):
        return "sanitizers need /proc, and a folder of the host's for their reports"
    trial = ["unshare", *NAMESPACES, "--fork", "--mount-proc", "true"]
    done = subprocess.run(trial, capture_output=True, text=True)
    return f"namespaces are refused here: {done.stderr.strip()}" if done.returncode else None


def write_image(root: Path) -> Path:
    """Nothing but weightd, weightctl, cat, setpriv and their libraries."""
    (root / "usr/bin").mkdir(parents=True)
    tools = [Path("/usr/bin", name) for name in ("cat", "setpriv")]
    for each in [program("weightd"), program("weightctl"), *tools]:
        shutil.copy(each, root / "usr/bin")
        for library in _libraries(each):
            is_loader = library.name.startswith("ld-")
            folder = root / (library.parent.relative_to("/") if is_loader else "usr/lib")
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, folder)
    for path in (root, *root.rglob("*")):
        path.chmod(0o755)
    return root


def _libraries(path: Path) -> list[Path]:
    listed = subprocess.check_output(["ldd", path], text=True)
    return [Path(each) for each in re.findall(r"(/.+) \(0x", listed)]


class Container:
    """`volumes` has the folder for each volume's name. Leaving its `with` block kills it.

    It sees /proc and /sys only with `sees_kernel`.
    """

    def __init__(
        self,
        image: Path,
        root: Path,
        pod: Mapping[str, Any],
        container: Mapping[str, Any],
        volumes: Mapping[str, Path],
        sees_kernel: bool = False,
    ) -> None:
        self._become = _setpriv(pod.get("securityContext", {}) | container["securityContext"])
        self._env = {each["name"]: each["value"] for each in container.get("env", [])}
        self._env["PATH"] = "/usr/sbin:/usr/bin:/sbin:/bin"

        mounts = {
            each["mountPath"]: [
                "--bind",
                "-r" if each.get("readOnly") else "-w",
                volumes[each["name"]],
            ]
            for each in container["volumeMounts"]
        }
        if sees_kernel:
            mounts |= {"/proc": ["-t", "proc", "proc"], "/sys": ["--rbind", "/sys"]}
        shutil.copytree(image, root, copy_function=os.link)
        steps: list[list[Any]] = [
            ["umask", "022"],
            ["mkdir", "-p", *(f"{root}{at}" for at in mounts)],
        ]
        steps.append(["mount", "--bind", "-r", root, root])
        steps += [["mount", *how, f"{root}{at}"] for at, how in mounts.items()]
        steps.append(["exec", "chroot", root, *self._become, *container["command"]])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)

        self._name = container["command"][0]
        self._log = root.with_suffix(".log")
        with self._log.open("wb") as log:
            self._unshare = subprocess.Popen(
                ["unshare", *NAMESPACES, "--fork", "sh", "-c", script],
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Not `unshare --kill-child`: a change of user or group cancels that signal.
        wait_until(self._kill, f"{self._name} has ended")
        self._unshare.communicate()
        print(self.log)  # pytest shows it if the test failed.

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def pid(self) -> int:
        """Of its command, as the host numbers it."""
        return wait_until(self._running_command, f"{self._name} runs")

    def wait(self) -> int:
        return self._unshare.wait(TIMEOUT)

    def end(self, how: signal.Signals) -> int:
        os.kill(self.pid, how)
        return self.wait()

    def start(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """Another process in it, as for a probe or `kubectl exec`."""
        enter = ["nsenter", f"--target={self.pid}", *NAMESPACES, "--root", "--wd"]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [*enter, *self._become, *command], env=self._env, stdout=pipe, stderr=pipe
        )

    def run(self, command: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        with self.start(command) as process:
            output, errors = process.communicate(timeout=TIMEOUT)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def _children(self) -> list[int]:
        parent = self._unshare.pid
        listed = Path(f"/proc/{parent}/task/{parent}/children").read_text()
        return [int(child) for child in listed.split()]

    def _running_command(self) -> int:
        assert self._unshare.poll() is None, self.log
        for child in self._children():
            if Path(f"/proc/{child}/comm").read_text().strip() == self._name:
                return child
        return 0

    def _kill(self) -> bool:
        """Whether it is empty: unshare outlasts every process of the namespace."""
        if self._unshare.poll() is not None:
            return True
        for child in self._children():
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        return False


def _setpriv(security: Mapping[str, Any]) -> list[str]:
    assert security["capabilities"]["drop"] == ["ALL"]
    assert not security["allowPrivilegeEscalation"]
    added = "".join(f",+{name.lower()}" for name in security["capabilities"].get("add", []))
    groups = [security["runAsGroup"], *security.get("supplementalGroups", [])]
    return [
        "setpriv",
        f"--reuid={security['runAsUser']}",
        f"--regid={security['runAsGroup']}",
        f"--groups={','.join(map(str, groups))}",
        f"--bounding-set=-all{added}",
        "--inh-caps=-all",
        "--no-new-privs",
    ]

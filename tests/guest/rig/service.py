"""The packaged service in a guest with systemd, as its operator handles it."""

import base64
import contextlib
import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from demo.daemon import parse_json
from harness import wait_until

from rig.machine import USER, Machine
from rig.matrices import Matrices

CONFIG = "/etc/weightd/weightd.toml"
RUNTIME_DIR = "/run/weightd"
STORE = "/run/weightd_store"

# Neither is told where the daemon is.
AS_MEMBER = f"/usr/bin/setpriv --reuid={USER} --regid={USER} --groups=weightd"
AS_OUTSIDER = f"/usr/bin/setpriv --reuid={USER + 1} --regid={USER + 1} --clear-groups"


def model_table(model: Matrices, **options: object) -> str:
    """Its entry in the configuration file."""
    keys = {"name": model.name, "source": model.path, **options}
    return "[[models]]\n" + "".join(f"{key} = {json.dumps(each)}\n" for key, each in keys.items())


class Service:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def dpkg(self, *arguments: str) -> str:
        """Its output. It and the package's scripts must complain of nothing."""
        command = f"PATH=/usr/sbin:/usr/bin /usr/bin/dpkg {shlex.join(arguments)}"
        outcome = self.machine.attempt(command)
        complaints = [line for line in outcome.errors.splitlines() if not line.startswith("Creat")]
        assert (outcome.status, complaints) == (0, []), outcome
        return outcome.output

    def write(self, path: str, text: str) -> None:
        encoded = base64.b64encode(text.encode()).decode()
        self.machine.run(f"mkdir -p $(dirname {path}) && echo {encoded} | base64 -d >{path}")

    def configure(self, *lines: str) -> bool:
        """Whether that changed the file."""
        text = "\n".join(['group = "weightd"', *lines])
        changed = self.machine.run(f"cat {CONFIG}") != text
        if changed:
            self.write(CONFIG, text)
        return changed

    def systemctl(self, verb: str, unit: str = "weightd") -> None:
        self.machine.run(f"systemctl {verb} {unit} || {{ journalctl --lines 20 >&2; false; }}")

    def show(self, unit: str = "weightd") -> Mapping[str, str]:
        lines = self.machine.run(f"systemctl show --all {unit}").splitlines()
        return dict(line.split("=", 1) for line in lines)

    @contextlib.contextmanager
    def extra_unit(self, name: str, text: str) -> Iterator[None]:
        """A unit or a drop-in, for the length of the block."""
        self.write(f"/run/systemd/system/{name}", text)
        self.machine.run("systemctl daemon-reload")
        try:
            yield
        finally:
            self.machine.run(f"rm /run/systemd/system/{name} && systemctl daemon-reload")

    @contextlib.contextmanager
    def slow_drive(self, name: str) -> Iterator[None]:
        """The service reads 512 kB a second from it."""
        limit = "systemctl set-property --runtime weightd.slice IOReadBandwidthMax="
        device = f"/dev/$(basename $(readlink /run/drives/{name}))"
        self.machine.run(f'{limit}"{device} 512K"')
        try:
            yield
        finally:
            self.machine.run(f'{limit}"{device} 100G"')

    def stop(self) -> None:
        """Also waits for the store, whose units stop once systemd finds them unneeded."""
        self.systemctl("stop")
        wait_until(lambda: not self.store_is_mounted(), "the store is unmounted", 0.2)

    def store_is_mounted(self) -> bool:
        return f" {STORE} " in self.machine.run("cat /proc/mounts")

    @contextlib.contextmanager
    def replaced(self) -> Iterator[int]:
        """Gives the daemon's pid, and after the block waits until another daemon is ready."""
        old = self.show()["MainPID"]
        yield int(old)

        def ready() -> bool:
            now = self.show()
            return now["MainPID"] != old and now["SubState"] == "running"

        wait_until(ready, "a new daemon is ready", 0.3)

    def journal(self) -> list[dict[str, str]]:
        """The entries of the unit, and systemd's about it."""
        query = "journalctl --unit weightd --output json --output-fields MESSAGE,PRIORITY"
        lines = self.machine.run(f"journalctl --sync && {query}")
        return list(map(json.loads, lines.splitlines()))

    def ctl(self, *arguments: str) -> str:
        return self.machine.run(f"weightctl {shlex.join(arguments)}")

    def status(self) -> Any:
        return parse_json(self.ctl("status", "--json"))

    def models(self) -> dict[str, Any]:
        return {model["name"]: model for model in self.status()["models"]}

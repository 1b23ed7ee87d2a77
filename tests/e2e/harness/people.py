"""Other users than the daemon's, by number. Only root can be them."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from demo.daemon import TIMEOUT

from harness.attach import AttachSocket
from harness.daemon import RpcDaemon
from harness.programs import program

OWNER = 61001  # The daemon's user.
GROUP = 61100


@dataclass(frozen=True)
class Person:
    uid: int
    gid: int
    groups: tuple[int, ...] = ()

    @property
    def identity(self) -> dict[str, Any]:
        """The arguments that make `subprocess` run a program as this user."""
        return {"user": self.uid, "group": self.gid, "extra_groups": self.groups, "cwd": "/"}

    def ctl(self, daemon: RpcDaemon, *arguments: object) -> subprocess.CompletedProcess[bytes]:
        command = [str(program("weightctl", self.uid)), *map(str, arguments)]
        return subprocess.run(
            command, env=daemon.env, capture_output=True, timeout=TIMEOUT, **self.identity
        )

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        """This whole process is that user meanwhile."""
        groups, gid = os.getgroups(), os.getegid()
        os.setgroups(self.groups)
        os.setegid(self.gid)
        os.seteuid(self.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)

    def connect(self, daemon: RpcDaemon) -> AttachSocket:
        for name in ("ClientFrame", "DaemonFrame"):
            daemon.admin.message(name)  # Reflection needs admin.sock, so ask while we are root.
        with self.acting():
            return daemon.connect()


MEMBER = Person(61002, 61002, (GROUP,))
PRIMARY_MEMBER = Person(61003, GROUP)
OUTSIDER = Person(61004, 61004, (61101,))

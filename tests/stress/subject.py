"""The harness's daemon, with what it takes to kill it often and to see what it leaves."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Self

import safetensors
from contents import WEIGHTS, Digests
from harness import TIMEOUT, Holder
from harness.daemon import RpcDaemon

DESCRIPTORS = "descriptors"


class Subject(RpcDaemon):
    def start(self) -> Self:
        super().start()
        self.status()  # Connects.
        return self

    def restart(self) -> None:
        self.kill()
        self.start()

    def kill_while_starting(self, seconds: float) -> None:
        self.spawn()
        time.sleep(seconds)
        self.kill()

    def topics(self, name: str) -> list[str]:
        """Of the notes on that model and on the daemon."""
        return [note.topic for note in (*self.status().notes, *self.model(name).notes)]

    def served(self, name: str) -> Digests | None:
        """What a client reads under that name. An engine that opens the path must read the same."""
        models = [each for each in self.status().models if each.name == name]
        if not models:
            return None
        with Holder(name, self.env) as holder:
            attached = holder.digests()
        path = Path(models[0].path)
        file = path if models[0].HasField("key") else path / WEIGHTS
        tensors = safetensors.deserialize(file.read_bytes())
        opened = {key: hashlib.sha256(each["data"]).hexdigest() for key, each in tensors}
        assert opened == attached, f"the path of {name} leads to other bytes than an attach"
        return attached

    def descriptors(self) -> Counter[str]:
        """The open files by path. Sockets and the like are only told apart by kind."""
        found: Counter[str] = Counter()
        for link in Path(f"/proc/{self.pid}/fd").iterdir():
            try:
                target = os.readlink(link)
            except FileNotFoundError:
                continue
            found[target if target.startswith("/") else target.partition(":")[0]] += 1
        return found - Counter([f"/proc/{self.pid}/pagemap"])  # Opened at its first use, and kept.

    def descriptors_at_rest(self) -> Counter[str]:
        """Those that stay, which leaves out a connection that is ending or a file being polled."""
        before = self.descriptors()
        time.sleep(0.1)
        return before & self.descriptors()

    def stray_files(self) -> list[str]:
        """What the store and the state folder hold beyond those of a daemon without models."""
        fixtures = (self.state_dir / "catalog", self.state_dir / DESCRIPTORS)
        state = [path for path in self.state_dir.rglob("*") if path not in fixtures]
        return [str(path) for path in self.store_entries() + state]

    def stray_memory(self, at_rest: Counter[str], sources: Path) -> list[str]:
        """What the process holds beyond one without models."""
        now = self.status()
        found = [
            f"{field}: {each.name}"
            for field in ("models", "retired", "loading", "failed")
            for each in getattr(now, field)
        ]
        if now.used_bytes:
            found.append(f"{now.used_bytes} bytes of the budget")
        found += [f"descriptor: {each}" for each in (self.descriptors() - at_rest).elements()]
        maps = Path(f"/proc/{self.pid}/maps").read_text().splitlines()
        folders = (str(self.store_dir), str(sources))
        return found + [f"mapping: {line}" for line in maps if any(f in line for f in folders)]


def assert_none_remain(find: Callable[[], Collection[object]]) -> None:
    """The daemon cleans up in the background, so this gives it time."""
    deadline = time.monotonic() + TIMEOUT
    while (left := find()) and time.monotonic() < deadline:
        time.sleep(0.002)
    assert not left, f"left over: {left}"

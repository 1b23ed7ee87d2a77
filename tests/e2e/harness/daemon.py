"""The daemon of the end-to-end tests: with gRPC clients, and held to the sanitizers' reports."""

import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from demo.daemon import TIMEOUT, Daemon, wait_until

from harness import host
from harness.attach import AttachSocket
from harness.holder import Holder
from harness.programs import assert_no_sanitizer_report, program
from harness.rpc import Rpc, enum_name


class RpcDaemon(Daemon):
    """Leaving its `with` block also ends its clients. status() and model() give messages."""

    ctl_timeout = TIMEOUT

    def __init__(self, *flags: str, user: int | None = None, **options: Any) -> None:
        bin_dir = program("weightd", user).parent
        super().__init__(bin_dir, *flags, user=user, disk=host.DISK, **options)

    def start(self) -> Self:
        self._close_channels()
        super().start()
        self.admin = Rpc(self.runtime_dir / "admin.sock")
        self.read_only = Rpc(self.runtime_dir / "status.sock")
        return self

    def settled(self) -> Any:
        """The status, once it is ready and nothing is loading."""

        def settled() -> Any:
            now = self.status()
            return now if now.ready and not now.loading else None

        return wait_until(settled, "the daemon is ready")

    def refusal(self) -> str:
        """Expects the daemon to refuse to start, and returns what it said."""
        try:
            assert self.spawn().wait(TIMEOUT) > 0, self.log
        finally:
            self.end(signal.SIGKILL)
        return self.log

    # Its clients.

    def ctl(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[Any]:
        done = super().ctl(*arguments, **options)
        assert_no_sanitizer_report(str(done.stderr))
        return done

    def hold(self, model: str) -> Holder:
        return self._cleanup.enter_context(Holder(model, self.env, self.user))

    def digests(self, model: str) -> dict[str, str]:
        """What a new client reads."""
        with self.hold(model) as holder:
            return holder.digests()

    def connect(self) -> AttachSocket:
        connection = AttachSocket(self.runtime_dir / "attach.sock", self.admin)
        return self._cleanup.enter_context(connection)

    # Its gRPC services. The results are the messages of proto/weightd/v1.

    def start_load(self, source: Path, name: str = "", backing: str = "auto", **fields: Any) -> Any:
        request = {"source": {"location": str(source)}, "backing": f"BACKING_{backing.upper()}"}
        return self.admin.call("Admin/Load", name=name, **request, **fields)

    def load(self, source: Path, name: str = "", backing: str = "auto", **fields: Any) -> Any:
        *_, last = self.start_load(source, name, backing, **fields)
        assert last.HasField("model")
        return last.model

    def unload(self, name: str) -> Any:
        return self.admin.call("Admin/Unload", name=name)

    def prefetch(self, name: str, *tensors: str, wait: bool = True) -> Any:
        return self.admin.call("Admin/Prefetch", name=name, tensors=tensors, wait=wait)

    def evict(self, name: str) -> Any:
        return self.admin.call("Admin/Evict", name=name)

    def pin(self, name: str, pin: bool = True) -> None:
        self.admin.call("Admin/Pin", name=name, pin=pin)

    def status(self) -> Any:
        return self.admin.call("Models/GetStatus")

    def model(self, name: str) -> Any:
        (model,) = self.admin.call("Models/GetStatus", name=name).models
        return model

    def pages(self, name: str, method: str = "ListTensors", **fields: Any) -> Iterator[Any]:
        token = None
        while token != "":
            page = self.admin.call(f"Models/{method}", name=name, page_token=token, **fields)
            token = page.next_page_token
            yield page

    def tensors(self, name: str, **fields: Any) -> list[Any]:
        return [tensor for page in self.pages(name, **fields) for tensor in page.tensors]

    def segments(self, name: str, **fields: Any) -> list[Any]:
        pages = self.pages(name, "ListSegments", **fields)
        return [segment for page in pages for segment in page.segments]

    def reasons(self, name: str) -> list[str]:
        """Why each segment is kept or is not: "HOT", "BUDGET" and so on."""
        return [enum_name(segment, "reason") for segment in self.segments(name)]

    def kept(self, name: str) -> list[int]:
        """The positions of the segments that count in the budget."""
        left = ("BUDGET", "PRESSURE", "STALE")
        return [i for i, reason in enumerate(self.reasons(name)) if reason not in left]

    def evicted(self) -> list[str]:
        return [each.name for each in self.status().models if enum_name(each, "state") == "EVICTED"]

    def notes(self, name: str, topic: str) -> list[Any]:
        return [note for note in self.model(name).notes if note.topic == topic]

    # What it leaves behind.

    def store_entries(self) -> list[Path]:
        """Everything in the store's own folders."""
        return sorted(self.store_dir.glob("*/*"))

    def wait_until_empty(self) -> None:
        """Waits until no model, load, charge or store entry is left."""

        def empty() -> bool:
            now = self.status()
            return not (now.models or now.retired or now.loading or now.used_bytes)

        wait_until(empty, "status shows nothing")
        wait_until(lambda: not self.store_entries(), "the store is empty")

    def _close_channels(self) -> None:
        for rpc in (getattr(self, name, None) for name in ("admin", "read_only")):
            if rpc:
                rpc.channel.close()

    def _finish(self) -> None:
        print(self.log)  # pytest shows it if the test failed.
        self._close_channels()
        super()._finish()
        assert_no_sanitizer_report(self.log)

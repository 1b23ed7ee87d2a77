"""Finding, starting and waiting for the programs under test."""

import atexit
import functools
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[3]
BUILD = (ROOT / os.environ.get("WEIGHTD_BUILD_DIR", "build/release")).resolve()

# Seconds. It only turns a hang into a failure: no test waits this long when all is well.
TIMEOUT = float(os.environ.get("WEIGHTD_TEST_TIMEOUT", 60))

T = TypeVar("T")


def program(name: str, user: int | None = None) -> Path:
    """The path of a built program, where `user` can run it."""
    path = BUILD / "bin" / name
    assert path.exists(), f"{path} is missing; build it with tests/run.sh"
    closed = any(not part.stat().st_mode & stat.S_IXOTH for part in (path, *path.parents))
    return _public_build() / "bin" / name if closed and as_user(user) else path


@functools.cache
def _public_build() -> Path:
    copy = Path(tempfile.mkdtemp(prefix="weightd-e2e-"))
    atexit.register(shutil.rmtree, copy)
    (copy / "bin").mkdir()
    for name in ("weightd", "weightctl", "weightd_holder"):
        shutil.copy(BUILD / "bin" / name, copy / "bin")
    shutil.copytree(BUILD / "lib", copy / "lib")
    for path in (copy, *copy.rglob("*")):
        path.chmod(0o755)
    return copy


def as_user(user: int | None) -> dict[str, Any]:
    """The arguments that make `subprocess` run a program as `user`."""
    if user in (None, os.getuid()):
        return {}
    return {"user": user, "group": user, "extra_groups": [], "cwd": "/"}


def assert_no_sanitizer_report(output: str) -> None:
    assert not re.search(r"(ERROR|WARNING): \w+Sanitizer|runtime error:", output), output


def wait_until(condition: Callable[[], T], what: str, interval: float = 0.01) -> T:
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(interval)
    return value

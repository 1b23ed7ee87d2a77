"""Finding the programs under test."""

import atexit
import functools
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

from demo.programs import as_user

ROOT = Path(__file__).resolve().parents[3]
BUILD = (ROOT / os.environ.get("WEIGHTD_BUILD_DIR", "build/release")).resolve()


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


def assert_no_sanitizer_report(output: str) -> None:
    assert not re.search(r"(ERROR|WARNING): \w+Sanitizer|runtime error:", output), output

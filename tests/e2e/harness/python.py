"""The Python package as it was built, in this process and in others."""

import contextlib
import importlib
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import pytest
from demo.daemon import TIMEOUT

from harness.daemon import RpcDaemon
from harness.programs import BUILD


def import_weightd() -> Any:
    """Call it at the top of a test module, which it skips if the package cannot be loaded."""
    if re.search(rb"lib[at]san\.so", (BUILD / "lib/libweightd.so").read_bytes()):
        pytest.skip("a sanitized library does not load into Python", allow_module_level=True)
    sys.path.insert(0, str(BUILD / "python"))
    return importlib.import_module("weightd")


@contextlib.contextmanager
def start_python(
    daemon: RpcDaemon, code: str, *arguments: object
) -> Iterator[subprocess.Popen[str]]:
    """Runs `code` after importing sys and weightd, with pipes for its standard streams."""
    # A shell's background job ignores SIGINT, and Python would inherit that.
    prelude = "import signal, sys, weightd; signal.signal(2, signal.default_int_handler)\n"
    with subprocess.Popen(
        [sys.executable, "-u", "-c", prelude + textwrap.dedent(code), *map(str, arguments)],
        env=daemon.env | {"PYTHONPATH": str(BUILD / "python"), "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process: subprocess.Popen[str]) -> str:
    """Expects a clean and silent exit, and returns the rest of the output."""
    output, errors = process.communicate(timeout=TIMEOUT)
    assert (process.returncode, errors) == (0, ""), output + errors
    return output


def run_python(daemon: RpcDaemon, code: str, *arguments: object) -> str:
    with start_python(daemon, code, *arguments) as process:
        return finish(process)

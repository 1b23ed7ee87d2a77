"""Running other programs, and stopping in good order."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class RunError(Exception):
    """A failure that its message explains, so no traceback is shown."""


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Returns the program's output. Its standard error is ours, so its complaints are seen."""
    status = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=False)
    if status.returncode != 0:
        words = shlex.join([Path(command[0]).name, *map(str, command[1:])])
        raise RunError(f"`{words}` ended with status {status.returncode}")
    return status.stdout


def as_user(user: int | None) -> dict[str, Any]:
    """The arguments that make `subprocess` run a program as `user`."""
    if user in (None, os.getuid()):
        return {}
    return {"user": user, "group": user, "extra_groups": [], "cwd": "/"}


def _unwind(number: int, _frame: FrameType | None) -> None:
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)  # A second Ctrl-C must not cut the clean-up short.
    sys.exit(128 + number)


def run_main(name: str, main: Callable[[], None]) -> None:
    """Calls `main` so that its `with` blocks are left properly on an error or a signal."""
    for number in STOP_SIGNALS:
        signal.signal(number, _unwind)
    try:
        main()
    except (RunError, OSError) as error:
        sys.exit(f"{name}: {error}")

"""Get-or-build for an engine that can do without it, and so must not be failed or kept waiting."""

import contextlib
import os
import re
import time
from collections.abc import Callable

from weightd._errors import TimedOutError
from weightd._model import Model
from weightd._publishing import Tensors, get_or_build

_LEAST_PATIENCE_SECONDS = 60
_PATIENCE_SECONDS_PER_BYTE = 20 / 2**30

_explained: set[str] = set()
_next_try = 0.0


def get(label: str, key: str, size: int, build: Callable[[], Tensors]) -> Model:
    """`size` decides how long another worker's turn is waited for."""
    global _next_try
    if time.monotonic() < _next_try:
        raise TimedOutError()  # It has been explained.
    patience = _LEAST_PATIENCE_SECONDS + size * _PATIENCE_SECONDS_PER_BYTE
    name = re.sub(r"[^\w.-]", "_", label, flags=re.ASCII)[:56]
    try:
        return get_or_build(name, key, build, own=True, timeout=patience)
    except TimedOutError:
        _next_try = time.monotonic() + _LEAST_PATIENCE_SECONDS
        raise


def explain(why: object) -> None:
    """One line for each cause. A warning could be filtered out, or be turned into an error."""
    cause = "".join(each if each.isprintable() else " " for each in str(why))
    if cause and cause not in _explained:
        _explained.add(cause)
        with contextlib.suppress(OSError):
            os.write(2, f"weightd: the weights stay private: {cause}\n".encode())

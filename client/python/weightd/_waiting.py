"""Calls that wait for the daemon.

The library resumes its waits after a signal, and Python handles one only between calls. So each
wait gets a thread, and the caller waits for that in a way that Ctrl-C ends.
"""

import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from weightd import _abi

T = TypeVar("T")

# A signal that another thread received does not wake this one.
_POLL_SECONDS = 0.1
# A daemon that reports progress hears of a cancellation at its next report.
_CANCEL_SECONDS = 1.0


class Progress(NamedTuple):
    """How far a load has come. The total is zero while it is unknown."""

    stage: str  # "inspecting", "reading", "verifying", "moving" or "waiting".
    done_bytes: int
    total_bytes: int


class Waiter:
    """Runs calls one after another. `callback` is the progress function to give them."""

    def __init__(self, progress: Callable[[Progress], object] | None = None) -> None:
        if progress is not None and not callable(progress):
            raise TypeError(f"progress must be callable, not {type(progress).__name__}")
        events: queue.SimpleQueue[Progress | None] = queue.SimpleQueue()
        cancelled = threading.Event()

        def report(pointer: Any, _user: object) -> bool:
            now = pointer.contents
            stage = _abi.STAGES.get(now.stage, "working")
            events.put(Progress(stage, now.done_bytes, now.total_bytes))
            return cancelled.is_set()

        self._progress, self._events, self._cancelled = progress, events, cancelled
        self.callback = _abi.ProgressFunction(report)

    def run(self, call: Callable[[], T]) -> T:
        """If the wait is interrupted, whatever `call` returns later is dropped."""
        results: list[T] = []
        failures: list[BaseException] = []

        def work() -> None:
            try:
                results.append(call())
            except BaseException as failure:
                failures.append(failure)
            # A traceback may keep the lists for ever, and a claim in them would block its waiters.
            if self._cancelled.is_set():
                results.clear()
            self._events.put(None)

        thread = threading.Thread(target=work, name="weightd", daemon=True)
        heard = False
        try:
            thread.start()
            while (event := self._next_event()) is not None:
                heard = True
                if self._progress is not None:
                    self._progress(event)
            thread.join()  # So that no thread is left for a fork to trip over.
        except BaseException:
            self._cancelled.set()
            results.clear()
            if heard:
                thread.join(_CANCEL_SECONDS)
            raise
        if failures:
            raise failures.pop()
        return results.pop()

    def _next_event(self) -> Progress | None:
        while True:
            try:
                return self._events.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                pass

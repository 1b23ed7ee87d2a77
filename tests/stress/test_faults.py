"""Fails each system call of a load in turn.

Calls are numbered within their kind: the first mkdir, the second, and so on until a load meets no
fault. With one count for all, the daemon's background work would shift it past some steps.
"""

import itertools
from collections import Counter

import pytest
from contents import Content, Failed, Interrupted
from faults import CHANGES, OTHERS, Mode
from harness import KIB, MIB
from subject import assert_none_remain

NAME = "m"
SIZE = 2 * MIB + 12 * KIB  # A huge page, and a tail.


class Trial:
    """One load, over and over, of `new` under a name that serves `old` or nothing."""

    def __init__(self, daemon, mode, old, new):
        self.daemon, self.mode, self.old, self.new = daemon, mode, old, new
        self.before = old.digests if old else None
        self.at_rest = daemon.descriptors_at_rest()

    def run(self, step):
        """Gives the fault, and what became of the load."""
        outcome, promised = self.load(step)
        fault = self.daemon.fault
        self.clean_up(fault)
        # A restart would hide a leak, so it gets a load of its own. Mode.KILL has seen what a load
        # leaves if it fails and can change nothing more.
        seen = self.mode == Mode.KILL or (self.mode == Mode.PERSISTENTLY and outcome == "failed")
        if fault and not seen and promised != [None]:
            _, promised = self.load(step)
            self.restart(promised)
            self.clean_up(fault="")
        return fault, outcome

    def load(self, step):
        """Gives the outcome, and all that the name may serve after a restart."""
        daemon, either = self.daemon, [self.before, self.new.digests]
        if self.old:
            self.old.serve(daemon, NAME)
        try:
            with daemon.failing(*step, self.mode):
                topics = self.new.serve(daemon, NAME)
        except Failed as failure:
            return "failed", self.check_failure(str(failure))
        except Interrupted:
            assert self.mode == Mode.KILL, "the daemon died, or hung up without an answer"
            self.restart(either)
            return "killed", either

        if self.mode == Mode.KILL:
            self.restart([self.new.digests])
        elif self.new.kind == "published":
            topics = daemon.topics(NAME)
        assert daemon.served(NAME) == self.new.digests
        if self.new.kind != "published":
            assert "float" in (daemon.store_dir / "models" / NAME / "config.json").read_text()
        return ("unsaved", either) if "state" in topics else ("loaded", [self.new.digests])

    def check_failure(self, message):
        assert self.daemon.fault, f"the load failed with no fault: {message}"
        assert ": " in message, "the message names no object and cause"
        served = self.daemon.served(NAME)
        if served == self.before:
            return [served]
        # A publisher goes on to attach, which can fail after its model was taken.
        assert self.new.kind == "published"
        assert served == self.new.digests
        return [self.before, served]

    def restart(self, promised):
        self.daemon.restart()
        assert self.daemon.served(NAME) in promised, "the restart changed what the name serves"

    def clean_up(self, fault):
        daemon = self.daemon
        if daemon.status().models:
            daemon.unload(NAME)
        assert_none_remain(lambda: daemon.stray_memory(self.at_rest, self.new.source.parent))
        if self.hinders_removal(fault) and daemon.stray_files():
            self.restart([None])
        assert_none_remain(daemon.stray_files)

    def hinders_removal(self, fault):
        """Whether the daemon may have been unable to delete a file, until its next start."""
        if self.mode == Mode.PERSISTENTLY:
            return bool(fault)
        call, _, path = fault.partition(" ")
        # Only the version that is replaced is removed with no earlier fault. It is listed first.
        return call == "remove" or (self.old and path.startswith(str(self.daemon.store_dir)))


@pytest.mark.parametrize("mode", Mode, ids=lambda mode: mode.name.lower())
@pytest.mark.parametrize(
    ("old", "new"),
    [(None, "map"), (None, "copy"), (None, "variant"), (None, "published"), ("copy", "copy")],
    ids=["map", "copy", "variant", "published", "replacement"],
)
def test_a_load_that_fails_at_any_step_is_whole_or_absent(
    faulty, folder, record_property, old, new, mode
):
    old = old and Content.make(old, folder / "sources", 1, 12 * KIB)
    trial = Trial(faulty, mode, old, Content.make(new, folder / "sources", 2, SIZE))
    calls, outcomes = set(), Counter()
    # A kill before any other call leaves what a kill before the next change would.
    for kind in CHANGES if mode == Mode.KILL else CHANGES + OTHERS:
        for number in itertools.count(1):
            try:
                fault, outcome = trial.run((kind, number))
            except Exception as error:
                error.add_note(f"at {kind} number {number}, which was `{faulty.fault}`")
                raise
            if not fault:
                assert outcome == "loaded"
                break
            calls.add(kind)
            outcomes[outcome] += 1

    record_property("steps", f"{outcomes.total()} {dict(outcomes)}")
    # The faults reached from the load's first change to its saved state.
    assert calls >= {"create", "write", "fsync", "rename", "symlink"}
    assert outcomes["killed" if mode == Mode.KILL else "failed"]
    assert mode == Mode.KILL or calls >= {"open", "mmap", "madvise", "mlock"}

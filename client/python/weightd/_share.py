"""Trades blocks of private memory for builds that hold the same bytes.

A build has a tensor for each block, named for its content, and a key made of some of those names.
So a model finds the builds that it has something in common with, and publishes only the rest.
"""

import os
from collections import Counter
from concurrent.futures import Executor, ThreadPoolExecutor

from weightd import _memory, _own
from weightd._errors import ConflictError
from weightd._model import Model
from weightd._storages import Block

_MOST_THREADS = 8
_KEY_WORDS = 30
# A build stays whole for as long as any of it is used.
_LEAST_USEFUL_SHARE = 1 / 4


def share(label: str, blocks: list[Block]) -> None:
    if held := [each for each in blocks if not each.can_move()]:
        size = sum(len(each.addresses) for each in held)
        _own.explain(f"tensors outside the module, such as a state dict, use {size:,} bytes too")
        blocks = [each for each in blocks if each.can_move()]
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as pool:
        private = _name(blocks, pool)
        shunned: set[str] = set()
        while private:
            words = _sample(private, shunned) or _sample(private, set())
            build = _own.get(
                label,
                " ".join(words),
                sum(len(each.addresses) for each in private.values()),
                lambda: {name: each.whole_lines() for name, each in private.items()},
            )
            found = {name: private[name] for name in build.keys() if name in private}  # noqa: SIM118
            useful = sum(len(each.addresses) for each in found.values())
            is_small_part = useful < _LEAST_USEFUL_SHARE * build._attached().bytes
            if is_small_part and not shunned.issuperset(found) and len(found) < len(private):
                shunned.update(found)
                continue
            _move(found, build, pool)
            build.report_use(useful)
            for name in found:
                del private[name]


def _name(blocks: list[Block], pool: Executor) -> dict[str, Block]:
    """Equal blocks get a name each, or a write to one would change the other."""
    digests = pool.map(
        lambda each: _memory.digest(each.addresses.start, len(each.addresses)), blocks
    )
    seen: Counter[str] = Counter()
    named = {}
    for block, digest in zip(blocks, digests, strict=True):
        seen[digest] += 1
        named[
            _memory.digest_of(
                f"{digest} {seen[digest]} {block.phase} {block.stays_in_place}".encode()
            )
        ] = block
    return named


def _sample(private: dict[str, Block], shunned: set[str]) -> list[str]:
    """The largest, and among equals those that any process would choose."""
    names = private.keys() - shunned
    return sorted(names, key=lambda name: (-len(private[name].addresses), name))[:_KEY_WORDS]


def _move(found: dict[str, Block], build: Model, pool: Executor) -> None:
    copies = {
        block: build.tensor(name).raw[block.phase : block.phase + len(block.addresses)]
        for name, block in found.items()
    }

    def is_equal(block: Block) -> bool:
        size, copy = len(block.addresses), copies[block]
        return copy.size == size and _memory.are_equal(
            block.addresses.start, copy.ctypes.data, size
        )

    if not copies or not all(list(pool.map(is_equal, copies))):
        raise ConflictError(f"they differ from the shared copy {build.name!r}; unload that")
    for block, copy in copies.items():
        block.move_to(copy)

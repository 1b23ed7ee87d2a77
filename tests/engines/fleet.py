"""Worker processes that load a model, and say where the kernel has its weights.

They are forked from a server that has imported the engines and has never touched a tensor, since
the imports take longer than everything else.
"""

import bisect
import collections
import contextlib
import mmap
import multiprocessing
import os
import traceback
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 180
ANONYMOUS = ("00:00", 0)
TOKENS = [[464, 139, 286, 488, 318, 257, 173, 290]]

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "torch",
        "transformers.models.auto.modeling_auto",
        "transformers.models.gpt2.modeling_gpt2",
        "transformers.models.mixtral.modeling_mixtral",
        "weightd.transformers",
    ]
)


def _serve(pipe, environment, work):
    os.environ.update(environment)
    try:
        kept, answer = work()  # noqa: RUF059 (the weights stay mapped while it lives)
        pipe.send((answer, None))
    except Exception:
        pipe.send((None, traceback.format_exc()))
    pipe.poll(None)


@contextlib.contextmanager
def running(*works):
    """Calls each at once in a process of its own, and yields their answers by pid.

    A work returns something to keep until the block ends, and its answer.
    """
    with contextlib.ExitStack() as stack:
        pipes = {}
        for work in works:
            pipe, far = _context.Pipe()
            process = _context.Process(target=_serve, args=(far, dict(os.environ), work))
            process.start()
            far.close()
            stack.callback(process.join)
            stack.callback(process.kill)
            pipes[process.pid] = stack.enter_context(pipe)
        answers = {}
        for pid, pipe in pipes.items():
            assert pipe.poll(PATIENCE_SECONDS), f"worker {pid} did not answer"
            answers[pid], failure = pipe.recv()
            assert failure is None, failure
        yield answers


def file_key(path):
    """The device and inode of a file, as /proc/PID/maps gives them."""
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ):
        return next(key for _, key, name in _areas() if name == str(Path(path).resolve()))


def _areas():
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, device, inode, *name = line.split(maxsplit=5)
        yield int(span.partition("-")[0], 16), (device, int(inode)), "".join(name)


def anonymous_bytes():
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) * 1024


@dataclass(frozen=True)
class Report:
    logits: bytes
    dtype: str
    # The bytes of its weights that lie in each file, or in ANONYMOUS memory.
    placement: dict
    # How much anonymous memory the load left it with, whether weights or not.
    growth: int

    @property
    def weight_bytes(self):
        return sum(self.placement.values())


def serve_model(load):
    """A work for running(): gives the Report of the transformers model that `load` returns."""
    import torch

    torch.set_num_threads(1)
    before = anonymous_bytes()
    model = load()
    growth = anonymous_bytes() - before
    with torch.no_grad():
        logits = model(torch.tensor(TOKENS)).logits
    assert logits.isfinite().all()

    starts, keys, _ = zip(*_areas(), strict=True)
    placement = collections.Counter()
    for address, size in {(t.data_ptr(), t.nbytes) for t in model.state_dict().values()}:
        placement[keys[bisect.bisect_right(starts, address) - 1]] += size
    bits = logits.contiguous().view(torch.uint8).numpy().tobytes()
    return model, Report(bits, str(logits.dtype), dict(placement), growth)


def stock_loader(path, **options):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(path, **options)


def weightd_loader(source, **options):
    import weightd.transformers

    return weightd.transformers.from_pretrained(source, **options)

"""One engine in a process of its own: worker.py ENGINE stock|shared MODEL OPTIONS_AS_JSON.

It prints a report as JSON, and keeps its model until its standard input ends.
"""

import hashlib
import json
import sys
import time
from pathlib import Path

import numpy as np


def llama(_shared, path, *, tokens=2, n_ctx=256, **options):
    import llama_cpp

    yield
    model = llama_cpp.Llama(path, n_ctx=n_ctx, n_batch=8, n_threads=2, verbose=False, **options)
    yield model
    model.eval([1, 300, 301, 302])
    start = time.perf_counter()
    for token in range(tokens):
        model.eval([260 + token])
    rate = tokens / (time.perf_counter() - start)
    logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
    yield np.ctypeslib.as_array(logits, (model.n_vocab(),)), rate


def onnx(shared, path, *, runs=1, threads=None, entries=(), options_first=False):
    import onnxruntime

    options = onnxruntime.SessionOptions() if options_first else None
    if shared:
        import weightd.onnxruntime
    if threads or entries:
        options = options or onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        for entry in entries:
            options.add_session_config_entry(*entry)
    engine = weightd.onnxruntime if shared else onnxruntime
    yield
    session = engine.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    yield session
    ids = np.arange(1000, 1064)[None]
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    session.run(None, inputs)
    start = time.perf_counter()
    outputs = [session.run(None, inputs)[0] for _ in range(runs)]
    yield outputs[-1], runs * ids.size / (time.perf_counter() - start)


def torch(shared, _path, *, layers=125, runs=20):
    """Layers of 4 MiB, made before the clock starts."""
    import torch
    import weightd.torch

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.nn.Linear(1024, 1024)(torch.ones(8, 1024))
    before = anonymous_bytes()
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(layers)))
    yield before
    yield weightd.torch.share(model) if shared else model
    rows = torch.ones(8, 1024)
    model(rows)
    start = time.perf_counter()
    outputs = [model(rows) for _ in range(runs)]
    yield outputs[-1].numpy(), runs * len(rows) / (time.perf_counter() - start)


def anonymous_bytes():
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) * 1024


def main(engine, way, path, options):
    """An engine yields after its imports, after its load, and then its output and its speed."""
    steps = globals()[engine](way == "shared", path, **json.loads(options))
    before = next(steps) or anonymous_bytes()
    start = time.perf_counter()
    next(steps)
    report = {"load_seconds": time.perf_counter() - start, "growth": anonymous_bytes() - before}
    output, report["tokens_per_second"] = next(steps)
    assert np.isfinite(output).all()
    report["output"] = hashlib.sha256(output.tobytes()).hexdigest()
    print(json.dumps(report), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])

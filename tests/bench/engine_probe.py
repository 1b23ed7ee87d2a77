"""One measurement with torch, in the engines' Python. Prints JSON.

engine_probe.py load stock|weightd FOLDER DTYPE
engine_probe.py convert FROM TO BYTES THREADS
engine_probe.py convert-file FILE TO THREADS
"""

import gc
import importlib
import json
import sys
import time
from statistics import median

import torch
from safetensors.torch import load_file

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
ROUNDS = 7  # As in convert_probe.cc.


def load(loader: str, folder: str, dtype: str) -> dict[str, float]:
    from transformers import GPT2LMHeadModel

    ours = importlib.import_module("weightd.transformers")  # In the build folder, unknown to mypy.
    gc.collect()
    start = time.perf_counter()
    if loader == "weightd":
        model = ours.from_pretrained(folder, dtype=DTYPES[dtype])
    else:
        model = GPT2LMHeadModel.from_pretrained(folder, dtype=DTYPES[dtype])
    loaded = time.perf_counter()
    # A loader that only maps the weights leaves their faults to the first request.
    pages = [each.detach().view(-1)[:: 4096 // each.itemsize] for each in model.parameters()]
    checksum = torch.cat(pages).double().sum().item()
    end = time.perf_counter()
    return {"seconds": end - start, "touch_seconds": end - loaded, "checksum": checksum}


def convert(source: str, target: str, size: str, threads: str) -> dict[str, float]:
    torch.set_num_threads(int(threads))
    block = (0.02 * torch.randn(1 << 19)).to(DTYPES[source])
    weights = block.repeat(int(size) // block.nbytes)
    fresh, touched = [], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        result = weights.to(DTYPES[target])
        middle = time.perf_counter()
        result.copy_(weights)
        touched.append(time.perf_counter() - middle)
        fresh.append(middle - start)
        del result
    return {"fresh_seconds": median(fresh), "touched_seconds": median(touched)}


def convert_file(path: str, target: str, threads: str) -> dict[str, float]:
    torch.set_num_threads(int(threads))
    start = time.perf_counter()
    converted = [each.to(DTYPES[target]) for each in load_file(path).values()]
    return {"seconds": time.perf_counter() - start, "tensors": len(converted)}


if __name__ == "__main__":
    mode, *operands = sys.argv[1:]
    if mode == "load":
        print(json.dumps(load(*operands)))
    elif mode == "convert":
        print(json.dumps(convert(*operands)))
    else:
        print(json.dumps(convert_file(*operands)))

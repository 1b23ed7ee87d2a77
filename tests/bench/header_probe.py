"""As header_probe.cc, with the safetensors package: python -m bench.header_probe WARM_UP FILE."""

import json
import sys
import time

from safetensors import safe_open


def list_names(path: str) -> dict[str, float]:
    start = time.perf_counter()
    with safe_open(path, framework="numpy") as file:
        names = file.keys()
        return {"seconds": time.perf_counter() - start, "tensors": len(names)}


if __name__ == "__main__":
    warm_up, measured = sys.argv[1:]
    list_names(warm_up)
    print(json.dumps(list_names(measured)))

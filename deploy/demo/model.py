"""Made-up safetensors models. The data is random, so no drive can skip or compress it."""

import json
import random
import struct
from collections.abc import Mapping
from math import prod
from pathlib import Path

from demo.host import MIB

Shapes = Mapping[str, tuple[int, ...]]

ELEMENT_BYTES = 2
LAYERS = 33
ROW_ELEMENTS = 1024
MATRICES = (
    *(f"self_attn.{part}_proj" for part in "qkvo"),
    *(f"mlp.{part}_proj" for part in ("gate", "up", "down")),
)
NORMS = ("input_layernorm", "post_attention_layernorm")


def transformer_shapes(total_bytes: int) -> Shapes:
    """300 tensors, named as in a Llama, that come to about `total_bytes`."""
    layers = [f"model.layers.{layer}" for layer in range(LAYERS)]
    matrices = ["model.embed_tokens", "lm_head"]
    matrices += [f"{layer}.{name}" for layer in layers for name in MATRICES]
    norms = ["model.norm", *(f"{layer}.{name}" for layer in layers for name in NORMS)]
    rows = max(1, round(total_bytes / (len(matrices) * ROW_ELEMENTS * ELEMENT_BYTES)))
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(matrices, (rows, ROW_ELEMENTS))
    shapes |= dict.fromkeys(norms, (ROW_ELEMENTS,))
    return {f"{name}.weight": shapes[name] for name in sorted(shapes)}


def write_safetensors(path: Path, shapes: Shapes) -> None:
    entries = {}
    data_bytes = 0
    for name, shape in shapes.items():
        end = data_bytes + prod(shape) * ELEMENT_BYTES
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": (data_bytes, end)}
        data_bytes = end
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)

    noise = random.Random(path.name)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for written in range(0, data_bytes, MIB):
            file.write(noise.randbytes(min(MIB, data_bytes - written)))

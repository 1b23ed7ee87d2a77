"""Writes a Llama with random weights in Q4_0, which llama.cpp repacks. As a program, a 1.1B."""

import sys

import gguf
import numpy as np

SMALL = {"layers": 4, "width": 1024, "inner": 2816, "words": 512}
LARGE = {"layers": 22, "width": 2048, "inner": 5632, "words": 32000}
HEAD = 64


def write_gguf(path, seed=0, *, layers, width, inner, words, **splitting):
    random = np.random.default_rng(seed)
    narrow = width // 8
    writer = gguf.GGUFWriter(path, "llama", **splitting)
    writer.add_block_count(layers)
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(width // HEAD)
    writer.add_head_count_kv(narrow // HEAD)
    writer.add_layer_norm_rms_eps(1e-5)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*tokens, *(f"w{i}" for i in range(len(tokens), words))])
    writer.add_token_types([*kinds, *[gguf.TokenType.NORMAL] * (words - len(kinds))])

    def add_matrix(name, rows, columns):
        blocks = random.integers(0, 256, (rows, columns // 32, 18), np.uint8)
        blocks[..., :2] = random.choice(np.float16([-0.004, 0.004]), (*blocks.shape[:2], 1)).view(
            np.uint8
        )
        writer.add_tensor(name, blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    add_matrix("token_embd.weight", words, width)
    for layer in range(layers):
        for name, shape in {
            "attn_q": (width, width),
            "attn_k": (narrow, width),
            "attn_v": (narrow, width),
            "attn_output": (width, width),
            "ffn_gate": (inner, width),
            "ffn_up": (inner, width),
            "ffn_down": (width, inner),
        }.items():
            add_matrix(f"blk.{layer}.{name}.weight", *shape)
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(width, np.float32))
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    add_matrix("output.weight", words, width)
    finish(writer)
    return path


def write_adapter(path, changed_row=None):
    """A LoRA for the small model."""
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 64)
    down = random.normal(0, 0.05, (64, SMALL["width"])).astype(np.float32)
    if changed_row is not None:
        down[changed_row] *= -1
    writer.add_tensor("blk.1.attn_output.weight.lora_a", down)
    writer.add_tensor("blk.1.attn_output.weight.lora_b", np.full(down.T.shape, 0.02, np.float32))
    finish(writer)
    return path


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write_gguf(sys.argv[1], **LARGE)

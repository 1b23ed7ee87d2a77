"""Variants, judged by torch and by stock transformers."""

import itertools
import shutil
from functools import partial

import pytest
import torch
from fleet import ANONYMOUS, file_key, running, serve_model, stock_loader
from safetensors.torch import load_file, save_file

TARGETS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
SOURCES = {"f64": torch.float64, **TARGETS}
BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def edge_cases(dtype):
    """Every 16-bit value. For wider types also each tie between two, and its neighbours."""
    patterns = torch.arange(-(2**15), 2**15).to(torch.int16)
    if dtype.itemsize == 2:
        return patterns.view(dtype)
    values = []
    for narrow in (torch.float16, torch.bfloat16):
        exact = patterns.view(narrow).double()
        ladder = exact[exact.isfinite()].unique()
        beyond = 2 * ladder[-1] - ladder[-2]  # Halfway to this, rounding gives infinity.
        ladder = torch.cat([-beyond[None], ladder, beyond[None]])
        values += [exact, (ladder[:-1] + ladder[1:]) / 2]
    for wide in (torch.float32, torch.float64):
        about = torch.finfo(wide)
        least = about.tiny * about.eps
        extremes = [about.max, about.tiny, least, least / 2, least * 1.5, 1 + about.eps / 2]
        values += [sign * torch.tensor(extremes, dtype=torch.float64) for sign in (1, -1)]
    bits = torch.cat(values).to(dtype).view(BITS[dtype.itemsize])
    return torch.cat([bits - 1, bits, bits + 1]).view(dtype)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(SOURCES, TARGETS)))
def test_conversion_gives_the_bits_of_torch(daemon, folder, source, target):
    dtype, seeded = SOURCES[source], torch.Generator().manual_seed(1)
    noise = torch.randint(256, (1_000_003 * dtype.itemsize,), dtype=torch.uint8, generator=seeded)
    tensors = {
        "edges": edge_cases(dtype),
        "random bits": noise.view(dtype),
        "weights": (0.02 * torch.randn(333, 777, dtype=torch.float64, generator=seeded)).to(dtype),
        "scalar": torch.tensor(1 / 3, dtype=dtype),
        "empty": torch.empty(0, 3, dtype=dtype),
        **{f"tail {n}": torch.randn(n, generator=seeded).to(dtype) for n in range(1, 34)},
    }
    steps = torch.arange(5)
    save_file({**tensors, "steps": steps}, folder / "model.safetensors")

    served = load_file(daemon.load(folder / "model.safetensors", "m", "--dtype", target))
    torch.testing.assert_close(served.pop("steps"), steps)
    assert served.keys() == tensors.keys()
    for name, original in tensors.items():
        ours, theirs = served[name], original.to(TARGETS[target])
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        bits = BITS[theirs.itemsize]
        wrong = (ours.view(bits) != theirs.view(bits)) & ~(ours.isnan() & theirs.isnan())
        assert not wrong.any(), f"{name}: {original[wrong][:4].tolist()} gave {ours[wrong][:4]}"


def write_checkpoint(folder):
    """A small gpt2 as torch.save leaves it: tied weights, slices of one storage, a transpose."""
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    config = GPT2Config(vocab_size=512, n_embd=96, n_layer=2, n_head=4, dtype="float32")
    config.architectures = ["GPT2LMHeadModel"]
    config.save_pretrained(folder)
    state = GPT2LMHeadModel(config).state_dict()
    assert state["lm_head.weight"].data_ptr() == state["transformer.wte.weight"].data_ptr()
    biases = [name for name in state if name.endswith(".bias")]
    flat = torch.randn(1 + sum(state[name].numel() for name in biases)) / 50
    state.update(zip(biases, flat[1:].split([state[name].numel() for name in biases]), strict=True))
    square = "transformer.h.0.attn.c_proj.weight"
    state[square] = state[square].t()
    strided = "transformer.wpe.weight"
    state[strided] = torch.cat([state[strided]] * 2, dim=1)[:, ::2]
    torch.save(state, folder / "pytorch_model.bin")
    return None, None


@pytest.fixture
def checkpoint(folder):
    with running(partial(write_checkpoint, folder / "checkpoint")):
        return folder / "checkpoint"


def reports_of(*loads):
    with running(*(partial(serve_model, load) for load in loads)) as reports:
        return list(reports.values())


@pytest.mark.parametrize(
    ("flags", "dtype"), [(["--repack"], torch.float32), (["--dtype", "bf16"], torch.bfloat16)]
)
def test_a_torch_checkpoint_becomes_a_shared_model(daemon, checkpoint, flags, dtype):
    path = daemon.load(checkpoint, "m", *flags)
    saved = torch.load(checkpoint / "pytorch_model.bin")
    expected = {name: each.to(dtype) for name, each in saved.items()}
    torch.testing.assert_close(load_file(path / "model.safetensors"), expected, rtol=0, atol=0)

    theirs, ours = reports_of(
        partial(stock_loader, checkpoint, dtype=dtype), partial(stock_loader, path)
    )
    assert (ours.dtype, ours.logits) == (str(dtype), theirs.logits)
    assert ours.placement == {file_key(path / "model.safetensors"): theirs.weight_bytes}


def test_an_exported_variant_loads_without_its_source(daemon, checkpoint, folder):
    (theirs,) = reports_of(partial(stock_loader, checkpoint, dtype="bfloat16"))
    daemon.load(checkpoint, "m", "--dtype", "bf16")
    daemon.ctl("export", "m", folder / "exported")
    daemon.ctl("unload", "m")
    shutil.rmtree(checkpoint)

    (ours,) = reports_of(partial(stock_loader, folder / "exported"))
    assert (ours.dtype, ours.logits) == ("torch.bfloat16", theirs.logits)
    assert ANONYMOUS not in ours.placement

"""Shared tensors in torch."""

import gc

import pytest
import safetensors.torch
import torch
import weightd
import weightd.torch
from harness import wait_until

DTYPES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64
complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"""


def random_tensors(names):
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randint(
            2 if name == "bool" else 256, (3, 32), dtype=torch.uint8, generator=generator
        ).view(getattr(torch, name))
        for name in names.split()
    }


def described(tensor):
    flat = tensor.contiguous().reshape(-1)
    return tensor.dtype, tensor.shape, flat.view(torch.uint8).tolist() if flat.numel() else []


def test_every_dtype_is_a_view_directly_and_through_dlpack(daemon, folder):
    safetensors.torch.save_file(random_tensors(DTYPES + " float4_e2m1fn_x2"), folder / "m")
    model = weightd.open(folder / "m", framework="pt")
    for name, expected in safetensors.torch.load_file(folder / "m").items():
        views = [model.get_tensor(name), model.get_slice(name)[:]]
        if name in DTYPES.split():
            views.append(torch.from_dlpack(model.tensor(name)))
        for view in views:
            assert described(view) == described(expected)
            assert view.data_ptr() == model.tensor(name).raw.ctypes.data


def test_a_checkpoint_s_views_keep_their_strides(daemon, folder):
    base = torch.arange(24.0).reshape(4, 6)
    saved = {"t": base.T, "part": base[1:, ::2], "scalar": base[2, 3], "empty": base[:0]}
    torch.save(saved, folder / "m.pt")
    loaded = weightd.torch.load_file(folder / "m.pt")
    torch.testing.assert_close(loaded, saved, rtol=0, atol=0)
    assert loaded["t"].stride() == (1, 6)


@pytest.mark.parametrize("through_dlpack", [False, True])
def test_a_tensor_holds_the_lease_and_writes_to_a_copy(daemon, folder, backing, through_dlpack):
    safetensors.torch.save_file({"w": torch.ones(4096, dtype=torch.bfloat16)}, folder / "m")
    with weightd.open("m", "torch", source=folder / "m", backing=backing) as model:
        tensor = torch.from_dlpack(model.tensor("w")) if through_dlpack else model.get_tensor("w")
    part = tensor[:8]
    del tensor
    gc.collect()
    assert len(daemon.model("m")["clients"]) == 1
    assert part.mul_(3).sum() == 24
    assert weightd.torch.load_file("m")["w"].float().sum() == 4096
    del part
    wait_until(lambda: not daemon.model("m")["clients"], "the lease ends")


def test_a_module_runs_on_assigned_tensors_and_saves_them(daemon, folder):
    original = torch.nn.Linear(8, 4)
    safetensors.torch.save_file(original.state_dict(), folder / "m")
    shared = weightd.torch.load_file(folder / "m", device=torch.device("cpu"))
    module = torch.nn.Linear(8, 4, device="meta")
    module.load_state_dict(shared, assign=True)
    assert module.weight.data_ptr() == shared["weight"].data_ptr()
    assert torch.equal(module(torch.ones(8)), original(torch.ones(8)))
    safetensors.torch.save_file(module.state_dict(), folder / "again")
    assert (folder / "again").read_bytes() == (folder / "m").read_bytes()


def test_publishing_takes_any_dense_tensor(daemon):
    base = torch.arange(24.0).reshape(4, 6)
    tensors = random_tensors(DTYPES + " float4_e2m1fn_x2") | {
        "parameter": torch.nn.Parameter(base),
        "transposed": base.T,
        "expanded": base[0].expand(3, 6),
        "conjugated": torch.complex(base, base).conj(),
        "scalar": base[1, 1],
        "empty": base[:0],
    }
    model = weightd.publish("made", "1", tensors, framework="pt")
    for name, expected in tensors.items():
        assert described(model.get_tensor(name)) == described(expected.resolve_conj()), name
    for tensor in (base.to("meta"), base.to_sparse()):
        with pytest.raises(weightd.InvalidError, match="'w' is meta, sparse"):
            weightd.publish("made", "2", {"w": tensor})

"""weightd.torch.share, on real models and on what modules can hold."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from fleet import anonymous_bytes, running
from harness import MIB
from torch import nn

weightd = pytest.importorskip("weightd")
share = weightd.torch.share

pytestmark = pytest.mark.thorough


def is_shared(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return "/versions/" in line
    return False


def layers(seed, count=4, width=512):
    torch.manual_seed(seed)
    return nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(count)))


def merged_lora(changed_row=None):
    import peft
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    model = peft.get_peft_model(
        base, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    )
    if changed_row is not None:
        model.base_model.model.model.layers[9].mlp.up_proj.lora_B.default.weight[changed_row] *= -1
    model = model.merge_and_unload()
    return [model], lambda: model(torch.tensor([[5, 60, 700]])).logits


def halved_sentence_transformer():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").half()
    return [model], lambda: model.encode(["One warm copy."], convert_to_tensor=True)


def resnet():
    import timm

    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    return [model], lambda: model(torch.ones(1, 3, 64, 64))


def pipeline():
    import diffusers

    unet = diffusers.UNet2DModel(sample_size=8, block_out_channels=(64, 128, 256, 256))
    pipe = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    pipe.set_progress_bar_config(disable=True)
    draw = partial(pipe, num_inference_steps=2, output_type="np")
    modules = [each for each in pipe.components.values() if isinstance(each, nn.Module)]
    return modules, lambda: torch.from_numpy(draw(generator=torch.manual_seed(1)).images)


def serve(make):
    """A work for running(): its outputs before and after sharing, and the memory that came back."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    modules, infer = make()
    before, held = infer(), anonymous_bytes()
    for module in modules:
        assert share(module) is module
    freed = held - anonymous_bytes()
    weights = [each for module in modules for each in module.parameters()]
    return modules, (
        torch.equal(infer(), before),
        before.float().sum().item(),
        freed,
        weights_of(weights),
    )


def weights_of(tensors):
    """The bytes of all, and of those that are private."""
    spans = [range(each.data_ptr(), each.data_ptr() + each.nbytes) for each in tensors]
    private = weightd._memory.are_private(spans)
    return sum(map(len, spans)), sum(
        len(each) * mine for each, mine in zip(spans, private, strict=True)
    )


@pytest.mark.hub
@pytest.mark.parametrize(
    "make",
    [
        merged_lora,
        halved_sentence_transformer,
        resnet,
        pytest.param(pipeline, marks=pytest.mark.quick),
    ],
)
def test_workers_that_start_together_share_one_copy(daemon, make, figures):
    with running(*[partial(serve, make)] * 2) as answers:
        (build,) = daemon.status()["models"]
    for is_same, _, freed, (total, private) in answers.values():
        assert is_same
        assert private < 0.02 * total
        assert freed > 0.95 * build["bytes"]
    assert build["saved_bytes"] == pytest.approx(build["bytes"], rel=0.01)
    figures(weights=total, private=private, freed=freed, held=build["bytes"])


@pytest.mark.hub
def test_an_adapter_that_differs_in_one_row_shares_all_the_rest(daemon):
    with running(*(partial(serve, partial(merged_lora, row)) for row in (None, 7))) as answers:
        small, large = sorted(each["bytes"] for each in daemon.status()["models"])
    (first_is_same, first, *_), (second_is_same, second, *_) = answers.values()
    assert (first_is_same, second_is_same, first != second) == (True, True, True)
    assert small < 2 * MIB < 200 * MIB < large


def test_ties_views_buffers_and_parameters_are_kept(daemon):
    model = layers(0)
    model[1].weight = model[0].weight
    model[2].weight.requires_grad_(False)
    model.register_buffer("table", torch.arange(5001, dtype=torch.int16), persistent=False)
    model.register_buffer("rows", model[3].weight.detach()[2:9].T)
    array = np.ones(5000, np.float32)
    model.borrowed = torch.from_numpy(array)[3:]
    outside = model[3].weight.detach()[4]
    model[2].weight.numpy()  # From now on it cannot be swapped.
    before, expected = list(model.parameters()), copy.deepcopy(model.state_dict())
    output = model[3](model[0](torch.ones(2, 512)))

    share(model)
    assert [id(each) for each in model.parameters()] == [id(each) for each in before]
    assert [each.requires_grad for each in before] == [True, False, True]
    assert all(map(is_shared, [*before, model.table, model.rows, model.borrowed, outside]))
    assert all(torch.equal(each, expected[name]) for name, each in model.state_dict().items())
    assert (model.table[-1], model.borrowed.sum()) == (5000, 4997)
    output.sum().backward()
    model[3].weight.data[4, 1] = 42
    assert model.rows[1, 2] == outside[1] == 42


def test_a_write_changes_one_tensor_of_one_module(daemon):
    first, second = layers(0), layers(0)
    for model in (first, second):
        model[1].weight.data.copy_(model[0].weight.data)
        share(model)
    expected = copy.deepcopy(second.state_dict())
    first[0].weight.data.zero_()
    assert torch.equal(first[1].weight, expected["1.weight"])
    assert all(torch.equal(each, expected[name]) for name, each in second.state_dict().items())
    assert len(daemon.status()["models"]) == 1


def test_a_frozen_backbone_is_shared_even_beneath_a_larger_head(daemon):
    models = [share(nn.Sequential(layers(0, 8), layers(seed, 1, 1024))) for seed in (1, 2, 3, 1)]
    assert all(is_shared(each) for model in models for each in model.parameters())
    status = daemon.status()
    assert sorted(each["bytes"] // MIB for each in status["models"]) == [4, 4, 12]
    assert status["saved_bytes"] == (4 * 12 - 20) * MIB


def test_a_little_in_common_keeps_no_large_build_in_use(daemon):
    share(layers(0, 8))
    model = share(nn.Sequential(layers(0, 1), layers(1, 7)))
    assert all(map(is_shared, model.parameters()))
    assert sorted(len(each["clients"]) for each in daemon.status()["models"]) == [0, 1]


def test_weights_that_were_changed_in_a_mapped_file_keep_their_change(daemon, folder):
    torch.save(layers(0).state_dict(), folder / "m.pt")
    model = layers(1).requires_grad_(False)
    model.load_state_dict(torch.load(folder / "m.pt", mmap=True), assign=True)
    for layer in model[:2]:
        layer.weight.fill_(3)
    outside = np.from_dlpack(model[1].weight)
    share(model)
    assert [is_shared(each[256]) for each in model.parameters()] == [True, True, False, False]
    assert all((each == 3).all() for each in (model[0].weight, model[1].weight, outside))
    model[1].weight[256] = 4
    assert (outside[256] == 4).all()
    assert [len(each["clients"]) for each in daemon.status()["models"]] == [1]


def test_what_cannot_take_its_other_users_along_stays(daemon, capfd):
    model = layers(0).requires_grad_(False)
    outside = model[0].weight.numpy()
    share(model)
    model[0].weight.zero_()
    assert [is_shared(each) for each in model.parameters()] == [False, True, True, True]
    assert not outside.any()
    assert "outside the module" in capfd.readouterr().err


def test_what_is_not_private_or_plain_stays_as_it_is(daemon, folder, capfd):
    torch.save(layers(0).state_dict(), folder / "m.pt")
    mapped = layers(1)
    mapped.load_state_dict(torch.load(folder / "m.pt", mmap=True), assign=True)
    model = nn.ModuleList(
        [mapped, layers(2).share_memory(), layers(3).to("meta"), nn.LazyLinear(4)]
    )
    model.register_buffer("sparse", torch.eye(2000).to_sparse())
    share(model)
    assert (daemon.status()["models"], capfd.readouterr().err) == ([], "")
    with pytest.raises(TypeError, match="components"):
        share({})


def test_without_a_daemon_it_says_so_once(daemon, capfd):
    daemon.stop()
    model = share(share(layers(0)))
    assert torch.equal(model[0].weight, layers(0)[0].weight)
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("weightd: the weights stay private: ")

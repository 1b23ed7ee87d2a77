"""weightd.transformers.from_pretrained beside the stock loader, on small random models."""

import json
import os
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers
import weightd
from transformers import AutoModel, AutoModelForCausalLM
from weightd.transformers import _finding, _planning, from_pretrained

pytestmark = pytest.mark.filterwarnings("error::weightd.NotSharedWarning")

IDS = torch.tensor([[1, 5, 9, 2, 7, 3]])
SMALL = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = SMALL | {"intermediate_size": 48, "num_key_value_heads": 2}
KINDS = {
    "gpt2": ("GPT2LMHeadModel", SMALL | {"bos_token_id": 0, "eos_token_id": 0}),
    "llama": ("LlamaForCausalLM", DECODER | {"tie_word_embeddings": True}),
    "mixtral": ("MixtralForCausalLM", DECODER | {"num_local_experts": 4}),
    "tied-mixtral": ("MixtralForCausalLM", DECODER | {"tie_word_embeddings": True}),
    "bert": ("BertForMaskedLM", SMALL | {"intermediate_size": 48}),
    # In float16, its output projections stay in float32.
    "t5": ("T5ForConditionalGeneration", SMALL | {"d_ff": 48, "d_kv": 8}),
}


def make(kind, folder, seed=0, **saving):
    name, settings = KINDS[kind]
    cls = getattr(transformers, name)
    torch.manual_seed(seed)
    cls(cls.config_class(**settings)).save_pretrained(folder, **saving)
    return cls


def rewrite(folder, change, name="model.safetensors"):
    tensors = change(safetensors.torch.load((folder / "model.safetensors").read_bytes()))
    (folder / "model.safetensors").unlink()
    save = torch.save if name.endswith(".bin") else safetensors.torch.save_file
    save(tensors, folder / name)


def output(model):
    decoder = {"decoder_input_ids": IDS} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model(IDS, **decoder)[0]


def assert_same(ours, stock):
    def layout(model):
        tensors = [*model.named_parameters(), *model.named_buffers()]
        return [(name, t.dtype, t.shape, t.stride(), t.requires_grad) for name, t in tensors]

    assert (type(ours), ours.training, layout(ours)) == (type(stock), False, layout(stock))
    assert ours.config.to_diff_dict() == stock.config.to_diff_dict()
    assert getattr(ours, "generation_config", None) == getattr(stock, "generation_config", None)
    assert torch.equal(output(ours), output(stock))


def files_behind(model):
    areas = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [(range(*(int(end, 16) for end in area[0].split("-"))), area[-1]) for area in areas]
    return {Path(file) for p in model.parameters() for span, file in spans if p.data_ptr() in span}


def routes(daemon):
    return sorted(
        "published" if "key" in each else "converted" if each["dtype"] else "stored"
        for each in daemon.status()["models"]
    )


@pytest.mark.parametrize(
    ("kind", "dtype", "route"),
    [
        ("gpt2", None, "stored"),
        ("gpt2", torch.bfloat16, "converted"),
        ("gpt2", torch.float64, "published"),
        ("llama", "float32", "stored"),
        ("llama", "float16", "converted"),
        ("bert", torch.bfloat16, "converted"),
        ("mixtral", None, "published"),
        ("tied-mixtral", torch.bfloat16, "published"),
        ("t5", torch.bfloat16, "converted"),
        ("t5", torch.float16, "published"),
    ],
)
def test_each_route_gives_the_stock_model(daemon, folder, monkeypatch, kind, dtype, route):
    cls = make(kind, folder, max_shard_size="40KB")
    stock = cls.from_pretrained(folder, dtype=dtype)
    first = from_pretrained(folder, dtype=dtype)
    if route != "stored":
        monkeypatch.setattr(_planning, "plan", lambda *_: pytest.fail("a later worker planned"))
    later = from_pretrained(str(folder), dtype=dtype)
    for model in (first, later):
        assert_same(model, stock)
        assert all(file.is_relative_to(daemon.store_dir) for file in files_behind(model))
    assert files_behind(first) == files_behind(later)
    assert routes(daemon) == [route]


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_old_checkpoints_names_are_understood(daemon, folder, dtype):
    cls = make("bert", folder)
    rewrite(folder, lambda old: {k.replace("Norm.weight", "Norm.gamma"): old[k] + 1 for k in old})
    for _ in range(2):
        assert_same(from_pretrained(folder, dtype=dtype), cls.from_pretrained(folder, dtype=dtype))
    assert routes(daemon) == ["converted" if dtype else "stored"]


@pytest.mark.parametrize(("dtype", "route"), [(None, "stored"), (torch.bfloat16, "published")])
def test_a_pickled_checkpoint_keeps_its_strides(daemon, folder, dtype, route):
    cls = make("gpt2", folder)
    rewrite(folder, lambda old: {k: old[k].t().contiguous().t() for k in old}, "pytorch_model.bin")
    assert_same(from_pretrained(folder, dtype=dtype), cls.from_pretrained(folder, dtype=dtype))
    assert routes(daemon) == [route]


def test_experts_that_are_stored_fused_are_used_in_place(daemon, folder):
    cls = make("mixtral", folder, save_original_format=False)
    assert_same(from_pretrained(folder), cls.from_pretrained(folder))
    assert routes(daemon) == ["stored"]


@pytest.mark.parametrize("flags", [[], ["--backing", "copy"], ["--dtype", "f16"]], ids=str)
@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_a_loaded_model_goes_by_name(daemon, folder, kind, flags):
    cls = make(kind, folder)
    path = daemon.load(folder, "m", *flags)
    for dtype in (None, torch.bfloat16):
        assert_same(from_pretrained("m", dtype=dtype), cls.from_pretrained(path, dtype=dtype))


def test_a_hub_id_comes_from_the_cache(daemon, folder, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(folder))
    repository, commit = folder / "models--org--tiny", "a" * 40
    make("gpt2", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    stock = AutoModelForCausalLM.from_pretrained(repository / "snapshots" / commit)
    daemon.load(repository / "snapshots" / commit, "org/tiny", "--dtype", "f16")
    for spelling in ("org/tiny", "hf:org/tiny", "hf://org/tiny", f"hf:org/tiny@{commit}"):
        model = from_pretrained(spelling)
        assert_same(model, stock)
        assert model.name_or_path == "org/tiny"
    with pytest.raises(weightd.NotFoundError, match="hf download org/absent"):
        from_pretrained("org/absent")


def test_classes_and_overrides_are_honoured(daemon, folder):
    cls = make("llama", folder)
    (folder / "generation_config.json").write_text(json.dumps({"max_new_tokens": 3}))
    options = {"rms_norm_eps": 0.5, "use_cache": False, "attn_implementation": "eager"}
    for each in (cls, AutoModelForCausalLM, AutoModel):
        model = from_pretrained(folder, model_class=each, torch_dtype="bf16", **options)
        assert_same(model, each.from_pretrained(folder, dtype="bfloat16", **options))
        assert model.config._attn_implementation == "eager"
    assert len({each["version"] for each in daemon.status()["models"]}) == 1
    assert from_pretrained(folder).generate(IDS).shape == (1, IDS.shape[1] + 3)


def test_the_key_follows_the_files_and_the_config(daemon, folder):
    cls = make("mixtral", folder)
    before = from_pretrained(folder)
    assert files_behind(from_pretrained(folder, attn_implementation="eager")) == files_behind(
        before
    )
    make("mixtral", folder / "new", seed=1)
    os.replace(folder / "new/model.safetensors", folder / "model.safetensors")
    assert_same(from_pretrained(folder), cls.from_pretrained(folder))
    assert routes(daemon) == ["published"]
    for options in ({"num_hidden_layers": 1}, {"dtype": torch.bfloat16}):
        assert_same(from_pretrained(folder, **options), cls.from_pretrained(folder, **options))


def after(monkeypatch, module, name, action):
    """Runs `action` once, when the function next returns."""
    original = getattr(module, name)

    def wrapped(*arguments):
        monkeypatch.setattr(module, name, original)
        result = original(*arguments)
        action()
        return result

    monkeypatch.setattr(module, name, wrapped)


def replace_weights(kind, folder):
    make(kind, folder.with_name("new"), seed=1)
    os.replace(folder.with_name("new") / "model.safetensors", folder / "model.safetensors")


@pytest.mark.parametrize(("kind", "dtype"), [("mixtral", None), ("llama", torch.bfloat16)])
def test_a_name_is_built_from_the_attached_version(daemon, folder, monkeypatch, kind, dtype):
    source = folder / "source"
    cls = make(kind, source)
    old = cls.from_pretrained(source, dtype=dtype)
    daemon.load(source, "m", "--backing", "map")
    after(monkeypatch, _finding, "open_if_loaded", lambda: replace_weights(kind, source))
    assert_same(from_pretrained("m", dtype=dtype), old)
    new = cls.from_pretrained(source, dtype=dtype)
    assert_same(from_pretrained(source, dtype=dtype), new)
    daemon.load(source, "m", "--backing", "map")
    assert_same(from_pretrained("m", dtype=dtype), new)
    assert len(routes(daemon)) == 3  # The model, and a result for each way to ask for it.


@pytest.mark.parametrize(("kind", "dtype"), [("mixtral", None), ("llama", torch.bfloat16)])
def test_files_that_change_during_a_load_are_refused(daemon, folder, monkeypatch, kind, dtype):
    source = folder / "source"
    cls = make(kind, source)
    after(monkeypatch, _planning, "plan", lambda: replace_weights(kind, source))
    with pytest.raises(weightd.ConflictError, match="changed while it loaded"):
        from_pretrained(source, dtype=dtype)
    assert "published" not in routes(daemon)
    assert_same(from_pretrained(source, dtype=dtype), cls.from_pretrained(source, dtype=dtype))


def test_a_config_with_no_dtype_takes_the_first_by_name(daemon, folder):
    cls = make("llama", folder)
    rewrite(folder, lambda old: {k: old[k] if "norm" in k else old[k].bfloat16() for k in old})
    config = json.loads((folder / "config.json").read_text())
    del config["dtype"]
    (folder / "config.json").write_text(json.dumps(config))
    stock = cls.from_pretrained(folder)
    assert stock.dtype == torch.bfloat16
    daemon.load(folder, "m")
    for spelling in (folder, "m"):
        assert_same(from_pretrained(spelling), stock)


def test_a_folder_and_a_namesake_must_agree(daemon, folder, monkeypatch, backing):
    cls = make("llama", folder / "a")
    make("llama", folder / "b", seed=1)
    monkeypatch.chdir(folder)
    daemon.load(folder / "a", "a", "--backing", backing)
    assert_same(from_pretrained("a"), cls.from_pretrained("a"))
    daemon.load(folder / "b", "a", "--backing", backing)
    with pytest.raises(weightd.ConflictError, match=r"'\./a' for the folder; .* model, give 'a'"):
        from_pretrained("a")
    assert_same(from_pretrained("./a"), cls.from_pretrained("a"))
    monkeypatch.chdir(folder / "b")
    assert_same(from_pretrained("a"), cls.from_pretrained(folder / "b"))


def test_builds_do_not_pile_up(daemon, folder, monkeypatch):
    def only_build():
        (model,) = daemon.status()["models"]
        return model["key"]

    first, second = (folder / "models--org--tiny/snapshots" / (each * 40) for each in "ab")
    cls = make("mixtral", first)
    make("mixtral", second, seed=1)
    from_pretrained(first)
    keys = {only_build()}
    options = {"use_cache": False, "return_dict": False, "output_hidden_states": True}
    model = from_pretrained(first, model_class=cls, **options)
    assert {key: getattr(model.config, key) for key in options} == options
    assert not model.generation_config.use_cache
    assert only_build() in keys
    assert_same(from_pretrained(second), cls.from_pretrained(second))
    keys.add(only_build())
    monkeypatch.setattr(weightd, "__version__", "99.0.0")
    from_pretrained(second)
    assert len(keys | {only_build()}) == 3


def test_a_download_that_was_pinned_to_a_commit_needs_no_ref(daemon, folder):
    snapshots = folder / "models--org--tiny/snapshots"
    cls = make("gpt2", snapshots / ("a" * 40))
    assert_same(
        from_pretrained("hf:org/tiny", cache_dir=folder),
        cls.from_pretrained(snapshots / ("a" * 40)),
    )
    make("gpt2", snapshots / ("b" * 40), seed=1)
    with pytest.raises(weightd.NotFoundError, match=f"{'a' * 40}, {'b' * 40}"):
        from_pretrained("hf:org/tiny", cache_dir=folder)
    stock = cls.from_pretrained(
        "org/tiny", revision="b" * 40, cache_dir=folder, local_files_only=True
    )
    assert_same(from_pretrained("org/tiny", revision="bbb", cache_dir=folder), stock)


@pytest.mark.parametrize(
    "options",
    [
        {"trust_remote_code": True},
        {"trust_remote_code": False, "use_kernels": False, "token": None, "config": None},
        {"device_map": "cpu", "low_cpu_mem_usage": True, "use_safetensors": True},
        {"device_map": {"": torch.device("cpu")}, "cache_dir": "/nonexistent"},
        {"subfolder": "inner"},
    ],
    ids=lambda options: ",".join(options),
)
def test_options_that_leave_the_weights_alone_are_shared(daemon, folder, options):
    make("llama", folder)
    make("llama", folder / "inner", seed=1)
    stock = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, **options)
    assert_same(from_pretrained(folder, AutoModelForCausalLM, torch.bfloat16, **options), stock)
    assert routes(daemon) == ["converted"]


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_the_config_may_name_the_weights(daemon, folder, dtype):
    make("llama", folder, seed=1)
    (folder / "model.safetensors").rename(folder / "tuned.safetensors")
    cls = make("llama", folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"transformers_weights": "tuned.safetensors"})
    )
    stock = cls.from_pretrained(folder, dtype=dtype)
    assert_same(from_pretrained(folder, dtype=dtype), stock)
    path = daemon.load(folder, "m", *(["--dtype", "bf16"] if dtype else ["--backing", "copy"]))
    assert torch.equal(output(cls.from_pretrained(path)), output(stock))


def assert_stock_with_one_warning(why, load, stock):
    with pytest.warns(weightd.NotSharedWarning, match=why) as said:
        model = load()
    assert [each.category for each in said].count(weightd.NotSharedWarning) == 1
    assert_same(model, stock)


@pytest.mark.parametrize("options", [{"device_map": "auto"}, {"variant": "other"}], ids=str)
def test_other_options_of_the_loader_get_the_stock_model(daemon, folder, options):
    make("llama", folder, seed=1, variant="other")
    cls = make("llama", folder)
    stock = cls.from_pretrained(folder, dtype="bfloat16", **options)
    assert_stock_with_one_warning(
        *options, lambda: from_pretrained(folder, dtype="bf16", **options), stock
    )
    assert routes(daemon) == []


def test_without_a_daemon_it_is_the_stock_model(folder):
    cls = make("llama", folder)
    assert_stock_with_one_warning(
        "no daemon",
        lambda: from_pretrained(folder, runtime_dir=folder),
        cls.from_pretrained(folder),
    )


def test_the_builder_keeps_nothing_and_can_save(daemon, folder):
    cls = make("mixtral", folder / "first")
    model = from_pretrained(folder / "first")
    assert str(folder) not in Path("/proc/self/maps").read_text()
    model.save_pretrained(folder / "second")
    assert_same(model, cls.from_pretrained(folder / "second"))


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_what_the_checkpoint_lacks_is_named(daemon, folder, kind):
    make(kind, folder)
    classifier = transformers.AutoModelForSequenceClassification
    with pytest.warns(weightd.NotSharedWarning, match=r"384 bytes .*: score\.weight$"):
        model = from_pretrained(folder, model_class=classifier, num_labels=3)
    assert output(model).isfinite().all()


def test_mistakes_are_explained_and_load_nothing(daemon, folder):
    make("llama", folder)
    for error, text, options in [
        (weightd.InvalidError, "dtype cannot be", {"dtype": torch.int8}),
        (weightd.InvalidError, "no model for", {"model_class": transformers.AutoModelForCTC}),
        (TypeError, "no_such_option", {"no_such_option": 1}),
        (TypeError, "model_class", {"model_class": "llama"}),
    ]:
        with pytest.raises(error, match=text):
            from_pretrained(folder, **options)
    with pytest.raises(weightd.NotFoundError, match=r"config\.json"):
        from_pretrained(folder / "model.safetensors")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(weightd.BadFileError, match=r"model\.safetensors"):
        from_pretrained(folder)
    assert routes(daemon) == []

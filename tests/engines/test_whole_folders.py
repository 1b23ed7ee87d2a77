"""Real libraries open `weightctl path` of a copy, and must compute what they do from the source."""

import json
import shutil

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import peft
import pytest
import torch
import weightd
from sentence_transformers import CrossEncoder, SentenceTransformer, models
from test_transformers_api import make, output
from transformers import AutoModelForCausalLM
from weightd.transformers import from_pretrained

SENTENCES = ["A daemon keeps the weights warm.", "Bananas are yellow."]
OWN_CODE = {
    "scaling.py": "FACTOR = 3.0\n",
    "modeling_own.py": """
from transformers import LlamaForCausalLM

from .scaling import FACTOR


class OwnModel(LlamaForCausalLM):
    def forward(self, *arguments, **options):
        result = super().forward(*arguments, **options)
        result.logits = result.logits * FACTOR
        return result
""",
}


def download(repository):
    try:
        return huggingface_hub.snapshot_download(
            repository, allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"{repository} is not cached and could not be downloaded: {error}")


def copy_of(daemon, source):
    return str(daemon.load(source, "m", "--backing", "copy"))


@pytest.mark.hub
def test_an_embedding_model(daemon, folder):
    source = download("sentence-transformers/all-MiniLM-L6-v2")
    expected = SentenceTransformer(source).encode(SENTENCES)
    assert np.array_equal(SentenceTransformer(copy_of(daemon, source)).encode(SENTENCES), expected)
    daemon.ctl("verify", "m")
    daemon.ctl("export", "m", folder / "export")
    assert np.array_equal(SentenceTransformer(str(folder / "export")).encode(SENTENCES), expected)


@pytest.mark.hub
def test_a_reranker(daemon):
    source = download("cross-encoder/ms-marco-MiniLM-L6-v2")
    pairs = [("What keeps weights warm?", each) for each in SENTENCES]
    scores = CrossEncoder(copy_of(daemon, source)).predict(pairs)
    assert np.array_equal(scores, CrossEncoder(source).predict(pairs))


@pytest.mark.hub
def test_transformers_behind_a_router(daemon, folder):
    def route():
        encoder = models.Transformer(download("sentence-transformers/all-MiniLM-L6-v2"))
        return [encoder, models.Pooling(384), models.Dense(384, 16)]

    SentenceTransformer(modules=[models.Router.for_query_document(route(), route())]).save(
        str(folder)
    )
    source, served = SentenceTransformer(str(folder)), SentenceTransformer(copy_of(daemon, folder))
    assert np.array_equal(served.encode_query(SENTENCES), source.encode_query(SENTENCES))
    assert np.array_equal(served.encode_document(SENTENCES), source.encode_document(SENTENCES))


def assert_whole(daemon, folder, plain, why, **options):
    """`plain` is what the model gives without the files in question."""
    expected = output(AutoModelForCausalLM.from_pretrained(folder, **options))
    assert not torch.equal(expected, plain)
    path = copy_of(daemon, folder)
    shutil.rmtree(folder)
    assert torch.equal(output(AutoModelForCausalLM.from_pretrained(path, **options)), expected)
    with pytest.warns(weightd.NotSharedWarning, match=why):
        assert torch.equal(output(from_pretrained("m", **options)), expected)


def test_a_model_with_its_own_code(daemon, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder / "modules")
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder / "modules")
    )
    source = folder / "source"
    plain = output(make("llama", source).from_pretrained(source))
    for name, code in OWN_CODE.items():
        (source / name).write_text(code)
    config = json.loads((source / "config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "modeling_own.OwnModel"}
    (source / "config.json").write_text(json.dumps(config))
    assert_whole(daemon, source, plain, "code of its own", trust_remote_code=True)


def test_an_adapter_beside_its_base(daemon, folder):
    source = folder / "source"
    base = make("llama", source).from_pretrained(source)
    plain = output(base)
    adapter = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    peft.get_peft_model(base, adapter).save_pretrained(source)
    assert_whole(daemon, source, plain, "adapter_config.json")


@pytest.mark.parametrize("named", ["", "graph.onnx"], ids=["folder", "file"])
def test_an_onnx_graph_with_external_data(daemon, folder, backing, named):
    helper, floats = onnx.helper, onnx.TensorProto.FLOAT
    weights = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", floats, [64, 64])],
        [helper.make_tensor_value_info("y", floats, [64, 64])],
        [onnx.numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, folder / "graph.onnx", save_as_external_data=True, location="any name")

    path = daemon.load(folder / named, "m", "--backing", backing)
    assert daemon.model("m")["file_count"] == "2"
    session = onnxruntime.InferenceSession(path if named else path / "graph.onnx")
    assert np.array_equal(session.run(None, {"x": np.eye(64, dtype=np.float32)})[0], weights)

"""weightd.onnxruntime.InferenceSession beside onnxruntime's own."""

import contextlib
import os

import numpy as np
import onnx
import pytest
import torch  # noqa: F401 (its C++ runtime is the newer one, so it must come first)
import workers
from harness import MIB

onnxruntime = pytest.importorskip("onnxruntime")
ours = pytest.importorskip("weightd.onnxruntime")

pytestmark = pytest.mark.thorough

INPUTS = {"x": np.random.default_rng(9).normal(size=(3, 256)).astype(np.float32)}


def write_graph(path, seed=0, **saving):
    weights = np.random.default_rng(seed).normal(size=(256, 256)).astype(np.float32)
    x, y = (onnx.helper.make_tensor_value_info(name, 1, ["rows", 256]) for name in "xy")
    nodes = [
        onnx.helper.make_node("MatMul", ["x", "w"], ["z"]),
        onnx.helper.make_node("Gelu", ["z"], ["y"]),
    ]
    graph = onnx.helper.make_graph(
        nodes, "g", [x], [y], [onnx.numpy_helper.from_array(weights, "w")]
    )
    model = onnx.helper.make_model(
        graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 20)]
    )
    onnx.helper.set_model_props(model, {"author": "a test"})
    onnx.save(model, path, **saving)
    return path


def output_beside_stock(model, *arguments, **named):
    stock, shared = (
        each.InferenceSession(model, *arguments, **named) for each in (onnxruntime, ours)
    )
    assert [each.shape for each in shared.get_inputs()] == [
        each.shape for each in stock.get_inputs()
    ]
    assert shared.get_modelmeta().custom_metadata_map == stock.get_modelmeta().custom_metadata_map
    output = shared.run(None, INPUTS)[0].tobytes()
    assert output == stock.run(None, INPUTS)[0].tobytes()
    return output


@pytest.mark.hub
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, marks=pytest.mark.quick),
        {"threads": 1},
        {"threads": 1, "options_first": True},
    ],
)
def test_workers_that_start_together_share_one_copy(daemon, hub_file, options, figures):
    model = hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    stock = workers.run(daemon, "onnx", model, shared=False, **options)
    with contextlib.ExitStack() as stack:
        fleet = [
            stack.enter_context(workers.start(daemon, "onnx", model, **options)) for _ in range(3)
        ]
        growth = max(each.report["growth"] for each in fleet)
        assert [(each.report["output"], each.complaints) for each in fleet] == [
            (stock["output"], [])
        ] * 3
        (build,) = daemon.status()["models"]
    figures(stock_growth=stock["growth"], growth=growth, held=build["bytes"])
    assert build["saved_bytes"] == pytest.approx(3 * model.stat().st_size - build["bytes"], abs=MIB)
    assert growth < stock["growth"] - 0.8 * model.stat().st_size


@pytest.mark.parametrize("external", [False, True])
def test_files_that_change_with_their_size_and_time_are_another_model(
    daemon, folder, external, capfd
):
    saving = {"save_as_external_data": external, "location": "w.bin"}
    (folder / "other").mkdir()
    model, other = (
        write_graph(folder / "m.onnx", **saving),
        write_graph(folder / "other/m.onnx", 1, **saving),
    )
    outputs = [output_beside_stock(model), output_beside_stock(other)]
    weights = folder / ("w.bin" if external else "m.onnx")
    times = weights.stat()
    with weights.open("r+b") as file:
        file.seek(times.st_size // 2)
        file.write(b"\x3f" * 4)
    os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
    outputs += [output_beside_stock(model), output_beside_stock(model)]
    assert (len(set(outputs)), len(daemon.status()["models"]), capfd.readouterr().err) == (3, 3, "")


def test_each_option_counts_and_the_callers_are_left_alone(daemon, folder, capfd):
    model = write_graph(folder / "m.onnx")
    plain, fixed, approximate, raw = (onnxruntime.SessionOptions() for _ in range(4))
    fixed.add_free_dimension_override_by_name("rows", 3)
    approximate.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    raw.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for options in (None, plain, fixed, approximate, raw):
        output_beside_stock(model, options)
    output_beside_stock(model.read_bytes())
    assert (len(daemon.status()["models"]), capfd.readouterr().err) == (4, "")
    assert plain.optimized_model_filepath == ""
    session = ours.InferenceSession(model, plain)
    assert session.get_session_options().graph_optimization_level == plain.graph_optimization_level
    session.set_providers(["CPUExecutionProvider"])
    assert session.run(None, INPUTS)[0].tobytes() == output_beside_stock(model)


def test_what_cannot_be_shared_runs_as_stock_and_says_so_once(daemon, folder, capfd):
    model = write_graph(folder / "m.onnx")
    replacing, weights = onnxruntime.SessionOptions(), np.ones((256, 256), np.float32)
    value = onnxruntime.OrtValue.ortvalue_from_numpy(weights)
    replacing.add_initializer("w", value)
    output_beside_stock(model, replacing)
    output_beside_stock(model, providers=["AzureExecutionProvider", "CPUExecutionProvider"])
    assert daemon.status()["models"] == []
    daemon.stop()
    assert output_beside_stock(model) == output_beside_stock(model)
    lines = capfd.readouterr().err.splitlines()
    for line, cause in zip(
        lines, ["add_initializer", "CPUExecutionProvider", "weightd"], strict=True
    ):
        assert cause in line.removeprefix("weightd: the weights stay private: ")


def test_a_bad_model_gets_onnxruntimes_own_error(daemon, folder, capfd):
    (folder / "bad.onnx").write_text("not a graph")
    for name, error in {"bad.onnx": "INVALID_PROTOBUF", "absent.onnx": "NO_SUCHFILE"}.items():
        with pytest.raises(Exception, match=error):
            ours.InferenceSession(folder / name)
    assert capfd.readouterr().err == ""

"""weightctl inspect, which needs no daemon."""

import json
import re
import subprocess

import gguf
import numpy as np
import pytest
from harness import GIB, TIMEOUT, program, tensor, write_model, write_shards, write_sparse_model
from harness.programs import assert_no_sanitizer_report

TENSORS = {
    "embed": tensor(3, 4, dtype="BF16"),
    "empty": tensor(0, 7, dtype="F32"),
    "scalar": tensor(dtype="I64"),
}


@pytest.fixture
def inspect(folder):
    """Runs in `folder`, where no daemon listens. Gives the output, or the expected complaint."""

    def run(*arguments, fails=False, under=()):
        command = [*under, program("weightctl"), "--runtime-dir", folder, "inspect", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=TIMEOUT)
        assert_no_sanitizer_report(done.stderr)
        assert done.returncode == int(fails), done.stderr
        assert not (done.stdout if fails else done.stderr)
        return done.stderr if fails else done.stdout

    return run


def test_shows_format_files_metadata_and_tensors(folder, inspect):
    source = write_model(folder / "model.safetensors", TENSORS, {"format": "pt"})
    output = inspect("model.safetensors")
    for line in (
        rf"Source +{re.escape(str(source))}",
        r"Format +safetensors, 3 tensors in 1 file",
        rf"model.safetensors +{source.stat().st_size} B",
        r"format +pt",
        r"embed +BF16 +\[3, 4\] +24 B",
        r"scalar +I64 +\[\] +8 B",
    ):
        assert re.search(f"^{line}$", output, re.MULTILINE), output


def test_json_agrees_with_the_daemon(folder, inspect, daemon):
    source = write_shards(folder / "sharded", TENSORS, 2)
    found = json.loads(inspect(source, "--json"))
    model = json.loads(daemon.ctl("load", source, "--json").stdout)
    assert found["default_name"] == model["name"]
    assert all(found[key] == model[key] for key in ("source", "format", "bytes"))
    assert [each["name"] for each in found["tensors"]] == list(TENSORS)
    for command in ("tensors", "metadata"):
        served = json.loads(daemon.ctl(command, model["name"], "--json").stdout)
        assert {key: found[key] for key in served} == served


def test_reads_what_the_gguf_package_writes(folder, inspect):
    writer = gguf.GGUFWriter(folder / "tiny.gguf", "llama")
    blocks = np.zeros((2, 34), np.uint8)
    writer.add_tensor("blocks", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    found = json.loads(inspect("tiny.gguf", "--json"))
    assert (found["format"], found["metadata"]["general.architecture"]) == ("gguf", "llama")
    assert [(each["dtype"], each["shape"]) for each in found["tensors"]] == [("Q8_0", ["2", "32"])]


def test_only_the_table_shortens_and_escapes(folder, inspect):
    odd = "a\nb\x1b[2J"
    metadata = {"long": "é" * 500, odd: odd}
    source = write_model(folder / "odd.safetensors", {odd: tensor(1)}, metadata)
    output = inspect(source)
    assert f" {'é' * 50}... (1000 B)\n" in output
    assert output.count(r"a\x0ab\x1b[2J") == 3
    found = json.loads(inspect(source, "--json"))
    assert (found["metadata"], found["tensors"][0]["name"]) == (metadata, odd)


def test_says_which_variant_it_chose_and_takes_another(folder, inspect):
    write_model(folder / "m" / "model.safetensors", {"w": tensor(2, dtype="F32")})
    write_model(folder / "m" / "model.fp16.safetensors", {"w": tensor(2, dtype="F16")})
    found = json.loads(inspect("m", "--json"))
    assert found["tensors"][0]["dtype"] == "F32"
    assert f"note: {found['notes'][0]['message']}\n" in inspect("m")
    assert json.loads(inspect("m", "--variant", "fp16", "--json"))["tensors"][0]["dtype"] == "F16"


def test_an_unknown_file_needs_raw(folder, inspect):
    (folder / "engine.plan").write_bytes(bytes(range(1, 101)))
    assert re.fullmatch(r"weightctl: .*engine.plan.*--raw.*\n", inspect("engine.plan", fails=True))
    (blob,) = json.loads(inspect("engine.plan", "--raw", "--json"))["tensors"]
    assert (blob["name"], blob["shape"]) == ("data", ["100"])


def test_a_missing_source_is_named(inspect):
    assert "absent.gguf" in inspect("absent.gguf", "--json", fails=True)


def test_a_model_may_be_larger_than_memory(folder, inspect):
    source = write_sparse_model(folder / "vast.safetensors", 4096 * GIB)
    assert json.loads(inspect(source, "--json"))["tensors"][0]["bytes"] == str(4096 * GIB)


def test_shards_may_outnumber_the_soft_limit_on_open_files(folder, inspect):
    write_shards(folder / "m", {f"w{n}": tensor(1) for n in range(100)}, 100)
    assert "100 tensors in 100 files" in inspect("m", under=["prlimit", "--nofile=50:"])

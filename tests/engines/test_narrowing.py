"""--dtype keeps wide what transformers does."""

import collections
import importlib
import re
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from harness import ROOT
from test_transformers_api import make, output


def kept_by_transformers():
    table = collections.defaultdict(lambda: (set(), set()))
    for file in Path(transformers.__file__).parent.glob("models/*/modeling_*.py"):
        if "_keep_in_fp32_modules" not in file.read_text():
            continue
        module = importlib.import_module(f"transformers.models.{file.parent.name}.{file.stem}")
        for each in vars(module).values():
            if getattr(each, "__module__", "") == module.__name__ and getattr(
                each, "config_class", None
            ):
                in_f16, in_both = table[each.config_class.model_type]
                in_f16.update(each._keep_in_fp32_modules or ())
                in_both.update(each._keep_in_fp32_modules_strict or ())
    return {kind: parts for kind, parts in table.items() if any(parts)}


def test_the_table_is_that_of_the_installed_transformers():
    text = re.sub(r'"\s+"', "", (ROOT / "daemon/variant/kept_wide.h").read_text())
    rows = re.findall(r'\{"(.*?)",\s+"(.*?)",\s+"(.*?)"\}', text)
    ours = {kind: (set(in_f16.split()), set(in_both.split())) for kind, in_f16, in_both in rows}
    assert ours == kept_by_transformers()


@pytest.mark.parametrize(
    ("stored", "flag"), [("float32", "f16"), ("float32", "bf16"), ("bfloat16", "f16")]
)
def test_a_narrowed_t5_is_the_stock_one(daemon, folder, stored, flag):
    cls = make("t5", folder / "made")
    cls.from_pretrained(folder / "made", dtype=stored).save_pretrained(folder / "source")
    stock = cls.from_pretrained(
        folder / "source", dtype={"f16": "float16", "bf16": "bfloat16"}[flag]
    )
    path = daemon.load(folder / "source", "m", "--dtype", flag)

    served = safetensors.torch.load_file(path / "model.safetensors")
    state = stock.state_dict()
    assert {name: each.dtype for name, each in served.items()} == {
        name: state[name].dtype for name in served
    }
    assert torch.equal(output(cls.from_pretrained(path)), output(stock))

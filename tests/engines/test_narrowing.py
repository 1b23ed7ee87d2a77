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
from transformers import conversion_mapping, core_model_loading


def classes_that_keep_some_wide():
    for file in Path(transformers.__file__).parent.glob("models/*/modeling_*.py"):
        if "_keep_in_fp32_modules" not in file.read_text():
            continue
        module = importlib.import_module(f"transformers.models.{file.parent.name}.{file.stem}")
        for each in vars(module).values():
            is_own = getattr(each, "__module__", "") == module.__name__
            if is_own and getattr(each, "config_class", None) and any(kept_by(each)):
                yield each


def kept_by(cls):
    return set(cls._keep_in_fp32_modules or ()), set(cls._keep_in_fp32_modules_strict or ())


def stored_names(cls):
    """What a checkpoint calls each tensor of `cls`, if transformers renames any as it loads."""
    keys = (cls.__name__, cls.config_class.model_type)
    if not any(map(conversion_mapping.get_checkpoint_conversion_mapping, keys)):
        return {}
    try:
        with torch.device("meta"):
            model = cls(cls.config_class())
    except (AttributeError, TypeError):  # A few cannot be built from their default config.
        return {}
    steps = [
        step.reverse_transform()
        for step in reversed(
            conversion_mapping.get_model_conversion_mapping(model, add_legacy=False)
        )
        if not isinstance(step, core_model_loading.PrefixChange)
    ]
    renamings = [step for step in steps if isinstance(step, core_model_loading.WeightRenaming)]
    converters = [step for step in steps if step not in renamings]
    return {
        name: core_model_loading.rename_source_key(name, renamings, converters, reverse=True)[0]
        for name in {re.sub(r"\.\d+\.", ".0.", name) for name in model.state_dict()}
    }


def test_the_table_is_that_of_the_installed_transformers():
    text = re.sub(r'"\s+"', "", (ROOT / "daemon/variant/kept_wide.h").read_text())
    rows = re.findall(r'\{"(.*?)",\s+"(.*?)",\s+"(.*?)"\}', text)
    ours = {kind: (set(in_f16.split()), set(in_both.split())) for kind, in_f16, in_both in rows}

    def matching(parts, name):
        return {part for part in parts if part in name}

    needed = collections.defaultdict(lambda: (set(), set()))
    for cls in classes_that_keep_some_wide():
        kind = cls.config_class.model_type
        (in_f16, in_both), (our_f16, our_both) = kept_by(cls), ours[kind]
        needed[kind][0].update(in_f16)
        needed[kind][1].update(in_both)
        for name, stored in stored_names(cls).items():
            for theirs, our in [(in_f16 | in_both, our_f16 | our_both), (in_both, our_both)]:
                wide = bool(matching(theirs, name))
                assert bool(matching(our, stored)) == bool(matching(our, name)) == wide, stored
            needed[kind][0].update(matching(our_f16, stored))
            needed[kind][1].update(matching(our_both, stored))
    assert ours == needed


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

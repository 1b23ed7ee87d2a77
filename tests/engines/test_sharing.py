"""Four transformers workers on one copy of the weights, beside the stock loader."""

import functools
from functools import partial

import pytest
from fleet import ANONYMOUS, file_key, running, serve_model, stock_loader, weightd_loader

WORKERS = 4


@functools.cache
def stock(path, dtype="auto"):
    """The report of a worker that uses no daemon."""
    with running(partial(serve_model, partial(stock_loader, path, dtype=dtype))) as reports:
        (report,) = reports.values()
    return report


@pytest.fixture
def check_fleet(daemon, figures):
    """Starts the workers together, and checks their logits and memory against a stock worker's."""

    def check(load, expected):
        with running(*[partial(serve_model, load)] * WORKERS) as reports:
            names = [model["name"] for model in daemon.status()["models"]]
            seen = [daemon.who(name) for name in names]
            used = daemon.status()["used_bytes"]
        files = set()
        private = []
        for pid, report in reports.items():
            assert (report.dtype, report.logits) == (expected.dtype, expected.logits)
            assert report.weight_bytes == expected.weight_bytes
            rows = [processes[pid] for processes in seen if pid in processes]
            assert rows, "it maps none of the daemon's files"
            files |= set(report.placement) - {ANONYMOUS}
            private.append(
                report.placement.get(ANONYMOUS, 0) + sum(row["private_bytes"] for row in rows)
            )
        figures(
            weights=expected.weight_bytes,
            private_at_most=max(private),
            stock_private=expected.placement.get(ANONYMOUS, 0),
            all_anonymous_growth_at_most=max(report.growth for report in reports.values()),
            stock_growth=expected.growth,
            daemon=used,
        )
        assert max(private) < 0.02 * expected.weight_bytes
        # Nor does any keep a copy that its model does not point to.
        assert max(report.growth for report in reports.values()) < 0.02 * expected.weight_bytes
        assert all(each.placement == report.placement for each in reports.values())
        return files

    return check


@pytest.mark.hub
def test_gpt2_as_stored(gpt2, check_fleet):
    assert len(check_fleet(partial(weightd_loader, gpt2), stock(gpt2))) == 1


@pytest.mark.hub
def test_gpt2_converted_to_bf16(gpt2, check_fleet):
    expected = stock(gpt2, "bfloat16")
    assert expected.placement == {ANONYMOUS: expected.weight_bytes}, "stock no longer copies"
    assert len(check_fleet(partial(weightd_loader, gpt2, dtype="bfloat16"), expected)) == 1


@pytest.mark.hub
def test_gpt2_by_stock_from_pretrained(daemon, gpt2, backing, check_fleet):
    path = daemon.load(gpt2, "gpt2", "--backing", backing)
    files = check_fleet(partial(stock_loader, path), stock(gpt2))
    assert files == {file_key(path / "model.safetensors")}


@pytest.mark.hub
def test_a_variant_of_gpt2_by_stock_from_pretrained(daemon, gpt2, check_fleet):
    path = daemon.load(gpt2, "gpt2-bf16", "--dtype", "bf16")
    files = check_fleet(partial(stock_loader, path), stock(gpt2, "bfloat16"))
    assert files == {file_key(path / "model.safetensors")}


@pytest.mark.hub
def test_who_gives_away_a_worker_that_converts(daemon, gpt2):
    path = daemon.load(gpt2, "gpt2", "--backing", "map")
    with running(partial(convert_some, path, 0), partial(convert_some, path, 1)) as converted:
        sharer, converter = (daemon.who("gpt2")[pid] for pid in converted)
    extra = converter["other_anonymous_bytes"] - sharer["other_anonymous_bytes"]
    assert extra == pytest.approx(converted[converter["pid"]], rel=0.1)


def convert_some(path, copies):
    from safetensors.torch import load_file

    stored = load_file(path / "model.safetensors")
    converted = [each.bfloat16() for each in stored.values() for _ in range(copies)]
    return (stored, converted), sum(each.nbytes for each in converted)


def write_mixtral(folder):
    """About 200 MiB, nearly all experts, which are stored apart and fused while loading."""
    import torch
    from safetensors import safe_open
    from transformers import MixtralConfig, MixtralForCausalLM

    torch.manual_seed(0)
    config = MixtralConfig(
        vocab_size=512,
        hidden_size=512,
        intermediate_size=2048,
        num_hidden_layers=2,
        num_attention_heads=8,
        num_key_value_heads=2,
        num_local_experts=8,
    )
    MixtralForCausalLM(config).save_pretrained(folder)
    with safe_open(folder / "model.safetensors", "pt") as file:
        return None, file.keys()


def test_mixtral_is_fused_once(daemon, folder, check_fleet):
    with running(partial(write_mixtral, folder)) as written:
        (names,) = written.values()
    assert "model.layers.0.block_sparse_moe.experts.7.w1.weight" in names
    expected = stock(folder)
    assert expected.placement[ANONYMOUS] > 0.9 * expected.weight_bytes, "stock no longer fuses"

    files = check_fleet(partial(weightd_loader, folder), expected)
    status = daemon.status()
    copies = [each for each in status["models"] if each["backing"] == "BACKING_COPY"]
    assert (len(files), len(copies), status["retired"]) == (1, 1, [])
    in_store = sum(path.stat().st_size for path in daemon.store_dir.glob("versions/*/*"))
    assert in_store == pytest.approx(expected.weight_bytes, rel=0.02)

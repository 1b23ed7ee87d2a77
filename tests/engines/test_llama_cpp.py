"""Unmodified llama.cpp on a GGUF that weightd serves, beside the same file with no daemon."""

import sys
from pathlib import Path

import pytest
from harness import host
from llama_server import llama_server

pytestmark = pytest.mark.hub

PREFIX = Path(sys.prefix)


def output_of(server):
    answer = server.complete(16)
    return answer["content"], [each["logprob"] for each in answer["completion_probabilities"]]


@pytest.fixture(scope="module")
def stock(gguf_file):
    """The output and the huge-mapped bytes with no daemon, from a cold cache."""
    host.evict(gguf_file)
    with llama_server(PREFIX, gguf_file, threads=1) as server:
        return output_of(server), host.huge_mapped(server.pid, gguf_file)


def test_llama_cpp_gives_the_same_output(daemon, gguf_file, backing, stock, figures):
    expected, stock_huge = stock
    assert "Paris" in expected[0]
    path = daemon.load(gguf_file, "smol", "--backing", backing)
    with llama_server(PREFIX, path, threads=1) as server:
        assert output_of(server) == expected
        (seen,) = daemon.who("smol").values()
        huge = host.huge_mapped(server.pid, path)
    size = gguf_file.stat().st_size
    figures(
        file=size,
        shared=seen["shared_bytes"],
        other_anonymous=seen["other_anonymous_bytes"],
        huge_mapped=huge,
        stock_huge_mapped=stock_huge,
    )
    assert (seen["pid"], seen["attached"], seen["private_bytes"]) == (server.pid, False, 0)
    assert seen["shared_bytes"] > 0.98 * size
    assert seen["other_anonymous_bytes"] < size / 2
    assert seen["huge_mapped_bytes"] == huge
    # A copy's huge pages reach an engine that does not align its mapping only on huge=within_size.
    if backing == "map" and host.gives_huge_pages("map"):
        assert huge > 0.9 * size

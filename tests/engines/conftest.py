"""Fixtures for the tests with real engines. Run them with `tests/run.sh engines`."""

import contextlib
import os
import sys
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

import pytest
from demo.daemon import TIMEOUT, Daemon
from harness import BUILD, MIB, host

# The package as it was built, for this process and its children.
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")


class EngineDaemon(Daemon):
    """conda-forge has no gRPC for Python that installs beside this torch, so weightctl asks."""

    ctl_timeout = TIMEOUT

    def load(self, source, name, *flags):
        """Returns what `weightctl path` prints."""
        self.serve(source, name, *flags)
        return self.path(name)

    def who(self, name):
        """The processes that map a model, by pid."""
        return {process["pid"]: process for process in self.json("who", name)["processes"]}


@pytest.fixture
def start_daemon(monkeypatch):
    """Starts a daemon that this process and its children find."""
    monkeypatch.setattr("weightd._own._explained", set())  # An earlier test may have had it said.
    with contextlib.ExitStack() as stack:

        def start(*flags):
            daemon = stack.enter_context(EngineDaemon(BUILD / "bin", *flags, disk=host.DISK))
            monkeypatch.setenv("WEIGHTD_RUNTIME_DIR", str(daemon.runtime_dir))
            stack.callback(lambda: print(daemon.log))  # pytest shows it if the test failed.
            return daemon.start()

        yield start


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture(scope="session")
def hub_file():
    """Gives the path of a file in the Hugging Face cache. Tests that use it are marked `hub`."""
    import huggingface_hub as hub

    def fetch(repository, name):
        try:
            return Path(
                hub.try_to_load_from_cache(repository, name)
                or hub.hf_hub_download(repository, name)
            )
        except OSError as error:
            pytest.skip(f"{repository} is not cached and could not be downloaded: {error}")

    return fetch


@pytest.fixture(scope="session")
def gpt2(hub_file):
    """The folder of the real gpt2."""
    for name in ("model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"):
        hub_file("openai-community/gpt2", name)
    return hub_file("openai-community/gpt2", "config.json").parent


@pytest.fixture(scope="session")
def gguf_file(hub_file):
    """SmolLM2-135M-Instruct for llama.cpp. Tests that use it are marked `hub`."""
    import make_gguf

    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        hub_file(make_gguf.REPOSITORY, name)
    with host.scratch_folder(host.DISK) as path:
        make_gguf.write_gguf(path / "model.gguf")
        yield path / "model.gguf"


_figures = []


@pytest.fixture
def figures(request):
    """Takes counts of bytes, for the summary at the end of the run."""
    return lambda **sizes: _figures.append((request.node.name, sizes))


def pytest_terminal_summary(terminalreporter):
    if _figures:
        terminalreporter.section("figures, in MiB")
    for test, sizes in _figures:
        words = (f"{name.replace('_', ' ')} {size / MIB:.1f}" for name, size in sizes.items())
        terminalreporter.line(f"{test}: {', '.join(words)}")

"""The demo shows real figures, and leaves nothing behind however it ends."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, MIB, ROOT, TIMEOUT, tensor, write_model, write_shards

UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


class Demo:
    """Runs in a process group of its own, with `home` for all that it keeps on a disk."""

    def __init__(self, home, *source, script=False):
        self.home = home
        self.output = ""
        module = [sys.executable, "-m", "demo", "--bin-dir", BUILD / "bin", "--scratch-dir", home]
        folders = {"TMPDIR": home, "XDG_CACHE_HOME": home, "PYTHONPATH": ROOT / "deploy"}
        self.process = subprocess.Popen(
            [*([ROOT / "deploy/demo.sh"] if script else module), *source],
            env={**os.environ, **folders, "CCACHE_DISABLE": "1"},
            cwd=home.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def wait_for(self, text):
        for line in self.process.stdout:
            self.output += line
            if text in line:
                return
        pytest.fail(f"the demo never said {text!r}:\n{self.output}")

    def finish(self):
        """Returns the exit status, having checked that nothing is left."""
        self.output += self.process.communicate(timeout=10 * TIMEOUT)[0]
        assert "Traceback" not in self.output
        with pytest.raises(ProcessLookupError):
            os.killpg(self.process.pid, 0)
        store = re.search(r"its store in (.*)", self.output)
        assert store, self.output
        assert not Path(store[1]).exists()
        assert [path for path in self.home.rglob("*") if path != self.home / "weightd"] == []
        return self.process.returncode

    def private_bytes(self, way):
        """From that row of the table, which must also show a time for each of four processes."""
        row = re.search(rf"^\| {way} +\| (.*?) +\| (\S+) (\w+) +\|", self.output, re.M)
        assert row, self.output
        assert len(row[1].split(", ")) == 4
        return float(row[2]) * UNITS[row[3]]


@pytest.fixture
def start_demo(folder):
    started = []

    def start(*source, **options):
        (folder / "home").mkdir()
        started.append(Demo(folder / "home", *source, **options))
        return started[-1]

    yield start
    for demo in started:
        if demo.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(demo.process.pid, signal.SIGTERM)
            demo.process.communicate()


def test_the_script_takes_a_relative_source(folder, start_demo):
    if BUILD.resolve() != ROOT / "build/release":
        pytest.skip("deploy/demo.sh always uses build/release")
    write_model(folder / "my model.safetensors", {"weight": tensor(32 * MIB)})
    demo = start_demo("my model.safetensors", script=True)
    assert demo.finish() == 0, demo.output
    assert demo.private_bytes("private copies") >= 32 * MIB


def test_a_generated_model_is_shared(start_demo):
    demo = start_demo()
    assert demo.finish() == 0, demo.output
    assert "$ weightctl status" in demo.output
    copy = demo.private_bytes("private copies")
    assert demo.private_bytes("weightd") < copy / 4
    assert demo.private_bytes("plain mmap") < copy / 4


def test_every_shard_of_a_folder_is_compared(folder, start_demo):
    write_shards(folder / "sharded", {f"w{n}": tensor(8 * MIB, seed=n) for n in range(4)}, 4)
    demo = start_demo(folder / "sharded")
    assert demo.finish() == 0, demo.output
    assert demo.private_bytes("private copies") >= 32 * MIB


@pytest.mark.parametrize("content", [None, b"not a model"], ids=["absent", "malformed"])
def test_a_bad_source_is_named(folder, start_demo, content):
    source = folder / "bad.safetensors"
    if content is not None:
        source.write_bytes(content)
    demo = start_demo(source)
    assert demo.finish() == 1
    assert re.search(r"^weightctl.*bad\.safetensors", demo.output, re.M), demo.output


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)],
    ids=["ctrl-c", "terminated"],
)
def test_an_interrupted_demo_cleans_up(start_demo, send, number):
    demo = start_demo()
    demo.wait_for("Trying plain mmap")
    send(demo.process.pid, number)
    assert demo.finish() == 128 + number, demo.output

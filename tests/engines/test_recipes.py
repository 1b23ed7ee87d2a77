"""The code blocks of docs/share.md, run in order as a reader would run them."""

import contextlib
import io
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from fleet import PATIENCE_SECONDS, running

PAGE = Path(__file__).parents[2] / "docs/share.md"


def run_python(code):
    names = {}
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, names)
    return names, output.getvalue().splitlines()


def run_shell(code, folder, monkeypatch):
    """Returns its output. What it exports stays set."""
    command = ["bash", "-euo", "pipefail", "-c", f"{code}\nenv -0 > exported"]
    done = subprocess.run(
        command, cwd=folder, input="", capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert done.returncode == 0, done.stderr
    exported = dict(
        each.split("=", 1) for each in (folder / "exported").read_text().split("\0")[:-1]
    )
    for name in re.findall(r"^export (\w+)=", code, re.M):
        monkeypatch.setenv(name, exported[name])
    return done.stdout


@pytest.mark.hub
@pytest.mark.usefixtures("gpt2")
def test_every_recipe_runs_and_shares(daemon, gguf_file, folder, monkeypatch):
    from harness import program  # The workers import this module, and have no use for the harness.

    tools = [str(program("weightctl").parent), os.environ["PATH"], f"{sys.prefix}/bin"]
    monkeypatch.setenv("PATH", os.pathsep.join(tools))
    (folder / "model.gguf").symlink_to(gguf_file)
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", PAGE.read_text(), re.M | re.S)
    assert {language for language, _ in blocks} == {"python", "sh"}

    shell_output = ""
    with contextlib.ExitStack() as workers:
        for language, code in blocks:
            if language == "sh":
                shell_output += run_shell(code, folder, monkeypatch)
                continue
            ((pid, printed),) = workers.enter_context(running(partial(run_python, code))).items()
            assert printed == re.findall(r"^print\(.*\)  # (.*)$", code, re.M), code
            seen = [daemon.who(model["name"]).get(pid) for model in daemon.status()["models"]]
            assert {process["private_bytes"] for process in seen if process} == {0}, code
    assert "The capital of France is Paris" in shell_output
    assert re.search(r"^[12] process(es)? maps? gpt2-bf16", shell_output, re.M)

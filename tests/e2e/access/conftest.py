"""A daemon with a group and a model root, and a model that lies outside that."""

import os

import pytest
from harness import (
    write_model,
)
from harness.people import GROUP, OWNER
from members import SECRET, TENSORS


@pytest.fixture
def root(folder):
    (folder / "models").mkdir()
    return folder / "models"


@pytest.fixture
def source(root):
    return write_model(root / "m.safetensors", TENSORS)


@pytest.fixture
def secret(folder):
    """A model that the daemon can read and members cannot, beside the root."""
    private = folder / "models-private"
    path = write_model(private / "model.safetensors", SECRET)
    (private / "config.json").write_text('{"the-secret": 1}')
    os.chown(private, OWNER, -1)
    private.chmod(0o700)
    return path


@pytest.fixture
def start(start_daemon, root):
    flags = ("--group", str(GROUP), "--model-root", str(root))
    return lambda *more: start_daemon(*flags, *more, user=OWNER, groups=[GROUP])


@pytest.fixture
def daemon(start):
    return start()

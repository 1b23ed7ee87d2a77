"""Fixtures for the tests under Wine. WEIGHTD_ZIP names the zip to install from."""

import shutil

import pytest
from harness import MIB, host, tensor, write_model
from wine import RUNNING, Wine


@pytest.fixture(scope="session")
def wine():
    with host.scratch_folder(host.DISK) as folder:
        made = Wine(folder)
        try:
            made.boot()
            yield made
        finally:
            made.power_off()


@pytest.fixture
def service(wine):
    """The same, with the service newly installed and running."""
    wine.weightd("service", "install", "--group", "Users")
    wine.await_state(RUNNING)
    yield wine
    if (wine.programs / "weightd.exe").exists():
        wine.weightd("service", "uninstall")
    shutil.rmtree(wine.home)


@pytest.fixture(scope="session")
def tensors():
    """More than one segment, and with every byte that a text stream would change."""
    return {"big": tensor(5 * MIB, dtype="F32"), "small": tensor(1000)}


@pytest.fixture
def source(folder, tensors):
    (folder / "tiny").mkdir()
    (folder / "tiny/config.json").write_text("{}")
    return write_model(folder / "tiny/model.safetensors", tensors).parent

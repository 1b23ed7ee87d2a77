"""Installing the Python package with pip, outside the checkout, where gRPC cannot be found."""

import os
import shutil
import subprocess
import sys
import uuid
import zipfile

import pytest
from harness import ROOT, tensor, write_model

WITHOUT_GRPC = "-DCMAKE_DISABLE_FIND_PACKAGE_gRPC=ON -DCMAKE_DISABLE_FIND_PACKAGE_Protobuf=ON"
CLEAN_ENV = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
SYSTEM_PYTHON = "/usr/bin/python3"


def run(*command, check=True, **variables):
    env = CLEAN_ENV | {"CMAKE_ARGS": WITHOUT_GRPC} | variables
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(list(map(str, command)), env=env, cwd="/", text=True, **output)
    assert (done.returncode == 0) == check, done.stdout
    return done.stdout


def pip(*arguments, python=sys.executable, **options):
    # A new build folder each time, but inside the source, where ccache sees only relative paths.
    options["SKBUILD_BUILD_DIR"] = f"build/{uuid.uuid4().hex}"
    return run(sys.executable, "-m", "pip", "--python", python, *arguments, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    listed = run("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", "-C", copy, *identity, *command)
    return copy


def check_installation(requirement, python, daemon, folder):
    run(python, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    pip("install", requirement, python=python)
    w = tensor(16)
    code = """if True:
        import sys, weightd.numpy
        print(weightd.numpy.load_file(sys.argv[1])["w"].sum())
        print(*{line.split()[-1] for line in open("/proc/self/maps") if "libweightd" in line})
    """
    model = write_model(folder / "m.safetensors", {"w": w})
    output = run(python, "-c", code, model, WEIGHTD_RUNTIME_DIR=str(daemon.runtime_dir))
    total, library = output.split()
    assert int(total) == sum(w.data)
    assert library.startswith(str(folder / "venv"))
    preload = run(python, "-m", "weightd.preload").strip()
    assert preload.startswith(str(folder / "venv"))
    assert preload in run("cat", "/proc/self/maps", LD_PRELOAD=preload)


def test_a_wheel_serves_another_python(repository, daemon, folder):
    pip("wheel", "--no-deps", "--wheel-dir", folder, repository)
    (wheel,) = folder.glob("weightd-*-py3-none-linux_*.whl")
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert {name for name in names if not name.endswith(".py")} == {
        "weightd/libweightd.so",
        "weightd/libweightd_preload.so",
        "weightd/py.typed",
    }
    assert "weightd/transformers/__init__.py" in names
    check_installation(wheel, SYSTEM_PYTHON, daemon, folder)


def test_a_git_url_installs(repository, daemon, folder):
    check_installation(f"git+{repository.as_uri()}", sys.executable, daemon, folder)


def test_a_missing_dependency_names_the_packages(repository, folder):
    hidden = {"CMAKE_ARGS": "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON"}
    output = pip("wheel", "--no-deps", "--wheel-dir", folder, repository, check=False, **hidden)
    assert "apt-get install g++ libboost1.81-dev libfmt-dev libprotozero-dev" in output

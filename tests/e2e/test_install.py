"""The installed client library, as a project outside the tree meets it."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import BUILD, ROOT, tensor, write_model

EXAMPLES = ROOT / "client/examples"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """libweightd.so, in a tree that was moved after it was installed."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--component", "client", "--prefix", folder / "first")
    (path,) = (folder / "first").rename(folder / "moved").rglob("libweightd.so")
    if re.search(r"lib(a|t|ub)san", run("readelf", "--dynamic", path)):
        pytest.skip("a sanitized library loads only into sanitized programs")
    return path


@pytest.fixture
def model(folder):
    return write_model(folder / "m.safetensors", {"w": tensor(0, 3, dtype="F32")})


def test_find_package_builds_c_and_cpp(library, tmp_path, daemon, model):
    project = shutil.copytree(EXAMPLES, tmp_path / "project")
    (prefix,) = (parent for parent in library.parents if parent.name == "moved")
    run("cmake", "-S", project, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/list_tensors", model, env=daemon.env) == "w F32 [0, 3]\n"
    assert run(tmp_path / "build/sum_tensor", model, "w", env=daemon.env) == "0\n"


@pytest.mark.parametrize(
    ("compiler", "standard", "source"),
    [("cc", "c99", "list_tensors.c"), ("c++", "c++17", "sum_tensor.cc")],
)
def test_pkg_config_builds(library, tmp_path, compiler, standard, source):
    env = {**os.environ, "PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "weightd", env=env).split()
    built = tmp_path / "example"
    run(compiler, f"-std={standard}", *STRICT, EXAMPLES / source, *flags, "-o", built)

    env = {"LD_LIBRARY_PATH": str(library.parent), "WEIGHTD_RUNTIME_DIR": str(tmp_path)}
    arguments = ["m"] if compiler == "cc" else ["m", "w"]
    done = subprocess.run([built, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "no daemon is running" in done.stderr


def test_exports_exactly_what_the_header_declares(library):
    header = (ROOT / "client/include/weightd/weightd.h").read_text()
    declared = set(re.findall(r"^WEIGHTD_API [^(]*\b(weightd_\w+)\(", header, re.M))
    symbols = run("nm", "--dynamic", "--defined-only", library)
    assert set(re.findall(r" [^A] ([^@\s]+)", symbols)) == declared


def test_needs_only_the_c_and_cpp_runtimes(library):
    dynamic = run("readelf", "--dynamic", library)
    needed = {name for name in re.findall(r"NEEDED.*\[(.+?)\.so", dynamic) if name[:3] != "ld-"}
    assert {"libc"} <= needed <= {"libc", "libm", "libgcc_s", "libstdc++"}
    assert re.search(r"SONAME.*\[libweightd\.so\.\d+\]", dynamic)


@pytest.mark.parametrize("name", ["bin/weightd", "bin/weightctl", "lib/libweightd.so"])
def test_what_is_shipped_is_hardened(library, name):
    elf = run("readelf", "--wide", "--file-header", "--segments", "--dynamic", BUILD / name)
    assert re.search(r"Type: +DYN", elf)
    assert re.search(r"GNU_RELRO.*\n(.*\n)*.*BIND_NOW", elf)
    assert re.search(r"GNU_STACK.* RW ", elf)
    called = run("nm", "--dynamic", "--undefined-only", BUILD / name)
    assert "__stack_chk_fail" in called
    assert re.search(r"__\w+_chk@", called)


WATCH_AN_ATTACH = """
import ctypes, re, signal, sys
def show():
    print(re.findall(r"^(?:Threads|Sig[CIB]..):.*", open("/proc/self/status").read(), re.M))
signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which would hide a change.
show()
model = ctypes.c_void_p()
assert ctypes.CDLL(sys.argv[1]).weightd_attach(sys.argv[2].encode(), None, ctypes.byref(model)) == 0
show()
"""


def test_starts_no_thread_and_touches_no_signal(library, daemon, model):
    shown = run(sys.executable, "-c", WATCH_AN_ATTACH, library, model, env=daemon.env)
    before, after = shown.splitlines()
    assert "Threads" in before
    assert after == before

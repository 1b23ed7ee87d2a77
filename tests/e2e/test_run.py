"""`weightctl run` as a launcher. tests/engines has what it does to an engine."""

import os
import re
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from harness import BUILD, MIB, SEGMENT, TIMEOUT, host, write_segments

RUN = [BUILD / "bin/weightctl", "run"]
PRELOAD = BUILD / "lib/libweightd_preload.so"


def run(*words, **variables):
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT}
    return subprocess.run([*RUN, *words], env=os.environ | variables, input="typed", **options)


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_words_streams_and_the_status_are_the_commands(separator):
    words = ["-h", "--", "", "[a,b]", "--runtime-dir", "run", "a b"]
    done = run(*separator, "sh", "-c", 'cat; printf "|%s" "$@"; exit 7', "sh", *words)
    assert (done.returncode, done.stdout.split("|")) == (7, ["typed", *words])


def test_a_signal_reaches_the_command_once_and_can_end_it():
    code = """if True:
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        print(os.getpid(), open("/proc/thread-self/children").read(), flush=True)
        print(signal.sigwait([signal.SIGHUP]).name, flush=True)
        signal.pause()
    """
    with subprocess.Popen([*RUN, sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().split() == [b"%d" % process.pid]
        process.send_signal(signal.SIGHUP)
        assert process.stdout.readline() == b"SIGHUP\n"
        process.terminate()
        assert process.wait(TIMEOUT) == -signal.SIGTERM


def test_a_child_that_lets_go_of_the_pipes_keeps_nobody_waiting():
    done = run("bash", "-c", "(kill -STOP $BASHPID) >/dev/null 2>&1 </dev/null & echo $!")
    os.kill(int(done.stdout), signal.SIGKILL)
    assert done.returncode == 0


def test_the_environment_names_the_library_and_the_daemon(folder):
    done = run("--runtime-dir", folder, "env", LD_PRELOAD="libm.so.6")
    lines = done.stdout.splitlines()
    assert {f"LD_PRELOAD=libm.so.6:{PRELOAD}", f"WEIGHTD_RUNTIME_DIR={folder}"} <= set(lines)


def test_a_command_that_cannot_run_ends_as_in_a_shell(folder):
    (folder / "text").touch()
    for command, status in {"no-such-engine": 127, folder / "text": 126}.items():
        done = run(command)
        (line,) = done.stderr.splitlines()
        assert (done.returncode, f"cannot run '{command}'" in line) == (status, True)
    assert "no command" in run().stderr


def test_one_line_says_that_an_engine_was_not_recognised(folder):
    (line,) = run("sh", "-c", "true; /bin/true 2>/dev/null").stderr.splitlines()
    assert "has used a shared libggml-base" in line
    static = folder / "engine"
    static.write_text("#!/bin/sh\n# not enough space in the context's memory pool\necho served\n")
    static.chmod(0o755)
    done = run(static)
    (line,) = done.stderr.splitlines()
    assert (done.stdout, "links ggml statically" in line) == ("served\n", True)


@pytest.mark.parametrize("offset", [0, 3 * 4096])
def test_an_engine_that_maps_a_copy_gets_its_huge_pages(daemon, folder, offset):
    if not host.gives_huge_pages("copy"):
        pytest.skip("this kernel gives a tmpfs no huge pages")
    source = write_segments(folder / "m.safetensors", 1)
    path = daemon.load(source, "m", "copy").path
    code = f"""if True:
        import mmap, os, zlib
        data = mmap.mmap(os.open({path!r}, os.O_RDONLY), 0, prot=mmap.PROT_READ, offset={offset})
        print(zlib.crc32(data), flush=True)
        input()
    """
    pipe = subprocess.PIPE
    with subprocess.Popen([*RUN, sys.executable, "-c", code], stdin=pipe, stdout=pipe) as engine:
        assert int(engine.stdout.readline()) == zlib.crc32(source.read_bytes()[offset:])
        assert host.huge_mapped(engine.pid, Path(path)) >= SEGMENT - 4 * MIB
        engine.kill()


def test_the_library_brings_nothing_into_an_engine_but_its_stand_ins():
    described = subprocess.check_output(["readelf", "-dW", "--dyn-syms", PRELOAD], text=True)
    assert all(
        re.match("libc.so|libm.so|ld-", each) for each in re.findall(r"NEEDED.*\[(.*)]", described)
    )
    exported = re.findall(r"(?:GLOBAL|WEAK|UNIQUE) +DEFAULT +\d+ (\S+)", described)
    assert "ggml_backend_tensor_set" in exported
    assert all(name.startswith(("ggml_", "mmap")) for name in exported)

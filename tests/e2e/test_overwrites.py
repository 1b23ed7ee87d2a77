"""A file that is written in place never changes the weights under a client."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest
from harness import MIB, TIMEOUT, digests, tensor, wait_until, write_model, write_shards
from harness.programs import BUILD
from harness.python import finish, import_weightd, run_python, start_python
from harness.rpc import enum_name

import_weightd()

OLD = {"a": tensor(3 * MIB), "b": tensor(1000)}
NEW = {"a": tensor(3 * MIB, seed=1), "b": tensor(1000, seed=1)}
WHY = "a file of the model 'm' was overwritten in place"
WORKER = """
    model = weightd.open("m", survive_overwrite="survive" in sys.argv)
    print("attached")
    input()
"""


@pytest.fixture
def source(folder):
    return write_model(folder / "m.safetensors", OLD)


def overwrite(source, keep_time=False):
    before = source.stat()
    with source.open("r+b") as file:
        file.write(write_model(source.with_name(".next"), NEW).read_bytes())
    if keep_time:
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))


def wait_for_new_version(daemon, before):
    wait_until(lambda: daemon.model("m").version != before.version, "it is loaded again")


def assert_stopped(worker, status=-signal.SIGBUS):
    assert worker.wait(TIMEOUT) == status
    assert WHY in worker.stderr.read()


def test_by_default_a_client_keeps_its_bytes_and_the_next_gets_the_new(daemon, source):
    before = daemon.load(source, "m")
    assert enum_name(before, "backing") == "COPY"
    holder = daemon.hold("m")
    overwrite(source)

    wait_for_new_version(daemon, before)
    assert holder.digests() == digests(OLD)
    assert daemon.digests("m") == digests(NEW)


def test_a_default_copy_with_no_room_for_two_is_a_copy_again_after_a_change(start_daemon, source):
    daemon = start_daemon("--budget", "4MiB")
    daemon.load(source, "m")
    overwrite(source)
    wait_until(lambda: daemon.digests("m") == digests(NEW), "it is loaded again", 0.2)
    wait_until(lambda: enum_name(daemon.model("m"), "backing") == "COPY", "it is copied again")
    assert daemon.digests("m") == digests(NEW)


def test_the_path_of_an_evicted_default_copy_leads_to_its_source(daemon, source):
    path = daemon.load(source, "m").path
    assert not source.samefile(path)
    daemon.evict("m")
    assert source.samefile(path)


@pytest.mark.parametrize("keep_time", [False, True])
def test_a_client_of_a_mapped_file_is_stopped_unless_it_opts_out(daemon, source, keep_time):
    before = daemon.load(source, "m", "map")
    with start_python(daemon, WORKER) as worker, start_python(daemon, WORKER, "survive") as other:
        assert worker.stdout.readline() == other.stdout.readline() == "attached\n"
        overwrite(source, keep_time)
        assert_stopped(worker)
        wait_for_new_version(daemon, before)
        other.stdin.write("\n")
        finish(other)
    assert daemon.digests("m") == digests(NEW)


def test_a_forked_child_is_stopped_and_a_parent_that_has_detached_is_not(daemon, source):
    code = """
        import os, time
        model = weightd.open("m")
        if (child := os.fork()) == 0:
            print("attached")
            time.sleep(600)
        model.close()
        del model
        print("detached")
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    daemon.load(source, "m", "map")
    with start_python(daemon, code) as parent:
        said = ""
        while "attached" not in said or "detached" not in said:
            said += parent.stdout.readline()
        overwrite(source)
        output, errors = parent.communicate(timeout=TIMEOUT)
    assert (parent.returncode, output.strip()) == (0, str(-signal.SIGBUS))
    assert WHY in errors


def test_the_first_process_of_a_container_is_stopped(daemon, source):
    unshare = ["unshare", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a PID namespace")
    daemon.load(source, "m", "map")
    code = "import sys, weightd" + textwrap.dedent(WORKER)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = daemon.env | {"PYTHONPATH": str(BUILD / "python")}
    command = [*unshare, sys.executable, "-uc", code]
    with subprocess.Popen(command, env=env, text=True, **pipes) as worker:
        assert worker.stdout.readline() == "attached\n"
        overwrite(source)
        assert_stopped(worker, 128 + signal.SIGBUS)


@pytest.mark.parametrize("when", ["after it", "during it", "after it and an unload"])
def test_a_client_from_before_a_restart_is_stopped(daemon, source, when):
    daemon.load(source, "m", "map")
    with start_python(daemon, WORKER) as worker:
        assert worker.stdout.readline() == "attached\n"
        daemon.stop()
        if when == "during it":
            overwrite(source)
        daemon.start().settled()
        if when.startswith("after it"):
            assert worker.poll() is None
            if "unload" in when:
                assert daemon.unload("m").still_in_use
            overwrite(source)
        assert_stopped(worker)


def test_a_touch_stops_nobody_and_no_attach(daemon, folder):
    source = write_shards(folder / "m", OLD, 2)
    before = daemon.load(source, "m", "map")
    holder = daemon.hold("m")
    next(source.glob("*.safetensors")).touch()

    assert daemon.digests("m") == digests(OLD)
    wait_for_new_version(daemon, before)
    assert holder.digests() == digests(OLD)
    assert not daemon.notes("m", "source")


def test_an_engines_own_handler_still_gets_every_other_bus_error(daemon, source):
    code = """
        signal.signal(signal.SIGBUS, lambda *_: print("handled"))
        with weightd.open("m"):
            signal.raise_signal(signal.SIGBUS)
        signal.raise_signal(signal.SIGBUS)
    """
    daemon.load(source, "m", "map")
    assert run_python(daemon, code).split() == ["handled"] * 2


def test_loading_again_compares_a_copy_whose_source_only_seems_the_same(daemon, source):
    before = daemon.load(source, "m", "copy")
    source.chmod(0o600)
    assert daemon.load(source, "m", "copy").version == before.version
    overwrite(source, keep_time=True)
    assert daemon.load(source, "m", "copy").version != before.version
    assert daemon.digests("m") == digests(NEW)


def test_a_model_that_is_not_followed_stays_as_it_was(daemon, source, backing):
    daemon.serve(source, "m", "--backing", backing, "--no-follow")
    before = daemon.model("m")
    shutil.move(write_model(source.with_name(".next"), NEW), source)

    (note,) = wait_until(lambda: daemon.notes("m", "source"), "the change is seen")
    assert "--no-follow" in note.message
    assert (daemon.model("m").version, daemon.digests("m")) == (before.version, digests(OLD))
    assert daemon.ctl("path", "m", check=False).returncode == (backing == "map")
    assert os.path.exists(before.path) == (backing == "copy")


def test_a_model_that_is_not_followed_does_not_change_by_an_eviction(daemon, source):
    path = daemon.load(source, "m", no_follow=True).path
    daemon.evict("m")
    shutil.move(write_model(source.with_name(".next"), NEW), source)
    assert "--no-follow" in daemon.ctl("path", "m", check=False).stderr
    wait_until(lambda: not os.path.exists(path), "its path is removed")

"""The Python package among processes, threads and signals."""

import contextlib
import signal

import pytest
from harness import tensor, wait_until, write_model
from harness.python import finish, import_weightd, run_python, start_python

import_weightd()

W = tensor(4096)

# Builds when it gets a line, and prints the sum of what it ends up with.
BUILDER = """
    import numpy as np
    def build():
        print("building")
        return {"w": np.full(4, int(input()))}
    said = []
    def progress(now):
        if now.stage == "waiting" and not said:
            said.append(print("waiting"))
    print(weightd.get_or_build("made", "1", build, progress=progress).get_tensor("w").sum())
"""


@pytest.fixture
def loaded(daemon, folder):
    daemon.load(write_model(folder / "m.safetensors", {"w": W}), "m")
    return daemon


def test_importing_it_imports_no_framework(daemon):
    code = """
        class Spy:
            def find_spec(name, *_):
                assert name not in ("torch", "transformers", "ml_dtypes"), name
        for name in [name for name in sys.modules if name.startswith("weightd")]:
            del sys.modules[name]
        sys.meta_path.insert(0, Spy)
        import weightd, weightd.numpy
        print(weightd.__version__)
    """
    assert run_python(daemon, code).strip() in daemon.ctl("--version").stdout


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_reads_and_leaves_the_parent_attached(loaded, method):
    code = """
        import multiprocessing, operator
        model = weightd.open("m")
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            print(pool.apply(operator.methodcaller("get_tensor", "w"), [model]).sum())
        model.prefetch(wait=True)
        print(model.get_tensor("w").sum())
    """
    assert run_python(loaded, code, method).split() == [str(sum(W.data))] * 2


def test_a_forked_child_uses_and_drops_what_it_inherits(loaded):
    code = """
        import os, threading
        model = weightd.open("m")
        assert threading.active_count() == 1
        if os.fork() == 0:
            model.prefetch(wait=True)
            model.get_tensor("w")[:] = 0
            model.close()
            sys.exit()
        assert os.wait()[1] == 0
        print(model.get_tensor("w").sum())
        sys.stdin.read()
    """
    with start_python(loaded, code) as process:
        assert int(process.stdout.readline()) == sum(W.data)
        assert len(loaded.model("m").clients) == 1
        finish(process)


def test_tensors_are_readable_to_the_very_end(loaded):
    code = """
        import atexit, numpy, os, threading
        class Reader:
            def __del__(self, write=os.write):
                write(1, b"%d\\n" % sum(self.array.tobytes()))
        atexit.register(lambda: print(early.sum()))
        early = weightd.open("m").get_tensor("w")
        reader = Reader()
        reader.cycle, reader.model = reader, weightd.open("m")
        reader.array = numpy.from_dlpack(reader.model.tensor("w"))
        capsule = reader.model.tensor("w").__dlpack__()
    """
    assert run_python(loaded, code).split() == [str(sum(W.data))] * 2


@pytest.mark.parametrize(
    "call",
    ['weightd.open("m")', "model.prefetch(wait=True)", 'weightd.get_or_build("a", "1", dict)'],
)
def test_ctrl_c_ends_a_wait_for_a_stopped_daemon(loaded, call):
    code = f"""
        import threading, time
        def announce():  # It can only run if the wait has released the GIL.
            while threading.active_count() < 3:
                time.sleep(0.01)
            print("waiting")
        model = weightd.open("m")
        print("attached")
        input()
        threading.Thread(target=announce).start()
        try:
            {call}
        except KeyboardInterrupt as interrupt:
            print("interrupted", interrupt.__context__)
    """
    with start_python(loaded, code) as process:
        assert process.stdout.readline() == "attached\n"
        with loaded.paused():
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "waiting\n"
            process.send_signal(signal.SIGINT)
            assert finish(process) == "interrupted None\n"


def test_an_interrupted_wait_keeps_no_turn_or_lease(loaded):
    code = """
        import threading
        def interrupt(*_):
            raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        print("ready")
        input()
        kept = []
        for call in (lambda: weightd.open("m"), lambda: weightd.get_or_build("a", "1", dict)):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                call()
            except KeyboardInterrupt as raised:
                kept.append(raised)
        print(len(kept))
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()
        import numpy
        print(weightd.publish("a", "1", {"w": numpy.ones(1)}, timeout=30).name)
        sys.stdin.read()
    """
    with start_python(loaded, code) as process:
        assert process.stdout.readline() == "ready\n"
        with loaded.paused():
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "2\n"
        assert process.stdout.readline() == "a\n"
        wait_until(lambda: not loaded.model("m").clients, "the abandoned attach is undone")
        finish(process)


def test_one_builds_and_another_takes_over_if_it_dies(daemon):
    with contextlib.ExitStack() as stack:
        processes = []
        for first_line in ("building\n", "waiting\n", "waiting\n", "waiting\n"):
            processes.append(stack.enter_context(start_python(daemon, BUILDER)))
            assert processes[-1].stdout.readline() == first_line
        doomed, impatient, heir, waiter = processes
        impatient.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in impatient.communicate()[1]
        doomed.kill()
        assert heir.stdout.readline() == "building\n"
        print(3, file=heir.stdin, flush=True)
        assert (finish(heir), finish(waiter)) == ("12\n", "12\n")


HINTING = """
    model = weightd.open("m")
    print("attached")
    for _ in sys.stdin:
        try:
            model.prefetch()
            print("sent")
        except weightd.Error as error:
            print(error)
"""


def hint(process):
    process.stdin.write("\n")
    process.stdin.flush()
    return process.stdout.readline().strip()


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_hint_renews_the_lease_after_a_restart(loaded, how):
    with start_python(loaded, HINTING) as process:
        assert process.stdout.readline() == "attached\n"
        getattr(loaded, how)()
        assert "attach.sock" in hint(process)

        loaded.start().settled()
        assert hint(process) == "sent"
        wait_until(lambda: loaded.segments("m")[0].heat > 0, "the hint has counted")
        assert [client.pid for client in loaded.model("m").clients] == [process.pid]
    wait_until(lambda: not loaded.model("m").clients, "the new lease has ended too")


def test_a_hint_says_when_the_new_daemon_lacks_the_model(loaded):
    with start_python(loaded, HINTING) as process:
        assert process.stdout.readline() == "attached\n"
        loaded.stop()  # Which empties the store.
        loaded.start().unload("m")
        wait_until(lambda: "no longer holds" in hint(process), "a hint is refused")

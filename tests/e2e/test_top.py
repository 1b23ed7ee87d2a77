"""weightctl top, on a terminal. A scripted status service sets up what a host cannot on demand."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import GIB, MIB, TIMEOUT, program, tensor, wait_until, write_model

LEAVE = b"\x1b[?25h\x1b[?1049l"
COLOR = re.compile(r"\x1b\[\d+m")


class Screen:
    """A terminal that runs top, and understands what it draws."""

    def __init__(self, runtime_dir, columns=80, rows=24, interval=0.1, **env):
        self.master, self.device = pty.openpty()
        self.mode = termios.tcgetattr(self.device)
        self.rows = rows
        self.output = b""
        termios.tcsetwinsize(self.device, (rows, columns))
        command = [program("weightctl"), "--runtime-dir", runtime_dir, "top"]
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command, "--interval", str(interval)],
            stdin=self.device,
            stdout=self.device,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C", "NO_COLOR": ""} | env,
        )

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.device)

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.output += os.read(self.master, 1 << 16)
        return self.output

    def text(self):
        """The last frame that is whole, without its colours."""
        frames = self.read().decode(errors="replace").split("\x1b[1H\x1b[K")[1:]
        for frame in reversed(frames):
            lines = re.split(r"\x1b\[\d+H\x1b\[K", COLOR.sub("", frame))
            if len(lines) == self.rows:
                return "\n".join(lines)
        return ""

    def shows(self, pattern):
        found = wait_until(lambda: re.search(pattern, self.text(), re.M), f"top shows {pattern}")
        return found.string

    def resize(self, columns, rows):
        self.rows = rows
        termios.tcsetwinsize(self.device, (rows, columns))

    def is_restored(self):
        return self.read().endswith(LEAVE) and termios.tcgetattr(self.device) == self.mode


@pytest.fixture
def top():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            contextlib.closing(Screen(*arguments, **options))
        )


@pytest.fixture
def source(folder):
    return write_model(folder / "m.safetensors", {"w": tensor(3 * MIB)})


@pytest.fixture
def scripted(daemon, folder):
    """Serves, in `folder`, a host under pressure."""
    status = type(daemon.status())(
        budget_bytes=8 * GIB,
        used_bytes=2 * GIB,
        pressure={"available_bytes": 100 * MIB, "floor_bytes": GIB, "withheld_bytes": 3 * GIB},
    )
    status.models.add(
        name="moe",
        state="STATE_SERVING",
        priority=-2,
        bytes=8 * GIB,
        resident_bytes=4 * GIB,
        locked_bytes=2 * GIB,
        resident_estimated=True,
        slices=[{"resident_percent": 100, "locked_percent": 100}] * 64
        + [{"resident_percent": 100}] * 64
        + [{}] * 128,
        decisions=[
            {"reason": "REASON_HOT", "bytes": 2 * GIB},
            {"reason": "REASON_PRESSURE", "bytes": 6 * GIB},
        ],
        clients=[{"pid": 4321, "command": "重み\x1b[2J"}],
    )
    get = grpc.unary_unary_rpc_method_handler(lambda *_: status.SerializeToString())
    handler = grpc.method_handlers_generic_handler("weightd.v1.Models", {"GetStatus": get})
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port(f"unix:{folder}/status.sock")
    server.start()
    yield
    server.stop(None).wait()


def test_prints_once_into_a_pipe(daemon, folder, scripted):
    env = daemon.env | {"LC_ALL": "C", "WEIGHTD_RUNTIME_DIR": str(folder)}
    view = daemon.ctl("top", env=env).stdout
    assert "\x1b" not in view
    assert "Budget: 2.00 GiB of 8.00 GiB used  " + "=" * 10 + "." * 30 in view
    assert re.search(r"^moe +serving +-2 +8.00 GiB +~50% +25% +#+\++\.+$", view, re.M)
    assert re.search(r"^moe +4321 ", view, re.M)
    details = daemon.ctl("status", "moe", env=env).stdout
    assert "\n" + "#" * 20 + "+" * 20 + "." * 40 + "\n" in details
    assert re.search(r"^Resident +~4.00 GiB", details, re.M)
    assert re.search(r"^6.00 GiB +pressure +not kept: the host is short", details, re.M)
    for text in (view, details, daemon.ctl("status", env=env).stdout):
        assert "Pressure: 3.00 GiB of the budget withheld (100 MiB available" in text


def test_follows_the_terminals_size(top, folder, scripted):
    screen = top(folder, columns=120, interval=3600)
    assert max(map(len, screen.shows(r"25% +#+\++\.+$").splitlines())) == 120
    screen.resize(40, 20)
    assert max(map(len, screen.shows(r"^#{10}\+{10}\.{20}$").splitlines())) == 40
    screen.resize(40, 4)
    screen.shows(r"^\.\.\. \d+ more lines")
    screen.resize(1, 1)
    screen.shows(r"\Aw\Z")


def test_minds_the_locale_and_no_color(top, folder, scripted):
    plain = top(folder, NO_COLOR="1")
    plain.shows(r"4321 .*\?{4}\\x1b")
    assert plain.output.isascii()
    assert not COLOR.search(plain.output.decode())
    rich = top(folder, LC_ALL="en_US.UTF-8")
    assert "重み" in rich.shows("█+▒+·+$")
    assert COLOR.search(rich.output.decode(errors="replace"))


@pytest.mark.parametrize("how", [b"q", b"\x03", signal.SIGTERM])
def test_quitting_restores_the_terminal(top, daemon, how):
    screen = top(daemon.runtime_dir)
    screen.shows("No models are loaded")
    assert termios.tcgetattr(screen.device) != screen.mode
    if isinstance(how, bytes):
        os.write(screen.master, how)
    else:
        screen.process.send_signal(how)
    assert screen.process.wait(TIMEOUT) == 0
    wait_until(screen.is_restored, "the terminal is restored")


def test_ctrl_z_lends_the_terminal_back(top, daemon):
    screen = top(daemon.runtime_dir)
    screen.shows("Budget")
    os.write(screen.master, b"\x1a")
    assert os.WIFSTOPPED(os.waitpid(screen.process.pid, os.WUNTRACED)[1])
    wait_until(screen.is_restored, "the terminal is restored")
    screen.process.send_signal(signal.SIGCONT)
    wait_until(lambda: b"Budget" in screen.read().rpartition(LEAVE)[2], "top draws again")


def test_quits_while_the_daemon_is_stopped(top, daemon):
    screen = top(daemon.runtime_dir)
    screen.shows("Budget")
    with daemon.paused():
        screen.shows("Waiting for the daemon")
        os.write(screen.master, b"q")
        assert screen.process.wait(TIMEOUT) == 0


def test_follows_models_clients_and_a_restart(top, daemon, source):
    screen = top(daemon.runtime_dir)
    screen.shows(f"pid {daemon.pid}$")
    daemon.load(source, "m", "copy")
    screen.shows(r"^m +serving +0 +3.00 MiB +100% +\d+% +[#+]+$")
    daemon.ctl("evict", "m")
    screen.shows(r"^m +evicted .* \.+$")
    with daemon.hold("m") as holder:
        screen.shows(f"^m +{holder.pid} ")
    daemon.kill()
    screen.shows("Waiting for the daemon")
    daemon.start()
    screen.shows(f"pid {daemon.pid}$")


@pytest.mark.parametrize("interval", ["0", "-1", "nan", "1e99", "soon"])
def test_bad_intervals(daemon, interval):
    done = daemon.ctl("top", "--interval", interval, check=False)
    assert done.returncode != 0
    assert "--interval" in done.stderr

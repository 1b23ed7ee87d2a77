"""`weightctl who`, against processes whose use of a model the test dictates."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
from harness import MIB, TIMEOUT, Holder, host, program, tensor, write_model, write_shards

TENSORS = {f"t{i}": tensor(4 * MIB, seed=i) for i in range(2)}

# An unmodified engine: it maps its first argument privately, and runs its second.
ENGINE = """
import mmap, os, sys
MIB = 1 << 20
file = open(sys.argv[1], "rb")
weights = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
exec(sys.argv[2])
print(os.getpid(), flush=True)
sys.stdin.read()
"""
READ_ALL = "weights[::4096]"


@pytest.fixture
def engine():
    """Starts an ENGINE, after the words of `launcher`, and returns its pid."""
    with contextlib.ExitStack() as stack:

        def start(path, work=READ_ALL, launcher=()):
            command = [*launcher, sys.executable, "-c", ENGINE, path, work]
            pipe = subprocess.PIPE
            process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
            return int(process.stdout.readline())

        yield start


@pytest.fixture
def source(folder):
    return write_model(folder / "model" / "model.safetensors", TENSORS)


def parse(text):
    def with_numbers(fields):
        return {key: int(each) if key.endswith("bytes") else each for key, each in fields.items()}

    return json.loads(text, object_hook=with_numbers)


def who(daemon, **options):
    return parse(daemon.ctl("who", "m", "--json", **options).stdout)


def by_pid(report):
    return {process["pid"]: process for process in report["processes"]}


def topics(report):
    return {note["topic"] for note in report["notes"]}


def after_mounting(*mount, namespaces=()):
    """Words that run a command in a mount namespace of its own, after one `mount`."""
    script = f'mount {" ".join(map(str, mount))} && exec "$@"'
    launcher = ["unshare", "--mount", *namespaces, "sh", "-c", script, "sh"]
    tried = subprocess.run([*launcher, "true"], capture_output=True, text=True, timeout=TIMEOUT)
    if tried.returncode != 0:
        pytest.skip(f"cannot mount in a namespace of our own: {tried.stderr.strip()}")
    return launcher


def who_through(launcher, daemon):
    command = [*launcher, program("weightctl", daemon.user), "who", "m", "--json"]
    # LeakSanitizer cannot stop its own threads under another /proc.
    options = f"{os.environ.get('ASAN_OPTIONS', '')}:detect_leaks=0"
    env = daemon.env | {"ASAN_OPTIONS": options}
    return parse(subprocess.check_output(command, env=env, timeout=TIMEOUT))


def test_lists_attached_and_unmodified_processes(daemon, source, backing, engine):
    path = daemon.load(source, "m", backing).path
    assert who(daemon)["processes"] == []
    assert "No visible process maps m." in daemon.ctl("who", "m").stdout

    holder = daemon.hold("m")
    holder.digests()
    reader, idle = engine(path), engine(path, "pass")
    engine(write_model(source.parent.parent / "other.safetensors", TENSORS))
    report = who(daemon)
    found = by_pid(report)
    size = source.stat().st_size
    assert list(found) == sorted([holder.pid, reader, idle])
    assert (report["name"], report["bytes"], report["unseen_clients"]) == ("m", size, [])
    for pid, process in found.items():
        assert process["attached"] == (pid == holder.pid)
        assert (process["uid"], process["mapped_bytes"]) == (os.getuid(), size)
        assert process["shared_bytes"] == (0 if pid == idle else size)
        assert process["private_bytes"] == 0
        assert process["huge_mapped_bytes"] == host.huge_mapped(pid, source.parent / path)
    assert found[holder.pid]["command"].endswith("weightd_holder m")

    lines = daemon.ctl("who", "m").stdout.splitlines()
    assert (
        " ".join(lines[0].split())
        == "PID USER ATTACHED MAPPED SHARED HUGE PRIVATE OTHER SHARES COMMAND"
    )
    assert {int(line.split()[0]): line.split()[2] for line in lines[1:4]} == {
        holder.pid: "yes",
        reader: "no",
        idle: "no",
    }
    assert lines[5].startswith("3 processes map m (8.00 MiB), with 0 B copied on write")


def test_shows_who_holds_a_private_copy(daemon, source, backing, engine):
    path = daemon.load(source, "m", backing).path
    reader = engine(path)
    writer = engine(path, f"{READ_ALL}; weights[: 3 * MIB] = bytes(3 * MIB)")
    converter = engine(path, "doubled = [weights[:], weights[:]]")
    found = by_pid(who(daemon))
    assert found[writer]["private_bytes"] == 3 * MIB
    assert found[writer]["shared_bytes"] <= source.stat().st_size - 2 * MIB
    assert found[converter]["private_bytes"] == 0
    extra = found[converter]["other_anonymous_bytes"] - found[reader]["other_anonymous_bytes"]
    assert extra == pytest.approx(16 * MIB, abs=4 * MIB)


def test_counts_each_byte_once_over_shards_and_windows(daemon, folder, engine):
    daemon.load(write_shards(folder, TENSORS, 2), "m", "map")
    first, second = sorted(folder.glob("*.safetensors"))
    windows = f"""
other = open({str(second)!r}, "rb")
again = [mmap.mmap(other.fileno(), 2 * MIB, access=mmap.ACCESS_READ, offset=at) for at in (0, MIB)]
"""
    pid = engine(first, windows)
    assert by_pid(who(daemon))[pid]["mapped_bytes"] == first.stat().st_size + 3 * MIB


def test_goes_by_the_file_and_not_its_name(daemon, source, folder, engine):
    os.link(source, folder / "link")
    daemon.load(source, "m", "map")
    daemon.load(source, "copied", "copy")
    linked = engine(folder / "link")
    os.unlink(folder / "link")
    copied = engine(daemon.model("copied").path)
    assert list(by_pid(who(daemon))) == [linked]
    assert list(by_pid(parse(daemon.ctl("who", "copied", "--json").stdout))) == [copied]


def test_sees_into_another_mount_namespace(daemon, source, folder, engine):
    (folder / "inside").mkdir()
    launcher = after_mounting("--bind", source.parent, folder / "inside")
    daemon.load(source, "m", "map")
    pid = engine(folder / "inside" / source.name, launcher=launcher)
    assert list(by_pid(who(daemon))) == [pid]


def test_on_overlayfs(daemon, source, engine):
    daemon.load(source, "m", "map")
    with host.scratch_folder(host.TMPFS) as empty:
        # With layers on two file systems, stat gives a device that no mapping shows.
        layers = f"lowerdir={empty}:{source.parent},xino=off"
        pid = engine(source, launcher=after_mounting("-t overlay -o", layers, "x", source.parent))
        report = who_through(["nsenter", "--mount", f"--target={pid}"], daemon)
    assert by_pid(report)[pid]["shared_bytes"] == source.stat().st_size


def test_leaves_an_evicted_model_cold(daemon, source, backing, engine):
    daemon.load(source, "m", backing)
    daemon.evict("m")
    host.evict(source)
    pid = engine(source, "pass")
    report = who(daemon)
    assert list(by_pid(report)) == ([pid] if backing == "map" else [])
    assert "evicted" in topics(report)
    assert daemon.evicted() == ["m"]
    assert host.cached_bytes(source) == 0


def test_tells_of_users_of_an_earlier_version(daemon, source, folder):
    daemon.load(source, "m", "copy")
    daemon.hold("m")
    daemon.load(write_model(folder / "new.safetensors", {"t": tensor(64)}), "m", "copy")
    report = who(daemon)
    assert report["processes"] == []
    assert "retired" in topics(report)


@pytest.fixture
def unprivileged(start_daemon, source):
    """A daemon of nobody's, which serves "m"."""
    if os.getuid() != 0:
        pytest.skip("only root can start processes of two users")
    daemon = start_daemon(user=host.NOBODY)
    daemon.load(source, "m", "map")
    return daemon


def test_says_when_it_may_not_look(unprivileged, source, engine):
    own, roots = unprivileged.hold("m"), engine(source)
    with Holder("m", unprivileged.env) as attached:
        report = who(unprivileged)
        assert list(by_pid(report)) == [own.pid]
        assert [client["pid"] for client in report["unseen_clients"]] == [attached.pid]
        assert report["denied_count"] >= 3  # Those two, and pytest.
        text = unprivileged.ctl("who", "m").stdout
        assert "you may not look at" in text
        assert "run this as root" in text
        assert str(attached.pid) in text.partition("Attached, but not found")[2]

        as_root = who(unprivileged, user=0, group=0)
        assert set(by_pid(as_root)) == {own.pid, roots, attached.pid}
        assert by_pid(as_root)[own.pid]["uid"] == host.NOBODY


def test_says_when_proc_hides_processes(unprivileged):
    holder = unprivileged.hold("m")
    launcher = after_mounting("-t proc -o hidepid=2 proc /proc", namespaces=["--pid", "--fork"])
    nobody = [f"--reuid={host.NOBODY}", f"--regid={host.NOBODY}", "--clear-groups"]
    report = who_through([*launcher, "setpriv", *nobody], unprivileged)
    assert report["processes"] == []
    assert [client["pid"] for client in report["unseen_clients"]] == [holder.pid]
    assert topics(report) == {"hidepid", "pid-namespace"}


def test_an_unknown_model_is_an_error(daemon):
    done = daemon.ctl("who", "absent", check=False)
    assert done.returncode != 0
    assert "absent" in done.stderr
    assert done.stdout == ""

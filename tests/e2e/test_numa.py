"""NUMA policies, as far as a host with one node can show them. tests/guest has several nodes."""

import ctypes
import errno
import json
import mmap
import platform
import re
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import TIMEOUT, digests, host, program, tensor, write_model
from harness.rpc import enum_name, refused

NODES = sorted(int(path.name[4:]) for path in Path("/sys/devices/system/node").glob("node[0-9]*"))
ABSENT = max(NODES, default=0) + 7
TENSORS = {"matrix": tensor(1024, 2048, dtype="F32"), "bias": tensor(1000)}

one_node = pytest.mark.skipif(NODES not in ([], [0]), reason=f"this host has the nodes {NODES}")


@pytest.fixture
def source(folder):
    return write_model(folder / "m.safetensors", TENSORS)


def failure(daemon, *arguments):
    done = daemon.ctl(*arguments, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def bytes_by_node(model):
    return {each.node: each.bytes for each in model.nodes}


def move(daemon, policy):
    """The result of moving "m", once it is checked to account for every page."""
    result = json.loads(daemon.ctl("move", "m", policy, "--json").stdout)
    pages = {key: int(result[f"{key}_pages"]) for key in ("moved", "in_place", "absent", "stayed")}
    assert int(result["page_bytes"]) == mmap.PAGESIZE
    assert sum(pages.values()) == -(-daemon.model("m").bytes // mmap.PAGESIZE)
    return result | {"outcomes": {key for key, count in pages.items() if count}}


@one_node
def test_bind(daemon, source, backing):
    loaded = daemon.ctl("load", source, "--backing", backing, "--numa", "bind:0")
    assert loaded.stdout.splitlines()[1] == "NUMA bind:0, 8.00 MiB on node 0"
    model = daemon.model("m")
    assert (model.numa, model.misplaced_bytes) == ("bind:0", 0)
    assert bytes_by_node(model) == {0: source.stat().st_size}
    assert [(each.node, each.path) for each in model.replicas] == [(0, model.path)]
    assert daemon.digests("m") == digests(TENSORS)
    for view in ("status", "top"):
        assert re.search(r"NODE 0\nm +bind:0 +0 B +8.00 MiB$", daemon.ctl(view).stdout, re.M)
    details = daemon.ctl("status", "m").stdout
    assert re.search(r"^NUMA +bind:0\nNode 0 +8.00 MiB \(100%\)\nMisplaced +0 B", details, re.M)


@one_node
def test_without_a_policy_only_json_speaks_of_nodes(daemon, source, backing):
    shown = daemon.ctl("load", source, "--backing", backing).stdout
    daemon.hold("m")
    for command in (["status"], ["status", "m"], ["top"], ["tensors", "m"]):
        shown += daemon.ctl(*command).stdout
    assert not re.search(r"\b(numa|node|replica)\b", shown, re.I)
    (model,) = json.loads(daemon.ctl("status", "--json").stdout)["models"]
    assert (model["numa"], model["nodes"]) == ("none", [{"node": 0, "bytes": model["bytes"]}])


@one_node
@pytest.mark.parametrize(
    ("policy", "asked", "given"),
    [
        *((policy, each, each) for policy in ("interleave", "split") for each in ("map", "copy")),
        ("replicate", "auto", "copy"),
    ],
)
def test_policies_for_several_nodes_degrade_and_say_so(daemon, source, policy, asked, given):
    loaded = daemon.ctl("load", source, "--backing", asked, "--numa", policy)
    (note,) = daemon.notes("m", "numa")
    assert note.message in loaded.stderr
    model = daemon.model("m")
    assert enum_name(model, "backing") == given.upper()
    assert bytes_by_node(model) == {0: source.stat().st_size}
    assert not any(each.row_ranges for each in daemon.tensors("m"))
    assert daemon.digests("m") == digests(TENSORS)


def test_a_mapped_file_cannot_be_replicated(daemon, source):
    complaint = failure(daemon, "load", source, "--numa", "replicate", "--backing", "map")
    assert "copy" in complaint
    daemon.wait_until_empty()


@pytest.mark.parametrize("kind", ["bind:", "interleave:0,", "split:", "replicate:0,"])
def test_an_absent_node_is_named_and_leaves_nothing(daemon, source, kind):
    complaint = failure(daemon, "load", source, "--backing", "copy", "--numa", f"{kind}{ABSENT}")
    assert f"node {ABSENT}" in complaint
    daemon.wait_until_empty()


def test_the_daemon_checks_policies_itself(daemon, source):
    with refused("'near'", "bind:N", code="INVALID_ARGUMENT"):
        daemon.load(source, "m", numa="near")
    daemon.load(source, "m")
    with refused("'bind'", code="INVALID_ARGUMENT"):
        list(daemon.admin.call("Admin/Move", name="m", numa="bind"))


@one_node
def test_a_mapped_file_has_one_policy(daemon, source):
    first = daemon.load(source, "first", "map", numa="bind:0")
    complaint = failure(daemon, "load", source, "--backing", "map", "--numa", "interleave")
    assert "first" in complaint
    assert "bind:0" in complaint
    assert [(each.name, each.numa) for each in daemon.status().models] == [("first", "bind:0")]
    assert daemon.load(source, "same", "map", numa="bind:0").version == first.version

    daemon.unload("same")
    assert daemon.load(source, "first", "map", numa="interleave").numa == "interleave:0"
    assert daemon.digests("first") == digests(TENSORS)


@one_node
def test_move_under_a_client(daemon, source, backing):
    version = daemon.load(source, "m", backing).version
    holder = daemon.hold("m")
    result = move(daemon, "bind:0")
    assert (result["numa"], result["outcomes"], result["stays"]) == ("bind:0", {"in_place"}, [])
    model = daemon.model("m")
    assert (model.numa, model.version) == ("bind:0", version)
    assert holder.digests() == digests(TENSORS)

    degraded = daemon.ctl("move", "m", "interleave")
    assert degraded.stdout.startswith("The policy of m is now interleave:0\n")
    assert re.search(r"^ *\d+ +8.\d\d MiB +already in place$", degraded.stdout, re.M)
    (note,) = daemon.notes("m", "numa")
    assert note.message in degraded.stderr

    assert move(daemon, "none")["numa"] == "none"
    assert not daemon.notes("m", "numa")


@one_node
def test_watch_tells_of_a_move(daemon, source):
    daemon.load(source, "m")
    command = [program("weightctl"), "watch"]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert any("synced" in line for line in watch.stdout)
            move(daemon, "bind:0")
            daemon.unload("m")
            assert re.search(r" moved +m .*bind:0", watch.stdout.readline())
        finally:
            watch.kill()


@one_node
def test_moving_an_evicted_model_sets_its_policy(daemon, source, backing):
    daemon.load(source, "m", backing)
    daemon.evict("m")
    assert move(daemon, "bind:0")["outcomes"] == {"absent"}
    assert daemon.evicted() == ["m"]
    assert daemon.digests("m") == digests(TENSORS)
    model = daemon.model("m")
    assert (model.numa, bytes_by_node(model)) == ("bind:0", {0: model.bytes})


def test_a_move_that_is_refused_changes_nothing(daemon, source):
    daemon.load(source, "m", "copy")
    policy = daemon.load(source, "replicated", numa="replicate").numa
    assert "load" in failure(daemon, "move", "m", "replicate")
    assert "load" in failure(daemon, "move", "replicated", "interleave")
    assert f"node {ABSENT}" in failure(daemon, "move", "m", f"bind:{ABSENT}")
    assert "'absent'" in failure(daemon, "move", "absent", "interleave")
    assert (daemon.model("m").numa, daemon.model("replicated").numa) == ("none", policy)


@one_node
@pytest.mark.parametrize("policy", ["none", "bind:0", "replicate"])
def test_path_by_node(daemon, source, policy):
    daemon.load(source, "m", "copy", numa=policy)
    path = daemon.ctl("path", "m", "--node", 0).stdout
    daemon.evict("m")
    complaint = failure(daemon, "path", "m", "--node", ABSENT)
    assert f"no replica on node {ABSENT}, only on node 0" in complaint
    assert daemon.evicted() == ["m"]
    warmed = daemon.ctl("path", "m", "--node", 0)
    assert "warming" in warmed.stderr
    assert warmed.stdout == path
    assert Path(path.removesuffix("\n")).read_bytes() == source.read_bytes()


@one_node
@pytest.mark.parametrize("policy", ["none", "bind:0", "replicate"])
def test_attach_by_node(daemon, source, policy):
    daemon.load(source, "m", numa=policy)
    for node in ([], ["0"]):
        command = [program("show_placement"), "m", *node]
        assert (
            subprocess.check_output(command, env=daemon.env, timeout=TIMEOUT) == b"all on node 0\n"
        )
    assert daemon.ctl("cat", "m", "bias", "--node", 0, text=False).stdout == TENSORS["bias"].data
    assert f"node {ABSENT}" in failure(daemon, "cat", "m", "bias", "--node", ABSENT)


@one_node
def test_an_attach_loads_with_a_policy(daemon, source):
    connection = daemon.connect()
    connection.request("m", load={"source": {"location": str(source)}, "numa": "bind:0"}, node=0)
    assert connection.answer()[-1].attached.HasField("node")
    assert daemon.model("m").numa == "bind:0"


# mbind, set_mempolicy, get_mempolicy, migrate_pages and move_pages.
NUMA_CALLS = {"x86_64": (237, 238, 239, 256, 279), "aarch64": (235, 237, 236, 238, 239)}


def forbid_numa_calls():
    """Gives this thread, and what it starts, the EPERM of Docker's default seccomp profile."""
    calls = NUMA_CALLS.get(platform.machine())
    if not calls:
        pytest.skip(f"the numbers of the system calls on {platform.machine()} are not listed")
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    allow, fail = 0x7FFF0000, 0x00050000
    steps = [
        (load_number, 0, 0, 0),
        *((jump_if_equal, len(calls) - i, 0, call) for i, call in enumerate(calls)),
        (give, 0, 0, allow),
        (give, 0, 0, fail | errno.EPERM),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    described = struct.pack("HP", len(steps), ctypes.addressof(code))
    set_no_new_privs, set_seccomp, filter_mode = 38, 22, 2
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(set_no_new_privs, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if libc.prctl(set_seccomp, ctypes.c_ulong(filter_mode), described) != 0:
        pytest.skip("this host does not let a process install a seccomp filter")
    # Without the filter, this set_mempolicy(MPOL_DEFAULT) would succeed.
    assert libc.syscall(*map(ctypes.c_long, (calls[1], 0, 0, 0))) == -1
    assert ctypes.get_errno() == errno.EPERM


@pytest.fixture
def confined_daemon(make_daemon):
    daemon = make_daemon()
    with ThreadPoolExecutor(1) as thread:  # The filter ends with the thread.
        thread.submit(forbid_numa_calls).result()
        thread.submit(daemon.start).result()
    assert host.counter(daemon.pid, "status", "Seccomp") == 2
    return daemon


@one_node
@pytest.mark.parametrize("policy", ["none", "bind:0", "interleave"])
def test_a_container_that_forbids_the_calls(confined_daemon, source, backing, policy):
    daemon = confined_daemon
    daemon.load(source, "m", backing, numa=policy)
    assert bytes_by_node(daemon.model("m")) == {0: source.stat().st_size}
    if policy == "interleave":
        assert daemon.notes("m", "numa")
    assert move(daemon, "bind:0")["outcomes"] == {"in_place"}
    assert daemon.digests("m") == digests(TENSORS)

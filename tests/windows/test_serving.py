"""Clients and commands against the installed service."""

import hashlib
import json
import re

import pytest
from harness import (
    MIB,
    TIMEOUT,
    digests,
    host,
    hub,
    tensor,
    wait_until,
    write_model,
    write_segments,
    write_shards,
)
from harness.rpc import refused
from safetensors.numpy import load_file
from wine import dos


def clients(wine, name):
    return {client["pid"] for client in wine.model(name)["clients"]}


@pytest.mark.hub
def test_two_processes_read_gpt2_as_safetensors_does(service, backing):
    snapshot = hub.snapshot()
    expected = {name: digest for name, (_, _, digest) in hub.reference(snapshot).items()}
    service.ctl("load", snapshot, "--name", "gpt2", "--backing", backing)
    with service.holding("gpt2") as first, service.holding("gpt2") as second:
        assert first.digests() == second.digests() == expected
        assert clients(service, "gpt2") == {first.pid, second.pid}
    model = service.model("gpt2")
    assert model["backing"] == f"BACKING_{backing.upper()}"
    assert model["bytes"] == model["resident_bytes"]


def test_a_client_cannot_make_its_weights_writable(service, source, backing):
    service.ctl("load", source, "--backing", backing)
    assert service.examine("handles", "tiny") == {
        "read-view": "allowed",
        "private-view": "allowed",
        "write-view": "refused",
        "write-duplicate": "refused",
    }
    with service.holding("tiny") as reader:
        assert reader.ask("unprotect") == "refused"


def test_the_staged_copy_works_and_an_upload_says_that_there_is_no_driver(service, folder, backing):
    source = write_segments(folder / "m.safetensors", 2)
    service.ctl("load", source, "--name", "m", "--backing", backing)
    with service.holding("m") as reader:
        assert reader.ask("copy") == "same"
        assert "there is no NVIDIA driver (cannot load nvcuda.dll" in reader.ask("upload")


def test_a_killed_clients_lease_ends_and_frees_an_unloaded_copy(service, source):
    service.ctl("load", source, "--backing", "copy")
    with service.holding("tiny") as first, service.holding("tiny") as second:
        first.process.kill()
        wait_until(lambda: clients(service, "tiny") == {second.pid}, "one lease has ended")
        service.ctl("unload", "tiny")
        assert int(service.status()["used_bytes"]) > 20 * MIB
    wait_until(lambda: int(service.status()["used_bytes"]) == 0, "the copy is freed")


def test_admin_calls_need_the_token(service, source):
    service.ctl("load", source)
    token_file = service.home / "run/admin.token"
    token = token_file.read_text()
    for wrong in (None, "", token[:-1], token[::-1], token + "0"):
        for method in ("Unload", "Pin", "Evict", "Prefetch"):
            with refused("admin.token", code="UNAUTHENTICATED"):
                service.rpc("admin", wrong).call(f"Admin/{method}", name="tiny")
    for method in ("Load", "Move", "Verify"):
        with refused(code="UNAUTHENTICATED"):
            list(service.rpc("admin").call(f"Admin/{method}"))
    with refused(code="UNAUTHENTICATED"):
        service.rpc("admin").call("Admin/Reload")

    readers_token = (service.home / "run/status.token").read_text()
    for endpoint, wrong in (("admin", readers_token), ("status", None)):
        with refused(f"{endpoint}.token", code="UNAUTHENTICATED"):
            service.rpc(endpoint, wrong).call("Models/GetStatus")
    status = service.rpc("status", readers_token)
    assert [model.name for model in status.call("Models/GetStatus").models] == ["tiny"]
    with refused(code="UNIMPLEMENTED"):
        status.call("Admin/Unload", name="tiny")
    service.rpc("admin", token).call("Admin/Unload", name="tiny")
    assert service.status()["models"] == []
    assert token_file.stat().st_mode & 0o007 == 0  # Wine keeps an access list as a mode.


def test_a_load_without_the_token_goes_through_the_pipe(service, source):
    assert service.examine("load", source) == {"loaded": "tiny"}


def test_the_pipe_has_an_access_list_that_lets_members_make_no_instance(service):
    entries = re.findall(r"\(A;\w*;(\w+);;;([\w-]+)\)", service.examine("pipe")["sddl"])
    rights = {who: what for what, who in entries}
    assert int(rights.pop("BU"), 16) & 0x7 == 0x3  # To read and to write, but not to append.
    assert {who for who in rights if not who.startswith("S-1-5-21-")} == {"SY", "BA"}


def test_a_long_unicode_path_loads_and_comes_back(service, folder, tensors, backing):
    deep = folder.joinpath(*["模型 é 🙂 " + "x" * 90] * 3)
    write_shards(deep, tensors, 2)
    service.ctl("load", deep, "--name", "名前", "--backing", backing)
    assert service.model("名前")["source"]["location"] == dos(deep)
    cat = service.run(service.unpacked / "weightctl.exe", "cat", "名前", "big")
    assert cat == tensors["big"].data


def test_more_files_than_one_frame_carries_are_attached(service, folder, backing):
    many = {f"t{i}" + "x" * 5000: tensor(10, seed=i) for i in range(70)}
    service.ctl("load", write_shards(folder / "many", many, 70), "--backing", backing)
    with service.holding("many") as reader:
        assert reader.digests() == digests(many)


def test_a_published_model_is_shared(service):
    size = 40 * MIB + 1
    data = (bytes(range(251)) * (size // 251 + 1))[:size]
    with service.holding("built", size) as builder, service.holding("built") as reader:
        assert builder.digests() == reader.digests() == {"w": hashlib.sha256(data).hexdigest()}


@pytest.mark.parametrize("command", ["hint", "fetch"])
def test_a_prefetch_reads_what_the_budget_leaves_out(service, folder, command):
    (service.home / "weightd.toml").write_text("group='Users'\nbudget='20 MiB'")
    service.ctl("reload")
    path = write_segments(folder / "cold.safetensors", 6)
    service.ctl("load", path)
    assert any("standby list" in note["message"] for note in service.model("cold")["notes"])
    with service.holding("cold") as reader:
        assert host.cached_bytes(path) < path.stat().st_size
        assert reader.ask(command) == "ok"
        wait_until(lambda: host.cached_bytes(path) == path.stat().st_size, "all of it is cached")


def test_a_conversion_is_verified_and_exported(service, folder):
    plain = write_model(folder / "plain/model.safetensors", {"w": tensor(3 * MIB, dtype="F16")})
    (folder / "plain/config.json").write_text("{}")
    service.ctl("load", plain.parent, "--name", "wide", "--dtype", "f32", "--numa", "bind:0")
    service.ctl("verify", "wide")
    service.ctl("export", "wide", folder / "out")
    before, after = load_file(plain)["w"], load_file(folder / "out/model.safetensors")["w"]
    assert after.dtype == "float32"
    assert ((after == before) | (before != before)).all()
    assert (folder / "out/config.json").exists()


def test_the_other_commands_work(service, source, backing):
    service.ctl("load", source, "--backing", backing, "--pin")
    service.ctl("wait", "tiny")
    service.ctl("verify", "tiny")
    assert "big" in service.ctl("tensors", "tiny")
    assert "F32" in service.ctl("inspect", source)
    assert json.loads(service.ctl("doctor", "--json"))["ok"]
    service.ctl("unpin", "tiny")
    service.ctl("evict", "tiny")
    assert service.model("tiny")["state"] == "STATE_EVICTED"
    with service.holding("tiny"):
        assert service.model("tiny")["state"] == "STATE_SERVING"


def test_cat_into_a_closed_pipe_is_silent(service, source, tensors):
    service.ctl("load", source)
    with service.start(service.unpacked / "weightctl.exe", "cat", "tiny", "big") as cat:
        assert cat.stdout.read(1) == tensors["big"].data[:1]
        cat.stdout.close()
        assert cat.wait(TIMEOUT) == 1
        assert cat.stderr.read() == b""


def test_the_probe_measures(wine):
    header, *rows = wine.ctl("probe", "--range", "16K:32K", "--repeat", "1", "--csv").splitlines()
    column = header.split(",").index("ns_per_load")
    assert rows
    assert all(float(row.split(",")[column]) > 0 for row in rows)


def test_what_windows_cannot_do_is_refused_with_the_reason(service, source):
    service.ctl("load", source, "--name", "mapped", "--backing", "map")
    service.ctl("load", source, "--name", "copied", "--backing", "copy")
    assert service.ctl("path", "mapped").strip() == dos(source)
    assert "has no path on Windows" in service.ctl("path", "copied", fails=True)
    assert "cannot move pages" in service.ctl("move", "mapped", "bind:0", fails=True)
    assert "weightctl status" in service.ctl("who", "mapped", fails=True)


@pytest.mark.parametrize("command", ["status", "reload", "doctor", "wait"])
def test_a_command_leaves_grpc_running(service, command):
    """Nothing can wait for gRPC's threads, and Wine may crash if one ends as the process does."""
    program = service.unpacked / "weightctl.exe"
    with service.start(program, command, env={"WINEDEBUG": "-all,+module"}) as process:
        _, trace = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0
    assert b"THREAD_ATTACH" in trace
    assert b"LdrShutdownProcess" in trace
    assert trace.count(b"LdrShutdownThread") == 0

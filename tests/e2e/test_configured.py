"""Models that the configuration file lists, reloads, and what systemd is told."""

import json
import os
import signal
import socket

import pytest
from harness import SEGMENT, TIMEOUT, digests, tensor, wait_until, write_model, write_segments
from harness.builder import Builder
from harness.rpc import refused

FIRST = {"w": tensor(100, 100, dtype="F32")}
SECOND = {"w": tensor(20_000, seed=1)}


class Service:
    """A daemon, and the file that it reads."""

    def __init__(self, make_daemon, folder):
        self.file = folder / "weightd.toml"
        self.daemon = make_daemon("--config", str(self.file))
        write_model(folder / "first.safetensors", FIRST)
        write_model(folder / "second.safetensors", SECOND)

    def write(self, top="", **models):
        text = top
        for name, model in models.items():
            keys = {"source": f"{model}.safetensors"} if isinstance(model, str) else model
            lines = (f"{key} = {json.dumps(value)}" for key, value in keys.items())
            text += "\n".join(["", "[[models]]", f'name = "{name}"', *lines])
        self.file.write_text(text)

    def start(self, top="", **models):
        self.write(top, **models)
        self.daemon.start().settled()
        return self.daemon

    def reload(self, top="", **models):
        self.write(top, **models)
        response = self.daemon.admin.call("Admin/Reload")
        self.daemon.settled()
        return response

    def versions(self):
        return {each.name: each.version for each in self.daemon.settled().models}


@pytest.fixture
def service(make_daemon, folder):
    return Service(make_daemon, folder)


def test_the_listed_models_are_loaded_with_their_options(service):
    options = {"dtype": "bf16", "priority": 3, "hot": ["w"], "pin": True}
    daemon = service.start(a={"source": "first.safetensors", **options}, b="second")
    a = daemon.model("a")
    assert (a.dtype, a.priority, list(a.hot), a.pinned) == ("BF16", 3, ["w"], True)
    assert a.configured
    assert daemon.digests("b") == digests(SECOND)
    assert daemon.status().setup.config_file == str(service.file)


def test_one_broken_model_does_not_stop_the_others(service, folder):
    (folder / "junk.safetensors").write_bytes(b"\xff" * 100)
    daemon = service.start(junk="junk", absent="absent", good="first")
    status = daemon.status()
    assert [each.name for each in status.models] == ["good"]
    assert [each.name for each in status.failed] == ["junk", "absent"]
    assert "absent.safetensors" in daemon.ctl("cat", "absent", "w", check=False).stderr
    assert "absent.safetensors" in daemon.ctl("tensors", "absent", check=False).stderr

    write_model(folder / "new", SECOND).rename(folder / "absent.safetensors")
    assert daemon.digests("absent") == digests(SECOND)  # An attach does not wait for the retry.


def test_configured_models_do_not_evict_each_other(service, folder):
    for name in ("one", "two"):
        write_segments(folder / f"{name}.safetensors", 1)
    models = {name: {"source": f"{name}.safetensors", "backing": "copy"} for name in ("one", "two")}
    daemon = service.start(f"budget = {SEGMENT}", **models)
    assert daemon.evicted() == []
    assert [each.name for each in daemon.status().failed] == ["two"]

    service.reload(f"budget = {2 * SEGMENT}", **models)
    assert sorted(service.versions()) == ["one", "two"]


def test_a_reload_applies_the_difference(service, folder):
    daemon = service.start(same="first", changed="first", dropped="second")
    daemon.load(folder / "second.safetensors", "by-hand")
    holder = daemon.hold("dropped")
    loads = daemon.status().counters.loads

    response = service.reload('idle_timeout = "1h"', same="first", changed="second", added="first")
    said = [change.split(":")[0] for change in response.changes]
    assert said == ["idle_timeout", "model 'dropped'", "model 'changed'", "model 'added'"]
    assert sorted(service.versions()) == ["added", "by-hand", "changed", "same"]
    assert daemon.status().counters.loads == loads + 2
    assert daemon.model("same").idle_timeout_seconds == 3600
    assert daemon.digests("changed") == holder.digests() == digests(SECOND)

    again = service.reload('idle_timeout = "1h"', same="first", changed="second", added="first")
    assert not again.changes


def test_a_bad_file_changes_nothing(service):
    daemon = service.start('budget = "64M"', a="first")
    before = service.versions()
    with refused(f"{service.file}:2", "bugdet"):
        service.reload('budget = "32M"\nbugdet = 1', b="second")

    status = daemon.status()
    assert (service.versions(), status.budget_bytes) == (before, 64 << 20)
    assert status.counters.failed_reloads == 1
    assert [each.topic for each in status.notes] == ["config"]
    service.reload('budget = "64M"', a="first")
    assert not daemon.status().notes


def test_sighup_reloads(service):
    daemon = service.start(a="first")
    service.write(b="second")
    os.kill(daemon.pid, signal.SIGHUP)
    wait_until(lambda: list(service.versions()) == ["b"], "the file is applied")


def test_a_broken_replacement_leaves_the_old_model_served(service):
    daemon = service.start(a="first")
    service.reload(a="absent")
    assert [each.name for each in daemon.status().failed] == ["a"]
    assert daemon.digests("a") == digests(FIRST)

    daemon.kill()
    assert daemon.start().digests("a") == digests(FIRST)
    assert daemon.settled().failed
    service.reload(a="first")
    assert not daemon.status().failed


def test_what_an_operator_did_stands_until_the_entry_changes(service, folder):
    daemon = service.start(pinned="first", replaced="first", unloaded="first")
    daemon.pin("pinned")
    daemon.load(folder / "second.safetensors", "replaced")
    daemon.unload("unloaded")
    daemon.kill()

    service.start(pinned="first", replaced="first", unloaded="first")
    assert daemon.model("pinned").pinned
    assert daemon.digests("replaced") == digests(SECOND)
    assert daemon.digests("unloaded") == digests(FIRST)

    service.reload(pinned={"source": "first.safetensors", "priority": 1})
    assert not daemon.model("pinned").pinned
    assert sorted(service.versions()) == ["pinned", "replaced"]


def test_a_start_applies_what_changed_while_it_was_down(service, folder):
    copy = {"source": "first.safetensors", "backing": "copy"}
    daemon = service.start(kept=copy, dropped="second", changed="first")
    daemon.kill()
    (folder / "first.safetensors").unlink()

    service.start(kept=copy, changed="second")
    assert not daemon.status().failed
    assert sorted(service.versions()) == ["changed", "kept"]
    assert (daemon.digests("kept"), daemon.digests("changed")) == (digests(FIRST), digests(SECOND))


def test_a_smaller_budget_takes_effect(service, folder):
    for name in ("copied", "mapped"):
        write_segments(folder / f"{name}.safetensors", 2)
    models = {"c": "copied", "m": {"source": "mapped.safetensors", "backing": "map"}}
    daemon = service.start(**models)
    service.reload(f"budget = {SEGMENT}", **models)
    wait_until(lambda: daemon.evicted() == ["c"], "the copy is evicted")
    wait_until(lambda: daemon.status().used_bytes == SEGMENT, "the mapped model has the rest")


def test_the_room_of_a_dropped_model_is_counted_on(service, folder):
    copies = {}
    for name in "abc":
        write_segments(folder / f"{name}.safetensors", 1)
        copies[name] = {"source": f"{name}.safetensors", "backing": "copy"}
    daemon = service.start(f"budget = {2 * SEGMENT}", a=copies["a"], b=copies["b"])
    service.reload(f"budget = {SEGMENT}", b=copies["b"])
    wait_until(lambda: daemon.status().used_bytes <= SEGMENT, "the budget holds")
    assert daemon.evicted() == []

    for name in "cabc":
        service.reload(f"budget = {SEGMENT}", **{name: copies[name]})
        assert list(service.versions()) == [name]
    assert daemon.status().counters.failed_loads == 0


def test_a_smaller_budget_holds_once_a_copy_is_let_go(service, folder):
    write_segments(folder / "m.safetensors", 2)
    model = {"source": "m.safetensors", "backing": "copy"}
    daemon = service.start(m=model)
    with daemon.hold("m"):
        service.reload(f"budget = {SEGMENT}", m=model)
        assert daemon.evicted() == []
    wait_until(lambda: daemon.evicted() == ["m"], "it is evicted")


def test_a_start_warms_a_configured_model_that_was_evicted(service):
    daemon = service.start(m="first")
    daemon.evict("m")
    assert not service.reload(m="first").changes
    daemon.kill()
    assert service.start(m="first").evicted() == []


def test_a_load_by_hand_over_a_failing_entry_stands(service, folder):
    daemon = service.start(m="late")
    daemon.load(folder / "second.safetensors", "m")
    write_model(folder / "late.safetensors", FIRST)
    daemon.kill()
    assert service.start(m="late").digests("m") == digests(SECOND)


def test_a_setting_that_needs_a_restart_says_so(service):
    daemon = service.start()
    (note,) = service.reload(f"group = {os.getgid()}").notes
    assert (note.message, note.remedy) == ("not in force yet: group", "restart the daemon")
    assert not daemon.status().setup.HasField("gid")
    assert list(daemon.status().notes) == [note]


def test_a_name_in_the_file_cannot_be_published(service):
    with Builder(service.start(m="absent"), "m") as builder:
        assert "belongs to a model loaded from" in builder.hear()


def test_systemd_hears_of_each_step(service, folder):
    def hear_until(line):
        heard = []
        while line not in heard:
            heard += manager.recv(4096).decode().splitlines()
        return heard

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(folder / "notify"))
        manager.settimeout(TIMEOUT)
        daemon = service.daemon
        daemon.variables = {"NOTIFY_SOCKET": str(folder / "notify"), "WATCHDOG_USEC": "900000"}
        write_segments(folder / "large.safetensors", 4)
        service.write(large={"source": "large.safetensors", "backing": "copy"}, broken="absent")
        daemon.start()

        texts = [line for line in hear_until("READY=1") if line.startswith("STATUS=")]
        assert texts[-1].startswith("STATUS=1 model, 64.0 MiB of ")
        assert texts[-1].endswith("; failed: 'broken'")
        assert daemon.model("large").resident_bytes == 4 * SEGMENT
        hear_until("WATCHDOG=1")
        os.kill(daemon.pid, signal.SIGHUP)
        hear_until("RELOADING=1")
        hear_until("READY=1")
        os.kill(daemon.pid, signal.SIGTERM)
        hear_until("STOPPING=1")
